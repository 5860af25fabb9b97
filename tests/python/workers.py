"""Engine processes that a test drives step by step, and kills when it likes."""

import json
import os
import signal
import subprocess
import sys
import time

from support import PRELUDE, command, environment

OBEY = """
import threading, time
def prefill(prefix=0, spans=1, request="A"):
    with pt.chunk([(request, prefix, 8)]):
        for _ in range(spans):
            with pt.span("work"):
                pass
def hang():
    print("ok", flush=True)
    time.sleep(600)
DECODE = [("A", 8, 1, False)]
print("ok", flush=True)
for line in sys.stdin:
    exec(eval(line))
    print("ok", flush=True)
"""


def eventually(look):
    """Returns the first result that is true. The limit only ends a test that would hang."""
    deadline = time.monotonic() + 60
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return seen


class Worker:
    def __init__(self, words, variables):
        self.process = subprocess.Popen(
            words, env=environment(variables), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._await_answer()

    def do(self, code):
        """Returns once the code has ended, or has called `hang`."""
        print(repr(code), file=self.process.stdin, flush=True)
        self._await_answer()
        return self

    def _await_answer(self):
        assert self.process.stdout.readline() == "ok\n"

    def prefill(self, arguments=""):
        return self.do(f"prefill({arguments}); assert pt.flush(60)")

    def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.wait()

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait() == 0


class Host:
    """One trace folder, and the serve-mode workers that write to it."""

    def __init__(self, folder):
        self.traces, self.rings = folder / "traces", folder / "rings"
        self.workers = []

    def start(self, rank=None, world_size=None, replica=None, *, in_front=(), **variables):
        variables = {
            "PREFILL_TRACE": 1,
            "PREFILL_TRACE_MODE": "serve",
            "PREFILL_TRACE_DIR": self.traces,
            "PREFILL_TRACE_FLIGHT_DIR": self.rings,
            **variables,
        }
        worker = Worker([*in_front, sys.executable, "-c", PRELUDE + OBEY], variables)
        self.workers.append(worker)
        if rank is not None:
            worker.do(f"pt.set_rank({rank})")
        if world_size is not None:
            worker.do(f"pt.set_world_size({world_size})")
        if replica is not None:
            worker.do(f"pt.set_group_rank('dp', {replica})")
        return worker.do("assert pt.flush(60)") if rank is not None else worker

    def start_job(self, ranks, **variables):
        return [self.start(rank, ranks, **variables) for rank in range(ranks)]

    def ask(self, verb, *options, status=0):
        return json.loads(
            command("prefill-trace", verb, self.traces, "--json", *options, status=status).stdout
        )

    def watch(self):
        return self.ask("watch", "--once", "--stall-after=1")

    def watch_until(self, *expected):
        return eventually(lambda: status if states(status := self.watch()) == list(expected) else None)

    def close(self):
        for worker in self.workers:
            worker.kill()


def kill_together(workers, number=signal.SIGKILL):
    for worker in workers:
        os.kill(worker.process.pid, number)
    for worker in workers:
        worker.process.wait()


def states(status):
    return [rank["state"] for rank in status["ranks"]]
