"""The engine of the probe benchmarks. They run it as it is, and with the probes of `probed_engine.toml`."""

from collections.abc import Callable
from typing import Any

PHASES_IN_A_LAYER = 9


class Indexer:
    layer = 3

    def top_k(self, rows: int) -> int:
        return rows


def step(model: Any) -> None:
    model(0)


def layer(number: int, launch: Callable[[], object]) -> None:
    for _ in range(PHASES_IN_A_LAYER):
        phase(launch)


def phase(launch: Callable[[], object]) -> None:
    launch()
