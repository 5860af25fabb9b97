"""Runs PyTorch's own operators on the CPU, and leaves out every CUDA and Triton kernel."""

import sys
from types import SimpleNamespace

import torch
import triton
from card import PROCESSORS, nothing, returning
from torch.overrides import TorchFunctionMode
from triton.backends.nvidia.driver import CudaDriver

PYTORCH_NAMESPACES = ("aten", "c10d")


def skip_jit_kernels():
    """Call it before vLLM is imported, which does without Triton if it finds no driver."""
    CudaDriver.is_active = returning(True)
    triton.JITFunction.run = nothing
    # This module imports the CuTe DSL, for a kernel that is not used on an H100.
    sys.modules["vllm.models.deepseek_v32.nvidia.ops.fused_q_cutedsl"] = SimpleNamespace(
        fused_q_cutedsl=None, is_fused_q_cutedsl_supported=returning(False)
    )


def sample_only_after_prefill():
    """Does the work of the one kernel that the scheduler depends on.

    Without it every chunk gives a token, and a request can end before its prompt does.
    """
    from vllm.v1.worker.gpu.sample.sampler import Sampler

    sample = Sampler.__call__

    def sample_finished_prompts(sampler, logits, batch):
        output = sample(sampler, logits, batch)
        unfinished = batch.num_computed_tokens_np + batch.num_scheduled_tokens < batch.prefill_len_np
        output.num_sampled[torch.from_numpy(unfinished)] = 0
        return output

    Sampler.__call__ = sample_finished_prompts


def _same_tensor(tensor):
    return tensor


def _attention(queries, keys, values, *rest):
    tokens, heads, _ = queries.shape
    return queries.new_zeros(tokens, heads, values.shape[-1]), torch.zeros(heads, tokens), None, None


def _prefill_logits(queries, query_scales, keys, *rest):
    return torch.zeros(len(queries), len(keys))


def _decode_logits(queries, query_scales, cache, weights, lengths, blocks, schedule, max_length, *rest):
    return torch.zeros(len(queries), max_length)


def _chosen_experts(scores, groups, chosen_groups, experts_per_token, *rest):
    weights = torch.zeros(len(scores), experts_per_token)
    return weights, weights.int()


def _moe(*args, **kwargs):
    """This operator is written in Python and has a probe in it, so it really runs."""
    from vllm.model_executor.layers.fused_moe.runner import moe_runner

    # PyTorch turns a mode off while that mode handles a call.
    with OnCpu():
        return moe_runner._moe_forward_shared(*args, **kwargs)


# The operators whose results vLLM uses. The others write to a tensor that they are given.
STAND_INS = {
    "_C::get_cuda_view_from_cpu_tensor": _same_tensor,
    "_C::weak_ref_tensor": _same_tensor,
    "_moe_C::grouped_topk": _chosen_experts,
    "_vllm_fa3_C::fwd": _attention,
    "deep_gemm::fp8_fp4_mqa_logits": _prefill_logits,
    "deep_gemm::fp8_fp4_paged_mqa_logits": _decode_logits,
    "deep_gemm::get_paged_mqa_logits_metadata": returning(torch.zeros(PROCESSORS + 1, 2, dtype=torch.int32)),
    "vllm::moe_forward_shared": _moe,
}


def _extension_operator(function):
    """Its `namespace::name`, if it is an operator that is not PyTorch's own."""
    operator = getattr(function, "overloadpacket", function)
    name = getattr(operator, "_qualified_op_name", None)
    if name and name.partition("::")[0] not in PYTORCH_NAMESPACES:
        return name
    return None


def _cpu_for_card(value):
    is_card = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if is_card else value


def _call_on_cpu(function, args, kwargs):
    args = [_cpu_for_card(value) for value in args]
    kwargs = {name: _cpu_for_card(value) for name, value in kwargs.items() if name != "pin_memory"}
    # No kernel will fill it, and it may be used as an index.
    if function is torch.empty:
        return torch.zeros(*args, **kwargs)
    return function(*args, **kwargs)


class OnCpu(TorchFunctionMode):
    """While it is entered, tensors that are meant for the card stay on the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator := _extension_operator(function):
            return STAND_INS.get(operator, nothing)(*args, **kwargs)
        # A device keeps its name, so that vLLM takes its branches for CUDA.
        if function is torch.device:
            return function(*args, **kwargs)
        return _call_on_cpu(function, args, kwargs)
