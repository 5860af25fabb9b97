"""Decorators that put a whole call, or a whole generator or coroutine, in a scope."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast, overload

from . import _probes
from ._api import span

F = TypeVar("F", bound=Callable[..., Any])


def _within(scope: Callable[[], AbstractContextManager[Any]], function: F) -> F:
    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return await function(*args, **kwargs)

    if isinstance(function, (staticmethod, classmethod)):
        return cast(F, type(function)(_within(scope, function.__func__)))
    if inspect.isasyncgenfunction(function):
        raise TypeError("an async generator cannot be wrapped; use `with span(...)` inside it")
    if inspect.iscoroutinefunction(function):
        return cast(F, functools.wraps(function)(coroutine))
    return cast(F, functools.wraps(function)(generator if inspect.isgeneratorfunction(function) else plain))


def execution(function: F) -> F:
    """Closes whatever chunk `begin` opens inside the function, however the function leaves."""
    return _within(_probes.execution, function)


@overload
def trace_execution(phase: F, /) -> F: ...
@overload
def trace_execution(phase: str | None = None, **fields: object) -> Callable[[F], F]: ...
def trace_execution(phase: Any = None, **fields: object) -> Any:
    """Times every call of a function. The phase defaults to the function's name."""

    def decorate(function: F) -> F:
        name = phase if isinstance(phase, str) else function.__name__
        return _within(lambda: span(name, **fields), function)

    return decorate if phase is None or isinstance(phase, str) else decorate(phase)
