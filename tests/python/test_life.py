"""What `watch` and `check` say of a server as it starts, idles, hangs and is stopped."""

import json
import os
import shutil
import signal
import time

import pytest
from support import command, rows_in
from workers import eventually, kill_together, states


def problems(folder, *options, status):
    return json.loads(command("prefill-trace", "check", folder, "--json", *options, status=status).stdout)[
        "problems"
    ]


def test_a_process_is_running_from_its_import_and_leaves_nothing_if_it_is_no_rank(host):
    worker = host.start()
    (rank,) = host.watch()["ranks"]
    assert (rank["state"], rank["starting"], rank["pid"]) == ("running", True, worker.process.pid)
    worker.exit()
    assert not host.traces.exists()


def test_a_front_end_and_its_helpers_are_not_shown_beside_their_workers(host):
    spawn = "subprocess.Popen([sys.executable, '-c', {!r}], stdin=subprocess.PIPE, stdout=subprocess.PIPE)"
    child = "import sys, prefill_trace as pt; {}; print(flush=True); sys.stdin.read()"
    front_end = host.start().do("import subprocess; children = []")
    for work in ["pass", "pt.set_rank(0)", "pt.set_rank(1)"]:
        front_end.do(f"children.append({spawn.format(child.format(work))}); children[-1].stdout.readline()")
    status = eventually(lambda: seen if len((seen := host.watch())["ranks"]) == 2 else None)
    assert (states(status), status["other_servers"]) == (["running", "running"], [])


def test_a_rank_that_never_prefills_is_running_and_not_missing(host):
    replicas = [host.start(rank, 2, replica=rank) for rank in range(2)]
    replicas[0].prefill()
    status = host.watch()
    assert (states(status), status["missing_ranks"]) == (["running", "running"], [])
    kill_together(replicas)
    assert problems(host.traces, status=0) == []


def test_settings_and_the_rank_may_still_change_until_the_first_probe(host, tmp_path):
    worker = host.start().do("pt.set_rank(5); pt.set_rank(1); pt.set_world_size(2)")
    worker.do(f"os.environ['PREFILL_TRACE_DIR'] = '{tmp_path}/later'").prefill().exit()
    assert not list(host.traces.glob("*.jsonl"))
    (opening,) = (row for row in rows_in(tmp_path / "later") if row["phase"] == "trace.open")
    assert (opening["rank"], opening["world_size"]) == (1, 2)


def test_groups_that_are_declared_after_the_first_span_reach_the_opening_row(host):
    worker = host.start(PREFILL_TRACE_SCOPE="all").do("with pt.span('load'): pass\nassert pt.flush(60)")
    worker.do("pt.set_group_rank('dp', 3)").prefill().exit()
    assert [row["groups"] for row in rows_in(host.traces) if row["phase"] == "trace.open"] == [{"dp": 3}]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("mode", ["serve", "strict"])
def test_an_idle_server_that_is_killed_is_stopped_and_whole_also_without_its_rings(host, mode, number):
    kill_together([worker.prefill() for worker in host.start_job(2, PREFILL_TRACE_MODE=mode)], number)
    for _ in ["with rings", "without"]:
        status = host.watch()
        assert (states(status), status["suspect_ranks"]) == (["stopped", "stopped"], [])
        report = host.ask("report")
        assert (report["problems"], report["last_seen"], report["chunks"]) == ([], [], 1)
        shutil.rmtree(host.rings, ignore_errors=True)


def test_a_rank_that_the_others_outlive_stays_dead_also_without_rings(host):
    workers = [worker.prefill() for worker in host.start_job(3)]
    workers[1].kill()
    assert host.watch_until("running", "dead", "running")["suspect_ranks"] == [1]
    # The files' own times are coarser than the rings'.
    time.sleep(1)
    kill_together([workers[0], workers[2]])
    for _ in ["with rings", "without"]:
        assert states(host.watch()) == ["stopped", "dead", "stopped"]
        assert problems(host.traces, status=1) == [
            "rank 1 has no trace.close: it died while idle, and the other ranks went on without it"
        ]
        shutil.rmtree(host.rings, ignore_errors=True)


@pytest.mark.parametrize("members", ["DECODE", "REQUEST"])
def test_a_death_in_a_step_that_has_no_rows_is_never_taken_for_a_stop(host, members):
    worker = host.start(0, PREFILL_TRACE_SAMPLE=0).do(f"with pt.chunk({members}): hang()")
    eventually(lambda: rows_in(host.traces)[-1]["phase"] == "trace.busy")
    worker.kill()
    assert states(host.watch()) == ["dead"] and "it died inside chunk." in problems(host.traces, status=1)[0]
    shutil.rmtree(host.rings)
    assert states(host.watch()) == ["unknown"] and problems(host.traces, status=1)


def test_a_copy_that_lacks_the_last_segment_is_not_whole(host):
    worker = host.start(0, PREFILL_TRACE_MAX_BYTES="256K")
    for number in range(60):
        worker.prefill(f"{number * 8}, spans=5")
    worker.kill()
    shutil.rmtree(host.rings)
    assert problems(host.traces, status=0) == []
    (host.traces / f"prefill-r0-p{worker.process.pid}.{len(list(host.traces.iterdir())) - 1}.jsonl").unlink()
    assert "has no trace.close" in problems(host.traces, status=1)[0]


def test_an_idle_ranks_file_does_not_grow_and_still_tells_when_it_ended(host):
    host.start(0).prefill()
    (file,) = host.traces.iterdir()
    size, before = file.stat().st_size, rows_in(host.traces)[-1]
    eventually(lambda: rows_in(host.traces)[-1]["pt_host_end_ns"] > before["pt_host_end_ns"] + 5e8)
    assert (file.stat().st_size, before["phase"], before["written"]) == (size, "trace.idle", 2)


def test_decode_steps_add_nothing_to_the_file_and_leave_it_whole(host):
    worker = host.start(0).prefill()
    before = len(rows_in(host.traces))
    worker.do("for _ in range(10):\n with pt.chunk(DECODE): time.sleep(0.03)\n time.sleep(0.03)")
    eventually(lambda: rows_in(host.traces)[-1]["phase"] == "trace.idle")
    worker.kill()
    shutil.rmtree(host.rings)
    assert (len(rows_in(host.traces)), problems(host.traces, status=0)) == (before, [])


def test_a_hang_in_a_decode_step_is_seen_and_the_rank_in_the_collective_is_not_blamed(host):
    hung, waiting = host.start_job(2)
    hung.do("with pt.chunk(DECODE), pt.span('moe'): hang()")
    waiting.do("with pt.chunk(DECODE), pt.span('layer'), pt.span('collective.all_reduce'): hang()")
    status = host.watch_until("stalled", "stalled")
    assert (status["suspect_ranks"], status["waiting_ranks"]) == ([0], [1])
    assert [rank["open"] for rank in status["ranks"]] == [
        ["chunk.decode"],
        ["chunk.decode", "collective.all_reduce"],
    ]
    assert {row["phase"] for row in rows_in(host.traces)} == {"trace.open", "trace.busy"}


def test_ranks_that_all_hang_in_a_decode_step_are_stalled_and_none_is_guessed_at(host):
    for worker in host.start_job(2):
        worker.do("with pt.chunk(DECODE): hang()")
    assert host.watch_until("stalled", "stalled")["suspect_ranks"] == []
    shown = command("prefill-trace", "watch", host.traces, "--once", "--stall-after=1").stdout
    assert "nothing shows which holds up the others" in " ".join(shown.split())


def test_a_frozen_process_is_the_suspect_even_if_it_was_idle(host):
    waiting, frozen = host.start_job(2)
    waiting.do("with pt.chunk(REQUEST), pt.span('attention'): hang()")
    os.kill(frozen.process.pid, signal.SIGSTOP)
    status = host.watch_until("stalled", "stalled")
    assert (status["suspect_ranks"], status["waiting_ranks"]) == ([1], [0])


def test_a_hang_is_seen_after_many_idle_threads_have_recorded(host):
    worker = host.start(0).do(
        "recorded = threading.Barrier(101)\n"
        "def idle(): prefill(); recorded.wait(); time.sleep(600)\n"
        "for _ in range(100): threading.Thread(target=idle, daemon=True).start()\n"
        "recorded.wait()"
    )
    worker.do("with pt.chunk(REQUEST), pt.span('moe'): hang()")
    assert host.watch_until("stalled")["ranks"][0]["open"] == ["chunk.total", "moe"]


WATCHED_ENGINE = """
def load(work): work()
def step(work, dummy=False): work()
def serve(work): work()
"""
WATCHED_RECIPE = """
name = "test"
package = "engine"
watch = [
    { file = "engine.py", function = "load", startup = true, groups.dp = "4" },
    { file = "engine.py", function = "serve" },
]
chunk = [{ file = "engine.py", function = "step", when = "not dummy", members = "[('A', 0, 8)]" }]
"""


def test_a_recipe_watches_dummy_steps_and_other_work_but_gives_start_up_all_the_time_it_needs(work, host):
    source = work.write("src/engine.py", WATCHED_ENGINE).parent
    boot = work.build(work.write("recipe.toml", WATCHED_RECIPE), source)
    steps = "[engine.step(lambda: time.sleep(0.01)) for _ in range(60_000)]"
    busy = f"engine.serve(lambda: (print('ok', flush=True), {steps}))"
    plans = ["engine.load(hang)", busy, "engine.step(hang, dummy=True)", "engine.serve(hang)"]
    for rank, plan in enumerate(plans):
        worker = host.start(RANK=rank, WORLD_SIZE=4, PYTHONPATH=f"{boot}:{source}")
        worker.do("import engine; engine.load(int)").do(plan)
    ranks = host.watch_until("running", "running", "stalled", "stalled")["ranks"]
    assert [rank["starting"] for rank in ranks] == [True, False, False, False]
    assert [rank["open"] for rank in ranks[2:]] == [["chunk.skipped"], ["serve"]]
    assert {rank["replica"] for rank in ranks} == {4} and host.ask("report")["never_fired"] == []


def test_a_rank_that_is_declared_before_the_overlay_is_imported_still_names_it(work, host):
    source = work.write("src/engine.py", WATCHED_ENGINE).parent
    boot = work.build(work.write("recipe.toml", WATCHED_RECIPE), source)
    host.start(0, PYTHONPATH=f"{boot}:{source}").do("import engine; engine.step(int)").exit()
    (opening,) = (row for row in rows_in(host.traces) if row["phase"] == "trace.open")
    assert opening["overlay"] == json.loads((work.folder / "on/overlay.json").read_text())["overlay"]
