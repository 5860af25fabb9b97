"""What the vLLM recipe's request probes add to one request. It prints its figures as JSON.

The probes go into a stand-in that has their places and does no work.
"""

import json
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# Without it, the guard for torch.compile would have nothing to ask.
import torch  # noqa: F401
from measuring import output
from peer import TRACER

BURST, BURSTS = 400, 60
FRONT_END = "vllm/v1/engine/output_processor.py"
SCHEDULER = "vllm/v1/core/sched/scheduler.py"
STAND_IN = {
    FRONT_END: """
class RequestState:
    prompt_len, num_cached_tokens = 4102, 1024
    def from_new_request(): return RequestState()

class OutputProcessor:
    request_states = {}
    def add_request(self, request, request_id):
        req_state = RequestState.from_new_request()
        self.request_states[request_id] = req_state
    def process_outputs(self, req_id, finish_reason, new_token_ids=(7,)):
        req_state = self.request_states.pop(req_id)
        req_state.is_prefilling = False
        self._update_stats_from_finished()
    def _update_stats_from_finished(self): pass
""",
    SCHEDULER: """
class RequestStatus:
    RUNNING = 1

class Scheduler:
    def schedule(self, request):
        request.status = RequestStatus.RUNNING
""",
}


def build_trees() -> None:
    for path, text in STAND_IN.items():
        Path("off", path).parent.mkdir(parents=True)
        Path("off", path).write_text(text)
    entries = re.split(r"(?m)^(?=\[\[)", output("overlay-builder", "recipes", "vllm"))
    # The stand-in has no preemption, KV wait or abort.
    # The caller counts the rows, so no other probe can go missing unseen.
    requests = "".join(f"{entry}optional = true\n" for entry in entries if entry.startswith("[[request]]"))
    Path("recipe.toml").write_text(f'name = "requests"\npackage = "vllm"\n{requests}')
    output("overlay-builder", "build", "--recipe=recipe.toml", "--source=off", "--out=on", "--on")


def serving(tree: str) -> Callable[[], None]:
    """A burst of requests through that tree."""
    names: dict[str, Any] = {}
    for path in STAND_IN:
        exec(Path(tree, path).read_text(), names)
    front_end = names["OutputProcessor"]()
    scheduler = names["Scheduler"]()
    seen_id = "cmpl-8f14e45fceea167a-0"
    request_id = f"{seen_id}-9d2b1c3e"
    request = SimpleNamespace(
        request_id=request_id, external_req_id=seen_id, arrival_time=time.time(), trace_headers=None
    )
    finish_reason = SimpleNamespace(_name_="STOP")

    def burst() -> None:
        for _ in range(BURST):
            front_end.add_request(request, request_id)
            scheduler.schedule(request)
            front_end.process_outputs(request_id, finish_reason)

    return burst


def viztracer_events() -> Callable[[], None]:
    """As many events as a request has rows."""

    def burst() -> None:
        for _ in range(5 * BURST):
            with TRACER.log_event("request"):
                pass

    return burst


def nanoseconds(burst: Callable[[], None]) -> float:
    began = time.thread_time_ns()
    burst()
    took = time.thread_time_ns() - began
    time.sleep(0.01)
    return took / BURST


if __name__ == "__main__":
    build_trees()
    arms = [serving("on"), serving("off"), viztracer_events()]
    times = [[nanoseconds(arm) for arm in arms] for _ in range(BURSTS)]
    on_ns, off_ns, peer_ns = (statistics.median(each) for each in zip(*times, strict=True))
    print(json.dumps({"ns": on_ns - off_ns, "peer_ns": peer_ns, "rows": 5 * BURST * BURSTS}))
