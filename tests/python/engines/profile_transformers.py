"""Runs the transformers example under torch.profiler, and prints its milliseconds by phase as JSON.

The ranges come from module hooks, so they owe nothing to the probes that they are compared with.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

sys.path.insert(0, str(Path(__file__).parents[3] / "examples" / "transformers"))
import prefill  # noqa: E402

PHASES = {
    "DeepseekV32Model": "chunk.total",
    "DeepseekV32DecoderLayer": "layer",
    "DeepseekV32Attention": "attention",
    "DeepseekV32Indexer": "indexer",
    "DeepseekV32MoE": "moe",
}

device, tokens, chunk = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
model, open_ranges = prefill.load_model(device), []
for module in model.modules():
    if phase := PHASES.get(type(module).__name__):
        module.register_forward_pre_hook(
            lambda *_, p=phase: open_ranges.append(record_function(p).__enter__())
        )
        module.register_forward_hook(lambda *_: open_ranges.pop().__exit__(None, None, None))

activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (device == "cuda")
with profile(activities=activities) as profiler:
    # The first pass loads kernels. It is in both the trace and the profile, and in neither total.
    for _ in range(2):
        list(prefill.prefill(model, tokens, chunk))
        if device == "cuda":
            torch.cuda.synchronize()

with tempfile.NamedTemporaryFile(suffix=".json") as file:
    profiler.export_chrome_trace(file.name)
    events = json.loads(Path(file.name).read_text())["traceEvents"]
ranges = sorted((event for event in events if event.get("cat") == "user_annotation"), key=lambda e: e["ts"])
launched = {
    e["args"]["correlation"]: e["ts"] for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")
}
kernels = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]


def microseconds(host_range):
    """On a GPU: from the start of the first kernel that the range launched to the end of its last."""
    if device == "cpu":
        return host_range["dur"]
    own = [
        k for k in kernels if 0 <= launched[k["args"]["correlation"]] - host_range["ts"] <= host_range["dur"]
    ]
    return max(k["ts"] + k["dur"] for k in own) - min(k["ts"] for k in own)


totals = Counter()
for host_range in ranges[len(ranges) // 2 :]:
    totals[host_range["name"]] += microseconds(host_range) / 1000
print(json.dumps(totals))
