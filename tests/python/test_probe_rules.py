"""What a recipe can say of a probe besides its place: `when`, `outermost`, `between` and `after_chunk`."""

import json
import sys

import pytest
from support import command, double, path_of

ENGINE = """
    import time

    def step(tokens, is_real=True):
        for layer in range(2):
            model(layer)

    def model(layer):
        time.sleep(0.002)
        exchange()
        attend(layer)
        time.sleep(0.002)

    def attend(layer):
        kernel(layer)
        if layer == 99:
            raise KeyError(layer)

    def kernel(layer):
        time.sleep(0.005)

    def exchange():
        gather()

    def gather():
        pass

    def sample():
        kernel(0)
"""
CHUNK = """
    [[chunk]]
    file = "engine/core.py"
    function = "step"
    when = "is_real"
    members = "[('A', 0, tokens, tokens > 1)]"
"""


def probe(function, phase, *lines):
    return "\n".join(
        ["[[probe]]", 'file = "engine/core.py"', f'function = "{function}"', f'phase = "{phase}"', *lines, ""]
    )


ATTENTION = probe("attend", "attention", 'fields = { layer = "layer" }')
SAMPLE = probe("sample", "sample", "after_chunk = true")


def run(work, probes, code, **env):
    work.write("src/engine/core.py", ENGINE)
    recipe = work.write("recipe.toml", f'name = "t"\npackage = "engine"\n{CHUNK}{probes}')
    boot = work.build(recipe, work.folder / "src")
    return work.start(
        sys.executable, "-c", f"from engine.core import *\n{code}", PYTHONPATH=path_of(boot, "src"), **env
    )


def in_order(traced):
    spans = sorted((row for row in traced.rows if "wall_ms" in row), key=lambda row: row["event"])
    return [row for row in spans if row["phase"] != "chunk.total"]


def test_when_leaves_a_span_out(work):
    traced = run(
        work, probe("kernel", "kernel", 'when = "layer == 1"', 'fields = { layer = "layer" }'), "step(8)"
    )
    assert traced.column("kernel", "layer") == [1]


def test_an_outermost_probe_is_left_out_inside_its_own_phase_or_another_collective(work):
    probes = ATTENTION + probe("kernel", "attention", "outermost = true")
    probes += probe("exchange", "collective.all_to_all") + probe(
        "gather", "collective.gather", "outermost = true"
    )
    traced = run(
        work, probes, "step(8); import prefill_trace as pt\nwith pt.chunk([('B', 0, 8)]): kernel(0); gather()"
    )
    assert traced.column("attention", "step") == [0, 0, 1]
    assert traced.column("collective.gather", "step") == [1]


def test_between_times_what_lies_around_a_phase_and_takes_its_layer(work):
    probes = (
        probe("step", "piece", 'between = "attention"')
        + ATTENTION
        + probe("exchange", "collective.all_reduce")
    )
    traced = run(work, probes, "step(8)")
    spans = [row for row in in_order(traced) if row["phase"] in ("piece", "attention")]
    assert [(row["phase"], row.get("layer")) for row in spans] == [
        ("piece", None),
        *[(phase, layer) for layer in range(2) for phase in ["attention", "piece"]],
    ]
    for earlier, later in zip(spans, spans[1:], strict=False):
        assert earlier["host_start_ns"] + earlier["wall_ms"] * 1e6 <= later["host_start_ns"] + 1000
    assert all(row["wall_ms"] >= 2 for row in spans)
    assert set(traced.parents("piece") + traced.parents("attention")) == {"chunk.total"}
    assert traced.parents("collective.all_reduce") == ["piece", "piece"]
    assert traced.report()["problems"] == []


def test_an_exception_in_the_phase_between_reaches_the_engine_and_fails_only_that_span(work):
    probes = probe("model", "piece", 'between = "attention"') + ATTENTION
    code = "import prefill_trace as pt\nwith pt.chunk([('B', 0, 8)]):\n"
    code += " try: model(99)\n except KeyError: print('raised')"
    traced = run(work, probes, code)
    assert traced.stdout == "raised\n" and traced.report()["problems"] == []
    assert [(row["phase"], "failed" in row) for row in in_order(traced)] == [
        ("piece", False),
        ("attention", True),
    ]


def test_work_after_a_chunk_has_its_step_and_is_no_part_of_it(work):
    code = "sample(); step(8); sample(); step(1); sample(); step(8); sample(); step(8, False); sample()"
    traced = run(work, SAMPLE + probe("kernel", "kernel"), code)
    assert [(row["step"], row["pt_after_chunk"], row.get("parent")) for row in traced.all("sample")] == [
        (0, True, None),
        (1, True, None),
    ]
    assert traced.column("chunk.end", "spans") == [3, 3] and len(traced.all("kernel")) == 4

    exported = work.folder / "flat.jsonl"
    command("prefill-trace", "export", traced.folder, "--format=jsonl", "-o", exported)
    for path in [traced.folder, exported]:
        report = json.loads(command("prefill-trace", "report", path, "--step=1", "--json").stdout)
        phases = {phase["phase"]: phase for phase in report["phases"]}
        assert (report["problems"], report["chunks"], phases["sample"]["count"]) == ([], 1, 1)
        assert phases["sample"]["chunk_percent"] == 0
        total, kernels = phases["chunk.total"], phases["kernel"]
        assert total["self_ms"] == pytest.approx(total["total_ms"] - kernels["total_ms"])


def test_work_after_an_unsampled_chunk_has_no_row(work):
    code = "import prefill_trace as pt\nfor n in range(40):\n with pt.chunk([(n, 0, 8)]): pass\n sample()"
    traced = run(work, SAMPLE, code, PREFILL_TRACE_SAMPLE=0.5)
    assert traced.column("sample", "step") == traced.column("chunk.total", "step")
    assert 0 < len(traced.all("sample")) < 40


def test_both_keep_to_the_gpus_clock(work):
    stream = "stream = \"__import__('__main__').main\""
    probes = (
        probe("step", "piece", 'between = "attention"', stream) + ATTENTION + stream + "\n" + SAMPLE + stream
    )
    code = """
import ctypes
control = ctypes.CDLL("libcuda.so.1").cudaDoubleControl
control.restype = ctypes.c_int64
control(b"bind %d" % control(b"context 0"))
main = control(b"stream")
step(8); sample()
"""
    traced = run(work, probes, code, LD_LIBRARY_PATH=double(work))
    assert ["cuda_ms" in row for row in in_order(traced)] == [True] * 6
    assert traced.report()["problems"] == []


@pytest.mark.parametrize(
    ("file", "keys", "message"),
    [
        ("a.rs", "outermost = true", "takes no `outermost` in Rust"),
        ("a.py", "between = 'a'\nafter_chunk = true", "takes no `between`"),
        ("a.py", "modules = { root = 'self' }", "make this a [[chunk]]"),
    ],
)
def test_a_rule_in_the_wrong_place_is_refused(work, file, keys, message):
    recipe = work.write(
        "r.toml", f"name = 't'\npackage = 'e'\n[[probe]]\nfile = '{file}'\nfunction = 'f'\n{keys}"
    )
    build = ["overlay-builder", "build", "--recipe", recipe, "--source", work.folder, "--diff"]
    assert message in command(*build, status=2).stderr
