"""Checks, in the container, that an overlay is mounted over the package that Python imports.

Mounts in the wrong folder make a package of a few files there, which would hide the real one. The engine then
gets the real one all the same. `prefill_trace_target.pth` runs this when Python starts.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class TargetCheck:
    def __init__(self, overlay_hash: str, mounted: str) -> None:
        self.overlay_hash = overlay_hash
        # The path of an instrumented file, from the folder that holds its package.
        self.mounted = mounted

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.mounted.startswith(name + "/"):
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        # A folder with no `__init__.py` has no origin.
        real = next((spec for spec in specs if spec and spec.origin), None)
        if real and real.origin:
            self.check(name, os.path.dirname(os.path.dirname(real.origin)))
        return real

    def check(self, package: str, folder: str) -> None:
        file = os.path.join(folder, self.mounted)
        if not os.path.isfile(file) or self.overlay_hash.encode() not in read(file):
            print(
                f"prefill-trace: the overlay is not mounted over the {package} that Python imports, so it "
                f"runs untraced; set PREFILL_TRACE_TARGET={folder}",
                file=sys.stderr,
            )


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


runtime: Any = find_spec("prefill_trace")
listed = json.loads(read(os.path.join(os.path.dirname(runtime.origin), "probes.json")))
sys.meta_path.insert(0, TargetCheck(*listed["mounted"]))
