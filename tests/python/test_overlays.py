"""What Python on trees do when they run."""

import compileall
import py_compile
import re
import shutil
import sys
from pathlib import Path

from support import command, path_of

RECIPE = 'name = "test"\npackage = "engine"\n'


def entry(kind, function, keys=""):
    return f'[[{kind}]]\nfile = "engine/core.py"\nfunction = "{function}"\n{keys}\n'


def off_and_on(work, engine, entries, **env):
    """Runs the engine from its source and through its on tree, with nothing installed."""
    work.write("src/engine/__init__.py", "")
    work.write("src/engine/core.py", engine)
    boot = work.build(work.write("recipe.toml", RECIPE + "".join(entries)), work.folder / "src")
    python = [shutil.which("python3", path=Path(sys.base_prefix, "bin")), "-m", "engine.core"]
    off = work.start(*python, PYTHONPATH="src")
    disabled = work.start(*python, PYTHONPATH=path_of(boot, "src"), PREFILL_TRACE=0)
    on = work.start(*python, PYTHONPATH=path_of(boot, "src"), **env)
    assert off.stdout == disabled.stdout == on.stdout != ""
    assert not off.files and not disabled.files and not disabled.stderr
    return on


def test_probes_change_nothing_that_python_can_see(work):
    engine = '''
        """Module."""
        from __future__ import annotations
        import asyncio, functools, inspect, sys, warnings, weakref

        def said(value):
            print("evaluated", value)
            return value

        def depth():
            return len(inspect.stack())

        def deprecated():
            warnings.warn("old", stacklevel=2)

        class Base:
            def name(self): return "base"

        class Child(Base):
            __hidden = 5
            @functools.cache
            def name(self, a: Undefined = 1, *, b=2) -> str:
                """Docstring."""
                text = """two
                  lines"""
                return super().name() + text, self.__hidden

        def generator():
            received = yield 1
            try:
                yield received
            finally:
                print("closed")

        async def stream():
            yield await asyncio.sleep(0, "awaited")

        async def collect():
            return [item async for item in stream()]

        def frees():
            thing = Base()
            alive = weakref.ref(thing)
            said(type(thing).__name__)
            del thing
            return alive() is None, sorted(locals())

        def main():
            global made
            made = said(dict)(a=said(1), **said({"b": 2}))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                deprecated()
            running = generator()
            print(made, depth(), caught[0].filename.endswith("core.py"), next(running), running.send(2))
            running.close()
            print(__doc__, Child.name.__doc__, inspect.signature(Child.name), Child().name(), frees())
            print(asyncio.run(collect()), inspect.isgeneratorfunction(generator), Child.name.cache_info())

        main()
    '''
    entries = [
        entry("chunk", "main", 'members = "[(None, 0, 8)]"'),
        entry("probe", "*"),
        entry("probe", "*", 'call = "*"\nphase = "call"'),
        entry("probe", "frees", 'call = "said"\nphase = "holds"\nfields = { held = "thing is not None" }'),
        entry("probe", "Child.name", 'phase = "private"\nfields = { hidden = "self.__hidden" }'),
    ]
    on = off_and_on(work, engine, entries)
    report = on.report()
    assert (report["problems"], report["never_fired"], on.warnings) == ([], [], [])
    assert on.one("private")["hidden"] == 5 and not any(row.get("failed") for row in on.rows)


def test_chunks_open_after_an_assignment_or_around_a_call_and_skip_dummy_runs(work):
    engine = """
        def plan(tokens):
            if tokens > 4:
                return slice(0, 4), slice(4, tokens)
            return [slice(0, tokens)]
        def forward(batch):
            return len(plan(batch[2])) // batch[2]
        def step(tokens, dummy=False):
            plan(1)
            batch = ("A", 0, tokens)
            return forward(batch)
        def loop():
            for prefix in (0, 2):
                forward(("B", prefix, 2))
        try:
            print(step(6), step(3, dummy=True), loop(), step(0))
        except ZeroDivisionError:
            print("raised")
    """
    note = (
        'phase = "piece"\neach = "n, piece in enumerate(result)"\nfields = { n = "n", stop = "piece.stop" }'
    )
    entries = [
        entry(
            "chunk", "step", 'after = "batch"\nwhen = "not dummy"\nmembers = "[batch]"\ngroups.tp = "tokens"'
        ),
        entry("chunk", "loop", "call = 'forward'\nmembers = \"[('B', prefix, 2)]\""),
        entry("note", "plan", note),
    ]
    on = off_and_on(work, engine, entries)
    assert on.column("chunk.total", "failed") == [None, None, None, True]
    assert list(zip(on.column("piece", "step"), on.column("piece", "stop"), strict=True)) == [
        (0, 4), (0, 6), (1, 2), (2, 2), (3, 0),
    ]  # fmt: skip
    assert on.one("trace.open")["groups"] == {"tp": 6}


def test_a_recipe_expression_that_raises_costs_only_itself_and_is_reported_once(work):
    engine = """
        def inner(): return iter([1, 2])
        def step(n): return list(inner())
        def broken_step(n): return list(inner())
        def unused(): pass
        print([(step(n), broken_step(n)) for n in range(3)])
    """
    entries = [
        entry("chunk", "step", 'members = "[(n, 0, 8)]"\nfields = { bad = "1 / 0", good = "n" }'),
        entry("chunk", "broken_step", 'members = "n.members"'),
        entry("probe", "inner", 'stream = "missing"\nfields = { absent = "missing", fine = "1" }'),
        entry("note", "inner", 'phase = "item"\neach = "item in result"'),
        entry("probe", "unused"),
    ]
    on = off_and_on(work, engine, entries)
    assert on.column("chunk.begin", "good") == [0, 1, 2] and on.column("inner", "fine") == [1, 1, 1]
    subjects = sorted(re.search("`(.*?)`", warning)[1] for warning in on.warnings)
    assert subjects == ["absent", "bad", "each", "members", "stream"]
    assert on.report()["never_fired"] == ["item", "unused"]


def test_the_tree_wins_over_stale_bytecode_and_yields_to_another_version(work):
    core = work.write("src/engine/core.py", "def step(): print(__file__.endswith('src/engine/core.py'))\n")
    work.write("site/sitecustomize.py", "print('customized')")
    boot = work.build(work.write("recipe.toml", RECIPE + entry("probe", "step")), work.folder / "src")
    compileall.compile_file(core, quiet=1, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    python = [sys.executable, "-c", "import engine.core; engine.core.step()"]
    env = {"PYTHONPATH": path_of(boot, "src", "site"), "PREFILL_TRACE_SCOPE": "all"}
    run = work.start(*python, **env)
    assert (run.stdout, len(run.all("step"))) == ("customized\nTrue\n", 1)
    command("overlay-builder", "verify", work.folder / "on")

    core.write_text(core.read_text() + "# upgraded\n")
    run = work.start(*python, **env)
    assert not run.files and "not the file that the overlay was built from" in run.warnings[0]


def test_the_carried_runtime_needs_only_old_glibc_and_cannot_be_tampered_with(work):
    work.write("src/engine/core.py", "def step(): pass\n")
    boot = work.build(work.write("recipe.toml", RECIPE + entry("probe", "step")), work.folder / "src")
    native = boot.parent / "_native.abi3.so"
    assert max(int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", native.read_bytes())) <= 17
    assert b"overlay-builder" not in native.read_bytes()
    native.write_bytes(native.read_bytes() + b"\0")
    assert (
        "_native.abi3.so has changed"
        in command("overlay-builder", "verify", work.folder / "on", status=1).stdout
    )
