"""The life of a real server on two ranks: untraced, then traced, then restarted into the same folder."""

import itertools
import json
import os
import shutil
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import installs
import pytest
import server
from capturing import Capture, kernels, outcomes
from coverage_checks import assert_covered
from server import Server, wait_until
from support import command, rows_in
from traffic import Exchange, send, send_mix, tokens

RANKS = [0, 1]


@pytest.fixture(scope="module", params=[server.vllm, server.sglang], ids=["vllm", "sglang"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def folder(engine, tmp_path_factory):
    return tmp_path_factory.mktemp(engine.__name__)


@pytest.fixture(scope="module")
def untraced(engine, tmp_path_factory):
    with Server(engine, tmp_path_factory.mktemp("untraced"), traced=False) as running:
        running.wait_until_ready()
        return SimpleNamespace(exchanges=send_mix(running.port), status=running.press_ctrl_c())


@pytest.fixture(scope="module")
def first(engine, folder):
    """Serves the mix, and is stopped with Ctrl-C."""
    with Server(engine, folder) as running:
        running.wait_until_ready()
        exchanges = send_mix(running.port)
        wait_until_idle(running)
        status = running.press_ctrl_c()
    copy = shutil.copytree(running.traces, folder / "copy of the first")
    return SimpleNamespace(server=running, exchanges=exchanges, status=status, copy=copy, rows=rows_in(copy))


@pytest.fixture(scope="module")
def second(engine, folder, first):
    """Is watched while it starts, has a worker frozen in a decode, is captured, and gets SIGTERM."""
    with Server(engine, folder) as running:
        while_starting = []
        while not running.is_ready():
            while_starting.append(running.watch())
            time.sleep(0.5)
        when_ready = running.watch()
        when_frozen = freeze_during_a_decode(running, when_ready["ranks"][1]["pid"])
        wait_until_idle(running)
        when_thawed = running.watch("--stall-after=2")
        captured = capture_two_chunks(running)
        wait_until_idle(running)
        running.terminate()
    return SimpleNamespace(
        server=running,
        while_starting=while_starting,
        when_ready=when_ready,
        when_frozen=when_frozen,
        when_thawed=when_thawed,
        captured=captured,
    )


def wait_until_idle(running):
    """A server may still be ending a step when the client has its last token."""

    def ends_idle(rank):
        (file,) = running.traces.glob(f"prefill-r{rank['rank']}-p{rank['pid']}.jsonl")
        return '"trace.idle"' in file.read_text().splitlines()[-1]

    wait_until(lambda: all(map(ends_idle, running.watch()["ranks"])), "every rank is idle")


def freeze_during_a_decode(running, pid):
    def look():
        status = running.watch("--stall-after=2")
        return status if status["ranks"][1]["frozen"] else None

    decoder, hang_up = Exchange("decoder"), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(send, running.port, decoder, tokens("frozen", 12), 2000, hang_up=hang_up)
        decoder.has_first_token.wait()
        os.kill(pid, signal.SIGSTOP)
        try:
            return wait_until(look, "the frozen worker is stalled")
        finally:
            os.kill(pid, signal.SIGCONT)
            hang_up.set()
            request.result()


def capture_two_chunks(running):
    prompts = (tokens(f"captured {number}", 300) for number in itertools.count())
    capture = Capture(running.traces, "--chunks=2", "--json")
    return capture.during(lambda: send(running.port, Exchange("captured"), next(prompts), 2)).answer()


def states(status):
    return [rank["state"] for rank in status["ranks"]]


def check(*words):
    return json.loads(command("prefill-trace", "check", *words, "--json").stdout)["problems"]


def chunks_by_request(rows, rank, since_ns):
    """Each request's members, with the row of their chunk. The server's own warm-up is left out."""
    found = defaultdict(list)
    for row in rows:
        if (row["phase"], row.get("rank")) == ("chunk.begin", rank) and row["host_start_ns"] > since_ns:
            for member in row["members"]:
                found[member["request"]].append({**member, "chunk": row})
    return {chunks[-1]["prefix_tokens"] + chunks[-1]["new_tokens"]: chunks for chunks in found.values()}


def test_the_tokens_and_the_exit_status_are_the_same_with_tracing_off_and_on(untraced, first):
    texts = [{name: exchange.text for name, exchange in run.exchanges.items()} for run in (untraced, first)]
    assert texts[0] == texts[1]
    assert all(texts[0].values()) and len(set(texts[0].values())) > len(texts[0]) / 2
    assert first.status == untraced.status
    assert "prefill-trace: " not in first.server.log


@pytest.mark.parametrize("rank", RANKS)
def test_prefix_and_new_tokens_agree_with_the_servers_usage_figures(first, rank):
    by_length = chunks_by_request(first.rows, rank, first.exchanges["cold"].sent_ns)
    assert sorted(by_length) == sorted(sent.usage["prompt_tokens"] for sent in first.exchanges.values())
    for exchange in first.exchanges.values():
        computed = exchange.cached_tokens
        for chunk in by_length[exchange.usage["prompt_tokens"]]:
            assert chunk["prefix_tokens"] == computed, exchange.name
            computed += chunk["new_tokens"]
    assert first.exchanges["cache hit"].cached_tokens >= 512
    assert any(chunk["chunk"]["decode_tokens"] for chunks in by_length.values() for chunk in chunks)


def test_a_requests_chunks_lie_within_the_clients_wait_for_its_first_token(first):
    by_length = chunks_by_request(first.rows, 0, first.exchanges["cold"].sent_ns)
    totals = {row["step"]: row for row in first.rows if (row["phase"], row.get("rank")) == ("chunk.total", 0)}
    for exchange in first.exchanges.values():
        own = [totals[chunk["chunk"]["step"]] for chunk in by_length[exchange.usage["prompt_tokens"]]]
        assert exchange.sent_ns < own[0]["host_start_ns"], exchange.name
        assert own[-1]["host_start_ns"] + own[-1]["wall_ms"] * 1e6 < exchange.first_token_ns, exchange.name


def test_after_a_restart_every_request_is_found_by_its_http_id_and_fits_the_clients_stopwatch(first, second):
    for exchange in first.exchanges.values():
        entry = second.server.request(exchange.id)
        print(exchange.name, entry["ttft_ms"], "ms, and by the client", exchange.ttft_ms)
        assert entry["ttft_ms"] == pytest.approx(exchange.ttft_ms, rel=0.05, abs=30), exchange.name
        assert sum(entry["parts"].values()) == pytest.approx(entry["ttft_ms"])
        assert (entry["state"], entry["run_number"]) == ("finished", 1)
        prompt, cached = exchange.usage["prompt_tokens"], exchange.cached_tokens
        counts = [entry[f"{kind}_tokens"] for kind in ["prompt", "cached", "computed", "recomputed"]]
        assert counts == [prompt, cached, prompt - cached, 0], exchange.name
    for name, header in [("own id", "chosen-by-the-client"), ("own chat id", "chat-of-the-client")]:
        assert second.server.request(header) == second.server.request(first.exchanges[name].id)
    text = "".join(file.read_text() for file in first.copy.glob("*.jsonl"))
    assert "the-client" not in text and all(exchange.id not in text for exchange in first.exchanges.values())


def test_named_phases_cover_a_dense_models_chunks(first):
    report = json.loads(command("prefill-trace", "report", first.copy, "--json").stdout)
    phases = {"attention.projection", "attention", "mlp", "collective.all_reduce"}
    assert_covered(report, first.rows, [phases] * installs.LAYERS)


def test_the_trace_names_what_was_run(first):
    name = first.server.engine.recipe
    setup = json.loads(command("prefill-trace", "report", first.copy, "--json").stdout)["setup"]
    assert setup.pop("version").startswith(
        {"vllm": installs.VLLM_VERSION, "sglang": installs.SGLANG_VERSION}[name]
    )
    assert setup == {
        "engine": name,
        "model": str(installs.model()),
        "parallel": {"tp": 2, "pp": 1, "dp": 1, "ep": 1},
        "token_budget": server.TOKEN_BUDGET,
        "card": None,
    }


def test_the_trace_is_whole_after_ctrl_c_and_after_sigterm_with_or_without_rings(first, second, folder):
    for hidden in [False, True]:
        if hidden:
            (folder / "rings").rename(folder / "hidden rings")
        assert check(first.copy) == []
        assert check(second.server.traces, "--run=latest") == []
        assert check(second.server.traces, "--run=1") == []
        status = second.server.watch()
        assert set(states(status)) <= {"stopped", "closed"} and status["suspect_ranks"] == []


def test_a_restart_is_a_new_run_that_is_seen_from_its_start_and_raises_no_alarm(second):
    runs = json.loads(command("prefill-trace", "runs", second.server.traces, "--json").stdout)["runs"]
    assert [run["ranks"] for run in runs] == [RANKS, RANKS] and runs[1]["ended"] < runs[0]["started"]
    for status in second.while_starting:
        assert (status["suspect_ranks"], status["other_servers"]) == ([], [])
        assert set(states(status)) <= {"stopped", "closed", "running"}
    assert any(rank["starting"] for status in second.while_starting for rank in status["ranks"])
    assert states(second.when_ready) == ["running", "running"]
    assert "prefill-trace: " not in second.server.log


def test_watch_names_a_frozen_worker_and_not_the_one_that_waits_for_it(second):
    assert second.when_frozen["suspect_ranks"] == [1]
    assert [rank["frozen"] for rank in second.when_frozen["ranks"]] == [False, True]
    assert (states(second.when_thawed), second.when_thawed["suspect_ranks"]) == (["running", "running"], [])


def test_a_capture_lists_operators_under_our_phases_on_every_rank(second):
    assert outcomes(second.captured) == [("done", 2)] * len(RANKS)
    for rank in RANKS:
        found = kernels(second.server.traces, f"--rank={rank}")
        kinds = {phase["phase"]: {kind["kind"] for kind in phase["by_kind"]} for phase in found["by_phase"]}
        assert "matrix_product" in kinds["mlp"] & kinds["attention.projection"]
        assert "attention" in kinds["attention"] and "collective" in kinds["collective.all_reduce"]
        # Gloo's own threads run a few operators, and are in no span.
        counts = {phase["phase"]: phase["count"] for phase in found["by_phase"]}
        assert counts.get(None, 0) < 0.1 * sum(counts.values())
    report = second.server.report("--run=latest")
    assert any("a kernel capture profiled 2 chunk(s)" in omission for omission in report["omissions"])


def test_a_traced_vllm_leaves_nothing_in_the_cache_that_an_untraced_one_reads(engine, first):
    if engine is not server.vllm:
        pytest.skip("only vLLM caches code that depends on its source")
    (private,) = (first.server.caches / "vllm").iterdir()
    assert private.name.startswith("prefill-trace-") and any(private.iterdir())
