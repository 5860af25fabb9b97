"""What watching adds to a step that only decodes, beside a peer's event. It prints JSON."""

import json
import statistics
import time
from collections.abc import Callable

import prefill_trace as pt

# Without it, the guard for torch.compile would have nothing to ask.
import torch  # noqa: F401
from peer import TRACER

BURST, BURSTS = 2000, 60
DECODING = [("request", 4096, 1, False)]


def steps() -> None:
    for _ in range(BURST):
        with pt.chunk(DECODING):
            pass


def spans_in_a_step(phase: str) -> Callable[[], None]:
    def burst() -> None:
        with pt.chunk(DECODING):
            for _ in range(BURST):
                with pt.span(phase):
                    pass

    return burst


def viztracer() -> None:
    for _ in range(BURST):
        with TRACER.log_event("step"):
            pass


def nanoseconds(burst: Callable[[], None]) -> float:
    began = time.thread_time_ns()
    burst()
    return (time.thread_time_ns() - began) / BURST


if __name__ == "__main__":
    arms = {
        "step": steps,
        "collective": spans_in_a_step("collective.all_reduce"),
        "ignored": spans_in_a_step("attention"),
        "viztracer": viztracer,
    }
    rounds = [{name: nanoseconds(arm) for name, arm in arms.items()} for _ in range(BURSTS)]
    print(json.dumps({name: statistics.median(each[name] for each in rounds) for name in arms}))
