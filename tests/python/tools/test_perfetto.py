import json
import random
import sys
from pathlib import Path

from recorded import HOSTILE, need, record
from support import command

TRACKS = (
    "slice s join thread_track k on s.track_id = k.id join thread t using (utid) join process p using (upid)"
)
TROUBLE = "select name, value from stats where severity in ('error', 'data_loss') and value > 0"


def load(work, folder):
    need("node")
    timeline = work.folder / "timeline.json"
    command("prefill-trace", "export", folder, "--format", "perfetto", "-o", timeline)

    def query(sql):
        done = command(sys.executable, Path(__file__).with_name("perfetto_query.py"), timeline, sql)
        return [json.loads(line) for line in done.stdout.splitlines()]

    assert query(TROUBLE) == []
    return query(f"select s.name, s.ts, s.dur, s.depth, t.name as track, p.name as rank from {TRACKS}")


def test_every_span_is_a_slice_on_its_thread_and_on_its_stream(work):
    folder = record(work)
    rows = [json.loads(line) for file in folder.iterdir() for line in file.read_text().splitlines()]
    slices = load(work, folder)
    for key, kind, slack_ns in ("wall_ms", "host thread", 1_000), ("cuda_ms", "GPU stream", 40_000):
        drawn = sorted((each["name"], each["dur"]) for each in slices if each["track"].startswith(kind))
        measured = sorted((row["phase"], row[key] * 1e6) for row in rows if key in row)
        assert all(
            a[0] == b[0] and abs(a[1] - b[1]) <= slack_ns for a, b in zip(drawn, measured, strict=True)
        )
    assert {each["rank"][:6] for each in slices} == {"rank 0", "rank 1"}
    assert {each["depth"] for each in slices if each["name"] == HOSTILE and "host" in each["track"]} == {2}
    assert len({each["track"] for each in slices if each["name"] in ("overlapped", "indexer.topk")}) == 3


def write(work, rows):
    return work.write("made/up.jsonl", "".join(json.dumps(row) + "\n" for row in rows)).parent


def test_no_slice_is_dropped_however_spans_overlap(work):
    pick = random.Random(1)
    times = [
        (pick.randrange(10**7), pick.choice([0, 1, 999, 10**4, pick.randrange(10**6)])) for _ in range(3000)
    ]
    times += [(2 * 10**7 + depth, 10**6 - 2 * depth) for depth in range(600)]
    times += [(10**13 + 333 * at, 333) for at in range(500)]
    rows = [{"phase": "s", "rank": 0, "host_start_ns": start, "wall_ms": ns / 1e6} for start, ns in times]
    assert len(load(work, write(work, rows))) == len(rows)


def test_hosts_are_aligned_on_the_ends_of_collectives(work):
    pick, rows = random.Random(2), []
    for rank in range(3):
        booted, wall_error = rank * 9 * 10**12, rank * 40 * 10**6
        opening = {"format": 1, "host": f"n{rank}", "unix_ns": 10**18 + wall_error, "host_start_ns": booted}
        own = [{"phase": "trace.open", **opening}, {"phase": "chunk.begin", "members": [{"chunk": "a"}]}]
        for call in range(1, 21):
            end, ns = booted + call * 10**7 + pick.randrange(5000), pick.randrange(10**5, 5 * 10**6)
            own.append({"phase": "collective.all_reduce", "host_start_ns": end - ns, "wall_ms": ns / 1e6})
        rows += [{**row, "rank": rank, "step": 0} for row in [*own, {"phase": "chunk.end"}]]
    ends = sorted(each["ts"] + each["dur"] for each in load(work, write(work, rows)))
    assert len(ends) == 60 and all(ends[at + 2] - ends[at] < 10_000 for at in range(0, 60, 3))
