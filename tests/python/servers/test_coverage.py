"""Live servers with other kinds of model than `test_live` has. Each has one rank, and two run at once."""

import contextlib
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import installs
import pytest
import server
from coverage_checks import assert_covered
from server import Server
from support import rows_in
from traffic import Exchange, send, tokens

PROMPT_TOKENS = [30, 900, 700]
NEW_TOKENS = 4
ATTENTION = {"attention", "attention.projection"}


def serve(folder, *launches):
    """Sends the same prompts to each, one after another, so that their batches are the same too."""

    def use(running):
        running.wait_until_ready()
        prompts = [tokens(length, length) for length in PROMPT_TOKENS]
        texts = [send(running.port, Exchange("prompt"), prompt, NEW_TOKENS).text for prompt in prompts]
        running.press_ctrl_c()
        assert all(texts) and "prefill-trace: " not in running.log
        return SimpleNamespace(server=running, texts=texts, rows=rows_in(running.traces))

    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        servers = [
            stack.enter_context(Server(engine, folder / str(number), ranks=1, **settings))
            for number, (engine, settings) in enumerate(launches)
        ]
        return list(pool.map(use, servers))


@pytest.mark.parametrize("engine", [server.vllm, server.sglang], ids=["vllm", "sglang"])
def test_a_moe_model_is_covered_and_gives_the_same_tokens(engine, tmp_path):
    model = {"model": installs.random_model("moe")}
    off, on = serve(tmp_path, (engine, model | {"traced": False}), (engine, model))
    assert on.texts == off.texts and len(set(on.texts)) == len(PROMPT_TOKENS)
    assert_covered(on.server.report(), on.rows, [ATTENTION | {"moe"}] * installs.LAYERS)


def generated_kernels(folder):
    """The C++ that the compiler wrote, less the comments, which name the source's files."""
    sources = (re.sub(r"//.*", "", file.read_text()) for file in folder.rglob("*.cpp"))
    return sorted(hashlib.sha256(source.encode()).hexdigest() for source in sources if "kernel(" in source)


def test_a_compiled_model_gives_pieces_by_layer_from_the_same_kernels(tmp_path):
    compiled = {"options": ["--no-enforce-eager"]}
    off, on = serve(tmp_path, (server.vllm, compiled | {"traced": False}), (server.vllm, compiled))
    assert on.texts == off.texts
    assert generated_kernels(on.server.caches) == generated_kernels(off.server.caches) != []
    assert_covered(on.server.report(), on.rows, [{"compiled.piece", "attention"}] * installs.LAYERS)
    pieces = [row.get("layer") for row in on.rows if (row["phase"], row.get("step")) == ("compiled.piece", 1)]
    assert pieces == [None, *range(installs.LAYERS)]


@pytest.fixture(scope="module")
def hybrid_and_oldest(tmp_path_factory):
    hybrid = {"model": installs.random_model("hybrid"), "options": ["--dtype=bfloat16"]}
    oldest = {"PYTHONPATH": installs.oldest_sglang(), "PREFILL_TRACE_SCOPE": "all"}
    return serve(tmp_path_factory.mktemp("others"), (server.vllm, hybrid), (server.sglang, oldest))


def test_a_hybrid_model_has_linear_attention_in_its_own_layers(hybrid_and_oldest):
    hybrid, _ = hybrid_and_oldest
    kinds = json.loads((installs.random_model("hybrid") / "config.json").read_text())["layer_types"]
    phases = [{"linear_attention": "linear.attention", "full_attention": "attention"}[kind] for kind in kinds]
    assert_covered(
        hybrid.server.report(), hybrid.rows, [{phase, "attention.projection", "moe"} for phase in phases]
    )
    assert {(row["layer"], row["phase"]) for row in hybrid.rows if row["phase"] in phases} == set(
        enumerate(phases)
    )


def test_the_oldest_sglang_is_covered_and_its_decode_steps_have_their_tokens(hybrid_and_oldest):
    _, oldest = hybrid_and_oldest
    report = oldest.server.report()
    assert report["setup"]["version"] == installs.OLDEST_SGLANG_VERSION
    assert report["uncovered_percent"] <= 10 and report["time_to_first_token"]["explained"] >= len(
        PROMPT_TOKENS
    )
    decodes = [row for row in oldest.rows if row["phase"] == "chunk.begin" and not row["members"]]
    # A request's first token comes from its prefill. The server's own warm-up comes before these.
    expected = [(1, prompt + done) for prompt in PROMPT_TOKENS for done in range(NEW_TOKENS - 1)]
    assert [(row["decode_tokens"], row["decode_context_tokens"]) for row in decodes][
        -len(expected) :
    ] == expected
