"""A Ray cluster on loopback, which was started before the traced command and so knows nothing of tracing."""

import subprocess
import sys
import tempfile

import pytest
from support import Run, command, environment, path_of

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0, "RAY_USAGE_STATS_ENABLED": 0}
CLUSTER = """
    import ray, sys
    small = dict(num_cpus=2, object_store_memory=80 << 20)
    started = ray.init(**small, include_dashboard=False, _temp_dir=sys.argv[1])
    print(started.address_info["gcs_address"], flush=True)
    sys.stdin.read()
"""
DRIVER = """
    import os, ray, sys

    @ray.remote
    class Worker:
        def prefill(self, rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
            import engine.core
            engine.core.step(8)
            return os.environ["OWN"], os.environ.get("HOOKED"), os.environ.get("PREFILL_TRACE_KEY")

        def stop(self):
            ray.actor.exit_actor()

    ray.init(sys.argv[1], runtime_env={"env_vars": {"OWN": "kept"}}, log_to_driver=False)
    workers = [Worker.remote() for _ in range(2)]
    print(ray.get([worker.prefill.remote(rank) for rank, worker in enumerate(workers)]))
    ray.wait([worker.stop.remote() for worker in workers], num_returns=2)
"""
OWN_HOOK = """
    def add(runtime_env):
        return {**runtime_env, "env_vars": {**runtime_env["env_vars"], "HOOKED": "yes"}}
"""


@pytest.fixture
def cluster(work):
    work.write("site/engine/__init__.py", "")
    work.write("site/engine/core.py", "def step(tokens): pass")
    # A socket's path is short.
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:
        with subprocess.Popen(
            [sys.executable, work.write("cluster.py", CLUSTER), scratch],
            env=environment({**LOOPBACK_ONLY, "PYTHONPATH": work.folder / "site"}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as head:
            yield head.stdout.readline().strip()


def test_the_workers_of_a_running_cluster_are_traced_and_the_launch_says_which_would_not_be(work, cluster):
    assert cluster.startswith("127.0.0.1:")
    work.write("site/own_hook.py", OWN_HOOK)
    chunk = "file = 'engine/core.py'\nfunction = 'step'\nmembers = '[(None, 0, tokens)]'"
    recipe = work.write("recipe.toml", f"name = 't'\npackage = 'engine'\n[[chunk]]\n{chunk}")
    env = {**LOOPBACK_ONLY, "PYTHONPATH": work.folder / "site", "XDG_CACHE_HOME": work.folder}
    env |= {"RAY_RUNTIME_ENV_HOOK": "own_hook.add", "PREFILL_TRACE_KEY": "secret"}
    driver = [sys.executable, work.write("driver.py", DRIVER), cluster]
    out = work.folder / "traces"
    traced = Run(
        command("prefill-trace", "run", "--recipe", recipe, "--out", out, "--", *driver, env=env), out
    )

    assert traced.stdout.splitlines()[-1] == repr([("kept", "yes", None)] * 2)
    assert traced.column("chunk.total", "rank") == [0, 1] and traced.report()["ranks"] == [0, 1]
    (said,) = traced.warnings
    assert "On any other node they will not be" in said and "Start Ray with PREFILL_TRACE_KEY" in said


@pytest.mark.parametrize(("setting", "warnings"), [({}, 1), ({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": 0}, 0)])
def test_under_uv_run_the_launch_says_that_workers_will_not_be_traced(work, setting, warnings):
    chunk = "file = 'engine/__init__.py'\nfunction = 'step'\nmembers = '[(None, 0, 8)]'"
    work.write("src/engine/__init__.py", "import ray\ndef step(): pass\nstep()")
    recipe = work.write("recipe.toml", f"name = 't'\npackage = 'engine'\n[[chunk]]\n{chunk}")
    boot = work.build(recipe, work.folder / "src")
    run = work.start(
        sys.executable,
        "-c",
        "import engine",
        PYTHONPATH=path_of(boot, work.folder / "src"),
        UV_RUN_RECURSION_DEPTH=1,
        **setting,
    )
    assert sum("RAY_ENABLE_UV_RUN_RUNTIME_ENV=0" in line for line in run.warnings) == warnings
