"""Which recipe is used, how much of it has to fit, and which files it can reach."""

import json
import sys

import pytest
from support import Run, command

# Of the `transformers` recipe, only the chunk and the engine's description fit this.
MODEL = """
    from types import SimpleNamespace

    class LlamaModel:
        config = SimpleNamespace(is_encoder_decoder=False, name_or_path="small")
        _modules = {}

        def forward(self, input_ids, inputs_embeds=None, past_key_values=None):
            pass

    LlamaModel().forward(SimpleNamespace(shape=(1, 8)))
"""
PREFILL = "import transformers.models.llama.modeling_llama"


def run(work, recipe, *words, status=0, **env):
    out = work.folder / "out"
    env = {"XDG_CACHE_HOME": work.folder / "cache", "PYTHONPATH": work.folder / "site", **env}
    words = ["prefill-trace", "run", "--recipe", recipe, "--out", out, "--", *words]
    return Run(command(*words, env=env, cwd=work.folder, status=status), out)


@pytest.fixture
def model(work):
    work.write("site/transformers/__init__.py", "__version__ = '9'")
    return work.write("site/transformers/models/llama/modeling_llama.py", MODEL)


def test_a_built_in_recipe_needs_only_its_chunk_and_the_build_and_the_report_name_the_rest(work, model):
    traced = run(work, "transformers", sys.executable, "-c", PREFILL)
    report = traced.report()
    assert (report["chunks"], report["problems"], traced.warnings) == (1, [], [])
    assert {"indexer", "collective.all_reduce"} <= set(report["unfit_probes"])
    for name in report["unfit_probes"]:
        assert f": {name} does not fit this release, and is left out: no " in traced.stderr
    assert "Probes that do not fit this release of the engine: " in traced.stderr
    assert "do not fit this release" in report["findings"][0]["text"]


def test_a_users_own_entries_stay_strict_also_beside_a_built_in_recipes(work, model):
    own = "name = 'own'\nextends = 'transformers'\n"
    own += "[[probe]]\nfile = 'transformers/__init__.py'\nfunction = 'gone'"
    refused = run(work, work.write("own.toml", own), sys.executable, "-c", PREFILL, status=2)
    assert "own.toml line 3: the [[probe]] matches nothing" in refused.stderr
    copy = work.write("copy.toml", command("overlay-builder", "recipes", "transformers").stdout)
    assert "matches nothing" in run(work, copy, sys.executable, "-c", PREFILL, status=2).stderr


@pytest.mark.parametrize(("name", "releases"), [("vllm", "vLLM 0.25 to"), ("sglang", "SGLang 0.5.20 to")])
def test_a_release_with_no_place_for_the_chunk_is_told_which_ones_work(work, name, releases):
    work.write(f"site/{name}/__init__.py", "")
    assert releases in run(work, name, sys.executable, "-c", "pass", status=2).stderr


@pytest.mark.parametrize(
    ("words", "script", "recipe"),
    [
        (["bin/vllm", "serve", "sglang"], "", "vllm"),
        (["python3", "-m", "vllm.entrypoints.openai.api_server"], "", "vllm"),
        (["python3", "-m", "sglang.launch_server", "--model-path", "vllm"], "", "sglang"),
        (["sh", "-c", "exec vllm serve m"], "", "vllm"),
        (["sh", "s.sh"], "# not vllm serve\r\npython -m sglang.launch_server\r\n", "sglang"),
        (["python3", "s.py"], "from transformers import AutoModelForCausalLM\nfrom vllm import LLM", "vllm"),
        (
            ["python3", "s.py"],
            "\ufeffimport transformers\ntransformers.pipeline('text-generation')",
            "transformers",
        ),
        (["python3", "s.py"], "from transformers import AutoTokenizer\nimport my_vllm", "torch"),
        (["python3", "-c", "import sglang"], "", "sglang"),
    ],
)
def test_auto_picks_by_the_command_and_its_script_and_says_so(work, words, script, recipe):
    # No recipe fits these, so the command itself never starts.
    for package in ["vllm", "sglang", "transformers", "torch"]:
        work.write(f"site/{package}/__init__.py", "")
    work.write("s.py", script), work.write("s.sh", script)
    stderr = run(work, "auto", *words, status=2).stderr
    assert f"using the recipe {recipe}, since " in stderr and f"The built-in recipe {recipe} is for" in stderr


def test_auto_traces_with_the_recipe_that_it_picked(work, model):
    script = work.write("s.py", f"{PREFILL}  # for LlamaForCausalLM")
    assert run(work, "auto", sys.executable, script).report()["setup"]["engine"] == "transformers"


def test_auto_says_what_to_do_for_a_rust_project_that_it_does_not_know(work):
    work.write("Cargo.toml", "package = { name = 'app', version = '1.0.0', edition = '2024' }\n[workspace]")
    work.write("src/main.rs", "fn main() {}")
    assert "give --recipe a .toml file" in run(work, "auto", "cargo", "run", status=2).stderr


SCRIPT = """
    import json, multiprocessing, os, sys

    def step(rank):
        seen = [__name__, __file__, __spec__, __package__, type(__loader__).__name__, sys.argv, sys.path[0]]
        print(json.dumps([*seen, [entry for entry in sys.path if entry.endswith(".py")]]), flush=True)

    if __name__ == "__main__":
        step(0)
        os.environ["RANK"] = "1"
        worker = multiprocessing.get_context("spawn").Process(target=step, args=[1])
        worker.start(), worker.join()
        sys.exit(3 + worker.exitcode)
"""


@pytest.mark.parametrize("script", ["app/script.py", "./link.py"])
def test_a_script_is_traced_in_its_workers_too_and_sees_itself_as_it_would_untraced(work, script):
    (work.folder / "link.py").symlink_to(work.write("app/script.py", SCRIPT))
    chunk = "file = 'script.py'\nfunction = 'step'\nmembers = '[(None, 0, 8)]'"
    recipe = work.write("recipe.toml", f"name = 'own'\npackage = 'script'\n[[chunk]]\n{chunk}")
    untraced = command(sys.executable, script, "x", cwd=work.folder, status=3)
    traced = run(work, recipe, sys.executable, script, "x", status=3)
    assert traced.column("chunk.total", "rank") == [0, 1] and traced.warnings == []
    assert [json.loads(line) for line in traced.stdout.splitlines()] == [
        json.loads(line) for line in untraced.stdout.splitlines()
    ]


@pytest.mark.parametrize(
    ("hip", "device", "said"), [(None, "xpu", "XPU"), ("6.4", "cuda", "ROCm"), (None, "cuda", None)]
)
def test_on_another_makers_card_it_says_once_that_times_are_the_hosts(work, hip, device, said):
    traced = work.run(f"""
        from types import SimpleNamespace as Module
        sys.modules["torch"] = Module(version=Module(hip={hip!r}))
        sys.modules["torch.accelerator"] = Module(current_accelerator=lambda: Module(type={device!r}))
        for _ in range(2):
            with pt.chunk(REQUEST): pass
    """)
    assert [f"On {said}, " in warning for warning in traced.warnings] == ([True] if said else [])
