"""Reads a PyTorch model's structure, and says which phase each of its modules is.

A *stack* is a list of repeated blocks. Each block is a layer, and its children are phases. So are the modules
beside the stacks, such as the embedding.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

# A `torch.nn.Module`. This package does not import PyTorch.
Module = Any

PROJECTION = "attention.projection"
ATTENTION_PHASES = ("attention", "linear.attention", "indexer")

# The first whose pattern is in a module's class names it, and failing that in its attribute's name.
STANDARD_PHASES = [
    ("norm", r"norm(gated)?\d*$|(^|_)ln(_|\d*$)"),
    ("indexer", r"indexer$"),
    ("moe", r"(moe|moeblock|moelayer|experts)$"),
    ("mlp", r"(mlp|ffn|feed_?forward)$|^fc\d$"),
    (
        "linear.attention",
        r"(mixer\d?|mamba|mambalayer|deltanet|shortconv|recurrentblock)$|(linear|delta|lightning)_?att|^rwkvself",
    ),
    ("attention", r"(attention|attn|mla)$"),
    (PROJECTION, r"^(qkv|q|k|v|o)_proj$"),
    ("embedding", r"(?<!rotary)embeddings?$|^embed|^w[tp]e$"),
    ("logits", r"logits|^lm_head$"),
]
ENCODER = r"vision|visual|audio|encoder|tower"
CONTAINERS = {"ModuleList", "ModuleDict", "Sequential"}
WITHOUT_WORK = {"Dropout", "Identity"}


class Place(NamedTuple):
    module: Module
    phase: str
    layer: int | None = None
    # For `attention.projection`: the phase of the whole module, if it turns out to run its own kernel.
    whole: str | None = None


def places(root: Module, has_standard_names: bool, kernels: tuple[str, ...]) -> list[Place]:
    """`kernels` are the classes that compute attention itself, without its projections."""
    survey = _Survey(has_standard_names, set(kernels))
    if not _is_closed(root):
        survey.add_model(root)
    # A module that several layers share is timed once.
    return list({id(place.module): place for place in reversed(survey.places)}.values())


def _children(module: Module) -> Iterator[tuple[str, Module]]:
    return ((name, child) for name, child in module._modules.items() if child is not None)


def _classes(module: Module) -> set[str]:
    return {kind.__name__ for kind in type(module).__mro__}


def _is_closed(module: Module) -> bool:
    """Whether probes inside it would be compiled, or copied to other devices."""
    if _classes(module) & {"OptimizedModule", "ScriptModule", "DataParallel"}:
        return True
    calls = [vars(module).get("_compiled_call_impl"), getattr(module, "forward", None)]
    return any(hasattr(call, "_torchdynamo_orig_callable") for call in calls)


def _is_stack(module: Module) -> bool:
    """Whether it is a list of blocks. A `Sequential` of different things is not."""
    blocks = [block for name, block in _children(module) if block._modules and name.isdigit()]
    if "Sequential" in _classes(module):
        return len(blocks) > len({type(block) for block in blocks})
    return bool(blocks) and bool(_classes(module) & CONTAINERS)


def _holds_stack(module: Module) -> bool:
    if _is_closed(module):
        return False
    return _is_stack(module) or any(_holds_stack(child) for _, child in _children(module))


def _standard_phase(name: str, module: Module) -> str | None:
    module = getattr(module, "_orig_mod", module)
    for text in (type(module).__name__.lower(), name.lower()):
        for phase, pattern in STANDARD_PHASES:
            if re.search(pattern, text):
                return "moe" if phase == "mlp" and "experts" in module._modules else phase
    return None


class _Survey:
    def __init__(self, has_standard_names: bool, kernels: set[str]) -> None:
        self.has_standard_names = has_standard_names
        self.kernels = kernels
        self.places: list[Place] = []
        self.layers = 0

    def add_model(self, model: Module) -> None:
        if _is_stack(model):
            return self._add_stack(model)
        holders = {name for name, child in _children(model) if _holds_stack(child)}
        encoders = {name for name in holders if self.has_standard_names and re.search(ENCODER, name)}
        for name, child in _children(model):
            if name in encoders and encoders != holders:
                self.places.append(Place(child, "encoder"))
            elif name in holders and not self._is_phase(name, child):
                self.add_model(child)
            else:
                self._add_phase(name, child)

    def _is_phase(self, name: str, module: Module) -> bool:
        """Some phases hold a list too, as of experts or of embedding tables."""
        is_whole_model = hasattr(module, "config") or _is_stack(module)
        return self.has_standard_names and not is_whole_model and _standard_phase(name, module) is not None

    def _add_stack(self, stack: Module) -> None:
        first = self.layers
        for name, block in _children(stack):
            phase = self.has_standard_names and _standard_phase("", block)
            if phase in ("attention", "mlp") and name.isdigit():
                # The model has a list for each phase, and no blocks.
                self.places.append(Place(block, str(phase), int(name)))
                continue
            # A pipeline stage keeps the places of the layers that it lacks, by key or by an empty module.
            layer = first + int(name) if name.isdigit() else self.layers
            self.layers = layer + 1
            if not block._modules:
                self._add_phase(name, block)
                continue
            self.places.append(Place(block, "layer", layer))
            if not _is_closed(block):
                self._add_layer_phases(block)

    def _add_layer_phases(self, block: Module) -> None:
        # The recipe's own probes give a sparse-attention layer many spans, so its cheapest parts get none.
        is_sparse = self.kernels and any(_standard_phase("", part) == "indexer" for part in block.modules())
        for name, child in _children(block):
            if not (is_sparse and _standard_phase(name, child) == "norm"):
                self._add_phase(name, child)

    def _add_phase(self, name: str, module: Module) -> None:
        if _classes(module) & WITHOUT_WORK:
            return
        # These are never called themselves.
        if _classes(module) & {"ModuleList", "ModuleDict"}:
            for inner_name, inner in _children(module):
                self._add_phase(inner_name, inner)
            return
        own_name = type(module).__name__ if name.isdigit() else name
        phase = (self.has_standard_names and _standard_phase(name, module)) or own_name
        if phase in ATTENTION_PHASES and not _is_closed(module) and self._add_kernels(module, phase):
            self.places.append(Place(module, PROJECTION, whole=phase))
        else:
            self.places.append(Place(module, phase))

    def _add_kernels(self, attention: Module, phase: str) -> bool:
        """Adds what computes attention inside this module, and says whether there is any.

        If the module is of such a class itself and has projections, the recipe has a probe in its source.
        """
        if _classes(attention) & self.kernels:
            return bool(attention._modules)
        inside = [module for module in attention.modules() if _classes(module) & self.kernels]
        self.places += [Place(module, phase) for module in inside]
        return bool(inside)
