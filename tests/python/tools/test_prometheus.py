import json
import os
import re
import signal
import socket
import subprocess
from urllib.parse import quote

import pytest
from recorded import need
from services import Service, serving
from support import ROOT, command
from workers import eventually, kill_together

pytestmark = pytest.mark.alone


def test_the_textfile_is_kept_up_to_date_is_bounded_and_passes_promtool(work):
    promtool, file = need("promtool"), work.folder / "prefill.prom"
    run = work.run(
        f"""
        import subprocess, time
        def await_text(text):
            for _ in range(6000):
                if os.path.exists("{file}") and text in (seen := open("{file}").read()):
                    return seen
                time.sleep(0.01)
            sys.exit(f"never saw {{text}}")

        watch = ["prefill-trace", "watch", os.environ["PREFILL_TRACE_DIR"], "--prometheus", "{file}"]
        watch += ["--interval", "0.05", "--stall-after", "1"]
        watcher = subprocess.Popen(watch, stdout=subprocess.DEVNULL)
        try:
            await_text("updated_timestamp")
            with pt.chunk(REQUEST):
                for number in range(100):
                    with pt.span(f'a"b\\\\é{{number}}'): pass
                await_text('state="running"}} 1')
                print(await_text('state="stalled"}} 1'), end="")
        finally:
            watcher.kill()
        """
    )
    checked = subprocess.run([promtool, "check", "metrics"], input=run.stdout, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert 'prefill_trace_spans_written_total{file="prefill.prom",run="run",rank="0"} 100\n' in run.stdout
    assert run.stdout.count("phase=") == 16 and not re.search("[0-9a-f]{24}", run.stdout)


def assert_alerts(work, timeline):
    """Plays each (metrics, minutes, alerts) to the documented rules, which must fire just those alerts."""
    minutes = [(metrics, alerts) for metrics, length, alerts in timeline for _ in range(length)]
    samples = [dict(re.findall(r"^(prefill\S+) (\S+)$", metrics, re.M)) for metrics, _ in minutes]
    series = [
        {"series": name, "values": " ".join(sample.get(name, "stale") for sample in samples)}
        for name in sorted(set().union(*samples))
    ]
    checks = [
        {
            "expr": 'count by (alertname, rank) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": labels, "value": 1} for labels in alerts],
        }
        for minute, (_, alerts) in enumerate(minutes)
    ]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    rules = {"rule_files": [str(ROOT / "configs/prometheus/alerts.yml")], "tests": [case]}
    command(need("promtool"), "test", "rules", work.write("rules-test.yml", json.dumps(rules)))


def metrics(host, *expected_states):
    host.watch_until(*expected_states)
    file = host.traces.with_name("metrics.prom")
    command("prefill-trace", "watch", host.traces, "--once", "--stall-after=1", "--prometheus", file)
    return file.read_text()


def test_the_alerts_stay_quiet_through_deploys_and_fire_on_a_frozen_worker(work, host):
    quiet = []
    old = [worker.prefill() for worker in host.start_job(2)]
    timeline = [(metrics(host, "running", "running"), 10, quiet)]
    kill_together(old)
    timeline.append((metrics(host, "stopped", "stopped"), 10, quiet))

    # It starts slowly, gets no traffic for a while, and is then killed in the middle of a step.
    new = [host.start(RANK=rank, WORLD_SIZE=2) for rank in range(2)]
    timeline.append((metrics(host, "running", "running"), 10, quiet))
    kill_together([worker.do("with pt.chunk(DECODE): hang()") for worker in new])
    timeline.append((metrics(host, "dead", "dead"), 2, quiet))
    newest = host.start_job(2)
    timeline.append((metrics(host, "running", "running"), 10, quiet))

    for worker in newest:
        worker.do("with pt.chunk(DECODE): hang()")
    stalled = metrics(host, "stalled", "stalled")
    timeline += [(stalled, 2, quiet), (stalled, 3, ['{alertname="PrefillServerStalled"}'])]
    os.kill(newest[1].process.pid, signal.SIGSTOP)
    eventually(lambda: host.watch()["suspect_ranks"])
    frozen = metrics(host, "stalled", "stalled")
    timeline += [(frozen, 2, quiet), (frozen, 3, ['{alertname="PrefillRankSuspect", rank="1"}'])]
    assert_alerts(work, timeline)


def test_an_alert_fires_when_spans_are_lost(work, host):
    worker = host.start(0, PREFILL_TRACE_LIMIT=1).prefill()
    before = metrics(host, "running")
    worker.do("with pt.chunk(REQUEST), pt.span('kept'), pt.span('lost'): pass")
    assert_alerts(
        work, [(before, 3, []), (metrics(host, "running"), 3, ['{alertname="PrefillSpansLost", rank="0"}'])]
    )


def test_two_engines_files_share_no_series_even_with_one_run_name(work):
    series = []
    for name, run in [("a", "chat"), ("b", "chat"), ("c", "embed")]:
        traced = work.run("with pt.chunk(REQUEST): pass", PREFILL_TRACE_RUN=run)
        file = work.folder / f"{name}.prom"
        command("prefill-trace", "watch", traced.folder, "--once", "--prometheus", file)
        own = re.findall(r"^(prefill\S+) ", file.read_text(), re.M)
        assert all(f'run="{run}"' in line for line in own if "rank=" in line) and len(own) > 5
        series += own
    assert len(set(series)) == len(series)


def test_a_real_prometheus_scrapes_the_service_with_the_shipped_configuration(work, host):
    worker = host.start(0)
    worker.do(
        "for name in range(4):\n"
        "    pt.request(name, 'arrived', seconds_ago=3.2), pt.request(name, 'queued', seconds_ago=3)\n"
        "    prefill(request=name), pt.request(name, 'first_token')"
    )
    token = work.write("token", "a-token-of-some-length\n")
    with serving(host.traces, "--token-file", token) as service:
        shipped = (ROOT / "configs/prometheus/prometheus.yml").read_text()
        for old, new in [
            ("node-1:9810, node-2:9810", service.url.removeprefix("http://")),
            ("/etc/prometheus/prefill-trace-token", str(token)),
            ("alerts.yml]", f"{ROOT}/configs/prometheus/alerts.yml]"),
            ("15s", "500ms"),
        ]:
            assert old in shipped
            shipped = shipped.replace(old, new)
        config = work.write("prometheus.yml", shipped)
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        options = [f"--config.file={config}", f"--web.listen-address={address}", "--log.level=error"]
        with subprocess.Popen([need("prometheus"), *options], cwd=work.folder) as prometheus:

            def query(expression):
                try:
                    found = Service(prometheus, f"http://{address}").json(
                        f"/api/v1/query?query={quote(expression)}"
                    )
                except OSError:
                    return []
                return [float(series["value"][1]) for series in found["data"]["result"]]

            try:
                eventually(lambda: query("prefill_trace_time_to_first_token_seconds_count") == [4])
                buckets = 'prefill_trace_time_to_first_token_part_seconds_bucket{part="%s"}'
                assert 2.5 < query(f"histogram_quantile(0.5, {buckets % 'queue'})")[0] <= 5
                assert 0.1 < query(f"histogram_quantile(0.5, {buckets % 'frontend'})")[0] <= 0.5
                assert query('prefill_trace_rank_state{state="running",rank="0"}') == query("up") == [1]
            finally:
                prometheus.kill()
        text = service.open("/metrics", headers={"Authorization": "Bearer a-token-of-some-length"}).read()
    checked = subprocess.run([need("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
