"""What recording costs."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from measuring import ROOT, Figures, alternate, arm, environment, output, process, scratch, show, show_ratio

# A host that has been up for a month, so that its times have as many digits as a server's.
CUDA_ROWS = """
import ctypes, prefill_trace as pt
control = ctypes.CDLL("libcuda.so.1").cudaDoubleControl
control.restype = ctypes.c_int64
gpu = lambda command: control(command.encode())
gpu(f"bind {gpu('context 0')}"), gpu(f"advance {30 * 86400 * 10**9}")
stream = gpu("stream")
for step in range(200):
    with pt.chunk([("request", step * 4096, 4096)], stream=stream):
        for layer in range(61):
            with pt.span("indexer.topk", layer=layer, logits_elements=1 << 28):
                gpu(f"work {stream} 12345")
    pt.flush()
"""

UNTIL_KILLED = """
import time, prefill_trace as pt
with pt.chunk([("request", 0, 4096)]):
    print(flush=True)
    while True:
        with pt.span("s"):
            time.sleep(0.0002)
"""


def against_fastrace(rounds: int, work: str) -> list[dict[str, Figures]]:
    peers = {
        "fastrace": arm("span-bench", "fastrace", work),
        "fieldless": arm("span-bench", "fastrace-no-fields", work),
    }
    return alternate(rounds, ours=arm("span-bench", "ours", work, traced=True), **peers)


def span(rounds: int) -> None:
    results = against_fastrace(rounds, "threads=1")
    show_ratio("Rust span", results, "ns", "fastrace")
    show_ratio("  against a fastrace span with no fields", results, "ns", "fieldless")


def disabled(rounds: int) -> None:
    arms = {name: arm("span-bench", name, "threads=1") for name in ("ours", "tracing")}
    show_ratio("Rust span, disabled", alternate(rounds, **arms), "ns", "tracing")


def million(rounds: int) -> None:
    results = against_fastrace(rounds, "million")
    show_ratio("A million spans to a file", results, "per_second", "fastrace")
    show_ratio("  against fastrace spans with no fields", results, "per_second", "fieldless")
    show_ratio("  memory", results, "mib", "fastrace")


def threads(rounds: int) -> None:
    show_ratio("Rust span, two threads at once", against_fastrace(rounds, "threads=2"), "ns", "fastrace")


def tail(rounds: int) -> None:
    show_ratio("Rust span, 99.9th percentile", against_fastrace(rounds, "tail"), "ns", "fastrace")


def idle(rounds: int) -> None:
    show_ratio("CPU when idle", against_fastrace(min(rounds, 3), "idle"), "percent", "fastrace")


def python(rounds: int) -> None:
    for what, peer in ("Python span", "viztracer"), ("Python span, disabled", "empty"):
        both = arm(sys.executable, ROOT / "benches/python_spans.py", peer, traced=peer == "viztracer")
        results = [both() for _ in range(rounds)]
        show_ratio(what, [{"ours": each, peer: {"ns": each["peer_ns"]}} for each in results], "ns", peer)


def decode(rounds: int) -> None:
    script = ROOT / "benches/decode_steps.py"
    results = []
    for _ in range(rounds):
        with scratch() as folder:
            results.append(json.loads(output(sys.executable, script, cwd=folder, PREFILL_TRACE=1)))
    for what, ours, peer in [
        ("A watched decode step", "step", "viztracer"),
        ("A collective in it", "collective", "ignored"),
    ]:
        pairs = [{"ours": {"ns": each[ours]}, peer: {"ns": each[peer]}} for each in results]
        show_ratio(what, pairs, "ns", peer)


def with_all_rows_written(script: str, marker: str, **variables: object) -> Figures:
    """Runs a traced script. Its trace must have `marker` once for each row that it says it made."""
    with scratch() as folder:
        printed = output(sys.executable, ROOT / "benches" / script, cwd=folder, PREFILL_TRACE=1, **variables)
        figures: Figures = json.loads(printed)
        (file,) = (folder / "prefill-traces").glob("*.jsonl")
        if file.read_text().count(marker) != figures["rows"]:
            raise SystemExit(f"{script} did not write every row with {marker}")
    return figures


def evidence(rounds: int) -> None:
    results = []
    for _ in range(rounds):
        figures = with_all_rows_written("chunk_evidence.py", '"cpu_ms"', PREFILL_TRACE_SAMPLE=0)
        results.append({"ours": figures, "a paused chunk": {"ns": figures["paused_ns"]}})
    show_ratio("A chunk's total and evidence", results, "ns", "a paused chunk")


def request(rounds: int) -> None:
    results = []
    for _ in range(rounds):
        figures = with_all_rows_written("request_rows.py", '"trace.request"')
        results.append({"ours": figures, "viztracer": {"ns": figures["peer_ns"]}})
    show_ratio("A request's five rows", results, "ns", "viztracer")


def driver_double(folder: Path) -> dict[str, object]:
    """Installs it there, and returns the variables that load it."""
    shutil.copy(Path(os.environ["CARGO_TARGET_DIR"], "release/libcuda_double.so"), folder / "libcuda.so.1")
    return {"LD_LIBRARY_PATH": folder, "LD_PRELOAD": "libcuda.so.1"}


def row(rounds: int) -> None:
    with scratch() as folder:
        driver = driver_double(folder)
        output(sys.executable, "-c", CUDA_ROWS, cwd=folder, PREFILL_TRACE=1, **driver)
        lines = next(folder.glob("*/*.jsonl")).read_bytes().splitlines(keepends=True)
    longest = max(len(line) for line in lines if b"indexer.topk" in line and b"cuda_ms" in line)
    show("A CUDA span's row with two fields", f"{longest} bytes at most")


def kill(rounds: int) -> None:
    missing_ms = []
    for number in range(5 * rounds):
        with scratch() as folder:
            command, traced = [sys.executable, "-c", UNTIL_KILLED], environment(PREFILL_TRACE=1)
            with subprocess.Popen(command, cwd=folder, env=traced, stdout=subprocess.PIPE) as engine:
                assert engine.stdout and engine.stdout.readline()
                time.sleep(0.2 + number / 1000)
                engine.kill()
                killed_ms = time.monotonic_ns() / 1e6
            whole_lines = next(folder.glob("*/*.jsonl")).read_text().split("\n")[:-1]
            last = json.loads(next(line for line in reversed(whole_lines) if '"wall_ms"' in line))
        missing_ms.append(killed_ms - last["host_start_ns"] / 1e6 - last["wall_ms"])
    show(
        "Spans missing after SIGKILL",
        f"the last {max(missing_ms):.0f} ms at most, in {len(missing_ms)} kills",
    )


def build(rounds: int) -> None:
    def cold(dependency: str) -> Figures:
        with scratch() as folder:
            package = '[package]\nname = "engine"\nedition = "2024"\n[lib]\npath = "lib.rs"\n[dependencies]\n'
            (folder / "Cargo.toml").write_text(package + dependency)
            (folder / "lib.rs").touch()
            output("cargo", "fetch", cwd=folder)
            return process(
                "cargo", "build", "--quiet", "--release", cwd=folder, CARGO_TARGET_DIR=folder / "target"
            )

    ours = f'trace-runtime = {{ path = "{ROOT}/trace-runtime", default-features = false }}'
    fastrace = 'fastrace = { version = "0.7", features = ["enable"] }'
    results = alternate(min(rounds, 2), ours=lambda: cold(ours), fastrace=lambda: cold(fastrace))
    show_ratio("Cold release build added to an engine", results, "seconds", "fastrace")
