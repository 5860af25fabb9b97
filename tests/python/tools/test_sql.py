import json
import re
import sys

import pytest
from recorded import record
from support import ROOT, command

QUERIES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
DUCKDB = "import duckdb, json, sys; t = duckdb.sql(sys.argv[1])\n"
DUCKDB += "for row in t.fetchall(): print(json.dumps(dict(zip(t.columns, row))))"
CLICKHOUSE = "import chdb, sys; print(chdb.query(sys.argv[1], 'JSONEachRow'), end='')"


@pytest.mark.parametrize(
    "program, query", list(zip([DUCKDB, CLICKHOUSE], QUERIES, strict=True)), ids=["duck", "click"]
)
def test_the_documented_query_gives_the_reports_table(work, program, query):
    folder = record(work, PREFILL_TRACE_MODE="serve", PREFILL_TRACE_MAX_BYTES="160K")
    rotated = list(folder.glob("prefill-r1-*.jsonl"))
    assert len(rotated) > 2
    (folder / "node2").mkdir()
    for file in rotated:
        file.rename(folder / "node2" / file.name)
    with next(folder.glob("*.jsonl")).open("a") as file:
        file.write('{"phase":"torn","rank":0,"eve')

    report = json.loads(command("prefill-trace", "report", folder, folder / "node2", "--json").stdout)
    rows = map(json.loads, command(sys.executable, "-c", program, query, cwd=work.folder).stdout.splitlines())
    table = {(row["phase"], row["clock"]): row for row in rows}
    assert len(table) == len(report["phases"]) == 10
    for phase in report["phases"]:
        row = table[phase["phase"], phase["clock"]]
        for key in "count", "failed", "total_ms", "median_ms", "p95_ms":
            assert float(row[key]) == pytest.approx(phase[key], rel=1e-9), (key, row)
        # `report` adds up the children of one stream, where the query goes by their starts.
        assert row["self_ms"] == pytest.approx(phase["self_ms"], abs=0.002 * phase["count"]), row
