"""Kubernetes patches, and the program that applies them."""

from environments import installation
from support import ROOT, command


def kubectl():
    return installation("kubectl", ["kubernetes-client=1.34"]) / "kubectl"


def tracing_patch(work, engine, kind):
    """What `env` gives for an engine's launch file, with a small on tree in `work`."""
    work.write("site/engine/core.py", "def step(): pass")
    recipe = "name = 't'\npackage = 'engine'\n[[probe]]\nfile = 'engine/core.py'\nfunction = 'step'"
    work.build(work.write("recipe.toml", recipe), work.folder / "site")
    launch = ["prefill-trace", "env", ROOT / f"configs/launch/{engine}-trace.env", "--format=kubernetes"]
    return command(*launch, f"--kind={kind}", env={"PREFILL_TRACE_OVERLAY": work.folder / "on"}).stdout
