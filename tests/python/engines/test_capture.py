"""`prefill-trace capture` on a live job of two PyTorch ranks, and `kernels` on what PyTorch writes."""

import json
import time

import pytest
from capturing import Capture, kernels, outcomes
from support import command, rows_in
from workers import Host, eventually

ENGINE = """
import contextlib, json, torch
from unittest import mock
torch.set_num_threads(1)
WEIGHTS = torch.ones(32, 32)

def step(inside=lambda: None):
    with pt.chunk(REQUEST):
        for layer in range(2):
            with pt.span("layer", layer=layer):
                with pt.span("mlp"), torch.profiler.record_function("the engine's own"):
                    result = WEIGHTS @ WEIGHTS
                with pt.span('quoted "phase"'):
                    result.softmax(0)
        inside()
    assert result.sum() == 32**3
    # An engine can go idle here for good.
    assert is_own_profiler_on or not torch.autograd._profiler_enabled()
    with pt.chunk(DECODE):
        WEIGHTS.cos()

def own_operators(profile):
    return {event.name for event in profile.events()}

is_own_profiler_on = False
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The chunks of rank 1 are unsampled, which must make no difference to a capture."""
    host = Host(tmp_path_factory.mktemp("job"))
    for worker in [host.start(0, 2), host.start(1, 2, PREFILL_TRACE_SAMPLE=1e-9)]:
        worker.do(ENGINE).do("step()")
    yield host
    host.close()


def do(job, code):
    for worker in job.workers:
        worker.do(code)


def capture(job, *options, code="step()", status=0):
    return Capture(job.traces, "--json", *options).during(lambda: do(job, code)).answer(status)


def marks(job, rank):
    do(job, "assert pt.flush(60)")
    rows = [row for row in rows_in(job.traces) if row["rank"] == rank]
    chunks = [row for row in rows if row["phase"] == "chunk.begin" or "unsampled" in row]
    return {row["step"]: row.get("unsampled", row).get("pt_capture") for row in chunks}


def test_every_rank_lists_operators_under_our_phases_and_marks_those_chunks(job):
    answer = capture(job, "--chunks=2")
    assert outcomes(answer) == [("done", 2), ("done", 2)]
    found = kernels(answer["folder"])
    assert found == kernels(job.traces) and found["device"] == "cpu"
    assert [rank["steps"] for rank in found["ranks"]] == [rank["steps"] for rank in answer["ranks"]]
    entries = {(entry["name"], entry["phase"]): (entry["kind"], entry["count"]) for entry in found["kernels"]}
    assert entries["aten::mm", "mlp"] == ("matrix_product", 8)
    assert entries["aten::_softmax", "quoted _phase_"] == ("reduction", 8)
    assert {phase for _, phase in entries} == {"mlp", "quoted _phase_"}

    do(job, "step(); step()")
    for rank in answer["ranks"]:
        first = rank["steps"][0]
        seen = marks(job, rank["rank"])
        assert [seen[step] for step in range(first - 1, first + 4)] == [
            None,
            "profiled",
            "profiled",
            "delayed",
            None,
        ]
    assert job.ask("fit")["captured_chunks"] == 3
    said = "every rank: a kernel capture profiled 2 chunk(s) and held up 1"
    assert said in " ".join(job.ask("report")["omissions"])


def test_an_engine_that_goes_idle_midway_keeps_what_it_has(job):
    earlier = set(job.traces.glob("captures/*/*.json"))
    running = Capture(job.traces, "--chunks=100")

    def has_both_ranks():
        do(job, "step()")
        return len({file.name[:5] for file in set(job.traces.glob("captures/*/*.json")) - earlier}) == 2

    eventually(has_both_ranks)
    running.process.terminate()
    text = running.text()
    assert "Fewer than 100 chunks were captured" in text
    assert "The costliest operators" in command(*text.splitlines()[-1].split()).stdout


def test_ctrl_c_while_a_profile_is_saved_reaches_the_engine(job):
    code = """
with mock.patch.object(torch.profiler.profile, "export_chrome_trace", side_effect=KeyboardInterrupt) as save:
    with contextlib.suppress(KeyboardInterrupt):
        step()
        assert not save.called
assert not torch.autograd._profiler_enabled()
"""
    assert outcomes(capture(job, code=code, status=1)) == [("failed", 0)] * 2


def test_a_child_that_is_forked_in_a_captured_chunk_saves_nothing(job):
    code = """
with pt.chunk(REQUEST):
    child = os.fork()
if child == 0:
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    answer = capture(job, "--chunks=1", code=code)
    assert len(kernels(answer["folder"])["files"]) == 2


def test_the_request_of_a_killed_command_ends_by_itself_and_what_was_captured_is_kept(job):
    running = Capture(job.traces, "--chunks=100", timeout=3)
    request = json.loads((job.traces / "CAPTURE").read_text())
    running.process.kill()
    running.process.wait()
    folder = job.traces / "captures" / request["name"]
    eventually(lambda: do(job, "step()") or any(folder.glob("*.json")))
    time.sleep(max(request["end"] - time.time(), 0))
    files = set(folder.iterdir())
    do(job, "step(); step()")
    assert set(folder.iterdir()) == files and kernels(folder)["kernels"]
    assert list(marks(job, 0).values())[-1] is None


@pytest.mark.parametrize("warmup", [0, 1], ids=["recording", "warming up"])
def test_it_gives_way_to_a_profiler_that_is_running(job, warmup):
    schedule = f"torch.profiler.schedule(wait=0, warmup={warmup}, active=9)"
    do(job, f"is_own_profiler_on = True; own = torch.profiler.profile(schedule={schedule}); own.start()")
    assert outcomes(capture(job, status=1)) == [("other_profiler", 0)] * 2
    do(job, "own.step(); step(); own.stop(); is_own_profiler_on = False")
    do(job, "assert 'aten::mm' in own_operators(own)")


def test_a_profiler_that_the_engine_starts_inside_a_captured_chunk_works(job):
    do(
        job,
        """
def profile_inside():
    if torch.autograd._profiler_enabled():
        with pt.span("around"), torch.profiler.profile() as own:
            WEIGHTS.sin()
        assert "aten::sin" in own_operators(own) and "aten::mm" not in own_operators(own)
""",
    )
    assert outcomes(capture(job, code="step(profile_inside)", status=1)) == [("other_profiler", 0)] * 2


def test_a_profiler_that_another_thread_starts_waits_for_the_chunk_and_works(job):
    do(
        job,
        """
def step_beside_a_profiler():
    seen = []
    def profile():
        with torch.profiler.profile() as own:
            WEIGHTS.sin()
        seen.append(own_operators(own))
    def start_thread():
        if torch.autograd._profiler_enabled():
            thread.start()
            time.sleep(0.1)
    thread = threading.Thread(target=profile)
    step(start_thread)
    if thread.ident:
        thread.join()
        assert "aten::sin" in seen[0]
""",
    )
    answer = capture(job, "--chunks=1", code="step_beside_a_profiler()")
    assert "aten::mm" in {entry["name"] for entry in kernels(answer["folder"])["kernels"]}


@pytest.mark.parametrize(
    "broken",
    [
        "torch.autograd.profiler, '_enable_profiler'",
        "torch.profiler.profile, 'stop'",
        "torch.profiler.profile, 'export_chrome_trace'",
    ],
)
def test_a_failure_in_the_profiler_is_reported_and_the_engine_goes_on(job, broken):
    code = f"with mock.patch.object({broken}, side_effect=RuntimeError('out of order')): step()"
    answer = capture(job, code=code, status=1)
    assert [(rank["outcome"], rank["error"]) for rank in answer["ranks"]] == [
        ("failed", "RuntimeError: out of order")
    ] * 2


def test_a_chunk_that_raises_is_captured_and_its_error_passes_through(job):
    code = "with contextlib.suppress(ZeroDivisionError): step(lambda: 1 / 0); sys.exit('it was swallowed')"
    assert outcomes(capture(job, "--chunks=1", code=code)) == [("done", 1)] * 2


def test_a_chunk_that_an_execution_closes_is_captured(job):
    code = "pt.execution(lambda: (pt.begin(REQUEST), pt.call('mlp', None, WEIGHTS.tan)))()"
    answer = capture(job, "--chunks=1", code=code + "; assert not torch.autograd._profiler_enabled()")
    assert [(entry["name"], entry["phase"]) for entry in kernels(answer["folder"])["kernels"]] == [
        ("aten::tan", "mlp")
    ]


def test_after_a_chunk_that_closes_on_another_thread_the_next_step_stops_the_profiler(job):
    code = """
opened = pt.chunk(REQUEST).__enter__()
closer = threading.Thread(target=opened.__exit__, args=[None] * 3)
closer.start()
closer.join()
with pt.chunk(DECODE):
    assert not torch.autograd._profiler_enabled()
"""
    assert outcomes(capture(job, "--chunks=1", code=code)) == [("done", 1)] * 2


def test_the_disk_is_bounded_within_a_capture_and_over_many(job):
    captures = job.traces / "captures"
    for day in range(1, 5):
        old = captures / f"2020010{day}T000000.000Z"
        old.mkdir(parents=True)
        (old / "rank0-h-p1-step2.pt.trace.json").write_text("{}")
    notes = captures / "20200101T000000.000Z" / "notes.txt"
    notes.write_text("mine")
    answer = capture(job, "--chunks=100", "--max-bytes=40K")
    assert {rank["outcome"] for rank in answer["ranks"]} == {"too_large"}
    files = [file for file in (captures / answer["folder"]).iterdir() if file.suffix != ".answer"]
    assert (
        sum(file.stat().st_size for file in files)
        == sum(rank["bytes"] for rank in answer["ranks"])
        <= 80 << 10
    )
    assert len(list(captures.iterdir())) == 3 + 1 and list(notes.parent.iterdir()) == [notes]

    kept = set(captures.glob("*/*.json"))
    capture(job, "--max-bytes=16K", code="step(lambda: [WEIGHTS.sin() for _ in range(200)])", status=1)
    assert set(captures.glob("*/*.json")) == kept


def test_an_operators_time_in_any_profile_is_pytorchs_own_figure(job, tmp_path):
    profile, figures = tmp_path / "profile.json.gz", tmp_path / "figures.json"
    job.workers[0].do(f"""
model = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True)
with torch.profiler.profile(with_stack=True, record_shapes=True, profile_memory=True) as own:
    with torch.profiler.record_function("forward"):
        model(torch.ones(2, 16, 64))
own.export_chrome_trace("{profile}")
with open("{figures}", "w") as file:
    json.dump({{each.key: each.self_cpu_time_total for each in own.key_averages()}}, file)
""")
    theirs = {name: us for name, us in json.loads(figures.read_text()).items() if name.startswith("aten::")}
    found = kernels(profile)["kernels"]
    assert {entry["phase"] for entry in found} == {"forward"}
    assert {entry["name"]: entry["total_ms"] * 1000 for entry in found} == pytest.approx(theirs, abs=1)
