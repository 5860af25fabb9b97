"""Builds the wheel: maturin's extension module, plus the two commands as ordinary programs.

maturin builds one or the other. The commands are built first and handed to it as data, so they stay
out of the module that an engine loads.
"""

import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from maturin import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

COMMANDS = ["prefill-trace", "overlay-builder"]
# Zig links against glibc 2.17, whatever this machine has, so the wheel loads in old serving images.
BUILD = ["maturin", "build", "--release", "--locked", "--strip", "--zig", "--compatibility=manylinux2014"]
DATA = Path("prefill_trace._native.data")


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        commands = {name: build(name, Path(scratch, name), "--bindings=bin") for name in COMMANDS}
        try:
            for name, wheel in commands.items():
                extract_command(wheel, DATA / "scripts" / name)
            wheel = build(".", Path(scratch, "package"))
        finally:
            shutil.rmtree(DATA, ignore_errors=True)
        return Path(shutil.copy(wheel, wheel_directory)).name


def build(folder: str, out: Path, *options: str) -> Path:
    subprocess.run([*BUILD, *options, f"--out={out}"], cwd=folder, check=True)
    return next(out.glob("*.whl"))


def extract_command(wheel: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel) as archive:
        (entry,) = (entry for entry in archive.namelist() if entry.endswith(f"/scripts/{destination.name}"))
        destination.write_bytes(archive.read(entry))
    destination.chmod(0o755)
