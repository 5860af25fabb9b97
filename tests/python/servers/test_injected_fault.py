"""A real server on two ranks: first left alone, and then with a rival process on one worker's core."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import server
from server import Server
from support import rows_in
from traffic import Exchange, send, tokens

PROMPTS, PROMPT_TOKENS = 8, 3 * server.TOKEN_BUDGET
# A shared machine has these of its own. Any other cause would be false.
MACHINES_OWN = {"cpu_contention", "slow_chunk"}


def serve_prompts(running, name):
    """Returns the client's time to each first token, added up."""
    prompts = [tokens(f"{name}{number}", PROMPT_TOKENS) for number in range(PROMPTS)]
    return sum(send(running.port, Exchange(name), prompt, 1).ttft_ms for prompt in prompts)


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

    last_step = max(row["step"] for row in rows_in(running.traces) if row["phase"] == "chunk.total")
    before = running.report(f"--step=3-{last_step - 3 * PROMPTS}")["causes"]
    assert {cause["cause"] for cause in before} <= MACHINES_OWN
    assert sum(cause["ms"] for cause in before) < (crowded_ms - alone_ms) / 2

    top, *others = running.report("--skip-warmup=3")["causes"]
    assert (top["cause"], top["ranks"], top["phase"]) == ("cpu_contention", [1], None)
    assert top["ms"] == pytest.approx(crowded_ms - alone_ms, rel=0.5)
    assert {cause["cause"] for cause in others} <= MACHINES_OWN
