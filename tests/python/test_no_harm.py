"""The engine's exceptions, descriptors and caches are as they would be without tracing."""

import json
import sys

import pytest
from support import command, path_of

ENGINE = """
def kernel(): return sum(range(500))
def layer_of(n): return n + sum(range(50)) * 0
def step():
    for n in range(3): kernel()
    planned = 1
"""
RECIPE = """
name = "test"
package = "engine"
chunk = [{ file = "engine.py", function = "step", members = "[(1, layer_of(0), 8)]", when = "layer_of(1)" }]
note = [{ file = "engine.py", function = "step", after = "planned", fields = { a = "layer_of(1)" } }]
[[probe]]
file = "engine.py"
function = "step"
call = "kernel"
phase = "kernel"
fields = { layer = "layer_of(n)", broken = "layer_of(n) / 0" }
"""


def traced(work, code, recipe=RECIPE, **env):
    source = work.write("src/engine.py", ENGINE).parent
    if not (work.folder / "on").exists():
        work.build(work.write("recipe.toml", recipe), source)
    boot = work.folder / "on/prefill_trace/boot"
    return work.start(sys.executable, work.write("main.py", code), PYTHONPATH=path_of(boot, source), **env)


HANDLERS = {
    "function": "handler",
    "that deletes its arguments": "forgetful",
    "that has removed itself": "one_shot",
    "partial": "functools.partial(with_a_name, 'alarm')",
    "object": "Handler()",
}


@pytest.mark.parametrize("handler", HANDLERS.values(), ids=HANDLERS)
def test_every_exception_from_a_signal_handler_reaches_the_engine(work, handler):
    code = f"""
        import functools, signal, engine
        def interrupt():
            global raised
            raised += 1
            raise TimeoutError("late")
        def handler(number, frame): interrupt()
        def forgetful(number, frame): del number, frame; interrupt()
        def one_shot(*arguments): signal.signal(signal.SIGALRM, signal.SIG_IGN); interrupt()
        def with_a_name(name, number, frame): interrupt()
        class Handler:
            def __call__(self, *arguments): interrupt()
        raised = caught = 0
        engine.step()
        while raised < 1000:
            try:
                signal.signal(signal.SIGALRM, {handler})
                before = raised
                signal.setitimer(signal.ITIMER_REAL, 0.0002)
                while raised == before:
                    engine.step()
            except TimeoutError:
                caught += 1
        print(caught)
    """
    run = traced(work, code, PREFILL_TRACE_MODE="serve", PREFILL_TRACE_FLIGHT_DIR=work.folder)
    (warning,) = run.warnings
    assert run.stdout == "1000\n" and "`broken` of kernel failed" in warning


def test_an_exception_that_another_thread_sends_reaches_the_engine(work):
    code = """
        import ctypes, sys, threading, engine
        class Cancelled(Exception): pass
        def send():
            global was_sent
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(main), ctypes.py_object(Cancelled))
            was_sent = True
        sys.setswitchinterval(1e-4)
        main, caught = threading.get_ident(), 0
        engine.step()
        for _ in range(300):
            was_sent, sender = False, threading.Timer(0.002, send)
            try:
                sender.start()
                while not was_sent:
                    engine.step()
                engine.step()
            except Cancelled:
                caught += 1
        print(caught)
    """
    assert traced(work, code).stdout == "300\n"


@pytest.mark.parametrize(
    "failure",
    [
        "assert False",
        "raise TimeoutError",
        "next(iter(()))",
        "queue.SimpleQueue().get_nowait()",
        "(_ for _ in ()).throw(ValueError)",
        "caller = sys._getframe(1); 1 / 0",
    ],
)
def test_a_recipes_own_exception_is_kept_from_the_engine_however_much_it_looks_like_one(work, failure):
    recipe = RECIPE.replace("layer_of(n) / 0", "__import__('__main__').fail(n)")
    code = f"""
        import queue, sys, engine
        def fail(n):
            {failure}
        engine.step()
    """
    run = traced(work, code, recipe)
    assert run.column("kernel", "layer") == [0, 1, 2] and len(run.warnings) == 1


@pytest.mark.parametrize("mode", ["serve", "strict"])
def test_the_first_chunk_needs_no_file_descriptor(work, mode):
    code = """
        held = []
        try:
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            pass
        with pt.chunk(REQUEST), pt.span("starved", x=1), pt.current_chunk().join():
            pt.note("starved")
        for descriptor in held:
            os.close(descriptor)
        while not pt.flush(60):
            pass
        with pt.chunk(REQUEST), pt.span("fed"):
            pass
    """
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))"
    run = work.run(f"\n        {limit}{code}", PREFILL_TRACE_MODE=mode)
    close = run.one("trace.close")
    assert run.one("fed") and close["written"] + close["lost"] == 4


def test_serve_mode_leaves_a_mistake_out_and_never_raises(work):
    code = """
        with pt.chunk([("A", -1, 8)]):
            pass
        pt.begin(REQUEST)
        with pt.chunk(REQUEST):
            with pt.span("s", rank=1), pt.span("trace.close"), pt.span("t", stream="x"), pt.span("fine"):
                pt.note("n", step=1)
    """
    run = work.run(code, PREFILL_TRACE_MODE="serve")
    assert run.parents("fine") == ["chunk.total"] and run.report()["problems"] == []
    causes = ["a member is", "nothing would close", "`rank` is reserved", "a stream is", "`step` is reserved"]
    assert all(cause in run.stderr for cause in causes), run.stderr


CACHED = RECIPE + '[[cache]]\nvariable = "ENGINE_CACHE"\ndefault = "engine"\nunset = ["ENGINE_MUST_HIT"]\n'
SHOW_CACHE = """
    import json, os, subprocess, sys, engine
    if len(sys.argv) == 1:
        subprocess.run([sys.executable, __file__, "worker"], check=True)
    print(json.dumps([os.environ["ENGINE_CACHE"], os.environ.get("ENGINE_MUST_HIT")]))
"""


@pytest.mark.parametrize("switch", [0, 1])
def test_instrumented_code_and_its_workers_get_a_compile_cache_of_their_own(work, switch):
    def cache(**env):
        lines = traced(work, SHOW_CACHE, CACHED, PREFILL_TRACE=switch, **env).stdout.splitlines()
        assert len(lines) == 2 and lines[0] == lines[1]
        return json.loads(lines[0])

    default = cache(XDG_CACHE_HOME=work.folder)
    overlay = json.loads((work.folder / "on/overlay.json").read_text())["overlay"]
    assert default == [f"{work.folder}/engine/prefill-trace-{overlay[:12]}", None]
    given = cache(ENGINE_CACHE=work.folder / "mine", ENGINE_MUST_HIT=1)
    assert given == [f"{work.folder}/mine/prefill-trace-{overlay[:12]}", None]


def test_a_members_flag_wins_over_the_guess_that_one_token_is_a_decode(work):
    run = work.run("""
        for member in [(None, 4096, 1, True), (None, 4097, 1), (None, 0, 8, False)]:
            with pt.chunk([member]):
                pass
    """)
    assert [member["prefix_tokens"] for member in run.one("chunk.begin")["members"]] == [4096]


def test_whatever_the_recorder_accepts_every_command_reads(work):
    run = work.run("""
        span_keys = ["event", "parent", "thread", "stream", "wall_ms", "cuda_ms", "cuda_start_ns", "failed"]
        long = "é" * 3000
        for prefix, value in enumerate(["text", -1.5, None]):
            with pt.chunk([("A", prefix, 2**64 - 1)], dict.fromkeys(span_keys, value)):
                for name in [long + "a", long + "b"]:
                    with pt.span(name, {name + "_bytes": 1}, layer=name, group=name, spans="x", format="y"):
                        pass
    """)
    report = run.report()
    assert (report["problems"], report["chunks"]) == ([], 3)
    assert [phase["count"] for phase in report["phases"]] == [3, 3, 3]
    for kind in ["perfetto", "html", "csv", "jsonl"]:
        command("prefill-trace", "export", run.folder, "--format", kind, "-o", work.folder / f"out.{kind}")
    command("prefill-trace", "check", work.folder / "out.jsonl")
