import json
import re
import sys
from contextlib import ExitStack

import pytest
from recorded import need, record
from services import serving
from support import ROOT, command

PAGE = (ROOT / "docs/sql.md").read_text()
QUERIES = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
DUCKDB = "import duckdb, json, sys; t = duckdb.sql(sys.argv[1])\n"
DUCKDB += "for row in t.fetchall(): print(json.dumps(dict(zip(t.columns, row)), default=str))"
CLICKHOUSE = "import chdb, sys; print(chdb.query(sys.argv[1], 'JSONEachRow'), end='')"


def in_both(duckdb_query, clickhouse_query):
    cases = [(DUCKDB, duckdb_query), (CLICKHOUSE, clickhouse_query)]
    return pytest.mark.parametrize("program, query", cases, ids=["duck", "click"])


def rows_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@in_both(*QUERIES[0:2])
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
    rows = rows_of(command(sys.executable, "-c", program, query, cwd=work.folder))
    table = {(row["phase"], row["clock"]): row for row in rows}
    assert len(table) == len(report["phases"]) == 10
    for phase in report["phases"]:
        row = table[phase["phase"], phase["clock"]]
        for key in "count", "failed", "total_ms", "median_ms", "p95_ms":
            assert float(row[key]) == pytest.approx(phase[key], rel=1e-9), (key, row)
        # `report` adds up the children of one stream, where the query goes by their starts.
        assert row["self_ms"] == pytest.approx(phase["self_ms"], abs=0.002 * phase["count"]), row


def serve_requests(host):
    """Two ranks and a front end. Three requests share their chunks, and a fourth is aborted."""
    front_end, ranks = host.start(), host.start_job(2)
    for names in ["a"], ["b", "c"]:
        for name in names:
            front_end.do(f"pt.request('{name}', 'arrived'); pt.request('{name}', 'queued', prompt_tokens=16)")
        for prefix in 0, 8:
            for rank in ranks:
                rank.do(f"with pt.chunk([(name, {prefix}, 8) for name in {names}]): time.sleep(0.002)")
        for name in names:
            front_end.do(f"pt.request('{name}', 'first_token'); pt.request('{name}', 'finished')")
    front_end.do("pt.request('d', 'arrived'); pt.request('d', 'aborted')")
    for worker in front_end, *ranks:
        worker.exit()


@in_both(*QUERIES[2:4])
def test_the_documented_query_gives_the_requests_parts(work, host, program, query):
    serve_requests(host)
    expected = [request for request in host.ask("requests")["requests"] if request["had_first_token"]]
    rows = rows_of(command(sys.executable, "-c", program, query, cwd=work.folder))
    assert len(rows) == 3
    for row, request in zip(rows, expected, strict=True):
        parts = request["parts"]
        assert (row["request"], int(row["prompt_tokens"])) == (request["request"], 16)
        figures = {**parts, **request, "prefill_ms": parts["compute_ms"] + parts["between_chunks_ms"]}
        for key in "ttft_ms", "frontend_ms", "queue_ms", "prefill_ms", "sampling_ms":
            assert row[key] == pytest.approx(figures[key], abs=1e-5), key


@in_both(QUERIES[5], QUERIES[4])
def test_the_documented_query_reads_the_rows_of_two_services(work, host, program, query):
    serve_requests(host)
    other = work.run("pt.request('e', 'arrived')", PREFILL_TRACE_RUN="other").folder
    token = "a-token-of-some-length"
    options = "--token-file", work.write("token", token)
    with ExitStack() as stack:
        port = stack.enter_context(serving(host.traces, *options)).url.rpartition(":")[2]
        stack.enter_context(serving(other, *options, listen=f"127.0.0.2:{port}"))
        nodes = "127.0.0.{1,2}:" + port
        words = [
            sys.executable,
            "-c",
            program,
            query.replace("node-{1,2}:9810", nodes).replace("TOKEN", token),
        ]
        if program == DUCKDB:
            need("curl")
            (pipe,) = re.findall(r"```sh\n(curl.*?)duckdb", PAGE, re.DOTALL)
            words = [
                "bash",
                "-o",
                "pipefail",
                "-c",
                pipe.replace("node-{1,2}:9810", nodes) + '"$@"',
                "-",
                *words,
            ]
        rows = rows_of(command(*words, env={"PREFILL_TRACE_TOKEN": token, "no_proxy": "127.0.0.1,127.0.0.2"}))
    arrivals = {
        run: sum(int(row["arrivals"]) for row in rows if row["run"] == run) for run in ("run", "other")
    }
    assert arrivals == {"run": 4, "other": 1}
