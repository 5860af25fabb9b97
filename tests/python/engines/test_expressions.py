"""The built-in recipes' expressions, on stand-ins for the batches that no CPU server makes."""

from types import SimpleNamespace

import pytest
import tomllib
from support import command


def entries(recipe, kind):
    return tomllib.loads(command("overlay-builder", "recipes", recipe).stdout)[kind]


def value(expression, **variables):
    return eval(f"({expression})", variables)


def sglang_batch(mode, prefixes, new, is_beside_replicas=False):
    import torch

    is_extend = mode in ("extend", "mixed")
    return SimpleNamespace(
        rids=["a", "b"],
        forward_mode=SimpleNamespace(
            is_extend_without_speculative=lambda: is_extend,
            is_mixed=lambda: mode == "mixed",
            is_target_verify=lambda: mode == "verify",
        ),
        extend_prefix_lens_cpu=prefixes if is_extend else None,
        extend_seq_lens_cpu=new if is_extend else None,
        seq_lens_cpu=torch.tensor(prefixes) + (0 if mode == "verify" else torch.tensor(new)),
        spec_info=SimpleNamespace(draft_token_num=new[0]),
        global_num_tokens_cpu=[2, 512] if is_beside_replicas else None,
    )


@pytest.mark.parametrize(
    ("mode", "new", "is_beside_replicas", "prefilling"),
    [
        ("extend", [64, 1], False, [True, True]),
        ("mixed", [64, 1], False, [True, False]),
        ("extend", [1, 1], True, [False, False]),
        ("extend", [64, 2], True, [True, True]),
        ("decode", [1, 1], False, [False, False]),
        ("verify", [4, 4], False, [False, False]),
    ],
)
def test_sglang_tells_decodes_from_prefills_and_counts_their_tokens(
    mode, new, is_beside_replicas, prefilling
):
    prefixes = [100, 200]
    batch = sglang_batch(mode, prefixes, new, is_beside_replicas)
    eager, prefill_graph, decode_graph = entries("sglang", "chunk")
    for chunk in [eager, prefill_graph if batch.extend_seq_lens_cpu else decode_graph]:
        assert value(chunk["members"], forward_batch=batch) == list(
            zip("ab", prefixes, new, prefilling, strict=True)
        )


def test_sglang_counts_only_this_ranks_rows_of_the_logits():
    share = {"start": 256, "end": 512, "q_offset": 1024, "k_offset": 5000, "need_chunk": False}
    (in_loop,) = (probe for probe in entries("sglang", "probe") if probe.get("from") == "logits_chunk =")
    assert value(in_loop["fields"]["logits_elements"], **share) == 256 * 5000
    (plan,) = (note for note in entries("sglang", "note") if note["after"] == "end")
    assert value(plan["fields"]["query_rows_before_split"], **share) == 256


def test_under_prefill_context_parallelism_each_vllm_rank_gives_the_whole_batch():
    def batch(ids, prefixes, new):
        counts = {"num_computed_prefill_tokens_np": prefixes, "num_computed_tokens_np": prefixes}
        return SimpleNamespace(
            req_ids=ids, num_scheduled_tokens=new, is_prefilling_np=[True] * len(ids), **counts
        )

    runner = SimpleNamespace(pcp_manager=SimpleNamespace(_global_batch=batch(["a"], [64], [400])))
    slices = batch(["a", "a"], [64, 364], [100, 100])
    default_runner, _ = entries("vllm", "chunk")
    assert value(default_runner["members"], self=runner, input_batch=slices) == [("a", 64, 400, True)]
