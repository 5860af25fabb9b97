"""Gives instrumented code compile caches of its own.

What an engine compiles from instrumented files must not outlive them. vLLM, for one, would later
load it in an untraced run, and no longer notice an edit to those files.
"""

import os
import tempfile
from typing import NamedTuple


class Cache(NamedTuple):
    variable: str
    # The engine's own default, inside the user's cache folder.
    default: str
    # Variables that insist on a cache hit, which a new cache cannot give.
    unset: list[str]


def use_private(cache: Cache, overlay_hash: str) -> None:
    name = f"prefill-trace-{overlay_hash[:12]}"
    users_caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    shared = os.path.expanduser(os.environ.get(cache.variable) or os.path.join(users_caches, cache.default))
    # A worker inherits the folder that its parent chose.
    if os.path.basename(shared).startswith(name):
        return
    private = os.path.join(shared, name)
    if not _is_writable(private):
        private = os.path.join(tempfile.gettempdir(), f"{name}-{os.getuid()}-{cache.variable}")
    os.environ[cache.variable] = private
    for variable in cache.unset:
        os.environ.pop(variable, None)


def _is_writable(folder: str) -> bool:
    """Whether the engine will be able to make it. A cache that is built into an image may be read-only."""
    nearest = os.path.abspath(folder)
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    return os.access(nearest, os.W_OK)
