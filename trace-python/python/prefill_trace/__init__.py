"""Records how long each phase of an LLM prefill takes, and never waits for the GPU.

    with prefill_trace.chunk([("request-A", 300_000, 4096)]):
        with prefill_trace.span("indexer.topk", layer=3, logits=logits):
            ...

Nothing is recorded unless PREFILL_TRACE=1 is set. Importing this imports no other package.
"""

from . import _capture, _evidence, _native, _process, _torch
from ._api import (
    begin,
    call,
    chunk,
    current_chunk,
    describe_engine,
    flush,
    note,
    request,
    set_group_rank,
    set_rank,
    set_world_size,
    span,
)
from ._decorators import execution, trace_execution

__version__ = "0.1.0"

__all__ = [
    "begin",
    "call",
    "chunk",
    "current_chunk",
    "describe_engine",
    "execution",
    "flush",
    "note",
    "request",
    "set_group_rank",
    "set_rank",
    "set_world_size",
    "span",
    "trace_execution",
]

_native.set_hooks(
    _process.prepare,
    _torch.current_stream,
    _evidence.before_chunk,
    _evidence.after_chunk,
    _capture.before_chunk,
)
_native.announce_process()
