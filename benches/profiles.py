"""What reading a large `torch.profiler` file costs."""

import json
import sys
from pathlib import Path

from measuring import alternate, arm, median, output, scratch, show, show_ratio

FILE_BYTES = 1_000_000_000
MAX_MIB = 256
KERNELS_IN_PHASE = 8

# It only looks at the kernels, and ties none to a phase. Loading the whole file is what profile analysers do.
PYTHON = """
import collections, json, sys
totals = collections.Counter()
for event in json.load(open(sys.argv[1]))["traceEvents"]:
    if event["cat"] == "kernel":
        totals[event["name"]] += event["dur"]
"""


def _event(category: str, name: str, start: int, duration: int, correlation: int) -> str:
    return (
        f'{{"ph":"X","cat":"{category}","name":"{name}","pid":1,"tid":1,"ts":{start}.125,"dur":{duration},'
        f'"args":{{"correlation":{correlation}}}}},\n'
    )


def write_profile(path: Path, size: int) -> int:
    """Returns how many kernels it has. All its events are short and count, which costs the most memory."""
    count = 0
    with path.open("w") as file:
        file.write('{"traceEvents":[\n')
        while file.tell() < size:
            lines = [_event("user_annotation", f"phase{count % 7}", 10 * count, 10 * KERNELS_IN_PHASE, 0)]
            for number in range(count + 1, count + 1 + KERNELS_IN_PHASE):
                start = 10 * number - 9
                lines.append(_event("cpu_op", "aten::mm", start, 8, 0))
                lines.append(_event("cuda_runtime", "cudaLaunchKernel", start + 1, 3, number))
                lines.append(_event("kernel", f"gemm_{number % 101}", start + 500, 5, number))
            file.write("".join(lines))
            count += KERNELS_IN_PHASE
        file.write('{"ph":"M","cat":""}]}\n')
    return count


def kernels(rounds: int) -> None:
    with scratch() as folder:
        small, large = folder / "small.json", folder / "large.json"
        write_profile(small, FILE_BYTES // 10)
        count = write_profile(large, FILE_BYTES)
        output("sync")
        answer = json.loads(output("prefill-trace", "kernels", large, "--json"))
        in_phases = sum(kernel["count"] for kernel in answer["kernels"] if kernel["phase"])
        if in_phases != count or abs(answer["busy_ms"] - count * 0.005) > 0.001:
            raise SystemExit(f"{count} kernels gave {in_phases} in phases, and {answer['busy_ms']} ms")
        ours = {
            "ours": arm("prefill-trace", "kernels", small),
            "large": arm("prefill-trace", "kernels", large),
        }
        results = alternate(rounds, python=arm(sys.executable, "-c", PYTHON, small), **ours)
    show_ratio("kernels on a profile of 100 MB", results, "seconds", "python")
    show_ratio("  memory", results, "mib", "python")
    show_ratio("kernels on a profile of 1 GB", results, "seconds", "ours", ours="large")
    show("  memory", f"{median(results, 'large', 'mib'):.0f} MiB, of {MAX_MIB} allowed")
