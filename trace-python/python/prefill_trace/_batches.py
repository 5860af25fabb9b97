"""Reads a chunk's members from the arguments of a PyTorch model's call. Only sizes are read, never values."""

import itertools
import sys
from collections.abc import Mapping
from typing import Any

Member = tuple[Any, ...]

CACHE_ARGUMENTS = ("past_key_values", "cache", "cache_params")


def of_tokens(tokens: Any, cache: Any) -> list[Member]:
    """`tokens` has a row for each request. There are no request ids, which `None` says."""
    requests, new = tokens.shape[:2]
    return _members(requests, new, cache)


def is_model(module: Any) -> bool:
    """A loss, a transform or a single operator is no model, and nothing runs while one is being traced."""
    torch = sys.modules["torch"]
    if not module._modules or next(module.parameters(), None) is None:
        return False
    return not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def of_call(arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Member]:
    """Goes by the first tensor: token ids, `[batch, tokens, width]`, or else one token for each item."""
    cache = next((named[name] for name in CACHE_ARGUMENTS if name in named), None)
    tensor = _first_tensor([named.get("input_ids"), named.get("inputs_embeds"), *arguments, *named.values()])
    if tensor is None or tensor.is_nested or tensor.dim() == 0:
        return _members(1, 1, cache)
    is_ids = not tensor.is_floating_point()
    if tensor.dim() == 1:
        return _members(1, len(tensor) if is_ids else 1, cache)
    has_tokens = tensor.dim() == 3 or (is_ids and tensor.dim() == 2)
    return _members(len(tensor), tensor.shape[1] if has_tokens else 1, cache)


def _first_tensor(values: list[Any]) -> Any:
    """Among the values, or failing that directly inside one."""
    tensor_type = sys.modules["torch"].Tensor
    lists = (value for value in values if isinstance(value, list | tuple))
    tables = (value.values() for value in values if isinstance(value, Mapping))
    inside = itertools.chain.from_iterable(itertools.chain(lists, tables))
    return next((value for value in itertools.chain(values, inside) if isinstance(value, tensor_type)), None)


def _members(requests: int, new: int, cache: Any) -> list[Member]:
    prefix = _cached_tokens(cache)
    if prefix is not None:
        return [(None, prefix, new)] * requests
    if new == 1:
        return [(None, 0, 1, False)] * requests
    raise ValueError("its cache does not say how many tokens it holds, or keeps that on the GPU")


def _cached_tokens(cache: Any) -> Any:
    """`None` if the cache does not say, as that of a recurrent model may not."""
    if cache is None:
        return 0
    if not hasattr(cache, "get_seq_length"):
        return None
    try:
        length = cache.get_seq_length()
    except ValueError:
        return None if cache.has_previous_state() else 0
    # Some kinds of layer count on the GPU, where reading would wait. A hybrid model has others too.
    others = (
        layer.get_seq_length() for layer in getattr(cache, "layers", ()) if hasattr(layer, "get_seq_length")
    )
    return next(
        (count for count in itertools.chain([length], others) if getattr(count, "is_cpu", True)), None
    )
