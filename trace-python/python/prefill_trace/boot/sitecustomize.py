"""Has Python run an on tree's files in place of the installed ones. Put this folder on PYTHONPATH.

The tree itself cannot go there: it holds only some of a package's files, and Python would ignore it.
"""

import contextlib
import hashlib
import json
import linecache
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec
from types import CodeType, ModuleType
from typing import Any

BOOT = os.path.dirname(os.path.abspath(__file__))
TREE = os.path.dirname(os.path.dirname(BOOT))


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def leave_receipt(line: str) -> None:
    """If nothing gets recorded, `prefill-trace run` learns from these lines how far the engine came."""
    receipt = os.environ.get("PREFILL_TRACE_RECEIPT")
    # The engine may outlive `run`, or be another user by now.
    if receipt and os.access(receipt, os.W_OK):
        # On a full disk only the explanation is lost.
        with contextlib.suppress(OSError), open(receipt, "a", encoding="utf-8") as file:
            file.write(line + "\n")


class OverlayLoader(SourceFileLoader):
    """Keeps the installed `__file__`, so a module finds its data, and reads and writes no `.pyc`."""

    def __init__(self, name: str, installed: str, instrumented: str) -> None:
        super().__init__(name, installed)
        self.instrumented = instrumented

    def get_code(self, fullname: str) -> CodeType:
        leave_receipt(f"imported {os.path.relpath(self.instrumented, TREE)}")
        source, name = read(self.instrumented), self.instrumented
        # torch.compile tells PyTorch's own code by its file name. Tracebacks still need the tree's lines.
        if fullname.startswith("torch."):
            name = self.path
            linecache.cache[name] = (len(source), None, decode_source(source).splitlines(True), name)
        return compile(source, name, "exec", dont_inherit=True)


class OverlayFinder:
    def __init__(self) -> None:
        files = json.loads(read(os.path.join(TREE, "overlay.json")))["files"]
        self.files: list[dict[str, str]] = [file for file in files if "inserted" in file]
        self.last_names = {self.module_name(file["path"]).rpartition(".")[2] for file in self.files}

    @staticmethod
    def module_name(path: str) -> str:
        return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    def file_of(self, name: str) -> dict[str, str] | None:
        """The manifest's record of the instrumented file for a module."""
        for file in self.files:
            if self.module_name(file["path"]) == name:
                return file
        # The tree's paths may start with a folder such as `src`, which is no part of the name.
        for file in self.files:
            if self.module_name(file["path"]).endswith(f".{name}"):
                return file
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "prefill_trace":
            return PathFinder.find_spec(name, [TREE])
        if name == "ray":
            warn_if_ray_skips_the_hook()
        if name.rpartition(".")[2] not in self.last_names:
            return None
        file = self.file_of(name)
        if file is None:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.origin is None or not os.path.isfile(spec.origin):
            return spec
        spec.loader = self.loader_for(name, spec.origin, file) or spec.loader
        return spec

    @staticmethod
    def loader_for(name: str, installed: str, file: dict[str, str]) -> OverlayLoader | None:
        """`None` if the installed file is not the one that the tree's was made from."""
        if hashlib.sha256(read(installed)).hexdigest() in (file["base_sha256"], file["output_sha256"]):
            return OverlayLoader(name, installed, os.path.join(TREE, file["path"]))
        if installed.endswith("/" + file["path"]):
            leave_receipt(f"differs {file['path']}")
            print(
                f"prefill-trace: {installed} is not the file that the overlay was built from, so it runs "
                "untraced; build the overlay from this installation",
                file=sys.stderr,
            )
        return None

    def script_finder(self, path: str) -> Any:
        """A path hook. Python asks these about a script before it runs it, in case it is an archive."""
        real = os.path.realpath(path) if path.endswith(".py") and os.path.isfile(path) else ""
        for file in self.files:
            if real.endswith("/" + file["path"]) and (loader := self.loader_for("__main__", real, file)):
                from prefill_trace_script import ScriptFinder  # type: ignore[import-not-found]

                return ScriptFinder(path, loader, is_from_command_line=sys._getframe().f_back is None)
        raise ImportError("no instrumented script")


def pass_tracing_to_ray() -> None:
    """Ray calls this hook in `ray.init`. One that is set already is kept, and ours calls it."""
    ours = "prefill_trace_ray.with_tracing"
    earlier = os.environ.get("RAY_RUNTIME_ENV_HOOK", ours)
    if earlier != ours:
        os.environ["RAY_RUNTIME_ENV_HOOK_BEFORE_PREFILL_TRACE"] = earlier
    os.environ["RAY_RUNTIME_ENV_HOOK"] = ours


def warn_if_ray_skips_the_hook() -> None:
    """Under `uv run`, Ray calls a hook of its own and no other."""
    has_own_hook = os.environ.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1").lower() in ("1", "true")
    if has_own_hook and "UV_RUN_RECURSION_DEPTH" in os.environ and "RAY_JOB_ID" not in os.environ:
        print(
            "prefill-trace: under `uv run`, the workers of a running Ray cluster will not be traced; "
            "set RAY_ENABLE_UV_RUN_RUNTIME_ENV=0",
            file=sys.stderr,
        )


def run_hidden_sitecustomize() -> None:
    """Python imports only the first `sitecustomize` that it finds, which was this one."""
    later = [folder for folder in sys.path if os.path.abspath(folder) != BOOT]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


leave_receipt("started")
finder = OverlayFinder()
sys.meta_path.insert(0, finder)
sys.path_hooks.insert(0, finder.script_finder)
pass_tracing_to_ray()
run_hidden_sitecustomize()
