"""The files of a kernel capture: the request that `prefill-trace capture` leaves, and each rank's results."""

import contextlib
import json
import os
import re
from collections.abc import Callable
from typing import NamedTuple

REQUEST_FILE = "CAPTURE"
FOLDER = "captures"
KEPT_CAPTURES = 3
# A capture is named by its time, so names sort by age. Files of any other name are never deleted.
CAPTURE_NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z")
FILE_NAME = re.compile(r"\.?rank\d+-.*-p\d+(\.answer|-step\d+\.pt\.trace\.json)(\.tmp)?")


class Request(NamedTuple):
    name: str
    chunks: int
    # For each rank.
    max_bytes: int
    # In Unix seconds. Ranks see a request at different moments, and the start has them take the same chunks.
    start: float
    end: float


def read_request(trace_folder: str) -> Request | None:
    """None if it has been withdrawn, or is still being written."""
    try:
        with open(os.path.join(trace_folder, REQUEST_FILE), encoding="utf-8") as file:
            given = json.load(file)
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    request = Request(*(given[key] for key in Request._fields))
    return request if CAPTURE_NAME.fullmatch(request.name) else None


class RankFiles:
    """The engine makes the folder, since the command may run as a user whose folders it cannot write to."""

    def __init__(self, trace_folder: str, name: str, rank: int) -> None:
        self.captures = os.path.join(trace_folder, FOLDER)
        self.folder = os.path.join(self.captures, name)
        self.identity = {"rank": rank, "host": os.uname().nodename, "pid": os.getpid()}
        # Replicas may each have a rank 0, and containers the same process id.
        self.stem = f"rank{rank}-{os.uname().nodename.replace('/', '_')}-p{os.getpid()}"

    def make_folder(self) -> None:
        os.makedirs(self.folder, exist_ok=True)
        self.remove_old_captures()

    def remove_old_captures(self) -> None:
        """One that got no profile displaces none that did."""
        kept = int(_has_profile(self.folder))
        for name in sorted(filter(CAPTURE_NAME.fullmatch, os.listdir(self.captures)), reverse=True):
            folder = os.path.join(self.captures, name)
            if folder == self.folder:
                continue
            # The other ranks do the same, and somebody may have put files of their own there.
            with contextlib.suppress(OSError):
                if kept < KEPT_CAPTURES and _has_profile(folder):
                    kept += 1
                else:
                    _remove_capture(folder)

    def answer(self, **figures: object) -> None:
        """Tells the command how far this rank has got."""
        hidden = os.path.join(self.folder, f".{self.stem}.answer")
        with open(hidden, "w", encoding="utf-8") as file:
            json.dump({**self.identity, **figures}, file)
        os.replace(hidden, os.path.join(self.folder, f"{self.stem}.answer"))

    def add_profile(self, step: int, save: Callable[[str], None], max_bytes: int) -> int | None:
        """Returns its size. None if it was too large to keep."""
        name = f"{self.stem}-step{step}.pt.trace.json"
        hidden = os.path.join(self.folder, "." + name)
        try:
            save(hidden)
            size = _size_if_whole(hidden)
            if size > max_bytes:
                return None
            os.replace(hidden, os.path.join(self.folder, name))
            return size
        finally:
            for leftover in (hidden, hidden + ".tmp"):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(leftover)


def _size_if_whole(path: str) -> int:
    """PyTorch raises nothing when it cannot write."""
    size = os.path.getsize(path) if os.path.exists(path) else 0
    if size > 0:
        with open(path, "rb") as file:
            file.seek(max(size - 4096, 0))
            if re.search(rb'("traceName": *".*"|\])\s*\}\s*$', file.read()):
                return size
    raise OSError(f"PyTorch could not write to {os.path.dirname(path)}, which may be full")


def _has_profile(folder: str) -> bool:
    return any(name.startswith("rank") and ".pt.trace.json" in name for name in os.listdir(folder))


def _remove_capture(folder: str) -> None:
    for name in filter(FILE_NAME.fullmatch, os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(folder, name))
    os.rmdir(folder)
