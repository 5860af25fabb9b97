"""Prefills small random transformers decoders, and prints a digest of each one's logits and tokens.

Usage: decoders.py MODEL_TYPE.. Each gets two chunks of one prompt, and then generates from a third.
"""

import hashlib
import sys

LAYERS, CHUNK_TOKENS, PROMPT_TOKENS = 4, 64, 9
# Each architecture takes those that it knows.
SIZES = {
    "vocab_size": 512,
    "pad_token_id": 0,
    "num_hidden_layers": LAYERS,
    "hidden_size": 128,
    "intermediate_size": 256,
    "ffn_dim": 256,
    "word_embed_proj_dim": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "rotary_dim": 16,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
    "num_experts": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}


def small_model(model_type):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    usual = AutoConfig.for_model(model_type)
    known = usual.to_dict().keys() | usual.attribute_map.keys()
    config = AutoConfig.for_model(model_type, **{key: size for key, size in SIZES.items() if key in known})
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


def digest(model):
    import torch

    tokens = torch.randint(3, SIZES["vocab_size"], (1, 2 * CHUNK_TOKENS))
    first = model(tokens[:, :CHUNK_TOKENS], use_cache=True)
    results = [first.logits]
    for name in ["cache", "past_key_values"]:
        if name in first.keys():
            results.append(model(tokens[:, CHUNK_TOKENS:], **{name: first[name]}).logits)
    results.append(
        model.generate(tokens[:, :PROMPT_TOKENS], min_new_tokens=3, max_new_tokens=3, do_sample=False)
    )
    return hashlib.sha256(b"".join(result.float().numpy().tobytes() for result in results)).hexdigest()


if __name__ == "__main__":
    # The tests read the sizes above even where PyTorch is not installed.
    import torch

    for model_type in sys.argv[1:]:
        model = small_model(model_type)
        with torch.inference_mode():
            print(model_type, digest(model))
