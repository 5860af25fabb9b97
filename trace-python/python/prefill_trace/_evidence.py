"""Counts what can pause a chunk: collections, compiles, the device allocator and other threads.

It looks only at libraries that the engine has imported, and never starts CUDA.
"""

import gc
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _native

_modules = sys.modules
_dynamo_ns = 0
# The thread that opened the last chunk, and all that there were.
_threads: tuple[int, list[threading.Thread]] | None = None
_allocations: tuple[int, int, int] | None = None
_triton_listener: "TritonListener | None" = None


def before_chunk() -> None:
    if _native.time_collection not in gc.callbacks:
        gc.callbacks.append(_native.time_collection)
    _name_other_threads()
    _count_dynamo()
    _listen_to_triton()
    # Later chunks start from the count at the end of the one before, since asking costs the most of all this.
    if _allocations is None:
        _count_allocations()


def after_chunk() -> None:
    _count_dynamo()
    _count_allocations()


def _name_other_threads() -> None:
    global _threads
    own, threads = now = threading.get_ident(), threading.enumerate()
    if now != _threads:
        ids = [thread.native_id for thread in threads if thread.ident != own]
        _native.set_other_threads(ids)
        # A thread that is still starting has no id yet.
        _threads = None if None in ids else now


def _count_dynamo() -> None:
    """Reads torch.compile's own total. A callback would miss the compile that imports the compiler."""
    global _dynamo_ns
    if totals := getattr(_modules.get("torch._dynamo.utils"), "cumulative_time_spent_ns", None):
        earlier_ns, _dynamo_ns = _dynamo_ns, int(totals.get("entire_frame_compile", 0))
        # The engine may have reset it.
        _native.count_compiling(max(_dynamo_ns - earlier_ns, 0))


class TritonListener:
    """Triton takes one listener, so this one passes each call on to the one that it replaced."""

    def __init__(self, replaced: Callable[..., object] | None) -> None:
        self.replaced = replaced

    def __call__(self, *arguments: Any, **named: Any) -> object:
        # An earlier one of ours may be further down the chain.
        if self is _triton_listener and not _is_inside_dynamo():
            microseconds = getattr(named.get("times"), "total", 0)
            _native.count_compiling(max(int(microseconds), 0) * 1000)
        return self.replaced and self.replaced(*arguments, **named)


def _is_inside_dynamo() -> bool:
    context = getattr(_modules.get("torch._guards"), "CompileContext", None)
    return context is not None and context.try_get() is not None


def _listen_to_triton() -> None:
    global _triton_listener
    knobs: Any = getattr(_modules.get("triton.knobs"), "compilation", None)
    if hasattr(knobs, "listener") and (knobs.listener is None or knobs.listener is not _triton_listener):
        knobs.listener = _triton_listener = TritonListener(knobs.listener)


def _count_allocations() -> None:
    global _allocations
    cuda: Any = _modules.get("torch.cuda")
    if not hasattr(cuda, "memory_stats_as_nested_dict") or not cuda.is_initialized():
        return
    stats = cuda.memory_stats_as_nested_dict()
    now = stats.get("num_alloc_retries", 0), stats.get("num_device_alloc", 0), stats.get("num_device_free", 0)
    earlier, _allocations = _allocations or now, now
    if now != earlier:
        _native.count_allocations(
            *(max(count - before, 0) for count, before in zip(now, earlier, strict=True))
        )
