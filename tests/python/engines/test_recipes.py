"""The built-in recipes against the releases that they name."""

import json
import re
import shutil

import downloads
import pytest
from support import command

INDEXER = {
    "chunk.total",
    "indexer",
    "indexer.gather",
    "indexer.mqa",
    "indexer.topk",
    "sparse.attention",
    "moe",
}
SERVER = INDEXER | {"metadata.prepare", "indexer.plan", "collective.all_reduce", "graph.replay"}
WATCHED = {
    "vllm": {
        *["Worker.load_model", "Worker.determine_available_memory", "Worker.compile_or_warm_up_model"],
        *[
            "Worker.execute_model",
            "Worker.sample_tokens",
            "Worker.execute_dummy_batch",
            "AsyncOutput.get_output",
        ],
    },
    "sglang": {
        *["ModelRunner.initialize", "ModelRunner.init_attention_backends", "ModelRunner.init_cuda_graphs"],
        *["Scheduler.run_batch", "Scheduler.process_batch_result"],
    },
}
RELEASES = [
    *[("vllm", version, SERVER) for version in ["0.32.0", "0.33.0", "0.34.0", "0.35.0"]],
    *[("sglang", version, SERVER) for version in ["0.5.23", "1.0.1"]],
    *[("transformers", version, INDEXER) for version in ["5.23.0", "5.24.1", "5.25.1", "5.26.0", "5.27.1"]],
]


def manifest(tree):
    return json.loads((tree / "overlay.json").read_text())


def undefined_names(folder, paths):
    check = [
        "ruff",
        "check",
        "--isolated",
        "--no-cache",
        "--ignore-noqa",
        "--select=F821,F823",
        "--exit-zero",
    ]
    found = json.loads(command(*check, "--output-format=json", *paths, cwd=folder).stdout)
    return sorted(problem["message"] for problem in found)


def assert_sound(tree, source):
    paths = [file["path"] for file in manifest(tree)["files"] if "inserted" in file]
    for path in paths:
        compile((tree / path).read_bytes(), path, "exec")
    assert undefined_names(tree, paths) == undefined_names(source, paths)
    return paths


@pytest.mark.parametrize("name, version, phases", RELEASES, ids=[f"{r[0]}-{r[1]}" for r in RELEASES])
def test_a_python_recipe_matches_compiles_and_names_nothing_undefined(work, name, version, phases):
    source = downloads.wheel(name, version)
    built = command("overlay-builder", "build", "--recipe", name, "--source", source, "--diff")
    assert not re.findall(r"optional \[\[(?:request|engine)\]\].*", built.stderr)
    work.build(name, source)
    assert_sound(work.folder / "on", source)
    probes = manifest(work.folder / "on")["probes"]
    assert {probe["phase"] for probe in probes} >= phases
    # These entries are optional, so that they cost no release its trace. Here they must all fit.
    watched = {probe["function"] for probe in probes if probe["kind"] == "watch"}
    assert watched >= WATCHED.get(name, set())
    stepping_files = {probe["file"] for probe in probes if probe["kind"] == "chunk"}
    assert len(stepping_files) == {"transformers": 3, "sglang": 1, "vllm": 2 if version < "0.34" else 1}[name]


def test_the_mistralrs_recipe_matches(work):
    for name in ["mistralrs-core", "mistralrs-quant"]:
        shutil.copytree(downloads.crate(name, "0.8.1"), work.folder / "src" / name)
    work.build("mistralrs", work.folder / "src")
    phases = {probe["phase"] for probe in manifest(work.folder / "on")["probes"]}
    assert phases == {"chunk.total", "layer", "attention", "moe", "collective.all_reduce"}


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_every_file_of_transformers_instruments_compiles_and_verifies(work):
    source = downloads.wheel("transformers", "5.23.0")
    recipe = (
        'name = "all"\npackage = "transformers"\n[[probe]]\nfile = "transformers/**/*.py"\nfunction = "*"\n'
    )
    work.build(work.write("all.toml", recipe), source)
    assert len(assert_sound(work.folder / "on", source)) > 2000
