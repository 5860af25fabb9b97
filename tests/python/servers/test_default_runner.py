"""The `vllm` recipe on the default GPU runner and the CUDA code of DeepSeek V3.2, with a stand-in card."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from default_runner.install import vllm_for_cuda
from environments import CACHE
from support import Run, Workspace, command, double

STAND_IN = Path(__file__).with_name("default_runner")
MODEL = json.loads((STAND_IN / "model/config.json").read_text())
LAYERS = list(range(MODEL["num_hidden_layers"]))
MOE_LAYERS = LAYERS[MODEL["first_k_dense_replace"] :]

CHUNK_TOKENS = 256
GRAPH_TOKENS = 64
# Small enough that the planner splits the long prompt's last chunks.
LOGITS_MIB = 1
FLOAT32_BYTES = 4
OPTIONS = {
    "max_num_batched_tokens": CHUNK_TOKENS,
    "max_num_seqs": 4,
    "compilation_config": {"cudagraph_capture_sizes": [4, GRAPH_TOKENS]},
}

# Each prompt has a token of its own, so that only `continued` finds a prefix in the cache.
BATCHES = [
    {"long": {"prompt": [1] * 1500, "max_tokens": 1}},
    {"continued": {"prompt": [1] * 1500 + [2] * 300, "max_tokens": 1}},
    {"fits_a_graph": {"prompt": [3] * (GRAPH_TOKENS - 10), "max_tokens": 3}},
    {
        "decodes_twice": {"prompt": [4] * 30, "max_tokens": 3},
        "decodes_once": {"prompt": [5] * 50, "max_tokens": 2},
        "beside_decodes": {"prompt": [6] * 900, "max_tokens": 1},
    },
]
PROMPT_TOKENS = {name: len(request["prompt"]) for batch in BATCHES for name, request in batch.items()}


class Served(Run):
    """The trace, with what vLLM itself said of each request."""

    def __init__(self, done, folder, answers):
        super().__init__(done, folder)
        self.answers = answers
        self.spans = {row["event"]: row for row in self.rows if "wall_ms" in row}

    def hashed_id(self, name):
        run = self.one("trace.open")["run"]
        return hashlib.sha256(f"{run}:{self.answers[name]['id']}".encode()).hexdigest()[:24]

    def chunks_of(self, name):
        """The `chunk.begin` rows that a request is in, each joined with its entry in `members`."""
        return [
            {**chunk, **member}
            for chunk in self.all("chunk.begin")
            for member in chunk["members"]
            if member["request"] == self.hashed_id(name)
        ]

    def within(self, chunk, phase):
        return [row for row in self.all(phase) if row["step"] == chunk["step"]]

    def layers(self, chunk, phase):
        return [row.get("layer") for row in self.within(chunk, phase)]

    def ancestors(self, row):
        """The phases of the spans around a row, innermost first."""
        if "parent" not in row:
            return []
        parent = self.spans[row["parent"]]
        return [parent["phase"], *self.ancestors(parent)]


def serve(python, folder, plan_keys, variables):
    plan, answers, traces = folder / "plan.json", folder / "answers.json", folder / "traces"
    plan.write_text(json.dumps({"options": OPTIONS, **plan_keys}))
    caches = CACHE / "default-runner"
    env = {
        **variables,
        "VLLM_SPARSE_INDEXER_MAX_LOGITS_MB": LOGITS_MIB,
        "OMP_NUM_THREADS": 1,
        "PYTHONDONTWRITEBYTECODE": 1,
        "XDG_CACHE_HOME": caches,
        "TORCHINDUCTOR_CACHE_DIR": caches / "inductor",
    }
    engine = [python, STAND_IN / "engine.py", plan, answers]
    done = command(
        "prefill-trace", "run", "--recipe", "vllm", "--out", traces, "--", *engine, env=env, cwd=folder
    )
    assert "Using V2 Model Runner" in done.stdout
    return Served(done, traces, json.loads(answers.read_text()))


@pytest.fixture(scope="module")
def both_servers(tmp_path_factory):
    """One with the defaults, and one with marks in its graphs. They run at once, since starting is slow."""
    python = vllm_for_cuda() / "python"
    plain, marking = (tmp_path_factory.mktemp("default-runner") for _ in range(2))
    driver = double(Workspace(marking))
    with_marks = {"PREFILL_TRACE_GRAPHS": 1, "LD_LIBRARY_PATH": driver, "PYTHONPATH": driver}
    graphs = {"batches": [BATCHES[2]], "graphs_file": str(marking / "graphs.json")}
    with ThreadPoolExecutor() as pool:
        return (
            pool.submit(serve, python, plain, {"batches": BATCHES}, {"PREFILL_TRACE_CLOCK": "host"}),
            pool.submit(serve, python, marking, graphs, with_marks),
        )


@pytest.fixture
def served(both_servers):
    return both_servers[0].result()


@pytest.fixture
def marked(both_servers):
    return both_servers[1].result()


@pytest.fixture
def sparse_chunks(served):
    """The long prompt's chunks that have more keys than the indexer picks, and so use sparse attention."""
    chunks = [chunk for chunk in served.chunks_of("long") if keys_of(chunk) > MODEL["index_topk"]]
    assert chunks
    return chunks


def keys_of(chunk):
    return chunk["prefix_tokens"] + chunk["new_tokens"]


def rows_of(shape):
    return int(shape.split("x")[0])


def test_no_expression_of_the_recipe_fails(served):
    assert served.warnings == []


def test_the_trace_is_complete(served):
    command("prefill-trace", "check", served.folder)


def test_the_rank_has_its_place_in_each_group(served):
    assert served.one("trace.open")["groups"].items() >= {"tp": 0, "pp": 0, "dp": 0}.items()


@pytest.mark.parametrize("name", PROMPT_TOKENS)
def test_chunks_tile_the_part_of_a_prompt_that_was_not_cached(served, name):
    computed = served.answers[name]["cached"]
    for chunk in served.chunks_of(name):
        assert chunk["prefix_tokens"] == computed
        computed += chunk["new_tokens"]
    assert computed == PROMPT_TOKENS[name]


def test_a_cache_hit_is_the_first_chunks_prefix(served):
    first, *_ = served.chunks_of("continued")
    assert first["prefix_tokens"] == served.answers["continued"]["cached"] > 0


def test_warm_up_dummy_and_decode_steps_are_not_chunks(served):
    steps_of_prompts = {chunk["step"] for name in PROMPT_TOKENS for chunk in served.chunks_of(name)}
    assert served.column("chunk.begin", "step") == sorted(steps_of_prompts)


def test_a_mixed_batch_counts_its_decoding_requests(served):
    twice, once = "decodes_twice", "decodes_once"
    # A request's first token comes from its prefill.
    assert [served.answers[name]["generated"] - 1 for name in (twice, once)] == [2, 1]

    chunks = served.chunks_of("beside_decodes")
    assert [len(chunk["members"]) for chunk in chunks] == [3, 1, 1, 1]
    assert [chunk["decode_tokens"] for chunk in chunks] == [0, 2, 1, 0]
    contexts = [0, PROMPT_TOKENS[twice] + PROMPT_TOKENS[once], PROMPT_TOKENS[twice] + 1, 0]
    assert [chunk["decode_context_tokens"] for chunk in chunks] == contexts
    # The scheduler fills each batch, and decoding requests come first in it.
    assert [chunk["batch_row_end"] for chunk in chunks[:-1]] == [CHUNK_TOKENS] * 3


def test_a_chunk_outside_a_graph_has_each_layers_phases(served, sparse_chunks):
    for chunk in sparse_chunks:
        assert chunk["graph_mode"] == "NONE"
        assert served.within(chunk, "graph.replay") == []
        assert len(served.within(chunk, "metadata.prepare")) == 1
        assert served.layers(chunk, "indexer") == LAYERS
        assert len(served.within(chunk, "sparse.attention")) == len(LAYERS)
        assert served.layers(chunk, "moe") == MOE_LAYERS
        for moe in served.within(chunk, "moe"):
            assert moe["hidden_shape"] == f"{chunk['new_tokens']}x{MODEL['hidden_size']}"


def test_a_chunk_with_dense_attention_scores_no_keys(served):
    first, *_ = served.chunks_of("long")
    assert keys_of(first) <= MODEL["index_topk"]
    assert served.layers(first, "indexer") == LAYERS
    assert served.within(first, "indexer.mqa") == []
    assert served.within(first, "sparse.attention") == []


def test_both_paths_of_attention_have_their_layer_and_their_projections_apart(served, sparse_chunks):
    dense, *_ = served.chunks_of("long")
    for chunk in [dense, *sparse_chunks]:
        assert served.layers(chunk, "attention") == served.layers(chunk, "layer") == LAYERS
        assert served.layers(chunk, "attention.projection") == sorted(LAYERS * 2)
    assert served.layers(sparse_chunks[0], "sparse.attention") == LAYERS
    assert set(served.parents("sparse.attention") + served.parents("indexer")) == {"attention"}
    assert set(served.parents("attention")) == {"layer", "graph.replay"}


def test_a_sparse_layer_has_ten_spans_if_its_logits_are_one_piece(served, sparse_chunks):
    chunk = sparse_chunks[0]
    assert len(served.within(chunk, "indexer.plan")) == 1
    layers = [row.get("layer") for row in served.spans.values() if row["step"] == chunk["step"]]
    assert [layers.count(layer) for layer in LAYERS] == [10] * len(LAYERS)
    assert served.report()["uncovered_percent"] <= 10


def test_logits_and_sampling_follow_each_chunk(served):
    for phase in ["logits", "sample"]:
        assert served.column(phase, "step") == served.column("chunk.begin", "step")
        assert set(served.column(phase, "pt_after_chunk")) == {True}


def test_the_plan_covers_each_query_and_is_split_only_to_fit_the_logits(served, sparse_chunks):
    for chunk in sparse_chunks:
        pieces = served.within(chunk, "indexer.plan")
        queries = [query for piece in pieces for query in range(piece["query_start"], piece["query_stop"])]
        assert queries == list(range(chunk["new_tokens"]))
        logits_bytes = chunk["new_tokens"] * keys_of(chunk) * FLOAT32_BYTES
        too_large = logits_bytes > LOGITS_MIB * 2**20
        for piece in pieces:
            assert piece["compressed_key_rows"] == keys_of(chunk)
            assert piece["query_subchunked"] == too_large
    assert set(served.column("indexer.plan", "query_subchunked")) == {False, True}


def test_each_layers_indexer_gathers_once_and_scores_every_planned_piece(served, sparse_chunks):
    for chunk in sparse_chunks:
        assert served.layers(chunk, "indexer.gather") == LAYERS
        for gather in served.within(chunk, "indexer.gather"):
            assert gather["keys_shape"] == f"{keys_of(chunk)}x{MODEL['index_head_dim']}"

        sizes = [piece["query_stop"] - piece["query_start"] for piece in served.within(chunk, "indexer.plan")]
        planned = [(layer, size) for layer in LAYERS for size in sizes]
        for phase, shape in [("indexer.mqa", "piece_queries_shape"), ("indexer.topk", "logits_shape")]:
            assert [(row["layer"], rows_of(row[shape])) for row in served.within(chunk, phase)] == planned


@pytest.mark.parametrize(
    ("phase", "parent"),
    [
        ("metadata.prepare", "chunk.total"),
        ("indexer.plan", "metadata.prepare"),
        ("indexer.gather", "indexer"),
        ("indexer.mqa", "indexer"),
        ("indexer.topk", "indexer"),
        ("graph.replay", "chunk.total"),
    ],
)
def test_a_phase_is_nested_in_its_caller(served, phase, parent):
    assert set(served.parents(phase)) == {parent}


def test_a_replay_holds_the_phases_that_run_between_its_pieces(served):
    (chunk,) = served.chunks_of("fits_a_graph")
    assert chunk["graph_mode"] == "PIECEWISE"
    assert len(served.within(chunk, "graph.replay")) == 1
    assert served.layers(chunk, "indexer") == served.layers(chunk, "attention") == LAYERS
    for phase in ("attention", "indexer", "sparse.attention"):
        in_replay = ["graph.replay" in served.ancestors(row) for row in served.within(chunk, phase)]
        assert in_replay == [True] * len(LAYERS)
    # It is inside a piece.
    assert served.within(chunk, "moe") == []


def test_only_graphs_that_can_prefill_get_marks(marked):
    graphs = json.loads((marked.folder.parent / "graphs.json").read_text())
    assert {(graph["is_piecewise"], graph["marks"] > 0) for graph in graphs} == {(True, True), (False, False)}


def test_with_marks_a_replay_holds_each_layers_phases(marked):
    assert (marked.warnings, marked.report()["problems"]) == ([], [])
    (chunk,) = marked.chunks_of("fits_a_graph")
    assert marked.layers(chunk, "moe") == MOE_LAYERS
    assert sorted(set(marked.layers(chunk, "layer"))) == marked.layers(chunk, "indexer") == LAYERS
    for moe in marked.within(chunk, "moe"):
        assert marked.ancestors(moe) == ["layer", "graph.replay", "graph.replay", "chunk.total"]
        # What the stand-in gives the double.
        assert moe["cuda_ms"] == pytest.approx(1.5, abs=0.001)
        assert moe["pt_in_graph"] and "hidden_shape" not in moe
