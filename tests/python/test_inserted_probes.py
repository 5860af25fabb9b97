"""The short cuts of an inserted probe: it needs no lambda for a parameter, and is kept by its thread."""

import shutil

from support import ROOT, path_of

ENGINE = """
    import asyncio

    class Layer:
        number = 3
        __hidden = 4

        @property
        def broken(self):
            raise KeyError

        def forward(self, rows, freed):
            del freed
            return kernel(rows)

    def kernel(rows):
        return rows

    def step(inner):
        return inner()

    def outer(inner):
        return inner()

    async def serve(layer):
        await asyncio.sleep(0.01)
        kernel(layer)
"""


def entry(kind, function, *lines):
    return "\n".join([f"[[{kind}]]", 'file = "engine/core.py"', f'function = "{function}"', *lines, ""])


def run(work, entries, code):
    work.write("src/engine/core.py", ENGINE)
    recipe = work.write("recipe.toml", 'name = "t"\npackage = "engine"\n' + "".join(entries))
    boot = work.build(recipe, work.folder / "src")
    return work.run(code, PYTHONPATH=path_of(boot, "src"))


KERNEL = entry("probe", "kernel", 'fields = { rows = "rows" }')


def test_a_field_that_cannot_be_read_costs_only_itself(work):
    fields = {"layer": "self.number", "rows": "rows", "hidden": "self.__hidden"}
    failing = {"broken": "self.broken", "absent": "self.number.absent", "freed": "freed"}
    lines = [f'fields.{name} = "{value}"' for name, value in (fields | failing).items()]
    code = """
        from engine.core import Layer
        with pt.chunk(REQUEST):
            assert Layer().forward(8, 1) == 8
    """
    traced = run(work, [entry("probe", "Layer.forward", 'call = "kernel"', 'phase = "p"', *lines)], code)
    row = traced.one("p")
    assert ([row[name] for name in fields], row.keys() & failing.keys()) == ([3, 8, 4], set())
    assert sorted(warning.split("`")[1] for warning in traced.warnings) == sorted(failing)


def test_a_probe_around_the_same_call_as_its_chunk_records_inside_watched_work(work):
    call = 'call = "inner"'
    entries = [
        entry("watch", "step"),
        entry("chunk", "step", call, "members = \"[('A', 0, 8)]\""),
        entry("probe", "step", call, 'phase = "first"', 'fields = { n = "1 + 1" }'),
        entry("probe", "step", call, 'phase = "second"'),
    ]
    traced = run(work, entries, "from engine.core import step; step(list)")
    assert (traced.parents("first"), traced.parents("second")) == (["chunk.total"], ["first"])


def test_probes_and_spans_nest_in_each_other(work):
    code = """
        from engine.core import kernel, outer
        def inner():
            with pt.span("by_hand"):
                kernel(1)
            kernel(2)
        with pt.chunk(REQUEST):
            outer(lambda: (outer(inner), kernel(3)))
            kernel(4)
    """
    traced = run(work, [KERNEL, entry("probe", "outer")], code)
    inner, outer = traced.column("outer", "event")
    by_hand, total = (traced.one(phase) for phase in ("by_hand", "chunk.total"))
    assert traced.column("kernel", "parent") == [by_hand["event"], inner, outer, total["event"]]
    assert by_hand["parent"] == inner


def test_tasks_that_take_turns_on_a_thread_keep_their_own_nesting(work):
    code = """
        import asyncio
        from engine.core import outer, serve
        async def main():
            await asyncio.gather(serve(0), serve(1))
        with pt.chunk(REQUEST):
            outer(lambda: asyncio.run(main()))
    """
    entries = [KERNEL, entry("probe", "outer"), entry("probe", "serve", 'fields = { layer = "layer" }')]
    traced = run(work, entries, code)
    assert traced.column("kernel", "layer") == traced.column("kernel", "rows") == [0, 1]
    assert traced.parents("serve") == ["outer", "outer"]


def test_a_tree_of_the_first_release_records_with_this_runtime(work):
    shutil.copytree(ROOT / "tests/fixtures/format-1/overlay/engine", work.folder / "engine")
    traced = work.run("""
        import types, engine.core
        engine.core.ops = types.SimpleNamespace(score=list, top_k=max)
        with pt.chunk(REQUEST):
            assert engine.core.step([1, 5]) == 5
    """)
    assert (traced.parents("indexer.topk"), traced.one("indexer.topk")["size"]) == (["step"], 2)
