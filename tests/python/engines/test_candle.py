import shutil

import downloads
from support import ROOT, Run, command


def test_smollm2_gives_the_same_logits_and_all_its_layers_in_every_chunk():
    # A path that stays the same lets cargo keep its build of the patched crate.
    out, example = downloads.CACHE / "candle-out", ROOT / "examples" / "candle-llama"
    shutil.rmtree(out, ignore_errors=True)
    lock = (example / "Cargo.lock").read_bytes()
    env = {
        "MODEL_DIR": downloads.CACHE / "SmolLM2-135M-Instruct",
        "CARGO_TARGET_DIR": downloads.CACHE / "candle-target",
    }
    run = Run(command(example / "run.sh", env={"OUT_DIR": out, **env}), out / "trace")

    off = (out / "off.txt").read_text()
    assert (out / "on.txt").read_text() == off and len({line.split()[-1] for line in off.splitlines()}) == 5
    members = [row["members"][0] for row in run.all("chunk.begin")]
    assert [member["prefix_tokens"] for member in members] == [0, 128, 256, 384]
    assert len({member["request"] for member in members}) == 1
    for phase in ["layer", "attention", "mlp"]:
        found = [(row["step"], row["layer"]) for row in run.all(phase)]
        assert found == [(step, layer) for step in range(4) for layer in range(30)]
    report = run.report()
    assert (report["problems"], report["never_fired"]) == ([], []) and "Host time by phase" in run.stdout
    assert (example / "Cargo.lock").read_bytes() == lock
