"""An engine whose main thread returns while daemon threads are inside every sort of probe."""

import sys

from support import path_of

ENGINE = """
import time

def nap(*_):
    time.sleep(0.001)
    return 1

class Sleepy:
    "Gives up the GIL wherever the recorder touches it, as a tensor may."
    shape = (1,)
    element_size = __index__ = __bool__ = __del__ = lambda self: nap() == 1
    def __str__(self): return str(nap())

def in_function(): nap()
def in_call(): nap()
def in_statements(): nap()
def in_field(): pass
def in_tensor(): pass
def in_stream(): pass
def in_note(): return [1]
def in_members(): pass
def in_when(): pass
def in_chunk_call(): nap()
def in_watch(): nap()
def in_begun():
    batch = 1
    nap()
def step(work): work()
"""

ENTRIES = {
    "probe": [
        'function = "in_function"',
        'function = "in_call", call = "nap"',
        'function = "in_statements", from = "nap"',
        'function = "in_field", fields.a = "nap()"',
        'function = "in_tensor", fields.a = "Sleepy()"',
        'function = "in_stream", stream = "nap() and None"',
    ],
    "note": ['function = "in_note", each = "item in map(nap, result)", fields.a = "nap()"'],
    "chunk": [
        'function = "step", members = "[(1, 0, 8)]"',
        'function = "in_members", members = "[(Sleepy(), nap(), 8)]"',
        'function = "in_when", when = "Sleepy()", members = "[(1, 0, 8)]"',
        'function = "in_chunk_call", call = "nap", members = "[(1, 0, 8)]"',
        'function = "in_begun", after = "batch", members = "[(1, 0, 8)]"',
    ],
    "watch": ['function = "in_watch", groups.tp = "nap()"'],
}

MAIN = """
import sys, threading, time
import engine, prefill_trace as pt

def with_the_api():
    with pt.span("api", tensor=engine.Sleepy()):
        pt.call("call", None, engine.nap), pt.note("note", tensor=engine.Sleepy())
def never_entered(): pt.span("dropped", tensor=engine.Sleepy())
def flushing(): pt.flush(1)
def generator():
    with pt.span("generator"):
        yield engine.nap()
def in_generator(): list(generator())

works = [getattr(engine, name) for name in dir(engine) if name.startswith("in_")]
works += [with_the_api, never_entered, flushing, in_generator]
def loop(work, has_run):
    while True:
        work() if work is engine.in_watch else engine.step(work)
        has_run.set()
for work in works:
    has_run = threading.Event()
    threading.Thread(target=loop, args=[work, has_run], daemon=True).start()
    has_run.wait()

class Lingering:
    "Keeps the interpreter shutting down until every thread has woken, and been ended."
    def __del__(self, sleep=time.sleep): sleep(0.05)
sys.lingering = Lingering()
"""


def assert_exits_as_if_untraced(work, python=sys.executable):
    source = work.write("src/engine.py", ENGINE).parent
    recipe = 'name = "test"\npackage = "engine"\n'
    for kind, entries in ENTRIES.items():
        recipe += f"{kind} = [" + ", ".join(f'{{ file = "engine.py", {keys} }}' for keys in entries) + "]\n"
    boot = work.build(work.write("recipe.toml", recipe), source)
    for mode in ["strict", "serve"] * 3:
        run = work.start(
            python, work.write("main.py", MAIN), PYTHONPATH=path_of(boot, source), PREFILL_TRACE_MODE=mode
        )
        assert (run.stderr, run.rows[-1]["phase"]) == ("", "trace.close")
        assert run.report()["never_fired"] == []
        # Some threads were inside a span when they were ended.
        assert "unfinished" in run.column("trace.gap", "reason")
