"""Pauses the recorder of a benchmark's own process."""

import time
from pathlib import Path

FOLDER = Path("prefill-traces")


def set_paused(is_paused: bool) -> None:
    """Returns once the trace says so."""
    (file,) = FOLDER.glob("*.jsonl")
    start = file.stat().st_size
    if is_paused:
        (FOLDER / "PAUSE").touch()
    else:
        (FOLDER / "PAUSE").unlink()
    with file.open("rb") as trace:
        while trace.seek(start) and (b"trace.pause" if is_paused else b"trace.resume") not in trace.read():
            time.sleep(0.02)
