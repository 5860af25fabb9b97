"""Readies a process to record: finds its rank, and sees that its file gets closed."""

import functools
import os
import sys
from typing import NoReturn

from . import _native, _torch

_has_rank = False


def prepare() -> None:
    """Called before each step until the rank is known. At exit the process group is gone."""
    global _has_rank
    if _has_rank:
        return
    _close_before_hard_exit()
    if "torch" in sys.modules:
        _say_if_times_are_the_hosts()
    if placement := _torch.rank_and_world_size():
        _native.set_detected_rank(*placement)
        _has_rank = True


@functools.cache
def _say_if_times_are_the_hosts() -> None:
    if kind := _torch.untimed_accelerator():
        _native.warn(
            f"only NVIDIA GPUs are timed. On {kind}, a span has only the host's time to launch its work"
        )


@functools.cache
def _close_before_hard_exit() -> None:
    """Forked children and multiprocessing's workers end in `os._exit`, which runs no exit handler."""
    hard_exit = os._exit

    @functools.wraps(hard_exit)
    def close_and_exit(status: int) -> NoReturn:
        _native.close()
        hard_exit(status)

    os._exit = close_and_exit


def _forget_parent() -> None:
    global _has_rank
    _has_rank = False


os.register_at_fork(after_in_child=_forget_parent)
