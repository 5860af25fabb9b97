"""What its total and its evidence add to an unsampled chunk, beside a paused one. It prints JSON."""

import json
import statistics
import threading
import time
from pathlib import Path

import prefill_trace as pt

# So that there are counters of compiles to read.
import torch._dynamo  # noqa: F401
import triton  # noqa: F401

BURST, BURSTS, TURNS = 200, 9, 9
# Each costs a system call a chunk, and another if the chunk sleeps.
OTHER_THREADS = 4
FOLDER = Path("prefill-traces")


def nanoseconds() -> float:
    began = time.thread_time_ns()
    for _ in range(BURST):
        with pt.chunk([("request", 4096, 512)]):
            pass
    spent = time.thread_time_ns() - began
    pt.flush(60)
    return spent / BURST


def await_rows(phase: str, count: int) -> None:
    (file,) = FOLDER.glob("*.jsonl")
    while file.read_text().count(phase) < count:
        time.sleep(0.02)


def turn(number: int) -> tuple[float, float]:
    timed = statistics.median(nanoseconds() for _ in range(BURSTS))
    (FOLDER / "PAUSE").touch()
    await_rows("trace.pause", number)
    paused = statistics.median(nanoseconds() for _ in range(BURSTS))
    (FOLDER / "PAUSE").unlink()
    await_rows("trace.resume", number)
    return timed - paused, paused


if __name__ == "__main__":
    for _ in range(OTHER_THREADS):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    turns = [turn(number) for number in range(1, TURNS + 1)]
    added, paused = (statistics.median(arm) for arm in zip(*turns, strict=True))
    print(json.dumps({"ns": added, "paused_ns": paused, "rows": TURNS * BURSTS * BURST}))
