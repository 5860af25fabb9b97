"""Runs vLLM's own planner and `sparse_attn_indexer` on a CPU. Only the three kernels are stand-ins."""

import hashlib
from types import SimpleNamespace

import prefill_trace as pt
import torch
from vllm.config import CUDAGraphMode
from vllm.forward_context import override_forward_context
from vllm.model_executor.layers import sparse_attn_indexer as layer
from vllm.v1.attention.backends.mla import indexer as backend
from vllm.v1.worker.workspace import init_workspace_manager

HEADS, HEAD_DIM, TOP_K, NAME = 2, 128, 4, "model.layers.7.self_attn.indexer.k_cache"
CONTEXTS, QUERIES = torch.tensor([40, 30, 100]), torch.tensor([4, 6, 10])
WORKSPACE_ROWS, LOGITS_BUDGET_BYTES = 80, 2800
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def gather(cache, keys, scales, rows, cu_seq_lens):
    keys.view(torch.uint8).copy_(cache[rows, : keys.shape[1]])
    scales.copy_(torch.ones(len(rows), 1).view(torch.uint8))


def dequantize(values):
    if values.dtype != torch.int8:
        return values.float()
    codes = values.view(torch.uint8).long()
    return E2M1[torch.cat([codes & 15, codes >> 4], dim=-1)]


def mqa_logits(queries, keys, weights, starts, ends, width):
    scores = torch.einsum("qhd,kd->qhk", dequantize(queries[0]), dequantize(keys[0])).relu()
    every_key = (scores * weights[..., None]).sum(1)
    return torch.stack([row.roll(-int(start))[:width] for row, start in zip(every_key, starts, strict=True)])


def top_k(logits, starts, ends, out, rows, row_stride, column_stride, k):
    for row in range(rows):
        out[row] = logits[row, starts[row] : ends[row]].topk(k).indices


def piece(requests, queries, first_of_group):
    contexts, new = CONTEXTS[requests], QUERIES[requests]
    bounds = torch.cat([torch.zeros(1, dtype=torch.long), contexts.cumsum(0)])
    ends = torch.cat([torch.arange(end - count, end) + 1 for end, count in zip(bounds[1:], new, strict=True)])
    first_token, keys = int(QUERIES[: requests.start].sum()), int(bounds[-1])
    return backend.DeepseekV32IndexerPrefillChunkMetadata(
        block_table=torch.arange(keys) + CONTEXTS[: requests.start].sum(),
        cu_seqlen_ks=bounds[:-1].repeat_interleave(new)[queries],
        cu_seqlen_ke=ends[queries],
        cu_seq_lens=bounds,
        token_to_seq=None,
        total_seq_lens=keys,
        max_seqlen_k=int(contexts.max()),
        token_start=first_token + queries.start,
        token_end=first_token + queries.stop,
        num_reqs=len(contexts),
        skip_kv_gather=not first_of_group,
        local_cu_seq_lens=bounds,
        local_total_seq_lens=keys,
        max_local_total_seq_lens=keys,
    )


def run(is_fp4):
    split = backend.DeepseekV32IndexerMetadataBuilder._split_indexer_prefill_chunks
    plan = split(CONTEXTS, QUERIES, WORKSPACE_ROWS, LOGITS_BUDGET_BYTES)
    tokens, width = int(QUERIES.sum()), HEAD_DIM // 2 if is_fp4 else HEAD_DIM
    pieces = [piece(requests, queries, queries.start == 0) for requests, queries in plan]
    metadata = backend.DeepseekV32IndexerMetadata(
        CONTEXTS,
        100,
        torch.arange(tokens),
        0,
        0,
        3,
        tokens,
        prefill=backend.DeepseekV32IndexerPrefillMetadata(pieces),
    )
    torch.manual_seed(0)
    cache, queries = (
        torch.randint(0, 127, shape, dtype=torch.uint8) for shape in [(170, width), (tokens, HEADS, width)]
    )
    context = SimpleNamespace(attn_metadata={NAME: metadata}, cudagraph_runtime_mode=CUDAGraphMode.NONE)
    with override_forward_context(context):
        selected = layer.sparse_attn_indexer(
            hidden_states=torch.zeros(tokens, 1),
            k_cache_prefix=NAME,
            kv_cache=cache,
            q_quant=queries if is_fp4 else queries.view(torch.float8_e4m3fn),
            q_scale=torch.ones(tokens, HEADS) if is_fp4 else None,
            k=None,
            weights=torch.rand(tokens, HEADS),
            quant_block_size=HEAD_DIM,
            scale_fmt=None,
            topk_tokens=TOP_K,
            head_dim=HEAD_DIM,
            max_model_len=100,
            total_seq_lens=100,
            topk_indices_buffer=torch.zeros(tokens, TOP_K, dtype=torch.int32),
            skip_k_cache_insert=True,
            use_pcp=False,
            pcp_shard_decode_requests=False,
            dense_mha_metadata_layer_name="",
            use_fp4_cache=is_fp4,
        )
    assert selected.min() >= 0
    print("result", plan, hashlib.sha256(selected.numpy().tobytes()).hexdigest())


layer.ops.cp_gather_indexer_k_quant_cache, layer.ops.top_k_per_row_prefill = gather, top_k
layer.fp8_fp4_mqa_logits = mqa_logits
init_workspace_manager(torch.device("cpu"))
for is_fp4 in (False, True):
    with pt.chunk([(n, int(CONTEXTS[n] - QUERIES[n]), int(QUERIES[n])) for n in range(3)]):
        run(is_fp4)
