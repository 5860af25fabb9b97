"""Fetches other projects' sources into the cache, once."""

import fcntl
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from environments import CACHE
from support import command


def _cached(name, fill):
    folder = CACHE / "sources" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Two tests that run at once may want the same source.
    with folder.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                fill(Path(scratch)).rename(folder)
    return folder


def _pip_download(scratch, requirement, *options):
    command(sys.executable, "-m", "pip", "download", "--no-deps", *options, "--dest", scratch, requirement)
    return next(scratch.iterdir())


def wheel(name, version):
    """A folder that holds the package's Python files."""

    def fill(scratch):
        with zipfile.ZipFile(_pip_download(scratch, f"{name}=={version}", "--only-binary=:all:")) as archive:
            archive.extractall(
                scratch / "files", [file for file in archive.namelist() if file.endswith(".py")]
            )
        return scratch / "files"

    return _cached(f"{name}-{version}", fill)


def sdist(name, version):
    def fill(scratch):
        with tarfile.open(_pip_download(scratch, f"{name}=={version}", f"--no-binary={name}")) as archive:
            archive.extractall(scratch / "files", filter="data")
        return next((scratch / "files").iterdir())

    return _cached(f"{name}-{version}", fill)


def crate(name, version):
    def fill(scratch):
        command("cargo", "info", f"{name}@{version}", cwd=scratch)
        registries = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "registry", "src")
        return shutil.copytree(next(registries.glob(f"*/{name}-{version}")), scratch / "files")

    return _cached(f"{name}-{version}", fill)
