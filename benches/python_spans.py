"""Our Python span and a peer's, in alternating bursts. It prints their figures as JSON."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext

import prefill_trace as pt

# Without it, the guard for torch.compile would have nothing to ask.
import torch  # noqa: F401
from peer import TRACER

BURST, BURSTS = 2000, 60


def ours() -> None:
    for at in range(BURST):
        with pt.span("indexer.topk", layer=3, rows=at):
            pass


class Empty:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


def empty() -> None:
    for _ in range(BURST):
        with Empty():
            pass


def viztracer() -> None:
    for _ in range(BURST):
        with TRACER.log_event("indexer.topk"):
            pass


def nanoseconds(burst: Callable[[], None], number: int) -> float:
    began = time.thread_time_ns()
    with pt.chunk([("request", number * 4096, 4096)]) if burst is ours else nullcontext():
        burst()
    took = time.thread_time_ns() - began
    time.sleep(0.002)
    return took / BURST


if __name__ == "__main__":
    peer = {"viztracer": viztracer, "empty": empty}[sys.argv[1]]
    both = [[nanoseconds(arm, number) for arm in (ours, peer)] for number in range(BURSTS)]
    if peer is viztracer and TRACER.parse() < BURST * BURSTS:
        sys.exit("viztracer did not record its events")
    ns, peer_ns = (statistics.median(times) for times in zip(*both, strict=True))
    print(json.dumps({"ns": ns, "peer_ns": peer_ns, "spans": BURSTS * (BURST + 1)}))
