"""Runs prefill-trace beside its peers, in turn, and prints ratios."""

import argparse
import os
import platform
import re
from pathlib import Path

import engines
import probes
import profiles
import reading
import recording
import service

BENCHMARKS = {
    "span": recording.span,
    "disabled": recording.disabled,
    "million": recording.million,
    "threads": recording.threads,
    "tail": recording.tail,
    "idle": recording.idle,
    "python": recording.python,
    "probe": probes.probe,
    "events": probes.events,
    "prefill": probes.prefill,
    "decode": recording.decode,
    "evidence": recording.evidence,
    "request": recording.request,
    "row": recording.row,
    "kill": recording.kill,
    "build": recording.build,
    "report": reading.report,
    "kernels": profiles.kernels,
    "serve": service.following,
    "remote": service.report,
    "hosts": service.watch,
    "window": reading.window,
    "memory": reading.memory,
    "scan": reading.scan,
    "predict": engines.predict,
    "same": engines.same,
    "ab": engines.ab,
}


def main() -> None:
    parser = argparse.ArgumentParser("benches/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()}; use any of: {', '.join(BENCHMARKS)}")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    print(f"{cpu}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}", flush=True)
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](arguments.rounds)


if __name__ == "__main__":
    main()
