"""Spans inside CUDA graphs, against the driver double."""

import json

import pytest
from support import command, double, path_of

ENGINE = """
    from double_driver import Graph, kernel

    def attention(layer, tokens):
        kernel(1 + layer)

    def forward(tokens):
        for layer in range(3):
            attention(layer, tokens)
            kernel(0.5)

    def capture(tokens):
        forward(tokens)
        with Graph() as graph:
            forward(tokens)
        return graph

    def step(members, graph):
        graph.replay()
"""

RECIPE = """
    name = "t"
    package = "engine"

    [[graph]]
    file = "engine/core.py"
    function = "capture"
    when = "tokens == 1"
    decode_only = true

    [[chunk]]
    file = "engine/core.py"
    function = "step"
    members = "members"
    stream = "__import__('double_driver').STREAM"

    [[probe]]
    file = "engine/core.py"
    function = "step"
    call = "graph.replay"
    phase = "graph.replay"

    [[probe]]
    file = "engine/core.py"
    function = "forward"
    between = "attention"
    phase = "mlp"
    stream = "__import__('double_driver').STREAM"

    [[probe]]
    file = "engine/core.py"
    function = "attention"
    fields = { layer = "layer", tokens = "tokens", never_evaluated = "1 / 0" }
    stream = "__import__('double_driver').STREAM"
"""

SERVE = """
    from double_driver import queued_ahead
    from engine.core import capture, step
    prefill, decode = capture(512), capture(1)
    print(prefill.marks(), decode.marks())
    with queued_ahead():
        for number in range(3):
            step([(number, 0, 500)], prefill)
            step([(number, 500, 1, False)], decode)
"""


@pytest.fixture
def serve(work):
    work.write("src/engine/core.py", ENGINE)
    boot = work.build(work.write("recipe.toml", RECIPE), work.folder / "src")
    folder = double(work)
    return lambda **env: work.run(SERVE, LD_LIBRARY_PATH=folder, PYTHONPATH=path_of(boot, "src"), **env)


def test_three_queued_replays_give_the_report_each_layers_time(serve):
    run = serve(PREFILL_TRACE_GRAPHS=1)
    assert (run.stdout, run.warnings) == ("14 0\n", [])
    assert run.column("attention", "step") == [0] * 3 + [1] * 3 + [2] * 3
    assert run.column("attention", "cuda_ms") == pytest.approx([1, 2, 3] * 3, abs=0.001)
    assert set(run.parents("attention") + run.parents("mlp")) == {"graph.replay"}
    assert "tokens" not in run.all("attention")[0]

    report = run.report()
    assert (report["problems"], report["skipped"], report["chunks"]) == ([], [], 3)
    assert report["uncovered_percent"] < 0.1
    self_ms = {phase["phase"]: phase["self_ms"] for phase in report["phases"]}
    assert self_ms == pytest.approx(
        {"attention": 18, "mlp": 4.5, "graph.replay": 0, "chunk.total": 0}, abs=0.01
    )
    phases = [phase for layer in report["by_layer"] for phase in layer["phases"]]
    by_layer = [phase["total_ms"] for phase in phases if phase["phase"] == "attention"]
    assert by_layer == pytest.approx([3, 6, 9], abs=0.01)


def test_without_the_setting_a_replay_is_one_span_and_the_report_names_the_setting(serve):
    run = serve()
    assert (run.stdout, run.all("attention")) == ("0 0\n", [])
    (finding,) = (found for found in run.report()["findings"] if "inside CUDA graphs" in found["text"])
    assert "PREFILL_TRACE_GRAPHS=1" in finding["text"]


def test_at_the_scope_of_all_a_decode_graph_is_timed_too(work):
    run = work.run(
        """
        from double_driver import STREAM, Graph, kernel
        with pt.span("warm_up", stream=STREAM), pt.chunk([("A", 8, 1, False)]), Graph() as graph:
            with pt.span("mlp", layer=2, rows=1, stream=STREAM):
                kernel(1)
        with pt.chunk([("A", 9, 1, False)], stream=STREAM), pt.span("graph.replay"):
            graph.replay()
        """,
        LD_LIBRARY_PATH=double(work),
        PREFILL_TRACE_GRAPHS=1,
        PREFILL_TRACE_SCOPE="all",
    )
    assert run.one("mlp").items() >= {"step": 1, "layer": 2, "pt_in_graph": True}.items()
    assert "rows" not in run.one("mlp")


FORKED = """
    from double_driver import STREAM, Graph, gpu, kernel, queued_ahead
    side = gpu("stream")
    with pt.span("warm_up", stream=STREAM):
        pass
    with Graph() as graph, pt.span("moe", stream=STREAM):
        gpu(f"wait {side} for {STREAM}")
        with pt.span("shared", stream=side):
            gpu(f"work {side} 3000000")
        with pt.span("routed"):
            kernel(2)
        gpu(f"wait {STREAM} for {side}")
        kernel(1)
    with Graph() as filler:
        for _ in range(1000):
            with pt.span("filler", stream=STREAM):
                pass
    with queued_ahead():
        for step in range(2):
            with pt.chunk([(step, 0, 8)], stream=STREAM), pt.span("graph.replay"):
                graph.replay()
            for _ in range(int(os.environ.get("FILLERS", 0)) * (step == 0)):
                filler.replay()
        gpu("stall cuEventQuery")
    while __import__("time").monotonic_ns() < gpu(f"busy_until {STREAM}"):
        pass
    gpu("resume cuEventQuery")
"""


def test_branches_that_overlap_cover_their_parent_once_and_have_no_slice_on_the_host(work):
    run = work.run(FORKED, LD_LIBRARY_PATH=double(work), PREFILL_TRACE_GRAPHS=1)
    self_ms = {phase["phase"]: phase["self_ms"] for phase in run.report()["phases"]}
    assert [self_ms[phase] for phase in ("moe", "shared", "routed")] == pytest.approx([2, 6, 4], abs=0.01)

    timeline = work.folder / "timeline.json"
    command("prefill-trace", "export", run.folder, "--format", "perfetto", "-o", timeline)
    slices = json.loads(timeline.read_text())["traceEvents"]
    assert [each["cat"] for each in slices if each["name"] == "moe"] == ["gpu", "gpu"]


def test_overwritten_marks_make_the_trace_incomplete_and_cost_only_their_chunk(work):
    run = work.run(FORKED, LD_LIBRARY_PATH=double(work), PREFILL_TRACE_GRAPHS=1, FILLERS=33)
    assert run.column("moe", "step") == [1]
    problems = command("prefill-trace", "check", run.folder, status=1).stdout
    assert "3 span(s) lost (marks_overwritten)" in problems
    counts = {phase["phase"]: phase["count"] for phase in run.report()["phases"]}
    assert (counts["graph.replay"], counts["chunk.total"]) == (2, 2)
