"""Decides which chunks are profiled for `prefill-trace capture`, and tells that command how it went."""

import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator

from . import _profiler
from ._capture_files import RankFiles, Request, read_request

# No event of a profiler file is shorter, so a chunk that is far too large is never written.
MIN_EVENT_BYTES = 150


class RankCapture:
    """One rank's part in one capture."""

    def __init__(self, request: Request, files: RankFiles) -> None:
        self.request = request
        self.files = files
        self.steps: list[int] = []
        self.bytes = 0
        self.overhead_seconds = 0.0
        self.outcome: str | None = None
        self.error: str | None = None

    def is_due(self) -> bool:
        return self.outcome is None and self.request.start <= time.time() < self.request.end

    @contextlib.contextmanager
    def holding_up_the_engine(self) -> Iterator[None]:
        """Counts the time that the block takes, and then answers. An error ends the capture."""
        _process.delays += 1
        began = time.monotonic()
        try:
            yield
        except BaseException as error:
            self.outcome, self.error = "failed", f"{type(error).__name__}: {error}"
            raise
        finally:
            self.overhead_seconds += time.monotonic() - began
            if self.outcome or not _process.running:
                self.answer()

    def answer(self) -> None:
        # If it cannot be written, the capture is over.
        outcome, self.outcome = self.outcome, self.outcome or "failed"
        overhead_ms = round(self.overhead_seconds * 1e3, 3)
        self.files.answer(
            steps=self.steps, bytes=self.bytes, overhead_ms=overhead_ms, outcome=outcome, error=self.error
        )
        self.outcome = outcome

    def keep(self, profiler: _profiler.ChunkProfiler, step: int) -> None:
        room = self.request.max_bytes - self.bytes
        may_fit = profiler.count_events() * MIN_EVENT_BYTES <= room
        size = self.files.add_profile(step, profiler.save, room) if may_fit else None
        if size is None:
            self.outcome = "too_large"
            return
        self.bytes += size
        self.steps.append(step)
        self.files.remove_old_captures()
        if len(self.steps) >= self.request.chunks:
            self.outcome = "done"


class ProfiledChunk:
    def __init__(self, capture: RankCapture, step: int) -> None:
        self.capture = capture
        self.step = step
        self.profiler = _profiler.ChunkProfiler(_profiler.imported_torch(), self.give_way)
        self.stopper: Callable[[], object] = lambda: None

    def start(self) -> Callable[[], None]:
        """Returns what the chunk calls when it closes."""
        stopper = functools.partial(self.stop)
        self.stopper = weakref.ref(stopper)
        _process.running = self
        try:
            self.profiler.start()
        except BaseException:
            _process.running = None
            self.profiler.abandon()
            raise
        return stopper

    def is_overdue(self) -> bool:
        """Whether its chunk closed on another thread, or never will."""
        return self.stopper() is None or time.time() >= self.capture.request.end

    def stop(self, is_whole: bool = True) -> None:
        if _process.running is not self or threading.get_ident() != self.profiler.thread:
            return
        with self.capture.holding_up_the_engine():
            try:
                self.profiler.stop({**self.capture.files.identity, "step": self.step})
                if is_whole:
                    self.capture.keep(self.profiler, self.step)
            finally:
                _process.running = None
                # It holds every event.
                self.profiler.profile = None

    def give_way(self) -> None:
        self.capture.outcome = "other_profiler"
        self.stop(is_whole=False)


class Process:
    def __init__(self) -> None:
        # PyTorch has one profiler for a process, so ranks that are threads take turns.
        self.running: ProfiledChunk | None = None
        self.deciding = threading.Lock()
        self.version: int | None = None
        self.request: Request | None = None
        self.captures: dict[int, RankCapture] = {}
        # How often a capture has held the engine up, and that count at each rank's latest chunk.
        self.delays = 0
        self.delays_seen: dict[int, int] = {}

    def due_capture(self, folder: str, version: int, rank: int) -> RankCapture | None:
        if version != self.version:
            self.version = version
            earlier, self.request = self.request, None
            self.request = read_request(folder)
            if self.request != earlier:
                self.captures = {}
        if self.request is None:
            return None
        if rank not in self.captures:
            self.captures[rank] = RankCapture(self.request, RankFiles(folder, self.request.name, rank))
        return self.captures[rank] if self.captures[rank].is_due() else None


_process = Process()


def before_chunk(timed: tuple[str, int | None, int, int] | None) -> tuple[bool, Callable[[], None] | None]:
    """Returns whether a capture has held this chunk up, and what stops the profiler if the chunk started it.

    `timed` has the trace folder, the version of the request in it, the rank and the step.
    """
    if (running := _process.running) and running.is_overdue():
        running.stop()
    if timed is None:
        return False, None
    folder, version, rank, step = timed
    stopper = None
    if version is not None and not _process.running and not _process.deciding.locked():
        with _process.deciding:
            if not _process.running and (capture := _process.due_capture(folder, version, rank)):
                stopper = _start(capture, step)
    is_delayed = _process.delays_seen.get(rank, 0) != _process.delays
    _process.delays_seen[rank] = _process.delays
    return is_delayed, stopper


def _start(capture: RankCapture, step: int) -> Callable[[], None] | None:
    with capture.holding_up_the_engine():
        if not capture.steps:
            capture.files.make_folder()
        torch = _profiler.imported_torch()
        if torch is None:
            capture.outcome = "no_pytorch"
        elif _profiler.is_another_running(torch):
            capture.outcome = "other_profiler"
        elif not _profiler.is_recording_a_graph(torch):
            return ProfiledChunk(capture, step).start()
    return None


def _forget_parent() -> None:
    global _process
    running, _process = _process.running, Process()
    if running:
        running.profiler.let_go()


os.register_at_fork(after_in_child=_forget_parent)
