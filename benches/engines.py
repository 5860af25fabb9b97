"""How well the answers hold on real runs, and what tracing adds to real engines."""

import itertools
import json
import os
import random
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from measuring import ROOT, output, scratch, show

TRANSFORMERS = [sys.executable, ROOT / "examples/transformers/prefill.py"]


def answer(*words: object, cwd: Path | None = None, **variables: object) -> Any:
    return json.loads(output("prefill-trace", words[0], "--json", *words[1:], cwd=cwd, **variables))


def prefill(folder: Path, tokens: int, passes: int) -> None:
    engine = [*TRANSFORMERS, f"--tokens={tokens}", f"--passes={passes}"]
    output("prefill-trace", "run", "--recipe=transformers", "--out", folder, "--", *engine)


def predict(rounds: int) -> None:
    """Fits three passes of a prompt, and then runs one that is four times as long."""
    errors, named = [], 0
    for _ in range(min(rounds, 5)):
        with scratch() as short, scratch() as long:
            prefill(short, 2048, 3)
            prefill(long, 8192, 1)
            prediction, report = answer("fit", short, "--predict=8192")["prediction"], answer("report", long)
        errors.append(100 * (prediction["total_ms"] / report["chunk_ms"]["host"] - 1))
        named += (
            prediction["dominant_phase"] == max(report["phases"], key=lambda each: each["self_ms"])["phase"]
        )
    spread = f"{statistics.median(errors):+.0f}% ({min(errors):+.0f} to {max(errors):+.0f})"
    show(
        "Error in predicting 4 times the length", f"{spread}; the dominant phase in {named} of {len(errors)}"
    )


def same(rounds: int) -> None:
    """Compares many runs of the demo engine: every two, and five against five drawn at random."""
    with scratch() as folder:
        runs = [folder / str(number) for number in range(max(2 * rounds, 10))]
        for run in runs:
            output("prefill-trace", "demo", "--tokens=3072", "--out", run)
        draw = random.Random(0)
        choices: dict[int, Iterable[Iterable[Path]]] = {
            1: itertools.combinations(runs, 2),
            5: (draw.sample(runs, 10) for _ in range(200)),
        }
        for pairs, comparisons in choices.items():
            diffs = [answer("diff", *chosen) for chosen in comparisons]
            differ = sum(any(each["verdict"] != "same" for each in diff["phases"]) for diff in diffs)
            show(f"Like runs that differ, from {pairs} pair(s)", f"{differ} of {len(diffs)}")


def ab(rounds: int) -> None:
    cache, candle = Path(os.environ["PREFILL_TRACE_TEST_CACHE"]), ROOT / "examples/candle-llama"
    output(candle / "download.sh", model := cache / "SmolLM2-135M-Instruct")
    examples: dict[str, list[object]] = {
        "transformers": ["--metric=took ([0-9.]+) ms", "--", *TRANSFORMERS, "--passes=2"],
        "candle-llama": ["--", "cargo", "run", "--quiet", "--release", "--", model],
    }
    for recipe, words in examples.items():
        options = [f"--recipe={recipe}", f"--repeats={max(rounds, 2)}", *words]
        result = answer(
            "ab", *options, cwd=candle, CARGO_TARGET_DIR=cache / "candle-target", XDG_CACHE_HOME=cache
        )
        interval = "{estimate:+.1f}% ({low:+.1f} to {high:+.1f})".format(**result["overhead_percent"])
        show(f"ab on {recipe}", f"{interval}; outputs identical: {result['outputs_identical']}")
