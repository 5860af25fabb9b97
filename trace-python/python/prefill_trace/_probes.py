"""What an overlay inserts. Recipe expressions arrive as lambdas, and run only if they are recorded."""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from . import _native
from ._torch import compiled_away, is_compiling

T = TypeVar("T")
Lazy = Callable[[], object] | None
Table = dict[str, Callable[[], object]]


@functools.cache
def overlay(overlay_hash: str) -> None:
    if not _native.is_active():
        return
    import json

    try:
        with open(os.path.join(os.path.dirname(__file__), "probes.json"), encoding="utf-8") as file:
            probes = json.load(file).get(overlay_hash, [])
    except (OSError, ValueError):
        # The package came from the wheel, not from the tree. The hash still names the overlay.
        probes = []
    _native.declare_overlay(overlay_hash, probes)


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
