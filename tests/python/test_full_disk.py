"""A file system that really fills, in a mount namespace of the test's own."""

import json
import shutil
import sys

import pytest
from support import PRELUDE, command, small_disk_at_mnt

ENGINE = """
import json, shutil, subprocess, time
traces, started = os.environ["PREFILL_TRACE_DIR"], 0

def work(phase):
    global started
    with pt.chunk(REQUEST):
        for _ in range(99):
            with pt.span(phase): pass
    started += 100

def status():
    watch = ["prefill-trace", "watch", traces, os.environ["PREFILL_TRACE_FLIGHT_DIR"], "--once", "--json"]
    return json.loads(subprocess.check_output(watch))["ranks"][0]

if sys.argv[1] == "later":
    work("before")
    assert pt.flush(60)
subprocess.run("cat /dev/zero > /mnt/filler", shell=True, stderr=subprocess.DEVNULL)
for _ in range(600):
    work("during")
    if status()["writer_blocked"] and status()["lost"] > 0:
        break
else:
    sys.exit("watch never showed the full disk")
assert status()["state"] == "running"
os.remove("/mnt/filler")
# In strict mode it gives up while a write still fails.
assert any(pt.flush(60) or time.sleep(0.01) for _ in range(6000))
work("after")
print(started)
"""


DISK_BYTES = 1 << 20


def on_a_small_disk(work, code, *arguments, expected_status=0, **settings):
    sandbox = small_disk_at_mnt(DISK_BYTES)
    keep = 'cp /mnt/traces/* "$PREFILL_TRACE_DIR"'
    script = f'PREFILL_TRACE_DIR=/mnt/traces "$@"; [ $? = {expected_status} ] && {keep}'
    engine = [sys.executable, work.write("main.py", PRELUDE + code), *arguments]
    rings = work.folder / "rings"
    return work.start(*sandbox, "sh", "-c", script, "sh", *engine, PREFILL_TRACE_FLIGHT_DIR=rings, **settings)


@pytest.mark.parametrize("mode", ["serve", "strict"])
@pytest.mark.parametrize("when", ["later", "from the start"])
def test_it_resumes_when_there_is_room_with_no_torn_line_and_the_gap_counted(work, when, mode):
    run = on_a_small_disk(work, ENGINE, when, PREFILL_TRACE_MODE=mode)
    (warning,) = run.warnings
    close, lost = run.one("trace.close"), sum(run.column("trace.gap", "spans"))
    assert "No space left" in warning and set(run.column("trace.gap", "reason")) == {"write_error"}
    assert (close["written"] + lost, close["lost"], len(run.all("after"))) == (int(run.stdout), lost, 99)
    check = json.loads(command("prefill-trace", "check", run.folder, "--json", status=1).stdout)
    assert check["problems"] == [f"rank 0 has a gap: {lost} span(s) lost (write_error)"]


FLOOD = """
for number in range(300):
    with pt.chunk([("A", number * 8, 8)]):
        for _ in range(99):
            with pt.span("s"): pass
    pt.flush(60)
"""


def test_on_a_disk_smaller_than_the_cap_serve_mode_frees_its_oldest_segments_and_loses_nothing(work):
    run = on_a_small_disk(work, FLOOD, PREFILL_TRACE_MODE="serve")
    close = run.one("trace.close")
    assert (close["written"], close["lost"], run.warnings, run.report()["problems"]) == (30_000, 0, [], [])
    assert len(run.text) > DISK_BYTES / 2


@pytest.mark.parametrize("mode", ["serve", "strict"])
def test_the_count_of_lost_spans_survives_an_exit_on_a_full_disk(work, mode):
    fill = "os.system('cat /dev/zero >/mnt/filler 2>/dev/null')"
    engine = f"with pt.chunk(REQUEST): pass\npt.flush(60)\n{fill}\n{FLOOD.replace('flush(60)', 'flush(0)')}"
    run = on_a_small_disk(work, engine, PREFILL_TRACE_MODE=mode)
    lost = 30_001 - sum("wall_ms" in row for row in run.rows) - sum(run.column("trace.gap", "spans"))
    assert f"{lost} span(s) could not be written" in run.warnings[-1]
    assert f"it ended while it could not write, and lost {lost} span(s)" in str(run.report()["problems"])


def test_a_rank_that_is_killed_while_its_disk_is_full_is_not_taken_for_stopped(work):
    engine = """
import json, subprocess
with pt.chunk(REQUEST): pass
pt.flush(60)
os.system('cat /dev/zero >/mnt/filler 2>/dev/null')
with pt.chunk(REQUEST), pt.span("s", text="x" * 10_000): pass
watch = ["prefill-trace", "watch", "/mnt/traces", "--once", "--json"]
while not json.loads(subprocess.check_output(watch))["ranks"][0]["writer_blocked"]: pass
with pt.chunk(REQUEST): pass
os.kill(os.getpid(), 9)
"""
    run = on_a_small_disk(work, engine, expected_status=137, PREFILL_TRACE_MODE="serve")
    assert "it ended while it could not write, and lost at least 1 span(s)" in run.report()["problems"][0]
    shutil.rmtree(work.folder / "rings")
    assert "has no trace.close" in run.report()["problems"][0]


def test_a_front_end_that_exits_on_a_full_disk_says_how_many_request_rows_it_lost(work):
    engine = """
pt.request("A", "arrived")
pt.flush(60)
os.system('cat /dev/zero >/mnt/filler 2>/dev/null')
for number in range(1000):
    pt.request(number, "arrived")
"""
    run = on_a_small_disk(work, engine, PREFILL_TRACE_MODE="serve")
    lost = 1001 - len(run.all("trace.request"))
    assert f"ended before it could write {lost} request row(s)" in str(run.report()["problems"])
