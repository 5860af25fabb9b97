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
}
SERVER = INDEXER | {
    *[
        "metadata.prepare",
        "indexer.plan",
        "attention",
        "linear.attention",
        "moe",
        "compiled.piece",
        "graph.replay",
    ],
    *["collective.all_reduce", "collective.all_to_all", "kv.transfer", "encoder", "sample", "draft"],
}
VLLM = [
    "0.25.0",
    "0.26.0",
    "0.27.1",
    "0.28.0",
    "0.29.0",
    "0.30.0",
    "0.31.0",
    "0.32.0",
    "0.33.0",
    "0.34.0",
    "0.35.0",
]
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
    *[("vllm", version, SERVER | {"logits", "collective.recv"}) for version in VLLM],
    *[("sglang", version, SERVER) for version in ["0.5.20", "0.5.21", "0.5.22", "0.5.23", "1.0.1"]],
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
    work.build(name, source)
    assert_sound(work.folder / "on", source)
    assert "unfit" not in manifest(work.folder / "on")
    probes = manifest(work.folder / "on")["probes"]
    assert {probe["phase"] for probe in probes} >= phases
    watched = {probe["function"] for probe in probes if probe["kind"] == "watch"}
    assert watched >= WATCHED.get(name, set())
    stepping_files = {probe["file"] for probe in probes if probe["kind"] == "chunk"}
    if name == "transformers":
        assert stepping_files >= decoder_files(source)
    else:
        assert len(stepping_files) == (2 if name == "vllm" and version < "0.34" else 1)


def decoder_files(source):
    """The files of every model that transformers itself lists as a causal language model."""
    listing = (source / "transformers/models/auto/modeling_auto.py").read_text()
    (table,) = re.findall(r"^MODEL_FOR_CAUSAL_LM_MAPPING_NAMES = (.*?)^\)", listing, re.M | re.S)
    # An assistant only drafts for another model.
    classes = {name for name in re.findall(r'"(\w+)"\)', table) if "Assistant" not in name}
    files = source.glob("transformers/models/*/modeling_*.py")
    found = {file for file in files if classes & set(re.findall(r"^class (\w+)", file.read_text(), re.M))}
    # A wrapper's step may be that of the language model in it, which is in another file.
    found = {file for file in found if "self.language_model = AutoModel" not in file.read_text()}
    assert len(found) > 100
    return {str(file.relative_to(source)) for file in found}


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
