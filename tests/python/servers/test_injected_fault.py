"""A real server on two ranks: first left alone, and then with a rival process on one worker's core."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import server
from server import Server
from support import rows_in
from traffic import Exchange, send, tokens

PROMPTS, PROMPT_TOKENS = 8, 3 * server.TOKEN_BUDGET
FIRST_WARM_STEP = 3
# A shared machine has these of its own.
MACHINES_OWN = {"cpu_contention", "slow_chunk"}


def serve_prompts(running, name):
    """Returns the client's time to each first token, added up."""
    prompts = [tokens(f"{name}{number}", PROMPT_TOKENS) for number in range(PROMPTS)]
    return sum(send(running.port, Exchange(name), prompt, 1).ttft_ms for prompt in prompts)


def waited_for_ms(rank, rows):
    """How much longer the other rank spent in collectives, over the steps in which it did."""
    by_step = Counter()
    for row in rows:
        if row["phase"].startswith("collective."):
            by_step[row["step"]] += -row["wall_ms"] if row["rank"] == rank else row["wall_ms"]
    return sum(ms for ms in by_step.values() if ms > 0)


def assert_none_is_false(causes, rows):
    for cause in causes:
        if cause["cause"] == "slow_rank":
            # One virtual core can be slower than the other. Then the other rank must have waited that long.
            [rank] = cause["ranks"]
            assert cause["ms"] <= 1.25 * waited_for_ms(rank, rows), cause
        else:
            assert cause["cause"] in MACHINES_OWN, cause


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="each rank needs a core")
@pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists(), reason="this kernel does not count the run queue"
)
def test_a_rival_on_one_ranks_core_is_named_and_nothing_false_is(tmp_path):
    with Server(server.vllm, tmp_path) as running:
        running.wait_until_ready()
        send(running.port, Exchange("warm-up"), tokens("warm-up", PROMPT_TOKENS), 1)
        cores = sorted(os.sched_getaffinity(0))[:2]
        for rank, core in zip(running.watch()["ranks"], cores, strict=True):
            os.sched_setaffinity(rank["pid"], [core])
        alone_ms = serve_prompts(running, "alone")
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            try:
                os.sched_setaffinity(rival.pid, cores[1:])
                crowded_ms = serve_prompts(running, "crowded")
            finally:
                rival.kill()
        running.press_ctrl_c()

    rows = [row for row in rows_in(running.traces) if row.get("step", 0) >= FIRST_WARM_STEP]
    last_alone = max(row["step"] for row in rows if row["phase"] == "chunk.total") - 3 * PROMPTS
    before = running.report(f"--step={FIRST_WARM_STEP}-{last_alone}")["causes"]
    assert_none_is_false(before, [row for row in rows if row["step"] <= last_alone])
    assert sum(cause["ms"] for cause in before) < (crowded_ms - alone_ms) / 2

    top, *others = running.report(f"--skip-warmup={FIRST_WARM_STEP}")["causes"]
    assert (top["cause"], top["ranks"], top["phase"]) == ("cpu_contention", [1], None)
    assert top["ms"] == pytest.approx(crowded_ms - alone_ms, rel=0.5)
    assert_none_is_false(others, rows)
