"""What the probes of an overlay add to a call, beside a peer's event. It prints JSON."""

import importlib
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import prefill_trace as pt
import probed_engine as plain
import torch
from pausing import set_paused
from peer import TRACER, with_its_hook

BURST, BURSTS, TURNS = 2000, 15, 4
LAYERS, STEPS = 32, 5
SPANS_IN_A_STEP = LAYERS * (1 + plain.PHASES_IN_A_LAYER)
PREFILLING, DECODING = [("request", 0, 4096)], [("request", 4096, 1, False)]
probed = importlib.import_module("engine.probed")


def nanoseconds(work: Callable[[], object]) -> float:
    began = time.thread_time_ns()
    work()
    took = time.thread_time_ns() - began
    time.sleep(0.002)
    return took


def added_to_a_call(members: Any) -> float:
    def calls(engine: Any) -> None:
        top_k = engine.Indexer().top_k
        with pt.chunk(members):
            for rows in range(BURST):
                top_k(rows)

    return (nanoseconds(lambda: calls(probed)) - nanoseconds(lambda: calls(plain))) / BURST


def viztracer(tracer: Any = TRACER) -> float:
    def events() -> None:
        for _ in range(BURST):
            with tracer.log_event("indexer.topk"):
                pass

    return nanoseconds(events) / BURST


def hooked_viztracer() -> float:
    with with_its_hook(BURST) as tracer:
        return viztracer(tracer)


def model_of(layers: int) -> Any:
    block = type("Block", (torch.nn.Sequential,), {})
    part = type("Part", (torch.nn.Module,), {"forward": lambda self, hidden: hidden})
    phases = range(plain.PHASES_IN_A_LAYER)
    return torch.nn.Sequential(*(block(*(part() for _ in phases)) for _ in range(layers)))


def added_to_a_step(model: Any) -> float:
    """With its chunk, and with putting the probes on the modules and taking them off."""

    def steps(engine: Any) -> None:
        for _ in range(STEPS):
            engine.step(model)

    return (nanoseconds(lambda: steps(probed)) - nanoseconds(lambda: steps(plain))) / STEPS


def medians(**arms: Callable[[], float]) -> dict[str, float]:
    bursts = [{name: arm() for name, arm in arms.items()} for _ in range(BURSTS)]
    return {name: statistics.median(burst[name] for burst in bursts) for name in arms}


def turn(model: Any, empty_model: Any) -> dict[str, float]:
    figures = medians(
        recorded=lambda: added_to_a_call(PREFILLING),
        decoding=lambda: added_to_a_call(DECODING),
        module=lambda: added_to_a_step(model) / SPANS_IN_A_STEP,
        chunk=lambda: added_to_a_step(empty_model),
        viztracer=viztracer,
        hooked=hooked_viztracer,
    )
    set_paused(True)
    figures |= medians(paused=lambda: added_to_a_call(PREFILLING), viztracer_beside_paused=viztracer)
    set_paused(False)
    return figures


if __name__ == "__main__":
    models = model_of(LAYERS), torch.nn.Identity()
    turns = [turn(*models) for _ in range(TURNS)]
    figures = {name: statistics.median(each[name] for each in turns) for name in turns[0]}
    print(json.dumps({**figures, "rows": TURNS * BURSTS * (BURST + STEPS * SPANS_IN_A_STEP)}))
