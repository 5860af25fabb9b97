"""Runs `prefill-trace capture` beside an engine that a test drives."""

import contextlib
import json
import subprocess

from support import command, environment


class Capture:
    """On a loaded machine a rank may notice it late, so tests go on running chunks until it has ended."""

    def __init__(self, traces, *options, timeout=120):
        self.traces = traces
        self.process = subprocess.Popen(
            ["prefill-trace", "capture", traces, f"--timeout={timeout}", *options],
            env=environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        notice = self.process.stderr.readline()
        assert "slows the engine" in notice, notice

    def text(self, status=0):
        stdout, stderr = self.process.communicate()
        assert self.process.returncode == status, stdout + stderr
        assert not (self.traces / "CAPTURE").exists()
        return stdout

    def answer(self, status=0):
        return json.loads(self.text(status))

    def during(self, work):
        """Repeats the work until the command has ended."""
        while self.process.poll() is None:
            work()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(0.05)
        return self


def outcomes(answer):
    return [(rank["outcome"], len(rank["steps"])) for rank in answer["ranks"]]


def kernels(*words):
    return json.loads(command("prefill-trace", "kernels", *words, "--json").stdout)
