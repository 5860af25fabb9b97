"""What its total and its evidence add to an unsampled chunk, beside a paused one. It prints JSON."""

import json
import statistics
import threading
import time

import prefill_trace as pt

# So that there are counters of compiles to read.
import torch._dynamo  # noqa: F401
import triton  # noqa: F401
from pausing import set_paused

BURST, BURSTS, TURNS = 200, 9, 9
# Each costs a system call a chunk, and another if the chunk sleeps.
OTHER_THREADS = 4


def nanoseconds() -> float:
    began = time.thread_time_ns()
    for _ in range(BURST):
        with pt.chunk([("request", 4096, 512)]):
            pass
    spent = time.thread_time_ns() - began
    pt.flush(60)
    return spent / BURST


def turn() -> tuple[float, float]:
    timed = statistics.median(nanoseconds() for _ in range(BURSTS))
    set_paused(True)
    paused = statistics.median(nanoseconds() for _ in range(BURSTS))
    set_paused(False)
    return timed - paused, paused


if __name__ == "__main__":
    for _ in range(OTHER_THREADS):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    turns = [turn() for _ in range(TURNS)]
    added, paused = (statistics.median(arm) for arm in zip(*turns, strict=True))
    print(json.dumps({"ns": added, "paused_ns": paused, "rows": TURNS * BURSTS * BURST}))
