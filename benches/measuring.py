"""Runs the arms of a benchmark in processes of their own, in turn, and compares them."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
Figures = dict[str, float]
Rounds = list[dict[str, Figures]]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="prefill-bench-") as folder:
        yield Path(folder)


def environment(**variables: object) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFILL_TRACE")}
    return inherited | {name: str(value) for name, value in variables.items()}


def output(*words: object, cwd: Path | None = None, **variables: object) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def process(*words: object, cwd: Path, **variables: object) -> Figures:
    """Its seconds, its peak memory in MiB, and any figures that it printed as one line of JSON."""
    # A child of this process would count this process's memory as its own peak.
    timed = ["time", "--format=%M", f"--output={cwd / 'peak'}", *map(str, words)]
    with (cwd / "stdout").open("w+") as stdout:
        began = time.perf_counter()
        subprocess.run(timed, cwd=cwd, env=environment(**variables), stdout=stdout, check=True)
        seconds = time.perf_counter() - began
        stdout.seek(0)
        line = stdout.readline()
    printed: Figures = json.loads(line) if line.startswith('{"') else {}
    return {"seconds": seconds, "mib": int((cwd / "peak").read_text()) / 1024, **printed}


def arm(*words: object, traced: bool = False) -> Callable[[], Figures]:
    """An arm that starts in an empty folder. If it is traced, every span must be in its file."""

    def run() -> Figures:
        with scratch() as folder:
            figures = process(*words, cwd=folder, PREFILL_TRACE=int(traced))
            if traced:
                trace = json.loads(output("prefill-trace", "report", folder / "prefill-traces", "--json"))
                if (
                    not trace["complete"]
                    or sum(each["count"] for each in trace["phases"]) != figures["spans"]
                ):
                    raise SystemExit(f"{words} did not write every span: {trace['problems']}")
            return figures

    return run


def alternate(rounds: int, **arms: Callable[[], Figures]) -> Rounds:
    orders = [list(arms)[:: -1 if number % 2 else 1] for number in range(rounds)]
    return [{name: arms[name]() for name in order} for order in orders]


def median(rounds: Rounds, name: str, figure: str) -> float:
    return statistics.median(each[name][figure] for each in rounds)


def show_ratio(
    what: str, rounds: Rounds, figure: str, peer: str, ours: str = "ours", digits: int = 2
) -> None:
    """The median of the rounds' own ratios, since the machine's speed changes between rounds."""
    ratios = [each[ours][figure] / each[peer][figure] for each in rounds]
    values = (
        f"{median(rounds, ours, figure):,.2f} against {median(rounds, peer, figure):,.2f} {figure} ({peer})"
    )
    spread = f"{min(ratios):.{digits}f} to {max(ratios):.{digits}f}"
    show(what, f"{statistics.median(ratios):.{digits}f}x ({spread}); {values}")


def show(what: str, result: str) -> None:
    print(f"{what:44}{result}", flush=True)
