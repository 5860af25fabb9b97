"""A job on two hosts that share no folder, read and watched from a third."""

import contextlib
import json
import subprocess
from datetime import datetime, timezone
from pathlib import Path

import pytest
from namespaces import THROTTLE, Machine, clock_off_by, need_namespaces
from services import serving
from support import command, environment
from workers import Host, eventually, states

TOKEN = {"PREFILL_TRACE_TOKEN": "s3cret"}
# Not `hang()`, since libfaketime breaks `time.sleep`.
HANG_IN = """
with pt.chunk([("A", 8, 8)]), pt.span({!r}, layer=3):
    print("ok", flush=True)
    sys.stdin.readline()
"""


class Node(Machine):
    """It runs one rank, and a service."""

    def __init__(self, cluster, rank, clock):
        super().__init__(f"node{rank}", uptime=100_000 * rank)
        self.cluster, self.rank, self.clock = cluster, rank, clock
        self.address = cluster.desk.connect(self, rank)
        self.url = f"http://{self.address}:9810"
        self.host = Host(Path("/mnt"))
        cluster.stack.callback(self.close)
        cluster.stack.callback(self.host.close)
        self.serve()

    def serve(self):
        arguments = ["/mnt/traces", "--token-file", self.cluster.folder / "token"]
        service = serving(*arguments, listen="0.0.0.0:9810", inside=self.inside, env=environment(self.clock))
        self.service = self.cluster.stack.enter_context(service).process

    def start(self):
        rings = {"PREFILL_TRACE_FLIGHT_DIR": ""}
        return self.host.start(self.rank, 2, in_front=self.inside, **rings, **self.clock)

    def throttle(self):
        self.run(*THROTTLE.split())

    def await_transfer(self):
        before = self.bytes_sent()
        eventually(lambda: self.bytes_sent() > before + 40_000)


class Cluster:
    def __init__(self, folder, stack, clocks):
        self.folder, self.stack = folder, stack
        (folder / "token").write_text("s3cret\n")
        self.desk = Machine("desk")
        stack.callback(self.desk.close)
        self.nodes = [Node(self, rank, clock) for rank, clock in enumerate(clocks)]

    def start_job(self):
        return [node.start() for node in self.nodes]

    def words(self, verb, *options):
        return [*self.desk.inside, "prefill-trace", verb, *(node.url for node in self.nodes), *options]

    def ask(self, verb, *options, status=0):
        return json.loads(command(*self.words(verb, "--json", *options), env=TOKEN, status=status).stdout)

    def watch(self, *options, status=0):
        return self.ask("watch", "--once", "--stall-after=1", *options, status=status)

    def watch_until(self, *expected):
        return eventually(lambda: status if states(status := self.watch()) == list(expected) else None)

    def begin(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self.stack.enter_context(subprocess.Popen(words, env=environment(TOKEN), **pipes))
        self.stack.callback(process.kill)
        return process

    def copied_by_hand(self, verb):
        folder = self.folder / "copies"
        for node in self.nodes:
            node.run("cp", "-rT", "/mnt/traces", folder)
        return json.loads(command("prefill-trace", verb, folder, "--json").stdout)


@pytest.fixture
def cluster(tmp_path):
    need_namespaces()
    with contextlib.ExitStack() as stack:
        yield lambda clocks=({}, {}): Cluster(tmp_path, stack, clocks)


def serve_request(workers, name, spans=5):
    workers[0].do(f"pt.request({name!r}, 'arrived'); pt.request({name!r}, 'queued')")
    for worker in workers:
        worker.prefill(f"0, {spans}, {name!r}")
    workers[0].do(f"pt.request({name!r}, 'first_token'); pt.request({name!r}, 'finished'); pt.flush(60)")


def finish_job(cluster, spans):
    workers = cluster.start_job()
    for number in range(10):
        serve_request(workers, f"r{number}", spans)
    for worker in workers:
        worker.exit()


def hang_job(cluster):
    """Rank 0 waits in a collective for rank 1, which is stuck before it."""
    workers = cluster.start_job()
    for worker, phase in zip(workers, ["collective.all_reduce", "moe"], strict=True):
        worker.prefill().do(HANG_IN.format(phase))
    return cluster.watch_until("stalled", "stalled")


def test_the_answers_are_those_of_the_files_copied_to_one_folder(cluster):
    cluster = cluster()
    finish_job(cluster, spans=5)
    for machine, ranks in (cluster.desk, []), *((node, [node.rank]) for node in cluster.nodes):
        found = machine.run("find", "/mnt", "-name", "*.jsonl", "-printf", "%f\n").stdout.split()
        assert [int(name.split("-")[1][1:]) for name in found] == ranks
    for verb in "report", "requests", "check", "runs":
        assert cluster.ask(verb) == cluster.copied_by_hand(verb), verb
    report = cluster.ask("report")
    assert (report["ranks"], report["chunks"], report["complete"]) == ([0, 1], 10, True)


def test_a_hung_rank_is_named_across_hosts_and_is_not_blamed_while_its_host_is_cut_off(cluster):
    cluster = cluster()
    status = hang_job(cluster)
    assert (status["suspect_ranks"], status["waiting_ranks"], status["unreachable_hosts"]) == ([1], [0], [])
    assert status["ranks"][1]["open"] == ["chunk.total", "moe"]
    shown = command(*cluster.words("watch", "--once", "--stall-after=1"), env=TOKEN).stdout
    assert "Rank 1 on node1 never arrived" in shown

    # Packets to it now vanish without a word.
    far = cluster.nodes[1]
    far.run("ip", "address", "flush", "dev", "wire")
    status = cluster.watch("--timeout=2", status=2)
    assert (status["suspect_ranks"], status["waiting_ranks"], status["missing_ranks"]) == ([], [0], [1])
    assert [host["url"] for host in status["unreachable_hosts"]] == [far.url]

    far.run("ip", "address", "add", f"{far.address}/24", "dev", "wire")
    assert cluster.watch()["suspect_ranks"] == [1]


def test_a_partition_in_mid_stream_gives_no_report_and_names_the_host(cluster):
    cluster = cluster()
    finish_job(cluster, spans=4000)
    far = cluster.nodes[1]
    far.throttle()
    report = cluster.begin(*cluster.words("report", "--timeout=2"))
    far.await_transfer()
    far.run("ip", "link", "set", "wire", "down")
    stdout, stderr = report.communicate(timeout=60)
    assert (report.returncode, stdout) == (2, "")
    assert f"cannot read {far.url}: it was cut off in the middle" in stderr


def test_a_report_outlasts_a_restart_of_the_service_in_mid_stream_and_a_plain_stream_is_seen_to_break(
    cluster,
):
    cluster = cluster()
    finish_job(cluster, spans=4000)
    far = cluster.nodes[1]
    far.throttle()
    report = cluster.begin(*cluster.words("report", "--json", "--timeout=60"))
    far.await_transfer()
    read_rows = f"""
import urllib.request as web
request = web.Request("{far.url}/v1/rows", headers={{"Authorization": "Bearer s3cret"}})
response = web.build_opener(web.ProxyHandler({{}})).open(request)
print("begun", flush=True)
response.read()
"""
    rows = cluster.begin(*cluster.desk.inside, "python3", "-c", read_rows)
    assert rows.stdout.readline() == "begun\n"
    far.service.kill()
    far.service.wait()
    far.run("tc", "qdisc", "delete", "dev", "wire", "root")
    assert "IncompleteRead" in rows.communicate(timeout=60)[1]
    assert report.poll() is None

    far.serve()
    stdout, stderr = report.communicate(timeout=60)
    assert (report.returncode, stderr) == (0, "")
    assert json.loads(stdout) == cluster.copied_by_hand("report")
    # The new service was asked for the rest of the file.
    assert int(Path(f"/proc/{far.service.pid}/io").read_text().split()[1]) > 1_000_000


def test_clocks_that_differ_by_minutes_change_no_answer(cluster):
    cluster = cluster([clock_off_by(+300), clock_off_by(-420)])
    began = datetime.now(timezone.utc)
    finish_job(cluster, spans=5)
    finish_job(cluster, spans=7)

    # By their own clocks, both of node1's processes ended before node0's first began.
    runs = cluster.ask("runs")["runs"]
    assert [run["ranks"] for run in runs] == [[0, 1], [0, 1]]
    started = datetime.fromisoformat(runs[1]["started"][:19] + "+00:00")
    assert -5 < (started - began).total_seconds() < 100
    for number, spans in (1, 5), (2, 7):
        report = cluster.ask("report", f"--run={number}", "--since=3m", "--until=0s")
        counts = {phase["phase"]: phase["count"] for phase in report["phases"]}
        assert (report["complete"], counts["work"]) == (True, 2 * 10 * spans)
    assert 0 < cluster.ask("requests")["ttft_ms"]["median"] < 60_000
    said = command(*cluster.words("runs"), env=TOKEN).stderr
    assert "is 5m ahead of this machine's" in said and "is 7m behind" in said

    workers = cluster.start_job()
    status = cluster.watch_until("running", "running")
    assert status["other_servers"] == []
    for worker in workers:
        worker.exit()
    status = hang_job(cluster)
    assert status["suspect_ranks"] == [1] and not any(rank["frozen"] for rank in status["ranks"])
    assert all(rank["threads"][0]["quiet_seconds"] < 100 for rank in status["ranks"])
