import hashlib

import pytest


def test_rows_are_those_of_the_rust_api(work):
    run = work.run("""
        import numpy as np
        pt.set_rank(1), pt.set_world_size(2), pt.set_group_rank("tp", 1)
        members = [("request-B", 10_000, 6, False)]
        members.append(("request-A", np.int32(300_000), np.int64(4096), np.True_))
        with pt.chunk(members, graph_mode="NONE"):
            with pt.span("layer", {"layer": np.int64(3)}, share=np.float32(0.5)):
                x = np.zeros((4, 8), np.float16)
                pt.note("n", big=2**64 - 1, nan=float("nan"), flag=np.False_, x=x, no=None)
        with pt.chunk([("request-B", 10_006, 1, False)]), pt.span("decode"):
            pass
    """)
    request = hashlib.sha256(b"run:request-A").hexdigest()[:24]
    begin = run.one("chunk.begin")
    assert [(m["chunk"], m["batch_row_start"]) for m in begin["members"]] == [(f"{request}:300000:4096:0", 6)]
    assert (begin["rank"], begin["decode_context_tokens"], begin["graph_mode"]) == (1, 10_000, "NONE")
    assert (run.one("trace.open")["groups"], run.one("layer")["share"]) == ({"tp": 1}, 0.5)
    expected = {"big": 2**64 - 1, "nan": None, "flag": False, "no": None, "layer": 3}
    expected |= {"x_shape": "4x8", "x_elements": 32, "x_bytes": 64}
    assert run.one("n") == {"phase": "n", "rank": 1, "step": 0, "parent": 1, **expected}
    assert not run.all("decode") and "request-" not in run.text and not run.warnings


def test_results_and_exceptions_pass_through_untouched(work):
    run = work.run("""
        import traceback
        @pt.trace_execution("raises", layer=2)
        def raises(error):
            raise error
        with pt.chunk(REQUEST):
            thing = object()
            assert pt.call("call", {"layer": 3}, lambda x, phase: (x, phase), thing, phase=1)[0] is thing
            for error in [ValueError("x"), KeyboardInterrupt()]:
                try:
                    pt.call("call", None, raises, error)
                except BaseException as caught:
                    assert caught is error and traceback.extract_tb(caught.__traceback__)[-1].name == "raises"
    """)
    assert run.column("call", "failed") == [None, True, True]
    assert run.column("raises", "layer") == [2, 2] and "failed" not in run.one("chunk.total")


def test_an_execution_closes_its_chunk_on_every_exit(work):
    run = work.run("""
        import contextlib
        @pt.execution
        def step(way):
            if way == "early":
                return
            pt.begin(REQUEST, way=way)
            if way == "twice":
                pt.begin(REQUEST, way="second")
            pt.note("inside")
            assert way != "error"
        for way in ["good", "early", "error", "twice"]:
            with contextlib.suppress(AssertionError):
                step(way)
            pt.note("between")
    """)
    assert run.column("chunk.begin", "way") == ["good", "error", "twice", "second"]
    assert run.column("chunk.total", "failed") == [None, True, None, None]
    assert run.column("inside", "step") == [0, 1, 3] and not run.all("between")


@pytest.mark.parametrize(
    "mistake, message",
    [
        ("pt.span('s', rank=1).__enter__()", "ValueError: `rank` is reserved"),
        ("pt.note('trace.close')", "ValueError: a phase cannot"),
        ("pt.chunk([('A', -1, 8)]).__enter__()", "ValueError: a member is"),
        ("pt.chunk(['A', 0, 8]).__enter__()", "ValueError: a member is"),
        ("pt.span('s', stream='x').__enter__()", "TypeError: a stream is"),
        ("pt.begin(REQUEST)", "RuntimeError: nothing would close this chunk"),
        ("[pt.span('s').__enter__() for _ in range(4)]", "RuntimeError: prefill-trace: bound exceeded"),
    ],
)
def test_misuse_raises_with_its_cause(work, mistake, message):
    code = (
        f"with pt.chunk(REQUEST):\n try: {mistake}\n except Exception as e: print(type(e).__name__ + ':', e)"
    )
    assert work.run(code, PREFILL_TRACE_LIMIT=3).stdout.startswith(message)


def test_a_tensor_is_not_kept_and_other_objects_are_not_printed(work):
    run = work.run("""
        import numpy as np, weakref
        with pt.chunk(REQUEST):
            tensor = np.zeros(4)
            alive = weakref.ref(tensor)
            with pt.span("s", tensor=tensor):
                del tensor
                assert alive() is None
            for _ in range(3):
                pt.note("n", prompt=["secret"], kept=1)
    """)
    assert run.column("n", "kept") == [1, 1, 1] and "secret" not in run.text + run.stderr
    assert len(run.warnings) == 1 and "`prompt` of n" in run.warnings[0]


def test_disabled_it_opens_nothing_and_imports_nothing(work):
    run = work.run(
        """
        class Untouchable:
            def __getattribute__(self, name):
                raise AssertionError(name)
        with pt.chunk(Untouchable()), pt.span("s", x=Untouchable()):
            pt.note("n", x=Untouchable())
            assert pt.call("c", None, len, "ab") == 2 and pt.flush(0)
        assert len(os.listdir("/proc/self/task")) == 1 and not {"torch", "numpy"} & set(sys.modules)
        assert "libcuda" not in open("/proc/self/maps").read()
        """,
        PREFILL_TRACE=0,
    )
    assert not run.files and not run.stderr


def test_the_writer_works_while_the_gil_is_held(work):
    work.run("""
        import ctypes, glob
        with pt.chunk(REQUEST):
            pass
        # PyDLL keeps the GIL for the whole call.
        wait = b"timeout 60 sh -c 'until grep -qs chunk.end $PREFILL_TRACE_DIR/*; do sleep 0.01; done'"
        assert ctypes.PyDLL(None).system(wait) == 0
    """)
