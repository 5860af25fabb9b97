"""Prefills a small random DeepSeek V3.2 in chunks, and prints a digest of the logits.

Nothing here knows about tracing. Under torchrun the model is split over the ranks.
"""

import argparse
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator

import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, PreTrainedModel
from transformers.distributed import DistributedConfig
from transformers.utils import logging

LAYERS = 4
VOCABULARY = 1024


def load_model(device: str) -> PreTrainedModel:
    config = AutoConfig.for_model(
        "deepseek_v32",
        vocab_size=VOCABULARY,
        num_hidden_layers=LAYERS,
        first_k_dense_replace=2,
        hidden_size=256,
        intermediate_size=512,
        moe_intermediate_size=128,
        n_routed_experts=4,
        num_experts_per_tok=2,
        n_group=1,
        topk_group=1,
        num_attention_heads=4,
        num_key_value_heads=4,
        q_lora_rank=64,
        kv_lora_rank=64,
        qk_nope_head_dim=32,
        qk_rope_head_dim=16,
        v_head_dim=32,
        index_n_heads=8,
        index_head_dim=32,
        index_topk=128,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    if ranks == 1:
        return model.to(device).eval()
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Tensor parallelism is applied when a checkpoint is loaded.
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return AutoModelForCausalLM.from_pretrained(
            folder, distributed_config=DistributedConfig(tp_size=ranks), use_kernels=False
        )


@torch.no_grad()
def prefill(model: PreTrainedModel, tokens: int, chunk_tokens: int) -> Iterator[torch.Tensor]:
    prompt = (torch.arange(tokens, device=model.device) * 7919 % VOCABULARY).unsqueeze(0)
    cache = DynamicCache(config=model.config)
    for chunk in prompt.split(chunk_tokens, dim=1):
        yield model(chunk, None, None, cache, use_cache=True).logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--chunk", type=int, default=256)
    parser.add_argument("--passes", type=int, choices=range(1, 10), default=1, help="the first one warms up")
    arguments = parser.parse_args()
    logging.disable_progress_bar()

    model = load_model(arguments.device)
    for _ in range(arguments.passes):
        began = time.perf_counter()
        logits = torch.cat(list(prefill(model, arguments.tokens, arguments.chunk)), dim=1)
        if logits.is_cuda:
            torch.cuda.synchronize()
        took_ms = (time.perf_counter() - began) * 1000
    if os.environ.get("RANK", "0") == "0":
        print("logits", hashlib.sha256(logits.cpu().numpy().tobytes()).hexdigest())
        print(f"the last prefill took {took_ms:.3f} ms", file=sys.stderr)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
