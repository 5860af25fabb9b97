"""The probes that a chunk puts on a PyTorch model's modules. They are there only while it is timed."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from . import _native, _torch
from ._module_phases import ATTENTION_PHASES, Module, Place, places
from ._torch import hide_frames_from_compiler

Call = Callable[..., Any]


class Probe:
    """It holds its module weakly, so that a model's memory is freed when the engine lets go of it."""

    def __init__(self, place: Place) -> None:
        self.module = weakref.ref(place.module)
        self.place_as(place)

    def place_as(self, place: Place) -> None:
        """Prepares all that is the same for each call."""
        self.whole = place.whole
        self.is_moe = place.phase == "moe"
        site = (place.phase, ("layer",))
        if place.whole:
            self.span = functools.partial(_native.probe, site, between=ATTENTION_PHASES)
        elif place.phase == "encoder":
            self.span = functools.partial(_native.probe, site, outermost=True)
        else:
            roots = None if place.layer is None else (place.layer,)
            self.span = functools.partial(_native.probe, site, roots)


MOE_SITE = ("moe", ("hidden",))


def _timed_call(probe: Probe, call: Call, /, *arguments: Any, **named: Any) -> Any:
    if _torch.is_compiling():
        return call(*arguments, **named)
    has_hidden = probe.is_moe and arguments and hasattr(arguments[0], "shape")
    with _native.probe(MOE_SITE, arguments[:1]) if has_hidden else probe.span() as span:
        result = call(*arguments, **named)
    # No probe found its kernel, so its time is not all projections.
    if probe.whole and getattr(span, "was_never_interrupted", False):
        probe.place_as(Place(probe.module(), probe.whole))
    return result


def _is_probed(call: object) -> bool:
    """Another thread may be in a chunk of the same model."""
    return isinstance(call, functools.partial) and call.func is _timed_call


def _compiled_call(module: Module) -> Call | None:
    """What `module.compile()` left, if it was called."""
    call = module._compiled_call_impl
    if _is_probed(call):
        call = call.args[1]
    return call if call is not None and hasattr(call, "_torchdynamo_orig_callable") else None


def _holders(module: Module, probed: set[int]) -> list[Module]:
    """This module and those in it, as far as they hold a probed one."""
    children = [child for child in module._modules.values() if child is not None]
    inner = [holder for child in children for holder in _holders(child, probed)]
    return [module, *inner] if inner or any(id(child) in probed for child in children) else []


class Plan:
    """A model's probes. They hold until a part of the model is compiled or replaced, as by quantizing."""

    def __init__(self, root: Module, has_standard_names: bool, kernels: tuple[str, ...]) -> None:
        self.probes = [Probe(place) for place in places(root, has_standard_names, kernels)]
        probed = {id(probe.module()) for probe in self.probes}
        self.holders = [weakref.ref(holder) for holder in _holders(root, probed)]
        self.structure = self._structure()

    def _structure(self) -> list[tuple[int, ...]]:
        holders = [holder for reference in self.holders if (holder := reference()) is not None]
        return [
            (id(_compiled_call(holder)), id(vars(holder).get("forward")), *map(id, holder._modules.values()))
            for holder in holders
        ]

    def is_outdated(self) -> bool:
        # A new module may have the id of the one that it replaced.
        return any(probe.module() is None for probe in self.probes) or self._structure() != self.structure


# By the id of each model's root, since a module may compare by value, or have no hash.
_plans: dict[int, Plan] = {}


def _probes_of(root: Module, has_standard_names: bool, kernels: tuple[str, ...]) -> list[Probe]:
    plan = _plans.get(id(root))
    if plan is None:
        weakref.finalize(root, _plans.pop, id(root), None)
    if plan is None or plan.is_outdated():
        plan = _plans[id(root)] = Plan(root, has_standard_names, kernels)
    return plan.probes


def probes(
    root: Callable[[], Module], has_standard_names: bool, kernels: tuple[str, ...]
) -> list[tuple[dict[str, Any], Call]]:
    """Each module's attributes, and what is to be called in its place."""
    hide_frames_from_compiler(_timed_call)
    calls: list[tuple[dict[str, Any], Call]] = []
    for probe in _probes_of(root(), has_standard_names, kernels):
        module: Module = probe.module()
        call = module._compiled_call_impl
        if call is None or not _is_probed(call):
            calls.append((module.__dict__, functools.partial(_timed_call, probe, call or module._call_impl)))
    return calls
