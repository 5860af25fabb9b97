"""`prefill-trace run` between an engine and its supervisor."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import command, environment, rows_in, small_disk_at_mnt
from workers import eventually

RECIPE = """
name = "test"
package = "engine"
chunk = [{ file = "engine/core.py", function = "step", members = "[('A', 0, 8)]" }]
probe = [{ file = "engine/layers.py", function = "layer" }]
"""

# Prints each signal that it gets, and ends at SIGUSR2.
SERVER = """
import os, signal, engine.core
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
engine.core.step()
print(os.getpid(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
    print(number.name, flush=True)
"""
STEP = "import engine.core; engine.core.step(); print('served')"


@pytest.fixture
def settings(work):
    work.write("site/engine/__init__.py", "")
    work.write("site/engine/core.py", "def step(): pass\n")
    work.write("site/engine/layers.py", "def layer(): pass\n")
    work.write("recipe.toml", RECIPE)
    return {
        "PYTHONPATH": work.folder / "site",
        "XDG_CACHE_HOME": work.folder / "cache",
        "PREFILL_TRACE_FLIGHT_DIR": work.folder / "rings",
    }


def words(code, *options, python=(sys.executable,)):
    return ["prefill-trace", "run", "--recipe=recipe.toml", *options, "--", *python, "-c", code]


def start(work, arguments, variables):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        arguments, env=environment(variables), cwd=work.folder, start_new_session=True, **streams
    )


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and ") Z " not in status.read_text()


@pytest.mark.parametrize("mode", ["serve", "strict"])
def test_each_signal_arrives_once_whether_it_goes_to_the_process_or_to_its_group(work, settings, mode):
    with start(work, words(SERVER), {**settings, "PREFILL_TRACE_MODE": mode}) as run:
        assert (int(run.stdout.readline()) == run.pid) == (mode == "serve")
        for send, number in [
            (os.killpg, signal.SIGINT),
            (os.kill, signal.SIGTERM),
            (os.killpg, signal.SIGHUP),
            (os.kill, signal.SIGALRM),
            (os.killpg, signal.SIGINT),
        ]:
            send(run.pid, number)
            assert run.stdout.readline() == f"{number.name}\n"
        run.send_signal(signal.SIGUSR2)
        assert (run.stdout.read(), run.wait()) == ("", 0)
        assert (run.stderr.read() == "") == (mode == "serve")


def test_a_signal_to_every_process_of_its_name_reaches_the_engine(work, settings):
    with start(work, words(SERVER), settings) as run:
        run.stdout.readline()
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        for pid in [run.pid, *map(int, children)]:
            if b"--recipe=recipe.toml" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGUSR2)
        assert run.wait(60) == 0


@pytest.mark.parametrize("mode", ["serve", "strict"])
@pytest.mark.parametrize("trap", ["", "trap '' PIPE HUP;"])
def test_the_command_ignores_the_signals_that_it_would_without_it(work, mode, trap):
    def ignored(*in_front):
        script = [f'{trap} exec "$@"', "sh", *in_front, "grep", "SigIgn", "/proc/self/status"]
        mask = command("sh", "-c", *script, env={"PREFILL_TRACE_MODE": mode}, cwd=work.folder).stdout.split()[
            1
        ]
        return {number for number in range(1, 32) if int(mask, 16) >> (number - 1) & 1}

    assert ignored("prefill-trace", "run", "--") == ignored()


@pytest.mark.parametrize("mode", ["serve", "strict"])
def test_killing_it_leaves_no_orphan(work, settings, mode):
    with start(work, words(SERVER), {**settings, "PREFILL_TRACE_MODE": mode}) as run:
        engine = int(run.stdout.readline())
        run.kill()
        # The pipe closes once every process that it started has ended.
        assert run.stdout.read() == ""
    eventually(lambda: not is_running(engine))


def test_restarts_in_serve_mode_share_the_default_folder(work, settings):
    for _ in range(2):
        command(*words(STEP), env={**settings, "PREFILL_TRACE_MODE": "serve"}, cwd=work.folder)
    assert len(list(work.folder.glob("prefill-traces/*.jsonl"))) == 2


def damage_the_cache(work, settings):
    command(*words("pass"), env=settings, cwd=work.folder)
    next(work.folder.glob("cache/prefill-trace/overlays/*/engine/core.py")).write_text("")


OBSTACLES = {
    "the cached overlay is damaged": damage_the_cache,
    "cannot keep the overlay": lambda work, settings: settings.update(XDG_CACHE_HOME="/proc/none"),
    "cannot write to /proc/none": lambda work, settings: settings.update(PREFILL_TRACE_DIR="/proc/none"),
    "PREFILL_TRACE_SAMPLE is": lambda work, settings: settings.update(PREFILL_TRACE_SAMPLE="half"),
    "`step`": lambda work, settings: work.write("site/engine/core.py", "def other(): pass\nstep = other"),
    "recipe.toml": lambda work, settings: (work.folder / "recipe.toml").unlink(),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_serve_mode_starts_the_engine_untraced_where_strict_mode_refuses(work, settings, cause):
    OBSTACLES[cause](work, settings)
    code = (
        f"{STEP}; import os; assert not any(name.startswith('PREFILL_TRACE') for name in os.environ); exit(7)"
    )
    served = command(*words(code), env={**settings, "PREFILL_TRACE_MODE": "serve"}, cwd=work.folder, status=7)
    assert served.stdout == "served\n" and "starting the engine untraced" in served.stderr
    refused = command(*words(code), env=settings, cwd=work.folder, status=2)
    assert refused.stdout == "" and cause in refused.stderr and cause in served.stderr


def test_serve_mode_starts_the_engine_on_a_full_disk(work, settings):
    filled = [*small_disk_at_mnt(4096), "sh", "-c", 'head -c 4096 /dev/zero >/mnt/filler && exec "$@"', "sh"]
    for full in ["PREFILL_TRACE_DIR", "XDG_CACHE_HOME"]:
        variables = {**settings, "PREFILL_TRACE_MODE": "serve", full: "/mnt/folder"}
        served = command(*filled, *words(STEP), env=variables, cwd=work.folder)
        assert served.stdout == "served\n" and "No space left" in served.stderr


def test_a_misspelt_setting_is_named_before_the_launch(work, settings):
    slip = {**settings, "PREFILL_TRACE_MOD": "serve"}
    refused = command(*words(STEP), env=slip, cwd=work.folder, status=2)
    assert "did you mean PREFILL_TRACE_MODE?" in refused.stderr and not refused.stdout
    for line, cause in [
        ("PREFILL_TRACE_MOD=serve", "did you mean PREFILL_TRACE_MODE?"),
        ("PREFIL_TRACE_MODE=serve", "did you mean PREFILL_TRACE_MODE?"),
        ("PREFILL_TRACE_MODE=server", "use one of strict, serve"),
    ]:
        file = work.write("a.env", f"PREFILL_TRACE=1\n{line}")
        assert (
            cause in command("prefill-trace", "env", file, "--format=shell", cwd=work.folder, status=2).stderr
        )

    serving = {**settings, "PREFILL_TRACE_MODE": "serve", "PREFILL_TRACE_SAMPEL": 1, "PREFILL_TRACE_OWN": 1}
    served = command(*words(STEP), env=serving, cwd=work.folder)
    assert (
        "did you mean PREFILL_TRACE_SAMPLE?" in served.stderr and "PREFILL_TRACE_OWN is not" in served.stderr
    )
    assert rows_in(work.folder / "prefill-traces")[-1]["written"] == 1


def test_one_run_for_each_rank_of_a_job_calls_nothing_incomplete(work, settings):
    code = f"{STEP}; import sys; sys.stdout.flush(); input()"
    runs = []
    for rank in range(3):
        runs.append(start(work, words(code, "--out=job"), {**settings, "RANK": rank, "WORLD_SIZE": 3}))
        assert runs[-1].stdout.readline() == "served\n"
    for run in runs:
        _, said = run.communicate("\n")
        assert "INCOMPLETE" not in said and "1 rank, 1 chunk" in said and "prefill-trace check job" in said
    command("prefill-trace", "check", work.folder / "job")


def test_a_large_trace_is_not_read_after_the_engine_has_ended(work, settings):
    code = f"{STEP}; import glob, os; os.truncate(glob.glob('out/*.jsonl')[0], 1 << 30)"
    code = code.replace("import glob", "import prefill_trace; prefill_trace.flush(60); import glob")
    said = command(*words(code, "--out=out"), env=settings, cwd=work.folder).stderr
    assert "The trace has 1024 MiB. Read it with: prefill-trace report out" in said


@pytest.mark.parametrize(
    "code, flags, status, reason",
    [
        ("import engine.core; exit(3)", [], 3, "the command ended with status 3 before its first prefill"),
        ("pass", ["-E"], 0, "no Python loaded its import hook"),
        ("import engine", [], 0, "imported no file of engine that the recipe covers"),
        (
            "import engine.layers",
            [],
            0,
            "opens its chunks in engine/core.py, which the command never imported",
        ),
        ("import engine.core", [], 0, "never reached its chunk in engine/core.py"),
        ("import prefill_trace; prefill_trace.set_rank(0)", [], 0, "no step had a prefilling request"),
        (f"open('site/engine/core.py', 'a').write('#'); {STEP}", [], 0, "another version of engine/core.py"),
    ],
)
def test_a_run_with_no_trace_gives_the_real_reason(work, settings, code, flags, status, reason):
    arguments = words(code, python=[sys.executable, *flags])
    assert reason in command(*arguments, env=settings, cwd=work.folder, status=status).stderr


def test_ab_prints_no_secret_from_the_command_line(work):
    kept = ["--max-tokens", "8192", "--tokenizer=org/model", "--port", "8000"]
    secrets = [
        *["--api-key", "SECRET1", "SECRET2", "--hf-token=SECRET3", "--ssl-key-password", "-SECRET4", "--x"],
        *["HF_TOKEN=SECRET5", "Authorization: Bearer SECRET6", "https://user:SECRET7@host/path?a=1"],
        *['{"api_key": "SECRET8"}', "serve --admin-api-key SECRET9", "hf_SECRETabcdefghijklmnop"],
    ]
    done = command("prefill-trace", "ab", "--repeats=2", "--json", "--", "true", *secrets, *kept)
    shown = json.loads(done.stdout)["provenance"]["command"]
    assert "SECRET" not in done.stdout + done.stderr
    assert shown[:3] == ["true", "--api-key", "<hidden>"] and shown[-len(kept) :] == kept
