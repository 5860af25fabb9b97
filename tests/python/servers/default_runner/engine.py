"""Runs vLLM's GPU worker with no GPU. Its control flow is real, and its times and tokens mean nothing.

Usage: engine.py PLAN ANSWERS. The plan has vLLM's `options`, and `batches` that are served one after
another. Each batch maps names to requests, and the answers map those names to what vLLM said of them. With
`graphs_file` in the plan, graphs go to the driver double, and are listed in that file.
"""

import importlib
import json
import os
import sys
from pathlib import Path

import card
import kernels

MODEL = Path(__file__).with_name("model")
SETTINGS = {
    # The stand-in exists only in this process.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    # No kernel is compiled, and FlashInfer is not installed.
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # Nothing leaves the machine.
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def import_vllm():
    os.environ.update(SETTINGS)
    kernels.skip_jit_kernels()
    card.announce()

    import vllm
    from vllm.models.deepseek_v32 import DeepseekV32ForCausalLM
    from vllm.platforms import current_platform
    from vllm.v1.worker import gpu_worker

    # Given only its name, vLLM would inspect the class in a new process, which has no card.
    vllm.ModelRegistry.register_model("DeepseekV32ForCausalLM", DeepseekV32ForCausalLM)
    type(current_platform).dist_backend = "gloo"
    # This part of the warm-up compiles kernels. The part that sends made-up requests still runs.
    gpu_worker.kernel_warmup = card.nothing
    kernels.sample_only_after_prefill()
    card.replace_runtime()
    return vllm


def serve(vllm, llm, batch):
    prompts = [{"prompt_token_ids": request["prompt"]} for request in batch.values()]
    sampling = [
        vllm.SamplingParams(temperature=0, max_tokens=request["max_tokens"], ignore_eos=True)
        for request in batch.values()
    ]
    # Unlike `generate`, this returns the ids that the worker sees.
    ids = llm.enqueue(prompts, sampling, use_tqdm=False)
    outputs = llm.wait_for_completion(use_tqdm=False)
    return {
        name: {"id": id, "cached": output.num_cached_tokens, "generated": len(output.outputs[0].token_ids)}
        for name, id, output in zip(batch, ids, outputs, strict=True)
    }


def main(plan_file, answers_file):
    plan = json.loads(Path(plan_file).read_text())
    # Before NVIDIA's stub is loaded, so that the recorder finds the double.
    graphs = importlib.import_module("graphs") if "graphs_file" in plan else None
    vllm = import_vllm()
    if graphs:
        graphs.replace_graphs()
    answers = {}
    with kernels.OnCpu():
        llm = vllm.LLM(
            str(MODEL),
            load_format="dummy",
            skip_tokenizer_init=True,
            # The card's memory use cannot be profiled.
            kv_cache_memory_bytes=64 << 20,
            **plan["options"],
        )
        for batch in plan["batches"]:
            answers |= serve(vllm, llm, batch)
    Path(answers_file).write_text(json.dumps(answers))
    if graphs:
        graphs.save(plan["graphs_file"])


if __name__ == "__main__":
    main(*sys.argv[1:])
