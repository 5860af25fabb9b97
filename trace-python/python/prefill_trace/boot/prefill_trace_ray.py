"""Passes tracing on to a Ray job's workers, which need not be children of the traced command."""

import os
import pkgutil
import sys
from typing import Any

BOOT = os.path.dirname(os.path.abspath(__file__))
TREE = os.path.dirname(os.path.dirname(BOOT))

# Ray shows a job's variables in its dashboard.
KEY = "PREFILL_TRACE_KEY"


def with_tracing(runtime_env: dict[str, Any] | None, **others: Any) -> dict[str, Any]:
    if earlier := os.environ.get("RAY_RUNTIME_ENV_HOOK_BEFORE_PREFILL_TRACE"):
        runtime_env = pkgutil.resolve_name(earlier)(runtime_env, **others)
    runtime_env = dict(runtime_env or {})
    ours = {name: value for name, value in os.environ.items() if name.startswith("PREFILL_TRACE")}
    has_key = ours.pop(KEY, None)
    variables = ours | runtime_env.get("env_vars", {})
    # Ray fills in the worker's own value.
    variables["PYTHONPATH"] = BOOT + os.pathsep + variables.get("PYTHONPATH", "${PYTHONPATH}")
    print(
        f"prefill-trace: Ray's workers are traced on the nodes that have {TREE}. On any other node they will "
        "not be; copy that folder there." + (f" Start Ray with {KEY} set on every node." if has_key else ""),
        file=sys.stderr,
    )
    return runtime_env | {"env_vars": variables}
