"""What the node service costs its node, and what reading through it costs."""

import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from measuring import alternate, arm, environment, median, output, scratch, show, show_ratio

# A chunk has 31 layers of 8 spans, as in `span-bench engine`, and a request has four chunks.
RANK = """
import itertools, os, sys, time
import prefill_trace as pt
warm_chunks, interval = int(sys.argv[1]), float(sys.argv[2])
phases = "indexer indexer.gather indexer.mqa indexer.topk attention moe collective.all_reduce".split()
for number in itertools.count():
    request, place = f"r{number // 4}", number % 4
    note = lambda event: os.environ["RANK"] == "0" and pt.request(request, event)
    if place == 0:
        note("arrived"), note("queued")
    with pt.chunk([(request, place * 4096, 4096)]):
        for layer in range(31):
            with pt.span("layer", layer=layer):
                for phase in phases:
                    with pt.span(phase):
                        pass
    if place == 3:
        note("first_token"), note("finished")
    if number <= warm_chunks:
        pt.flush(60)
    if number == warm_chunks:
        print("warm", flush=True)
    if number >= warm_chunks:
        time.sleep(interval - time.time() % interval)
"""
CHUNKS_PER_SECOND = 10
HOSTS = 64


@contextmanager
def running(*words: object, **variables: object) -> Iterator[subprocess.Popen[str]]:
    command = [str(word) for word in words]
    pipe, joined = subprocess.PIPE, subprocess.STDOUT
    with subprocess.Popen(
        command, env=environment(**variables), stdout=pipe, stderr=joined, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline()


def serve(stack: ExitStack, folder: Path, *options: object) -> tuple[int, str]:
    """Its pid and its URL."""
    words = "prefill-trace", "serve", folder, "--listen=127.0.0.1:0", *options
    process = stack.enter_context(running(*words, XDG_STATE_HOME=stack.enter_context(scratch())))
    assert process.stdout
    return process.pid, next(line for line in process.stdout if line.startswith("listening on ")).split()[-1]


def start_ranks(stack: ExitStack, folders: list[Path], warm_chunks: int, interval: float) -> None:
    """One rank in each folder."""
    ranks = []
    for rank, folder in enumerate(folders):
        places = {"PREFILL_TRACE_DIR": folder, "PREFILL_TRACE_FLIGHT_DIR": folder}
        job = {"PREFILL_TRACE": 1, "PREFILL_TRACE_MODE": "serve", "RANK": rank, "WORLD_SIZE": len(folders)}
        # Segments of 4 MiB, so that they rotate during the measurement.
        settings = {**places, **job, "PREFILL_TRACE_MAX_BYTES": "32M"}
        ranks.append(
            stack.enter_context(running(sys.executable, "-c", RANK, warm_chunks, interval, **settings))
        )
    if any(first_line(rank) != "warm\n" for rank in ranks):
        raise SystemExit("a rank did not start")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class Follower(threading.Thread):
    """A client that counts the rows of a stream."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)
        self.rows = 0
        self.is_wanted = True
        self.start()

    def run(self) -> None:
        with self.response:
            while self.is_wanted:
                self.rows += self.response.read1(1 << 20).count(b"\n")

    def stop(self) -> None:
        self.is_wanted = False
        self.join()


class Receiver(BaseHTTPRequestHandler):
    """Takes any OTLP export."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def receive(stack: ExitStack) -> str:
    server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Receiver))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


def following(rounds: int) -> None:
    """Several services look at the same ranks, and each has other work besides."""
    streams = {"  and streaming the request rows": "&phase=trace.request", "  and streaming every row": ""}
    with scratch() as folder, ExitStack() as stack:
        start_ranks(stack, [folder] * 8, 0, 1 / CHUNKS_PER_SECOND)
        pids = {"serve, following eight busy ranks": serve(stack, folder)[0]}
        kept = ["--keep-dir", stack.enter_context(scratch()), "--keep-incidents"]
        pids["  and sending spans, keeping incidents"] = serve(
            stack, folder, "--otlp", receive(stack), *kept
        )[0]
        clients = {}
        for name, query in streams.items():
            pids[name], url = serve(stack, folder)
            clients[name] = Follower(f"{url}/v1/rows?follow=1{query}")
            stack.callback(clients[name].stop)
        time.sleep(2)
        began = time.perf_counter()
        cpu_before = {name: cpu_seconds(pid) for name, pid in pids.items()}
        rows_before = {name: client.rows for name, client in clients.items()}
        time.sleep(4 * rounds)
        seconds = time.perf_counter() - began
        for name, pid in pids.items():
            percent = 100 * (cpu_seconds(pid) - cpu_before[name]) / seconds
            figures = f"{percent:.2f}% of a core, {peak_mib(pid):.0f} MiB"
            if name in clients:
                figures += f"; {(clients[name].rows - rows_before[name]) / seconds:,.0f} rows/s"
            show(name, figures)


def report(rounds: int) -> None:
    with scratch() as folder, ExitStack() as stack:
        output("span-bench", "ours", "engine=4000000", PREFILL_TRACE=1, PREFILL_TRACE_DIR=folder)
        # Otherwise the kernel writes the file back while it is being read.
        output("sync")
        _, url = serve(stack, folder)
        if output("prefill-trace", "report", url) != output("prefill-trace", "report", folder):
            raise SystemExit("the service gave another report")
        results = alternate(
            rounds, ours=arm("prefill-trace", "report", url), local=arm("prefill-trace", "report", folder)
        )
    show_ratio("report through the service", results, "seconds", "local")


def watch(rounds: int) -> None:
    """All the services run on this machine, so their work is in the time too."""
    with scratch() as folder, ExitStack() as stack:
        folders = [folder / str(host) for host in range(HOSTS)]
        # Each file has more than the megabyte that `watch` takes its recent phases from.
        start_ranks(stack, folders, 50, 1e6)
        urls = [serve(stack, each)[1] for each in folders]
        status = json.loads(output("prefill-trace", "watch", *urls, "--once", "--json"))
        if [rank["state"] for rank in status["ranks"]] != ["running"] * HOSTS:
            raise SystemExit(f"watch did not see every rank: {status['unreachable_hosts']}")
        arms = {"ours": urls, "folders": list(map(str, folders))}
        results = alternate(
            rounds, **{name: arm("prefill-trace", "watch", *paths, "--once") for name, paths in arms.items()}
        )
    show(f"watch --once over {HOSTS} services", f"{median(results, 'ours', 'seconds'):.2f} s")
    show_ratio("  against their folders", results, "seconds", "folders")
