"""What an overlay inserts. Recipe expressions arrive as lambdas, and run only if they are recorded."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from . import _batches, _caches, _modules, _native, _torch
from ._torch import compiled_away, compiled_step

T = TypeVar("T")
Lazy = Callable[[], object] | None
Table = dict[str, Callable[[], object]]
Modules = tuple[Callable[[], object], bool, tuple[str, ...]] | None

# A front end is never compiled, and the guard against that would double what a request's rows cost.
request = _native.request_probe

# The inserted code asks `compiler.is_compiling` before it calls the other two.
compiler = _torch
idle = _native.idle
probe = _native.probe

# For the expressions of the built-in recipes.
batches = _batches
marks_graphs = _native.marks_graphs


def overlay(overlay_hash: str, caches: Sequence[tuple[str, str, list[str]]] = ()) -> None:
    """Each instrumented file calls this when it is imported."""
    # Also with tracing off, since the files are instrumented all the same.
    for cache in caches:
        separate = functools.partial(_caches.use_private, _caches.Cache(*cache), overlay_hash)
        _native.contained("keeping the compile cache apart", separate)
    if _native.is_active():
        _declare(overlay_hash)


@functools.cache
def _declare(overlay_hash: str) -> None:
    listed = _native.contained("reading the overlay's list of probes", lambda: _listed(overlay_hash)) or {}
    _native.declare_overlay(overlay_hash, listed.get(overlay_hash, []), listed.get("unfit", []))


def _listed(overlay_hash: str) -> dict[str, list[str]]:
    path = os.path.join(os.path.dirname(__file__), "probes.json")
    # It is absent if the package came from the wheel, not from the tree. The hash still names the overlay.
    if not os.path.exists(path):
        return {}
    with open(path, encoding="utf-8") as file:
        listed: dict[str, list[str]] = json.load(file)
    return listed if overlay_hash in listed else {}


def span(
    phase: str, fields: Table | None = None, stream: Lazy = None, **rules: object
) -> AbstractContextManager[Any]:
    """What the trees of earlier releases have in place of `probe`."""
    if _torch.is_compiling():
        return compiled_away(phase)
    table = fields or {}
    site = (phase, *((name, None) for name in table))
    return probe(site, tuple(table.values()), stream=stream, deferred=True, **rules)


def chunk(
    members: Lazy,
    fields: Table | None = None,
    stream: Lazy = None,
    when: Lazy = None,
    groups: Table | None = None,
    outermost: bool = False,
    modules: Modules = None,
) -> AbstractContextManager[Any]:
    if _torch.is_compiling():
        return compiled_step(outermost)
    # Such a chunk may be reached where nothing is stepping, as in a data loader. That must not become a rank.
    if outermost and (not _native.is_active() or _native.is_in_step() or not _holds(when, "a chunk")):
        return nullcontext()
    return _native.chunk(members, fields, stream, None if outermost else when, groups, True, _probes(modules))


def graph(
    decode_only: bool = False, when: Lazy = None, modules: Modules = None
) -> AbstractContextManager[Any]:
    if _torch.is_compiling() or not marks_graphs() or not _holds(when, "a graph"):
        return nullcontext()
    return _native.graph(decode_only, _probes(modules))


def _probes(modules: Modules) -> Lazy:
    return None if modules is None else functools.partial(_modules.probes, *modules)


def _holds(when: Lazy, owner: str) -> bool:
    return when is None or bool(_native.contained(f"`when` of {owner}", lambda: bool(when())))


def watch(phase: str, startup: bool = False, groups: Table | None = None) -> AbstractContextManager[Any]:
    return nullcontext() if _torch.is_compiling() else _native.watch(phase, startup, groups)


def engine(name: str, details: Table, parallel: Table, when: Lazy = None) -> None:
    if not _torch.is_compiling():
        _native.engine_probe(name, details, parallel, when)


def execution() -> AbstractContextManager[Any]:
    return nullcontext() if _torch.is_compiling() else _native.execution()


def begin(opening: AbstractContextManager[Any]) -> None:
    if not _torch.is_compiling():
        _native.begin(opening)


def timed(callee: T, scope: AbstractContextManager[Any]) -> T:
    return callee if _torch.is_compiling() else _native.timed(callee, scope)


def noted(result: T, phase: str, tables: Callable[[T], Iterable[Table]]) -> T:
    if _torch.is_compiling():
        compiled_away(phase)
    else:
        _native.notes(result, phase, tables)
    return result
