"""Installs vLLM's CUDA build, without the kernel libraries that only a real card would call."""

from pathlib import Path

from environments import installation, pip

VLLM = "vllm==0.33.0"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
# The last one has NVIDIA's stub of the driver, which the stand-in loads.
CONDA_PACKAGES = ["python=3.12", "pip", "cuda-driver-dev=13.0"]


def vllm_for_cuda():
    """Returns the installation's `bin` folder."""

    def fill(prefix):
        pip(prefix, "install", "--requirement", REQUIREMENTS)
        pip(prefix, "install", "--no-deps", VLLM)

    return installation("vllm-cuda", CONDA_PACKAGES, fill=fill, depends_on=(VLLM, REQUIREMENTS.read_text()))
