import sys

import pytest
from support import path_of

MODEL = """
    import torch

    def scale(x, weights):
        y = torch.matmul(x, weights)
        y = y.relu()
        return y * 2, y

    def forward(x, weights):
        batch = x.shape[0]
        return scale(x, weights)[0].sum() / batch
"""

COMPILE = """
    import torch, prefill_trace as pt
    from engine.core import forward

    def backend(graph, inputs):
        # Nodes are named after variables, and not after one that a probe's lambda refers to.
        number = {node: place for place, node in enumerate(graph.graph.nodes)}
        print("graph", [(n.op, getattr(n.target, "__name__", n.target)) for n in number])
        print([torch.fx.map_arg((n.args, n.kwargs), number.get) for n in number])
        return graph

    compiled = torch.compile(forward, fullgraph=True, backend=backend)
    inputs = torch.ones(2, 3), torch.ones(3, 3)
    compiled(*inputs)
    with pt.chunk([("A", 0, 8)]):
        print(compiled(*inputs), forward(*inputs))
"""


def test_torch_compile_gives_the_same_graph_and_the_report_names_what_it_removed(work):
    work.write("src/engine/core.py", MODEL)
    where = 'file = "engine/core.py"\nfunction = '
    recipe = f"""name = "t"\npackage = "engine"
        [[probe]]\n{where}"scale"\nfields = {{ x = "x" }}
        [[probe]]\n{where}"scale"\ncall = "torch.matmul"\nphase = "call"\nfields = {{ w = "weights" }}
        outermost = true\nwhen = "weights.dim() == 2"\nbetween = "range"
        [[probe]]\n{where}"scale"\nfrom = "y = y.relu"\nphase = "range"\nfields = {{ y = "y" }}
        [[note]]\n{where}"scale"\nphase = "note"\nfields = {{ y = "result[1]" }}
        [[chunk]]\n{where}"forward"\nafter = "batch"\nwhen = "False"\nmembers = "[]"
    """
    boot = work.build(work.write("recipe.toml", recipe), work.folder / "src")
    script = work.write("compile.py", COMPILE)
    off = work.start(sys.executable, script, PYTHONPATH="src")
    on = work.start(sys.executable, script, PYTHONPATH=path_of(boot, "src"))
    assert on.stdout == off.stdout and off.stdout.count("graph") == 1
    removed = {skip["phase"] for skip in on.report()["skipped"] if skip["reason"] == "torch_compile"}
    assert removed == {"scale", "call", "range", "note", "chunk.total"}
    assert (on.one("scale")["x_shape"], on.one("note")["y_bytes"]) == ("2x3", 24)


def test_a_graph_break_inside_a_span_and_a_span_inside_a_custom_op(work):
    run = work.run("""
        import torch

        @torch.library.custom_op("test::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            with pt.span("in_op", x=x):
                return x * 2
        double.register_fake(torch.empty_like)

        @torch.compile(backend="eager")
        @pt.trace_execution("decorated")
        def forward(x):
            with pt.span("broken", x=x):
                x = double(x + 1)
                torch._dynamo.graph_break()
                return pt.call("called", {}, torch.sin, x)

        with pt.chunk(REQUEST):
            assert torch.equal(forward(torch.ones(3)), torch.full([3], 4.0).sin())
    """)
    assert run.one("in_op")["x_elements"] == 3 and run.report()["problems"] == []


def test_a_tensor_field_reads_no_values_and_the_rank_comes_from_torch_distributed(work):
    run = work.run("""
        import torch, torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore
        with pt.span("before_the_group"):
            dist.init_process_group("fake", store=FakeStore(), rank=2, world_size=4)
        with pt.chunk([("A", torch.tensor(5), 8)]):
            pt.note("n", x=torch.empty(4, 8, dtype=torch.bfloat16, device="meta"))
        dist.destroy_process_group()
        assert not torch.cuda.is_initialized()
    """)
    assert (run.one("n")["x_bytes"], run.one("n")["rank"], run.one("trace.open")["world_size"]) == (64, 2, 4)


@pytest.mark.alone
def test_a_recompile_at_a_new_shape_is_named_with_its_time(work):
    run = work.run("""
        import time, torch
        forward = torch.compile(lambda x: (x.sin() + 1).relu(), backend="aot_eager", dynamic=False)
        for _ in range(2):
            forward(torch.ones(1))
        for step in range(40):
            size = 2 + step // 10
            with pt.chunk([(step, 0, 64)]), pt.span("mlp"):
                time.sleep(0.005)
                began = time.monotonic()
                forward(torch.ones(size))
                if step in (10, 20, 30):
                    print((time.monotonic() - began) * 1e3)
    """)
    assert [step for step, ms in enumerate(run.column("trace.chunk", "compile_ms")) if ms] == [0, 10, 20, 30]
    (cause,) = (cause for cause in run.report()["causes"] if cause["cause"] == "compile")
    assert (cause["count"], cause["phase"], cause["inferred"]) == (3, None, False)
    assert cause["ms"] == pytest.approx(sum(map(float, run.stdout.split())), rel=0.3)


def test_a_triton_compile_is_counted_and_the_engines_own_listener_still_hears_it(work):
    run = work.run(
        """
        import triton, triton.language as tl
        from triton.backends.compiler import GPUTarget

        @triton.jit
        def fill(out, SIZE: tl.constexpr):
            tl.store(out + tl.arange(0, SIZE), 1.0)

        triton.knobs.compilation.listener = lambda times, **_: print(times.total / 1e3)
        for step in range(3):
            with pt.chunk([(step, 0, 64)]):
                if step == 1:
                    signature = {"out": "*fp32", "SIZE": "constexpr"}
                    source = triton.compiler.ASTSource(fill, signature, {"SIZE": 64})
                    triton.compile(source, target=GPUTarget("cuda", 90, 32))
    """,
        TRITON_CACHE_DIR=work.folder / "triton",
    )
    assert run.column("trace.chunk", "compile_ms") == [None, pytest.approx(float(run.stdout)), None]
