"""Builds the wheel: maturin's extension module, plus the two commands as ordinary programs.

maturin builds one or the other. The commands are built first and handed to it as data, so they stay
out of the module that an engine loads.
"""

import json
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from maturin import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

COMMANDS = ["prefill-trace", "overlay-builder"]
# Zig links against glibc 2.17, whatever this machine has, so the wheel loads in old serving images.
TARGET = f"{platform.machine()}-unknown-linux-gnu.2.17"
MATURIN = ["maturin", "build", "--release", "--locked", "--strip", "--zig", "--compatibility=manylinux2014"]
DATA = Path("prefill_trace._native.data")


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            (DATA / "scripts").mkdir(parents=True, exist_ok=True)
            for program in build_commands():
                shutil.copy(program, DATA / "scripts")
            subprocess.run([*MATURIN, f"--out={scratch}"], check=True)
        finally:
            shutil.rmtree(DATA, ignore_errors=True)
        (wheel,) = Path(scratch).glob("*.whl")
        return Path(shutil.copy(wheel, wheel_directory)).name


def build_commands() -> list[str]:
    """Builds both at once, so that what they share is compiled once."""
    words = ["cargo-zigbuild", "zigbuild", "--release", "--locked", f"--target={TARGET}"]
    words += ["--message-format=json-render-diagnostics", *(f"--package={name}" for name in COMMANDS)]
    environment = {**os.environ, "CARGO_PROFILE_RELEASE_STRIP": "symbols"}
    messages = subprocess.run(words, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    programs = (json.loads(line).get("executable") for line in messages.splitlines())
    return [program for program in programs if program]
