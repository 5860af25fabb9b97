"""Starts vLLM or SGLang on loopback, as an operator would, and stops it again."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from dataclasses import dataclass

import installs
from support import command, environment

MODEL_NAME = "small"
TOKEN_BUDGET = 256
# Only a test that would otherwise hang comes near it.
PATIENCE_SECONDS = 600


@dataclass
class Engine:
    recipe: str
    words: list
    variables: dict
    # What it logs once it takes requests. Asking SGLang's /health would itself run a prefill.
    ready_line: str


def vllm(port, ranks, model):
    words = [installs.vllm() / "vllm", "serve", model, "--port", port, "--dtype=float32"]
    words += [f"--tensor-parallel-size={ranks}", f"--max-num-batched-tokens={TOKEN_BUDGET}"]
    words += ["--max-model-len=2048", "--max-num-seqs=8", "--enforce-eager", "--enable-prompt-tokens-details"]
    variables = {
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": 1,
        "VLLM_CPU_KVCACHE_SPACE": 1,
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }
    return Engine("vllm", words, variables, "Application startup complete")


def sglang(port, ranks, model):
    words = [installs.sglang() / "python", "-m", "sglang.launch_server", "--model-path", model]
    words += ["--port", port, "--device=cpu", "--dtype=float32", f"--tp-size={ranks}"]
    words += ["--attention-backend=torch_native", "--sampling-backend=pytorch", "--grammar-backend=none"]
    words += ["--disable-overlap-schedule", "--max-total-tokens=16384", "--context-length=2048"]
    words += [f"--chunked-prefill-size={TOKEN_BUDGET}", "--max-running-requests=8"]
    words += ["--enable-mixed-chunk", "--enable-cache-report"]
    cores = sorted(os.sched_getaffinity(0))
    variables = {
        "SGLANG_USE_CPU_ENGINE": 1,
        "SGLANG_HOST_IP": "127.0.0.1",
        "SGLANG_CPU_OMP_THREADS_BIND": "|".join(str(cores[rank % len(cores)]) for rank in range(ranks)),
    }
    return Engine("sglang", words, variables, "The server is fired up and ready to roll")


def wait_until(look, what):
    """Returns the first result of `look` that is true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (seen := look()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return seen


class Server:
    """One launch. Traced launches that are given the same `folder` are restarts of each other."""

    def __init__(self, make_engine, folder, *, traced=True, ranks=2, model=None, options=(), **variables):
        self.port = _free_port()
        self.traces = folder / "traces"
        self.caches = folder / "caches"
        self.log_file = folder / f"server-{self.port}.log"
        self.engine = make_engine(self.port, ranks, model or installs.model())
        words = [*self.engine.words, "--host=127.0.0.1", f"--served-model-name={MODEL_NAME}", *options]
        variables = {
            "DO_NOT_TRACK": 1,
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": 1,
            "OMP_NUM_THREADS": 1,
            "PYTHONUNBUFFERED": 1,
            "XDG_CACHE_HOME": self.caches,
            **self.engine.variables,
            **variables,
        }
        if traced:
            words = [
                "prefill-trace",
                "run",
                "--recipe",
                self.engine.recipe,
                "--out",
                self.traces,
                "--",
                *words,
            ]
            variables |= {"PREFILL_TRACE_MODE": "serve", "PREFILL_TRACE_FLIGHT_DIR": folder / "rings"}
        folder.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [str(word) for word in words],
                env=environment(variables),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def is_ready(self):
        assert self.process.poll() is None, self.log[-6000:]
        return self.engine.ready_line in self.log

    def wait_until_ready(self):
        wait_until(self.is_ready, "the server is ready")

    def press_ctrl_c(self):
        """A terminal signals the whole process group."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self._wait_for_all_to_end()

    def terminate(self):
        """A supervisor signals only the process that it started."""
        self.process.terminate()
        return self._wait_for_all_to_end()

    def _wait_for_all_to_end(self):
        status = self.process.wait(PATIENCE_SECONDS)
        wait_until(lambda: not _live_members(self.process.pid), "its workers have ended")
        return status

    def watch(self, *options):
        return json.loads(command("prefill-trace", "watch", self.traces, "--once", "--json", *options).stdout)

    def report(self, *options):
        return json.loads(command("prefill-trace", "report", self.traces, "--json", *options).stdout)

    def requests(self, *options):
        return json.loads(command("prefill-trace", "requests", self.traces, "--json", *options).stdout)

    def request(self, request_id):
        (entry,) = self.requests(f"--request={request_id}")["requests"]
        return entry


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _live_members(session):
    import psutil

    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members
