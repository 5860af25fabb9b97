"""Puts the stand-in card's graphs in the driver double. Only routing to experts takes time there."""

import json
import sys
from pathlib import Path

import kernels
import torch
from card import returning
from double_driver import STREAM, Graph, kernel

ROUTING_MS = 1.5
captured = []


class CountedGraph(Graph):
    def capture_end(self):
        super().capture_end()
        from vllm.forward_context import get_forward_context, is_forward_context_available

        is_piecewise = is_forward_context_available() and get_forward_context().cudagraph_runtime_mode.name
        captured.append({"is_piecewise": is_piecewise == "PIECEWISE", "marks": self.marks()})


def replace_graphs():
    torch.cuda.CUDAGraph = CountedGraph
    torch.cuda.graph = lambda graph, *args, **kwargs: graph
    choose = kernels.STAND_INS["_moe_C::grouped_topk"]

    def choose_slowly(*args):
        kernel(ROUTING_MS)
        return choose(*args)

    kernels.STAND_INS["_moe_C::grouped_topk"] = choose_slowly
    # Enough for the recorder to find the stream. PyTorch itself still takes the 0 for not started.
    torch.cuda._initialized = 0
    started = torch.cuda.is_initialized
    torch.cuda.is_initialized = lambda: "prefill_trace" in sys._getframe(1).f_globals["__name__"] or started()
    torch.cuda.memory_stats_as_nested_dict = dict
    torch._C._cuda_getDevice = returning(0)
    torch._C._cuda_getCurrentRawStream = returning(STREAM)


def save(file):
    Path(file).write_text(json.dumps(captured))
