"""The functions that an engine's own code calls."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal, ParamSpec, TypeVar

from . import _native, _torch
from ._torch import compiled_away

P = ParamSpec("P")
T = TypeVar("T")

Member = tuple[object, int, int] | tuple[object, int, int, bool]
Fields = Mapping[str, object]
RequestEvent = Literal[
    "arrived", "queued", "waiting_for_kv", "scheduled", "preempted", "first_token", "finished", "aborted"
]


def _merged(fields: Fields | None, named: dict[str, object]) -> dict[str, object]:
    return {**fields, **named} if fields else named


def span(
    phase: str, fields: Fields | None = None, /, *, stream: object = None, **named: object
) -> AbstractContextManager[Any]:
    """Times a `with` block.

    A field is a number, a bool, a string, None or a tensor, of which only the size is read.
    `stream` is a live CUDA stream, as a handle or a `torch.cuda.Stream`. The default is PyTorch's
    current stream, and then the parent span's.

    In strict mode, entering raises RuntimeError if unfinished spans fill the queue.
    """
    if _torch.is_compiling():
        return compiled_away(phase)
    # Not `_merged`, which would be one more call for every span.
    return _native.span(phase, {**fields, **named} if fields else named, stream)


def chunk(
    members: Iterable[Member], fields: Fields | None = None, /, *, stream: object = None, **named: object
) -> AbstractContextManager[Any]:
    """Makes a `with` block one step of the engine.

    Each member is `(id, prefix_tokens, new_tokens[, prefilling])`, in batch order. The id is hashed,
    and is None in an engine that has none. By default the step is timed only if a member prefills.
    """
    if _torch.is_compiling():
        return compiled_away("chunk.total")
    return _native.chunk(members, _merged(fields, named), stream, None, None, False)


def begin(
    members: Iterable[Member], fields: Fields | None = None, /, *, stream: object = None, **named: object
) -> None:
    """Opens a chunk that lasts until the enclosing `@execution` function leaves, or begins another."""
    opening = chunk(members, fields, stream=stream, **named)
    if not _torch.is_compiling():
        _native.begin(opening)


def call(
    phase: str, fields: Fields | None, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Calls `function` inside a span, and returns what it returns."""
    with span(phase, fields):
        return function(*args, **kwargs)


def note(phase: str, fields: Fields | None = None, /, **named: object) -> None:
    """Writes a row with fields and no time."""
    if _torch.is_compiling():
        compiled_away(phase)
    else:
        _native.note(phase, _merged(fields, named))


def request(
    request_id: object,
    event: RequestEvent,
    *,
    prompt_tokens: int | None = None,
    cached_tokens: int | None = None,
    aliases: Iterable[object] | None = None,
    traceparent: str | bytes | None = None,
    seconds_ago: float | None = None,
) -> None:
    """Records an event in the life of a request. Neither sampling nor a pause leaves it out.

    `request_id` is the id that its chunks' members have. `aliases` are other ids that find it, such as
    the one that its client sees. All are hashed. `seconds_ago` dates the event back.
    """
    if not _torch.is_compiling():
        _native.request(event, (request_id, prompt_tokens, cached_tokens, aliases, traceparent, seconds_ago))


def describe_engine(
    name: str,
    *,
    version: str | None = None,
    model: str | None = None,
    parallel: Mapping[str, int] | None = None,
    token_budget: int | None = None,
) -> None:
    """Names what is run, for `report`, `runs` and `diff`. Call it before the first chunk.

    `parallel` has each group's size, as in `{"tp": 8}`. `token_budget` is the most tokens in one chunk.
    """
    details = {"version": version, "model": model, "token_budget": token_budget}
    _native.describe_engine(name, details, dict(parallel or {}))


def current_chunk() -> _native.ChunkHandle:
    """A handle by which another thread joins the caller's chunk: `with handle.join(): ...`."""
    return _native.current_chunk()


def flush(timeout: float = 10.0) -> bool:
    """Waits up to `timeout` seconds for every span that has ended to be written, and says if it was.

    No stream is synchronized. A normal exit needs no flush.
    """
    return _native.flush(timeout)


def set_rank(rank: int) -> None:
    """Sets the calling thread's rank, before its first chunk. Other threads follow the first to set one.

    From this call on, the rank has a trace file.
    """
    _native.set_rank(rank)


def set_world_size(world_size: int) -> None:
    """Says how many ranks the job has, so that a reader can see one missing."""
    _native.set_world_size(world_size)


def set_group_rank(group: str, position: int) -> None:
    """Gives this rank's position in a parallel group: `tp`, `pp` or `dp`."""
    _native.set_group_rank(group, position)
