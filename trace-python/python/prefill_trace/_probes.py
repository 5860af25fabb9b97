"""What an overlay inserts. Recipe expressions arrive as lambdas, and run only if they are recorded."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from . import _caches, _native
from ._torch import compiled_away, is_compiling

T = TypeVar("T")
Lazy = Callable[[], object] | None
Table = dict[str, Callable[[], object]]

# A front end is never compiled, and the guard against that would double what a request's rows cost.
request = _native.request_probe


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
    probes = _native.contained("reading the overlay's list of probes", lambda: _probes_of(overlay_hash))
    _native.declare_overlay(overlay_hash, probes or [])


def _probes_of(overlay_hash: str) -> list[str]:
    path = os.path.join(os.path.dirname(__file__), "probes.json")
    # It is absent if the package came from the wheel, not from the tree. The hash still names the overlay.
    if not os.path.exists(path):
        return []
    with open(path, encoding="utf-8") as file:
        return list(json.load(file).get(overlay_hash, []))


def span(phase: str, fields: Table | None = None, stream: Lazy = None) -> AbstractContextManager[Any]:
    if is_compiling():
        return compiled_away(phase)
    return _native.span(phase, fields, stream, True)


def chunk(
    members: Lazy,
    fields: Table | None = None,
    stream: Lazy = None,
    when: Lazy = None,
    groups: Table | None = None,
) -> AbstractContextManager[Any]:
    if is_compiling():
        return compiled_away("chunk.total")
    return _native.chunk(members, fields, stream, when, groups, True)


def watch(phase: str, startup: bool = False, groups: Table | None = None) -> AbstractContextManager[Any]:
    return nullcontext() if is_compiling() else _native.watch(phase, startup, groups)


def engine(name: str, details: Table, parallel: Table, when: Lazy = None) -> None:
    if not is_compiling():
        _native.engine_probe(name, details, parallel, when)


def execution() -> AbstractContextManager[Any]:
    return nullcontext() if is_compiling() else _native.execution()


def begin(opening: AbstractContextManager[Any]) -> None:
    if not is_compiling():
        _native.begin(opening)


def timed(callee: T, scope: AbstractContextManager[Any]) -> T:
    return callee if is_compiling() else _native.timed(callee, scope)


def noted(result: T, phase: str, tables: Callable[[T], Iterable[Table]]) -> T:
    if is_compiling():
        compiled_away(phase)
    else:
        _native.notes(result, phase, tables)
    return result
