"""Runs an instrumented file in place of a script, as in `python script.py`, which no import hook sees.

Python takes a script that has a finder for an archive: it puts the script's path on `sys.path`, and runs the
module `__main__` from there. What that changes is put back before the script's first line.
"""

import os
import sys
from importlib.abc import InspectLoader
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

START = "exec(__loader__.prepare(globals()))"


class ScriptFinder(InspectLoader):
    def __init__(self, path: str, overlay: SourceFileLoader, is_from_command_line: bool) -> None:
        self.path = path
        self.overlay = overlay
        # Otherwise `runpy` runs it, as in a worker that multiprocessing spawns.
        self.is_from_command_line = is_from_command_line

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self.path) if name == "__main__" else None

    def get_source(self, fullname: str) -> str:
        return START

    def get_code(self, fullname: str) -> CodeType:
        return compile(START, "<prefill-trace>", "exec")

    def prepare(self, variables: dict[str, Any]) -> CodeType | None:
        sys.path.remove(self.path)
        # multiprocessing finds the script again by these.
        variables.update(__file__=self.path, __spec__=None, __loader__=None, __package__="")
        if self.is_from_command_line:
            variables.update(__loader__=SourceFileLoader("__main__", self.path), __package__=None)
            if not getattr(sys.flags, "safe_path", False):
                sys.path.insert(0, os.path.dirname(os.path.realpath(self.path)))
        return self.overlay.get_code("__main__")
