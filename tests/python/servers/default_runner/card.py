"""Makes PyTorch and vLLM believe in one H100, which is idle and has nothing in its memory."""

import collections
import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

CAPABILITY = (9, 0)
NAME = "NVIDIA H100 80GB HBM3"
MEMORY_BYTES = 80 << 30
PROCESSORS = 132


def returning(value):
    return lambda *args, **kwargs: value


nothing = returning(None)


class Inert:
    """A stream, an event, a graph or a context. Each of its methods does nothing, and says yes."""

    cuda_stream = 0
    device = torch.device("cpu")

    def __init__(self, *args, **kwargs):
        pass

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return returning(True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


def announce():
    """Call it before vLLM picks its platform, which it does as its modules are imported."""
    # vLLM's compiled extensions link to the driver. In NVIDIA's stub of it every call fails.
    ctypes.CDLL(str(Path(sys.prefix, "lib/stubs/libcuda.so")), ctypes.RTLD_GLOBAL)
    _describe_to_torch()
    _describe_to_nvml()


def _describe_to_torch():
    properties = SimpleNamespace(
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        multi_processor_count=PROCESSORS,
        is_integrated=False,
    )
    torch.cuda.get_device_properties = returning(properties)
    torch.cuda._device_count_nvml = returning(1)


def _describe_to_nvml():
    from vllm.third_party import pynvml

    pynvml.nvmlInit = nothing
    pynvml.nvmlShutdown = nothing
    pynvml.nvmlDeviceGetCount = returning(1)
    pynvml.nvmlDeviceGetHandleByIndex = returning(0)
    pynvml.nvmlDeviceGetName = returning(NAME)
    pynvml.nvmlDeviceGetCudaComputeCapability = returning(CAPABILITY)
    pynvml.nvmlDeviceGetMemoryInfo = returning(SimpleNamespace(total=MEMORY_BYTES))


def replace_runtime():
    """Call it after the imports, some of which inspect the functions and classes that it replaces."""
    _replace_devices_and_memory()
    _replace_streams_and_graphs()
    _replace_tensor_attributes()


def _replace_devices_and_memory():
    torch.accelerator.device_count = returning(1)
    torch.accelerator.set_device_index = nothing
    torch.accelerator.synchronize = nothing
    torch.accelerator.empty_cache = nothing
    torch.accelerator.get_memory_info = returning((MEMORY_BYTES, MEMORY_BYTES))
    torch.accelerator.memory_stats = returning(collections.defaultdict(int))
    torch.accelerator.memory_reserved = returning(0)
    torch.accelerator.max_memory_allocated = returning(0)
    torch.cuda.current_device = returning(0)
    torch.cuda.reset_peak_memory_stats = nothing
    torch.cuda.max_memory_allocated = returning(0)


def _replace_streams_and_graphs():
    from vllm.utils import torch_utils

    torch.Stream = torch.cuda.Stream = torch.cuda.stream = Inert
    torch.cuda.current_stream = Inert
    torch.cuda.set_stream = nothing
    # vLLM keeps its own record of the current stream.
    torch_utils._current_stream_tls.value = Inert()
    torch.Event = torch.cuda.Event = Inert
    torch.cuda.CUDAGraph = torch.cuda.graph = Inert
    torch.cuda.graph_pool_handle = returning((0, 1))
    torch.cuda.is_current_stream_capturing = returning(False)


def _replace_tensor_attributes():
    # This keeps vLLM on its branches for CUDA.
    torch.Tensor.is_cuda = True
    torch.Tensor.is_pinned = returning(True)
