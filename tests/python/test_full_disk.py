"""A file system that really fills, in a mount namespace of the test's own."""

import json
import shutil
import subprocess
import sys

import pytest
from support import PRELUDE, command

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
assert pt.flush(60)
work("after")
print(started)
"""


@pytest.mark.parametrize("when", ["later", "from the start"])
def test_it_resumes_when_there_is_room_with_no_torn_line_and_the_gap_counted(work, when):
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--size", str(1 << 20), "--tmpfs", "/mnt"]
    if not shutil.which("bwrap") or subprocess.run([*sandbox, "true"]).returncode != 0:
        pytest.skip("bubblewrap cannot run here")
    script = 'PREFILL_TRACE_DIR=/mnt/traces "$@" && cp /mnt/traces/* "$PREFILL_TRACE_DIR"'
    engine = [sys.executable, work.write("main.py", PRELUDE + ENGINE), when]
    settings = {"PREFILL_TRACE_MODE": "serve", "PREFILL_TRACE_FLIGHT_DIR": work.folder / "rings"}
    run = work.start(*sandbox, "sh", "-c", script, "sh", *engine, **settings)

    (warning,) = run.warnings
    close, lost = run.one("trace.close"), sum(run.column("trace.gap", "spans"))
    assert "No space left" in warning and set(run.column("trace.gap", "reason")) == {"write_error"}
    assert (close["written"] + lost, close["lost"], len(run.all("after"))) == (int(run.stdout), lost, 99)
    check = json.loads(command("prefill-trace", "check", run.folder, "--json", status=1).stdout)
    assert check["problems"] == [f"rank 0 has a gap: {lost} span(s) lost (write_error)"]
