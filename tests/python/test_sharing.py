"""Servers, replicas and restarts that share one folder."""

import csv
import json
import os
import re
import shutil
import time

import pytest
from support import command
from workers import kill_together, states


def servers(status):
    return sorted([status, *status["other_servers"]], key=lambda server: server["server"])


def test_two_servers_are_two_runs_and_neither_hides_the_others_hang(host, tmp_path):
    older, newer = host.start(0).prefill(), host.start(0).prefill().prefill("8")
    older.do("with pt.chunk(REQUEST), pt.span('moe'): hang()")
    status = host.watch_until("stalled")
    assert [(states(server), server["suspect_ranks"]) for server in servers(status)] == [
        (["stalled"], [0]),
        (["running"], []),
    ]
    metrics = tmp_path / "metrics.prom"
    shown = command(
        "prefill-trace", "watch", host.traces, "--once", "--stall-after=1", "--prometheus", metrics
    )
    assert "Server 1: Rank 0: its host has been stuck" in shown.stdout and "server 2" in shown.stdout
    assert re.findall(r"rank_suspect(\{.*)", metrics.read_text()) == [
        '{file="metrics.prom",run="run",rank="0"} 1',
        '{file="metrics.prom",run="run",server="2",rank="0"} 0',
    ]
    newer.exit()
    assert "these files hold 2 runs" in command("prefill-trace", "report", host.traces, status=2).stderr
    assert host.ask("report", "--run=latest")["chunks"] == 2


def test_the_ranks_of_servers_that_start_at_once_go_with_their_own_parent(host):
    start_rank = """
import subprocess
code = "import prefill_trace as pt; pt.set_world_size(2); pt.set_rank({rank}); print(flush=True); input()"
children.append(subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
children[-1].stdout.readline()
open({notes!r}, "a").write(f"{{children[-1].pid}} ")
"""
    parents = [host.start().do("children = []") for _ in range(2)]
    notes = [host.traces.with_name(name) for name in "ab"]
    # In this order, pairing by time alone would cross them.
    for server, rank in [(0, 0), (1, 0), (1, 1), (0, 1)]:
        parents[server].do(start_rank.format(rank=rank, notes=str(notes[server])))
    expected = [[int(pid) for pid in file.read_text().split()] for file in notes]
    assert [[rank["pid"] for rank in server["ranks"]] for server in servers(host.watch())] == expected


def test_a_server_that_died_stays_in_view_until_another_takes_its_place(host):
    dying, living = host.start(0), host.start(0)
    dying.do("with pt.chunk(REQUEST): hang()").kill()
    assert [states(server) for server in servers(host.watch())] == [["dead"], ["running"]]
    replacement = host.start()
    pids = [[rank["pid"] for rank in server["ranks"]] for server in servers(host.watch())]
    assert pids == [[replacement.process.pid], [living.process.pid]]


def write_launch(host, start_minute, end_minute, ending):
    """Two ranks. In a launch that has `died`, rank 1 ends ten seconds before rank 0."""
    host.traces.mkdir(exist_ok=True)
    for rank in range(2):
        start_ns = int(start_minute * 60e9) + 1 + rank
        end_ns = int(end_minute * 60e9 - (10e9 * rank if ending == "died" else 0))
        opening = {"phase": "trace.open", "rank": rank, "format": 1, "pid": start_ns, "world_size": 2}
        opening.update(unix_ns=10**18 + start_ns, host_start_ns=start_ns, pt_lineage=[f"{start_ns}:1"])
        idle = {"phase": "trace.idle", "rank": rank, "written": 0, "lost": 0, "pt_host_end_ns": end_ns}
        (host.traces / f"{start_ns}.jsonl").write_text(f"{json.dumps(opening)}\n{json.dumps(idle)}\n")


@pytest.mark.parametrize(
    "launches, expected",
    [
        pytest.param([(0, 103, "died"), (100, 200, "stopped")], [(True, []), (False, [])], id="a deploy"),
        pytest.param([(0, 9, "died"), (1, 200, "stopped")], [(False, [1]), (False, [])], id="side by side"),
        pytest.param([(0, 150, "died"), (100, 200, "stopped")], [(False, [1]), (False, [])], id="added"),
        pytest.param(
            [(0, 50, "died"), (1, 103, "stopped"), (100, 200, "stopped")],
            [(False, [1]), (True, []), (False, [])],
            id="a deploy of the other server",
        ),
        pytest.param(
            [(100 * number, 100 * number + 103, "died") for number in range(9)],
            [(False, [1]), (True, [])],
            id="many deploys",
        ),
    ],
)
def test_only_the_server_that_a_rolling_deploy_retires_is_no_suspect(host, launches, expected):
    for launch in launches:
        write_launch(host, *launch)
    assert [(server["retired"], server["suspect_ranks"]) for server in servers(host.watch())] == expected


def test_a_new_launchs_rank_does_not_fill_a_gap_in_an_old_one(host):
    host.start(0, 2).prefill().kill()
    time.sleep(2.1)
    workers = [host.start(1, 2).prefill()]
    assert [run["ranks"] for run in host.ask("runs")["runs"]] == [[1], [0]]
    workers.append(host.start(0, 2).prefill())
    # A killed process is known to have lived only until its last pulse.
    time.sleep(0.5)
    kill_together(workers)
    assert [run["ranks"] for run in host.ask("runs")["runs"]] == [[0, 1], [0]]
    assert [rank["rank"] for rank in host.ask("watch", "--once", "--run=1")["ranks"]] == [0]


def test_damage_counts_only_against_the_run_whose_file_it_may_be(host):
    for _ in range(2):
        host.start(0).prefill().exit()
    emptied, torn = (host.traces / f"prefill-r0-p{worker.process.pid}.jsonl" for worker in host.workers)
    emptied.write_text("")
    torn.write_text(torn.read_text() + '{"phase":')
    host.start(0).prefill().exit()
    assert host.ask("check", "--run=latest")["problems"] == []
    first, second = sorted(
        host.ask("check", "--run=1", status=1)["problems"], key=lambda text: "torn" in text
    )
    assert "is empty" in first and "is torn" in second
    host.ask("clean")
    assert list(host.traces.iterdir()) == []


def test_one_file_that_may_not_be_read_is_named_and_hides_no_other(host):
    secret, _ = host.start(0), host.start(0)
    (file,) = host.traces.glob(f"*-p{secret.process.pid}.jsonl")
    file.chmod(0)
    as_any_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []

    def ask(*words):
        return json.loads(command(*as_any_user, "prefill-trace", *words, host.traces, "--json").stdout)

    status = ask("watch", "--once")
    assert (states(status), status["unreadable_files"]) == (["running"], [str(file)])
    assert ask("clean")["undecided"] == [str(file)]


def test_replicas_that_each_count_from_rank_0_are_one_run_with_every_rank_shown(host):
    workers = [host.start(rank, 2, replica) for replica in range(2) for rank in range(2)]
    for number, worker in enumerate(workers):
        worker.prefill(f"request='of replica {number // 2}'")
    workers[3].do("with pt.chunk(DECODE): hang()")
    status = host.watch_until("running", "running", "running", "stalled")
    assert [(rank["rank"], rank["replica"]) for rank in status["ranks"]] == [(0, 0), (1, 0), (2, 1), (3, 1)]
    assert (status["suspect_ranks"], status["missing_ranks"], status["other_servers"]) == ([3], [], [])
    report = host.ask("report")
    assert (report["ranks"], report["chunks"], report["ranks_renumbered"]) == ([0, 1, 2, 3], 2, True)
    assert all("has no trace.close: it is still running" in problem for problem in report["problems"])
    table = command("prefill-trace", "export", host.traces, "--format=csv", "-o", "-").stdout
    assert {row["rank"] for row in csv.DictReader(table.splitlines())} == {"0", "1", "2", "3"}


@pytest.mark.parametrize("counts_from_0", [True, False])
def test_a_replica_that_restarts_alone_stays_in_its_run(host, counts_from_0):
    seat = (0, 1) if counts_from_0 else (1, 2)
    steady, first = host.start(0, seat[1], 0).prefill(), host.start(*seat, 1).prefill("request='B'")
    first.kill()
    assert host.watch_until("running", "dead")["suspect_ranks"] == [1]
    second = host.start(*seat, 1).prefill("request='C'")
    status = host.watch()
    assert (states(status), status["suspect_ranks"], status["other_servers"]) == (["running"] * 2, [], [])
    kill_together([steady.prefill("8"), second])
    report = host.ask("report")
    assert (report["problems"], report["ranks"], report["chunks"]) == ([], [0, 1], 4)


def test_restarts_are_told_apart_and_ordered_although_the_wall_clock_steps_back(host):
    for chunks in [1, 2]:
        worker = host.start(0)
        for number in range(chunks):
            worker.prefill(f"{number * 8}")
        worker.exit()
    # The second now seems to have started a moment before the first.
    first, second = (host.traces / f"prefill-r0-p{worker.process.pid}.jsonl" for worker in host.workers)
    started = int(re.search(r'"unix_ns":(\d+)', first.read_text())[1])
    second.write_text(re.sub(r'"unix_ns":\d+', f'"unix_ns":{started - 1000}', second.read_text()))
    assert [host.ask("report", f"--run={run}")["chunks"] for run in [1, 2, "latest"]] == [1, 2, 2]


def test_runs_lists_the_newest_first_with_its_times_and_state(host):
    host.start(0, PREFILL_TRACE_RUN="closed").prefill().exit()
    kill_together(host.start_job(2, PREFILL_TRACE_RUN="stopped"))
    host.start(0, PREFILL_TRACE_RUN="dead").do("with pt.chunk(REQUEST): hang()").kill()
    host.start(0, PREFILL_TRACE_RUN="running")
    runs = host.ask("runs")["runs"]
    assert [(run["number"], run["state"], run["ranks"]) for run in runs] == [
        (4, "running", [0]),
        (3, "dead", [0]),
        (2, "stopped", [0, 1]),
        (1, "closed", [0]),
    ]
    assert all(
        run["run"] == run["state"] == host.ask("report", f"--run={run['number']}")["run"] for run in runs
    )
    times = [time for run in reversed(runs) for time in (run["started"], run["ended"])]
    assert times[-1] is None and times[:-1] == sorted(times[:-1])

    command("gzip", *host.traces.glob(f"*-p{host.workers[0].process.pid}.jsonl"))
    assert host.ask("runs")["runs"] == runs
    notes = host.traces.with_name("notes.txt")
    notes.write_text("not a trace")
    assert "does not start with a trace.open row" in command("prefill-trace", "runs", notes, status=2).stderr
    assert "no .jsonl file" in command("prefill-trace", "runs", host.rings, status=2).stderr


def test_with_many_restarts_the_list_of_choices_starts_with_the_newest(host):
    host.start(0).prefill().exit()
    (file,) = host.traces.iterdir()
    for number in range(1, 60):
        later = re.sub(
            r'_ns":(\d+)', lambda time, by=number: f'_ns":{int(time[1]) + by * 10**11}', file.read_text()
        )
        (host.traces / f"{number}.jsonl").write_text(later)
    listed = command("prefill-trace", "check", host.traces, status=2).stderr.splitlines()
    assert re.search(r'--run 60 +"run", 1 rank\(s\), started \d{4}-.* \(or --run latest\)', listed[1])
    assert "40 older" in listed[-1] and len(host.ask("runs")["runs"]) == 60


def test_clean_removes_what_ended_processes_left_and_nothing_else(host):
    killed, closed, live = (host.start(rank).prefill() for rank in range(3))
    host.start().kill()
    killed.kill(), closed.exit()
    (own,) = host.traces.glob("prefill-r1-*")
    for name in ["prefill-r1-p1.jsonl", f"{own.stem}-keep.jsonl", "incident.jsonl", "notes.txt"]:
        shutil.copy(own, host.traces / name)
    (host.rings / "prefill-r0-p1-1.flight").write_text("not a ring")

    def present():
        return {str(file) for folder in (host.traces, host.rings) for file in folder.iterdir()}

    before = present()
    pids = [f"-p{worker.process.pid}" for worker in host.workers if worker is not live]
    leftovers = {file for file in before if any(pid in file for pid in pids) and "keep" not in file}
    assert len(leftovers) == 4
    assert set(host.ask("clean", "--dry-run")["removed"]) == leftovers and present() == before
    assert not any(".jsonl" in file for file in host.ask("clean", "--older-than=1h", "--dry-run")["removed"])
    cleaned = host.ask("clean", "--older-than=0s")
    assert (present(), cleaned["live_processes"]) == (before - leftovers, 1)
    assert "use an age such as" in command("prefill-trace", "clean", ".", "--older-than=5", status=2).stderr


def test_cleaning_a_copy_leaves_the_ring_that_the_original_needs(host, tmp_path):
    host.start(0).do("with pt.chunk(REQUEST): hang()").kill()
    copy = shutil.copytree(host.traces, tmp_path / "copy")
    command("prefill-trace", "clean", copy)
    assert (list(copy.iterdir()), states(host.watch())) == ([], ["dead"])
    (file,) = host.traces.iterdir()
    file.rename(file.with_name("keep.jsonl"))
    assert host.ask("clean")["removed"] == []


def test_clean_keeps_a_trace_of_release_one_whose_process_may_live(host):
    host.traces.mkdir()
    opening = '{"phase":"trace.open","rank":0,"format":1,"pid":%d,"unix_ns":5}\n'
    (host.traces / "prefill-r0-p1.jsonl").write_text(opening % 1)
    closing = '{"phase":"trace.close","rank":0,"written":0,"lost":0}\n'
    (host.traces / "prefill-r0-p2.jsonl").write_text(opening % 2 + closing)
    assert host.ask("clean")["undecided"] == [str(host.traces / "prefill-r0-p1.jsonl")]
    assert [file.name for file in host.traces.iterdir()] == ["prefill-r0-p1.jsonl"]
