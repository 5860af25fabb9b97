import json
import sys
from collections import Counter
from pathlib import Path

import decoders
import downloads
import pytest
from support import ROOT, path_of

EXAMPLE = ROOT / "examples" / "transformers" / "prefill.py"
LAYERS, CHUNKS = 4, 8


@pytest.mark.parametrize("version", ["5.23.0", "5.27.1"])
def test_deepseek_on_two_ranks_gives_the_same_logits_and_a_whole_trace(work, version):
    source = downloads.wheel("transformers", version)
    torchrun = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", EXAMPLE]
    off = work.start(*torchrun, PYTHONPATH=source, GLOO_SOCKET_IFNAME="lo")
    traced = ["prefill-trace", "run", "--recipe=transformers", "--", *torchrun]
    on = work.start(*traced, PYTHONPATH=source, GLOO_SOCKET_IFNAME="lo", XDG_CACHE_HOME=work.folder)
    assert on.stdout == off.stdout and on.stdout.startswith("logits ") and not off.files and not on.warnings

    members = on.column("chunk.begin", "members")
    assert members[:CHUNKS] == members[CHUNKS:]
    sizes = [
        (r, s, layer, 256 * 256 * (s + 1)) for r in range(2) for s in range(CHUNKS) for layer in range(LAYERS)
    ]
    for phase in ["indexer.mqa", "indexer.topk"]:
        assert [
            (row["rank"], row["step"], row["layer"], row["logits_elements"]) for row in on.all(phase)
        ] == sizes
    timed = {
        (row["rank"], row["step"], row["layer"]) for row in on.all("collective.all_reduce") if row["wall_ms"]
    }
    assert timed == {size[:3] for size in sizes}
    report = on.report()
    assert (report["problems"], report["never_fired"], report["ranks"]) == ([], [], [0, 1])


def test_ab_finds_the_output_identical(work):
    ab = ["prefill-trace", "ab", "--recipe=transformers", "--repeats=2", "--json", "--"]
    run = work.start(*ab, sys.executable, EXAMPLE, "--tokens=512", XDG_CACHE_HOME=work.folder)
    found = json.loads(run.stdout)
    assert found["outputs_identical"] and not any(run["trace_problems"] for run in found["runs"])


@pytest.mark.alone
def test_phase_totals_agree_with_torch_profiler(work):
    source = downloads.wheel("transformers", "5.23.0")
    script = Path(__file__).with_name("profile_transformers.py")
    path = path_of(work.build("transformers", source), source)
    # A span ends before its function's locals are freed, and a hook runs after. Handing large
    # tensors back to the kernel there would add some 5% to the profiler's indexer, so they are kept.
    keep_memory = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 1 << 32}
    run = work.start(
        sys.executable, script, "cpu", 4096, 512, PYTHONPATH=path, OMP_NUM_THREADS=1, **keep_memory
    )
    traced = Counter()
    for row in run.rows:
        if "wall_ms" in row and row["step"] >= CHUNKS:
            traced[row["phase"]] += row["wall_ms"]
    profiled = json.loads(run.stdout)
    print({phase: f"{traced[phase]:.1f} against {ms:.1f} ms" for phase, ms in profiled.items()})
    # Both measure the same calls, so a slow machine moves both. The profiler's ranges also hold its hooks.
    assert len(profiled) == 5 and {phase: traced[phase] for phase in profiled} == pytest.approx(
        profiled, rel=0.05, abs=5
    )


DENSE = [{"attention", "mlp"}] * decoders.LAYERS
EXPERTS = [{"attention", "moe"}] * decoders.LAYERS
ARCHITECTURES = {
    **dict.fromkeys(
        ["llama", "qwen3", "mistral", "gemma2", "phi3", "olmo2", "gpt2", "gpt_neox", "opt", "bloom"], DENSE
    ),
    **dict.fromkeys(["mixtral", "qwen3_moe", "gpt_oss"], EXPERTS),
    "qwen3_next": [{"linear.attention", "moe"}] * 3 + [{"attention", "moe"}],
    "mamba": [{"linear.attention"}] * decoders.LAYERS,
}


@pytest.mark.parametrize("version", ["5.23.0", "5.27.1"])
def test_decoders_of_many_kinds_are_traced_by_layer_with_the_same_logits(work, version):
    env = {"PYTHONPATH": downloads.wheel("transformers", version), "OMP_NUM_THREADS": 1}
    script = [sys.executable, decoders.__file__, *ARCHITECTURES]
    off = work.start(*script, **env)
    on = work.start("prefill-trace", "run", "--recipe=auto", "--", *script, XDG_CACHE_HOME=work.folder, **env)
    assert on.stdout == off.stdout and len(off.stdout.splitlines()) == len(ARCHITECTURES)
    assert on.warnings == [] and on.report()["problems"] == []

    chunks = iter(on.all("chunk.begin"))
    for name, layers in ARCHITECTURES.items():
        size = decoders.CHUNK_TOKENS
        continued = [] if (name, version) == ("mamba", "5.23.0") else [(size, size)]
        for shape in [(0, size), *continued, (0, decoders.PROMPT_TOKENS)]:
            chunk = next(chunks)
            assert [(member["prefix_tokens"], member["new_tokens"]) for member in chunk["members"]] == [
                shape
            ], name
            spans = [row for row in on.rows if row.get("step") == chunk["step"] and "layer" in row]
            for layer, phases in enumerate(layers):
                found = {row["phase"] for row in spans if row["layer"] == layer}
                assert found - {"norm", "activation_fn"} == {"layer", *phases}, (name, layer)
    assert next(chunks, None) is None


def test_a_length_that_is_kept_on_the_device_is_never_read(work):
    traced = work.run("""
        import torch
        from types import SimpleNamespace
        from prefill_trace._probes import batches

        def layer(length):
            return SimpleNamespace(get_seq_length=lambda: length)
        on_device = layer(torch.empty((), dtype=torch.long, device="meta"))
        hybrid = SimpleNamespace(**vars(on_device), layers=[on_device, layer(64)])
        print(batches.of_tokens(torch.ones(1, 8), hybrid), batches.of_tokens(torch.ones(1, 1), on_device))
    """)
    assert traced.stdout == "[(None, 64, 8)] [(None, 0, 1, False)]\n"
