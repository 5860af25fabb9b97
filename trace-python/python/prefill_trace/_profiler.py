"""Runs `torch.profiler` for the length of one chunk.

Only the thread that started it can stop it. One that ran on between chunks would stay on while the engine is
idle, and be in the way of the engine's own.
"""

import gc
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _native

# Nsight and rocprof set these. The GPU's tracing library takes only one subscriber.
OTHER_TOOLS = ("CUDA_INJECTION64_PATH", "NSYS_PROFILING_SESSION_ID", "ROCP_TOOL_LIBRARIES")
# How long a profiler that another thread starts waits for our chunk to end.
PATIENCE_SECONDS = 10


def imported_torch() -> Any:
    """None unless the engine has imported it."""
    return sys.modules.get("torch") if "torch.profiler" in sys.modules else None


def is_recording_a_graph(torch: Any) -> bool:
    """Stopping the profiler waits for the GPU, which would break a CUDA graph's capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def is_another_running(torch: Any) -> bool:
    module = torch.autograd.profiler
    if module._is_profiler_enabled or torch.autograd._profiler_enabled():
        return True
    if any(os.environ.get(name) for name in OTHER_TOOLS):
        return True
    # One that is warming up on a schedule sets no flag.
    profilers = (held for held in gc.get_referrers(module.profile) if type(held) is module.profile)
    return any(vars(one).get("entered") and vars(one).get("kineto_results") is None for one in profilers)


class ChunkProfiler:
    """`give_way` must stop it. It is called if the engine starts a profiler of its own on the same thread."""

    def __init__(self, torch: Any, give_way: Callable[[], None]) -> None:
        self.torch = torch
        self.give_way = give_way
        self.thread = threading.get_ident()
        self.has_stopped = threading.Event()
        self.profile: Any = None
        self.is_on = False
        self.prepare_trace = torch.autograd.profiler.profile._prepare_trace

    def start(self) -> None:
        torch = self.torch
        torch.autograd.profiler.profile._prepare_trace = self._after_ours()
        activities = [torch.profiler.ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            activities.append(torch.profiler.ProfilerActivity.CUDA)
            # Tearing CUPTI down beside CUDA graphs can crash. PyTorch sets these only for its own graphs.
            os.environ.setdefault("TEARDOWN_CUPTI", "0")
            os.environ.setdefault("DISABLE_CUPTI_LAZY_REINIT", "1")
        self.profile = torch.profiler.profile(activities=activities)
        self.profile.start()
        self.is_on = True
        _native.start_ranges(torch.autograd._record_function_with_args_enter)

    def _after_ours(self) -> Callable[..., object]:
        """What every profiler does first. Two at once spoil each other, so ours ends before that."""

        def prepare_trace(profiler: object, *arguments: object, **named: object) -> object:
            if threading.get_ident() != self.thread:
                self.has_stopped.wait(PATIENCE_SECONDS)
            elif self.is_on:
                _native.contained("capturing kernels", self.give_way)
            return self.prepare_trace(profiler, *arguments, **named)

        return prepare_trace

    def stop(self, description: dict[str, object]) -> None:
        """Waits for the GPU. `description` goes into the file, with the names of our ranges."""
        try:
            description = {**description, "phases": _native.stop_ranges()}
            self.profile.add_metadata_json("prefillTrace", json.dumps(description, ensure_ascii=False))
            self.profile.stop()
            self.profile.profiler.entered = False
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Leaves PyTorch as it was, however far starting or stopping has got."""
        try:
            inner = getattr(self.profile, "profiler", None)
            _native.stop_ranges()
            if inner is not None and inner.entered:
                inner.entered = False
                self.torch.autograd.profiler._run_on_profiler_stop()
                if self.torch.autograd._profiler_enabled():
                    self.torch.autograd._disable_profiler()
        finally:
            self.let_go()

    def let_go(self) -> None:
        _native.stop_ranges()
        self.is_on = False
        self.torch.autograd.profiler.profile._prepare_trace = self.prepare_trace
        self.has_stopped.set()

    def count_events(self) -> int:
        return len(self.profile.profiler.kineto_results.events())

    def save(self, path: str) -> None:
        self.profile.export_chrome_trace(path)
