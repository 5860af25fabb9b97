"""Disk and shared memory over many restarts, and log tools in the trace folder."""

import os
import re
import shutil
import uuid
from pathlib import Path

import pytest
from support import command, rows_in
from workers import eventually

CAP = 128 << 10


def total_bytes(files):
    return sum(file.stat().st_size for file in files)


def fill(worker, chunks=8):
    for number in range(chunks):
        worker.prefill(f"{number * 8}, spans=50")
    return worker


def test_traces_stay_under_the_cap_and_rings_at_two_and_the_latest_death_is_kept(host):
    for restart in range(10):
        worker = fill(host.start(0, PREFILL_TRACE_MAX_BYTES=CAP))
        assert total_bytes(host.traces.iterdir()) <= CAP and len(list(host.rings.iterdir())) <= 2
        if restart in (2, 6):
            worker.do(f"with pt.chunk(REQUEST), pt.span('death {restart}'): hang()")
        worker.kill()
    assert total_bytes(host.traces.iterdir()) > CAP * 3 / 4
    rings = b"".join(ring.read_bytes() for ring in host.rings.iterdir())
    assert b"death 6" in rings and b"death 2" not in rings
    report = host.ask("report", "--run=latest")
    assert (report["problems"], report["chunks"]) == ([], 8)


def test_servers_with_other_trace_folders_keep_their_latest_death_up_to_a_bound(host):
    def die(folder):
        worker = host.start(0, PREFILL_TRACE_DIR=host.traces / folder)
        worker.do(f"with pt.chunk(REQUEST), pt.span('death in {folder}'): hang()").kill()

    def deaths():
        return sorted(re.search(rb"death in (\w)", ring.read_bytes())[1] for ring in host.rings.iterdir())

    for folder in "abbbb":
        die(folder)
    assert deaths() == [b"a", b"b", b"b"]
    for folder in "cdef":
        die(folder)
    assert deaths() == [b"c", b"d", b"e", b"f"]


def test_only_ended_serve_mode_recordings_of_its_own_run_rank_and_replica_are_deleted(host):
    own = host.start(0, replica=0).prefill()
    others = [
        host.start(0, replica=0, PREFILL_TRACE_RUN="other").prefill(),
        host.start(1, replica=0).prefill(),
        host.start(0, replica=1).prefill(),
        host.start(0, replica=0, PREFILL_TRACE_MODE="strict").prefill(),
    ]
    host.start(0, replica=0).prefill()
    for worker in [own, *others]:
        worker.kill()
    (deletable,) = host.traces.glob(f"*-p{own.process.pid}.jsonl")
    shutil.copy(deletable, deletable.with_stem(f"{deletable.stem}-keep"))
    shutil.copy(deletable, host.traces / "prefill-r0-p1.jsonl")
    deletable.with_stem(f"{deletable.stem}-2").symlink_to(host.traces / "prefill-r0-p1.jsonl")
    (own_ring,) = host.rings.glob(f"*-p{own.process.pid}-*")
    kept = {*host.traces.iterdir(), *host.rings.iterdir()} - {deletable, own_ring}

    for _ in range(2):
        fill(host.start(0, replica=0, PREFILL_TRACE_MAX_BYTES=CAP), chunks=30).kill()
    assert not deletable.exists() and not own_ring.exists()
    assert [file for file in kept if not file.exists()] == []


@pytest.mark.parametrize("mode", ["serve", "strict"])
@pytest.mark.parametrize("flight_dir", ["", "the trace folder"])
def test_emptying_the_trace_folders_files_does_not_reach_the_ring(host, mode, flight_dir):
    settings = {"PREFILL_TRACE_MODE": mode, "PREFILL_TRACE_FLIGHT_DIR": flight_dir and host.traces}
    worker = host.start(0, PREFILL_TRACE_RUN=uuid.uuid4().hex, **settings).prefill()
    ring = Path(rows_in(host.traces)[0]["flight"])
    assert ring.stat().st_mode & 0o222 == 0
    command("sh", "-c", "truncate -s0 *", cwd=host.traces)
    if (mode, flight_dir) == ("serve", ""):
        command("find", host.traces, "-type", "f", "-exec", "truncate", "-s0", "{}", "+")
    worker.prefill("8").exit()
    assert rows_in(host.traces)[-1]["phase"] == "trace.close"
    assert not ring.exists() and all(file.suffix == ".jsonl" for file in host.traces.iterdir())


def test_an_idle_rank_whose_file_is_deleted_shows_itself_again(host):
    host.start(0).prefill()
    for file in host.traces.iterdir():
        os.remove(file)
    eventually(lambda: rows_in(host.traces))
    host.watch_until("running")


def test_a_rank_whose_file_is_renamed_by_log_rotation_starts_another(host):
    worker = host.start(0).prefill()
    (file,) = host.traces.iterdir()
    rotated = file.rename(f"{file}.1")
    file.touch()
    worker.prefill("8")
    host.watch_until("running")
    worker.exit()
    assert host.ask("report", rotated)["chunks"] == 2
