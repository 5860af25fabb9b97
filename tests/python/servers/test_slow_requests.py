"""Requests that are made slow in known ways, on a real server with room for two."""

import re
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import server
from server import Server, wait_until
from traffic import Exchange, post, send, tokens

# Each holds one request of the longest length, and little more.
CRAMPED = {
    server.vllm: ["--max-num-seqs=2", "--block-size=128", "--num-gpu-blocks-override=18"],
    server.sglang: [
        "--max-running-requests=2",
        "--max-total-tokens=2200",
        "--schedule-conservativeness=0.01",
    ],
}


@pytest.fixture(scope="module", params=CRAMPED, ids=["vllm", "sglang"])
def running(request, tmp_path_factory):
    engine = request.param
    with Server(
        engine, tmp_path_factory.mktemp(engine.__name__), ranks=1, options=CRAMPED[engine]
    ) as launched:
        launched.wait_until_ready()
        yield launched
        assert "prefill-trace: " not in launched.log


def queued_count(running):
    return sum(file.read_text().count('"queued"') for file in running.traces.glob("requests-*"))


def send_in_order(running, pool, requests, **options):
    """Each is a name, a prompt's length and new tokens. The next is sent once the server has it."""
    futures = []
    for name, length, new_tokens in requests:
        before = queued_count(running)
        futures.append(
            pool.submit(send, running.port, Exchange(name), tokens(name, length), new_tokens, **options)
        )
        deadline = time.monotonic() + server.PATIENCE_SECONDS
        while queued_count(running) == before and time.monotonic() < deadline:
            time.sleep(0.005)
    return futures


def ended(running, request_id):
    def look():
        entry = running.request(request_id)
        return entry if entry["state"] != "unfinished" else None

    return wait_until(look, f"{request_id} has ended")


def test_a_short_prompt_is_said_to_have_waited_behind_the_two_long_ones(running):
    with ThreadPoolExecutor(3) as pool:
        futures = send_in_order(running, pool, [("long", 1900, 1), ("longer", 1950, 1), ("short", 20, 1)])
    long, longer, short = (ended(running, future.result().id) for future in futures)
    assert short["ttft_ms"] == pytest.approx(futures[2].result().ttft_ms, rel=0.05, abs=30)
    assert short["parts"]["queue_ms"] > short["ttft_ms"] / 2
    blamed = {other["request"]: other["ms"] for other in short["waited_behind"]}
    assert blamed.keys() == {long["request"], longer["request"]}
    assert 0.7 * short["parts"]["queue_ms"] < sum(blamed.values()) <= short["parts"]["queue_ms"]


def test_a_request_whose_client_leaves_the_queue_is_aborted_behind_those_that_held_its_place(running):
    hang_up = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        holders = [Exchange("one"), Exchange("other")]
        for holder in holders:
            pool.submit(send, running.port, holder, tokens(holder.name, 10), 1000, hang_up=hang_up)
            holder.has_first_token.wait()
        sent = time.monotonic()
        connection = post(running.port, tokens("impatient", 30), 4, {"X-Request-Id": "impatient"})
        time.sleep(1)
        connection.close()
        entry = ended(running, "impatient")
        seen_ms = (time.monotonic() - sent) * 1000
        hang_up.set()
    holders = [ended(running, holder.id) for holder in holders]
    # Until the engine has heard of that and is idle, its file may lack chunks.
    wait_until(lambda: running.request("impatient")["unseen_wait_ms"] == 0, "all of the wait is on record")
    entry = running.request("impatient")
    assert (entry["state"], entry["ttft_ms"], entry["parts"]["compute_ms"]) == ("aborted", None, 0)
    assert 800 < entry["parts"]["queue_ms"] < entry["elapsed_ms"] < seen_ms
    assert {other["request"] for other in entry["waited_behind"]} == {holder["request"] for holder in holders}
    # They left later, in the middle of their answers.
    assert all(holder["state"] == "aborted" and holder["ttft_ms"] for holder in holders)


def preemptions_by_its_own_count(running):
    if running.engine.recipe == "sglang":
        return sum(map(int, re.findall(r"#retracted_reqs: (\d+)", running.log)))
    with urllib.request.urlopen(f"http://127.0.0.1:{running.port}/metrics") as metrics:
        return int(float(re.search(r"^vllm:num_preemptions_total\S* (.*)", metrics.read().decode(), re.M)[1]))


def test_preemptions_are_those_that_the_server_counts_and_only_they_recompute(running):
    before = preemptions_by_its_own_count(running)
    with ThreadPoolExecutor(2) as pool:
        # Told to ignore the end of a text, SGLang would keep room for all of both answers.
        futures = send_in_order(
            running, pool, [("longer one", 900, 600), ("shorter one", 600, 500)], ignore_eos=False
        )
    exchanges = [future.result() for future in futures]
    entries = [ended(running, exchange.id) for exchange in exchanges]
    assert (
        sum(entry["preemptions"] for entry in entries) == preemptions_by_its_own_count(running) - before > 0
    )
    for entry, exchange in zip(entries, exchanges, strict=True):
        assert entry["ttft_ms"] == pytest.approx(exchange.ttft_ms, rel=0.05, abs=30)
        assert entry["computed_tokens"] == exchange.usage["prompt_tokens"]
        assert (entry["recomputed_tokens"] > 0) == (entry["preemptions"] > 0)
        assert entry["recomputed_tokens"] <= entry["preemptions"] * exchange.usage["total_tokens"]
