import json

import downloads
from support import ROOT, Run, command

EXAMPLE, MODEL = ROOT / "examples" / "candle-llama", downloads.CACHE / "SmolLM2-135M-Instruct"
CARGO = ["cargo", "run", "--release", "--locked", "--", MODEL]


def in_example(*words):
    command(EXAMPLE / "download.sh", MODEL)
    # A lasting place for the overlay lets cargo keep its build of the patched crate.
    env = {"CARGO_TARGET_DIR": downloads.CACHE / "candle-target", "XDG_CACHE_HOME": downloads.CACHE}
    return command(*words, cwd=EXAMPLE, env=env)


def test_smollm2_gives_the_same_logits_and_all_its_layers_in_every_chunk(tmp_path):
    lock, off = (EXAMPLE / "Cargo.lock").read_bytes(), in_example(*CARGO).stdout
    run = Run(
        in_example("prefill-trace", "run", "--recipe=candle-llama", "--out", tmp_path, "--", *CARGO), tmp_path
    )
    assert run.stdout == off and len({line.split()[-1] for line in off.splitlines()}) == 5

    members = [row["members"][0] for row in run.all("chunk.begin")]
    assert [member["prefix_tokens"] for member in members] == [0, 128, 256, 384]
    assert len({member["request"] for member in members}) == 1
    for phase in ["layer", "attention", "mlp"]:
        found = [(row["step"], row["layer"]) for row in run.all(phase)]
        assert found == [(step, layer) for step in range(4) for layer in range(30)]
    report = run.report()
    assert (report["problems"], report["never_fired"]) == ([], []) and "Host time by phase" in run.stderr
    assert (EXAMPLE / "Cargo.lock").read_bytes() == lock


def test_ab_finds_the_output_identical():
    ab = ["prefill-trace", "ab", "--recipe=candle-llama", "--repeats=2", "--json", "--"]
    found = json.loads(in_example(*ab, *CARGO).stdout)
    assert found["outputs_identical"] and not any(run["trace_problems"] for run in found["runs"])
    assert len(found["provenance"]["overlay"]) == len(found["provenance"]["source_sha256"]) == 64
