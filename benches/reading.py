"""What reading a trace and a source tree costs."""

import importlib.util
import sys
from pathlib import Path

from measuring import alternate, arm, median, output, scratch, show, show_ratio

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
