"""Runs engines in processes of their own, since a recorder belongs to a process."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRELUDE = """\
import os, sys
import prefill_trace as pt
REQUEST = [("request-A", 0, 8)]
"""


def environment(variables=None):
    """This process's environment, less our own settings, and with these variables."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFILL_TRACE")}
    return {name: str(value) for name, value in {**inherited, **(variables or {})}.items()}


def rows_in(folder):
    files = sorted(folder.glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def command(*words, env=None, cwd=None, status=0):
    done = subprocess.run(
        [str(word) for word in words], env=environment(env), cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == status and "VIOLATION" not in done.stderr, (
        done.stdout[-4000:] + done.stderr[-4000:]
    )
    return done


class Run:
    """What a process printed and recorded."""

    def __init__(self, done, folder):
        self.stdout, self.stderr, self.folder = done.stdout, done.stderr, folder
        self.warnings = [line for line in done.stderr.splitlines() if line.startswith("prefill-trace: ")]
        self.files = sorted(folder.glob("*.jsonl"))
        self.text = "".join(file.read_text() for file in self.files)
        self.rows = rows_in(folder)

    def all(self, phase):
        return [row for row in self.rows if row["phase"] == phase]

    def one(self, phase):
        (row,) = self.all(phase)
        return row

    def column(self, phase, key):
        return [row.get(key) for row in self.all(phase)]

    def parents(self, phase):
        phases = {row["event"]: row["phase"] for row in self.rows if "event" in row}
        return [phases.get(parent) for parent in self.column(phase, "parent")]

    def report(self):
        return json.loads(command("prefill-trace", "report", self.folder, "--json").stdout)


class Workspace:
    def __init__(self, folder):
        self.folder = folder

    def write(self, path, text):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def build(self, recipe, source, out="on"):
        """Builds and verifies an on tree, and returns the folder that goes on PYTHONPATH."""
        tree = self.folder / out
        command("overlay-builder", "build", "--recipe", recipe, "--source", source, "--out", tree, "--on")
        command("overlay-builder", "verify", tree, "--source", source)
        return tree / "prefill_trace" / "boot"

    def start(self, *words, cwd=None, **env):
        traces = Path(tempfile.mkdtemp(prefix="trace-", dir=self.folder))
        env = {"PREFILL_TRACE": 1, "PREFILL_TRACE_DIR": traces, **env}
        return Run(command(*words, env=env, cwd=cwd or self.folder), traces)

    def run(self, code, **env):
        """Runs traced Python code, in which `pt` and `REQUEST` are defined."""
        return self.start(sys.executable, self.write("main.py", PRELUDE + textwrap.dedent(code)), **env)


def small_disk_at_mnt(size):
    """The words that run a command with a file system of this size, in a mount namespace of its own."""
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--size", str(size), "--tmpfs", "/mnt"]
    if not shutil.which("bwrap") or subprocess.run([*sandbox, "true"]).returncode != 0:
        pytest.skip("bubblewrap cannot run here")
    return sandbox


def path_of(*folders):
    return os.pathsep.join(map(str, folders))


@functools.cache
def _built_double():
    # The Rust tests have built it this way already. Any other way builds its dependencies again.
    built = command("cargo", "test", "--workspace", "--no-run", "--message-format=json", cwd=ROOT).stdout
    files = [file for line in built.splitlines() for file in json.loads(line).get("filenames", [])]
    return next(file for file in files if Path(file).name == "libcuda_double.so")


def double(work):
    """A folder that holds the driver double under the real driver's name, and `double_driver.py`."""
    shutil.copy(Path(__file__).with_name("double_driver.py"), work.folder)
    shutil.copy(_built_double(), work.folder / "libcuda.so.1")
    return work.folder
