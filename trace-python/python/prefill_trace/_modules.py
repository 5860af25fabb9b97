"""The probes that a chunk puts on a PyTorch model's modules. They are there only while it is timed."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from . import _native
from ._module_phases import ATTENTION_PHASES, Module, Place, places
from ._torch import hide_frames_from_compiler, is_compiling

Call = Callable[..., Any]


class Probe:
    """It holds its module weakly, so that a model's memory is freed when the engine lets go of it."""

    def __init__(self, place: Place) -> None:
        self.module = weakref.ref(place.module)
        self.phase = place.phase
        self.whole = place.whole
        self.fields = None if place.layer is None else {"layer": place.layer}

    def span(self, arguments: tuple[Any, ...]) -> _native.Scope:
        if self.whole:
            return _native.ruled_span(self.phase, None, None, between=ATTENTION_PHASES)
        if self.phase == "encoder":
            return _native.ruled_span(self.phase, None, None, outermost=True)
        if self.phase == "moe" and arguments and hasattr(arguments[0], "shape"):
            return _native.span(self.phase, {"hidden": arguments[0]}, None, False)
        return _native.span(self.phase, self.fields, None, False)


def _timed_call(probe: Probe, call: Call, /, *arguments: Any, **named: Any) -> Any:
    if is_compiling():
        return call(*arguments, **named)
    with probe.span(arguments) as span:
        result = call(*arguments, **named)
    # No probe found its kernel, so its time is not all projections.
    if probe.whole and span.was_never_interrupted:
        probe.phase, probe.whole = probe.whole, None
    return result


# By the id of each model's root, since a module may compare by value, or have no hash.
_probes_by_root: dict[int, list[Probe]] = {}


def _probes_of(root: Module, has_standard_names: bool, kernels: tuple[str, ...]) -> list[Probe]:
    probes = _probes_by_root.get(id(root))
    if probes is None:
        weakref.finalize(root, _probes_by_root.pop, id(root), None)
    # A module that is gone was replaced, as by quantizing.
    if probes is None or any(probe.module() is None for probe in probes):
        probes = [Probe(place) for place in places(root, has_standard_names, kernels)]
        _probes_by_root[id(root)] = probes
    return probes


def probes(
    root: Callable[[], Module], has_standard_names: bool, kernels: tuple[str, ...]
) -> list[tuple[dict[str, Any], Call]]:
    """Each module's attributes, and what is to be called in its place."""
    hide_frames_from_compiler(_timed_call)
    calls: list[tuple[dict[str, Any], Call]] = []
    for probe in _probes_of(root(), has_standard_names, kernels):
        module: Module = probe.module()
        call = module._compiled_call_impl or module._call_impl
        # Another thread may be in a chunk of the same model.
        if getattr(call, "func", None) is not _timed_call:
            calls.append((module.__dict__, functools.partial(_timed_call, probe, call)))
    return calls
