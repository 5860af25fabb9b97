"""What reading a trace and a source tree costs."""

import importlib.util
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import long_trace
from measuring import alternate, arm, median, output, process, scratch, show, show_ratio

# Only two columns are read, and their types are given, which is DuckDB at its best.
DUCKDB = """
import duckdb, json, sys, time
began = time.perf_counter()
duckdb.sql(f'''
    SELECT phase, count(*), sum(wall_ms), median(wall_ms), quantile_cont(wall_ms, 0.95)
    FROM read_json('{sys.argv[1]}/*.jsonl', format = 'newline_delimited',
        columns = {{phase: 'VARCHAR', wall_ms: 'DOUBLE'}})
    WHERE wall_ms IS NOT NULL GROUP BY phase
''').fetchall()
print(json.dumps({"query_seconds": time.perf_counter() - began}))
"""


def report(rounds: int) -> None:
    with scratch() as folder:
        one, ten = folder / "one", folder / "ten"
        for trace, spans in (one, 1_000_000), (ten, 10_000_000):
            output("span-bench", "ours", f"engine={spans}", PREFILL_TRACE=1, PREFILL_TRACE_DIR=trace)
        # Otherwise the kernel writes the files back while they are being read.
        output("sync")
        ours = {"ours": arm("prefill-trace", "report", one), "ten": arm("prefill-trace", "report", ten)}
        results = alternate(rounds, duckdb=arm(sys.executable, "-c", DUCKDB, one), **ours)
    for each in results:
        each["its query"] = {"seconds": each["duckdb"]["query_seconds"]}
    show_ratio("report on a million spans", results, "seconds", "duckdb")
    show_ratio("  without DuckDB's start-up", results, "seconds", "its query")
    show_ratio("  memory", results, "mib", "duckdb")
    show_ratio("report on ten million", results, "seconds", "ours", ours="ten")
    show("  memory", f"{median(results, 'ten', 'mib'):.0f} MiB")


def count_chunks(trace: Path, *filters: str) -> int:
    found = json.loads(output("prefill-trace", "report", trace, "--json", *filters))
    if not found["complete"]:
        raise SystemExit(f"the benchmark's trace has problems: {found['problems']}")
    return int(found["chunks"])


def window(rounds: int) -> None:
    # Run back to back, the chunks take 27 minutes. With the longer pause they take a day.
    for pace, pause_ms in ("back to back", 2), ("over a day", 850):
        with scratch() as folder:
            trace = folder / "trace"
            end = long_trace.write(trace, 100_000, pause_ms)
            output("sync")
            filters = {
                "ten steps": ["--step", "54321-54330"],
                "the last five minutes": ["--since", datetime.fromtimestamp(end - 300, UTC).isoformat()],
            }
            arms = {name: arm("prefill-trace", "report", trace, *words) for name, words in filters.items()}
            results = alternate(rounds, whole=arm("prefill-trace", "report", trace), **arms)
            show(
                f"report on 8 ranks of 100,000 chunks, {pace}", f" {median(results, 'whole', 'mib'):.0f} MiB"
            )
            for name, words in filters.items():
                what = f"  {name}: {count_chunks(trace, *words):,} chunks"
                show_ratio(what, results, "seconds", "whole", ours=name, digits=3)


def memory(_rounds: int) -> None:
    """Peak memory hardly varies, so each is measured once. The second trace takes 10 GB of disk."""
    for what, count, has_front_end in (
        ("200,000 requests", 50_000, True),
        ("8 ranks of a million chunks", 1_000_000, False),
    ):
        with scratch() as folder:
            long_trace.write(folder / "trace", count, has_front_end=has_front_end)
            figures = process("prefill-trace", "report", folder / "trace", "--json", cwd=folder)
            found = json.loads((folder / "stdout").read_text())
        if (found["chunks"], found["problems"]) != (count, []):
            raise SystemExit(f"the report on {what} has {found['chunks']} chunks, and {found['problems']}")
        show(f"report on {what}", f"{figures['mib']:.0f} MiB, in {figures['seconds']:.1f} s")


def scan(rounds: int) -> None:
    package = importlib.util.find_spec("transformers")
    assert package and package.origin
    with scratch() as folder:
        installed, source = Path(package.origin).parent, folder / "source"
        output(
            "sh",
            "-c",
            'cp -r "$0" "$1" && find "$1" -name __pycache__ -prune -exec rm -r {} +',
            installed,
            source,
        )
        copy = arm("sh", "-c", 'cp -r "$0" copy && find copy -type f -exec sha256sum {} +', source)
        results = alternate(rounds, ours=arm("overlay-builder", "scan", "--source", source), copy=copy)
    show_ratio("overlay-builder scan of transformers", results, "seconds", "copy")
