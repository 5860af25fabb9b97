"""Generates from prompts of different lengths on two vLLM ranks, and writes the tokens to a file.

The token budget is small, so short prompts decode while long ones still prefill. Nothing here
knows about tracing.
"""

import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams

PROMPT_TOKENS = [12, 700, 40, 400]


def main() -> None:
    engine = LLM(
        "distilbert/distilgpt2",
        dtype="float32",
        tensor_parallel_size=2,
        max_num_batched_tokens=128,
        max_num_seqs=8,
        enforce_eager=True,
    )
    prompts = [
        {"prompt_token_ids": [(at + size) * 7919 % 50_000 for at in range(size)]} for size in PROMPT_TOKENS
    ]
    outputs = engine.generate(prompts, SamplingParams(temperature=0, max_tokens=16, ignore_eos=True))
    Path(sys.argv[1]).write_text(json.dumps([output.outputs[0].token_ids for output in outputs]) + "\n")


if __name__ == "__main__":
    main()
