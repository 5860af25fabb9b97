"""Python installations for the slow tests, made once from conda-forge and kept in the cache."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from support import command

CACHE = Path(os.environ.get("PREFILL_TRACE_TEST_CACHE", Path.home() / ".cache" / "prefill-trace-tests"))


def installation(name, conda_packages, *, fill=None, depends_on=""):
    """Returns its `bin` folder. `fill(prefix)` installs the rest, and runs again if `depends_on` changes."""
    prefix = CACHE / "installations" / name
    stamp = prefix / "complete.txt"
    contents = hashlib.sha256(repr((conda_packages, depends_on)).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != contents:
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is not installed")
        shutil.rmtree(prefix, ignore_errors=True)
        command("micromamba", "create", "--yes", "--prefix", prefix, "--channel=conda-forge", *conda_packages)
        if fill:
            fill(prefix)
        stamp.write_text(contents)
    return prefix / "bin"


def pip(prefix, *words):
    return command(prefix / "bin/python", "-m", "pip", *words)


def site_packages(prefix):
    return next(prefix.glob("lib/python3.*/site-packages")).resolve()
