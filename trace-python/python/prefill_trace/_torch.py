"""Asks PyTorch for things only if the engine has imported it, and never starts CUDA."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from . import _native

F = TypeVar("F", bound=Callable[..., bool])

_modules = sys.modules


def _find_compiler_and_ask() -> bool:
    """Puts PyTorch's own function in its place, once there is one, since every probe asks."""
    global is_compiling
    try:
        ask = "torch.compiler" in _modules and _modules["torch.compiler"].is_dynamo_compiling
    except AttributeError:
        # The module is still being imported, or is from before PyTorch 2.3.
        return False
    if not ask:
        return False
    # Outside the `try`, since a signal handler of the engine can run, and raise, inside any call.
    if ask():
        return _note_being_traced()
    # Code that was compiled through this function would be compiled again if it changed.
    if not _was_traced:
        is_compiling = ask
    return False


# Whether torch.compile is tracing the caller. It cannot trace a native call.
is_compiling: Callable[[], bool] = _find_compiler_and_ask
_was_traced = False


def _run_while_tracing(function: F) -> F:
    """What `torch.compiler.assume_constant_result` does: the compiler runs the function once, while it
    traces, and puts nothing in the graph."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@_run_while_tracing
def _note_being_traced() -> bool:
    global _was_traced
    _was_traced = True
    return True


@_run_while_tracing
def _declare_compiled_away(phase: str) -> bool:
    _native.declare_compiled_away(phase)
    return True


def compiled_away(phase: str) -> AbstractContextManager[None]:
    _declare_compiled_away(phase)
    # The compiler knows a new one of these, but not a shared one.
    return nullcontext()


@_run_while_tracing
def _declare_compiled_step(is_outermost: bool) -> bool:
    if not (is_outermost and _native.is_in_step()):
        _native.declare_compiled_away("chunk.total")
    return True


def compiled_step(is_outermost: bool) -> AbstractContextManager[None]:
    """`compiled_away` for a chunk. One that would have been left out anyway is no loss."""
    _declare_compiled_step(is_outermost)
    return nullcontext()


def hide_frames_from_compiler(function: Callable[..., object]) -> None:
    """Keeps torch.compile from starting a graph at this function. It still traces through it."""
    if frames := _modules.get("torch._dynamo.eval_frame"):
        frames.skip_code(function.__code__)


# PyTorch's own functions for the current device and its stream, once CUDA has started.
_raw_functions: tuple[Callable[[], int], Callable[[int], int]] | None = None


def current_stream() -> int | None:
    """Every span asks. The caller has seen that CUDA is not known to be off, as it is in a forked child."""
    global _raw_functions
    if _raw_functions is not None:
        current_device, stream_of = _raw_functions
        return stream_of(current_device())
    is_initialized = getattr(_modules.get("torch.cuda"), "is_initialized", None)
    if is_initialized is None or not is_initialized():
        return None
    torch = _modules["torch"]
    # ROCm answers to `torch.cuda` too, with streams that are not CUDA's.
    if _is_rocm(torch):
        return None
    if hasattr(torch._C, "_cuda_getCurrentRawStream") and hasattr(torch._C, "_cuda_getDevice"):
        _raw_functions = torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream
        return current_stream()
    return int(torch.cuda.current_stream().cuda_stream)


def _is_rocm(torch: object) -> bool:
    return bool(getattr(getattr(torch, "version", None), "hip", None))


def untimed_accelerator() -> str | None:
    """The kind of device that PyTorch was built for, if CUDA events cannot time it."""
    torch = _modules.get("torch")
    if _is_rocm(torch):
        return "ROCm"
    ask = getattr(_modules.get("torch.accelerator"), "current_accelerator", None)
    device = ask and ask()
    return None if device is None or device.type == "cuda" else str(device.type).upper()


def rank_and_world_size() -> tuple[int, int] | None:
    distributed = _modules.get("torch.distributed")
    is_initialized = getattr(distributed, "is_initialized", None)
    if distributed is None or is_initialized is None or not is_initialized():
        return None
    return distributed.get_rank(), distributed.get_world_size()
