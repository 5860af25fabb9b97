"""`serve --keep-incidents`, beside real workers that die, hang and stall."""

import json
from contextlib import suppress
from urllib.error import HTTPError

from services import serving
from support import command
from workers import eventually

SLOW = "with pt.chunk([('S', 0, 8)]), pt.span('work'): time.sleep({seconds})"


def keeping(host, *options):
    host.traces.mkdir(exist_ok=True)
    kept = host.traces.with_name("kept")
    return serving(host.traces, "--keep-dir", kept, "--keep-incidents", *options)


def incidents(service, kind):
    return [entry["name"] for entry in service.json("/v1/kept")["kept"] if f"-{kind}-" in entry["name"]]


def kept_report(host, name):
    file = host.traces.with_name("kept") / "incidents" / f"{name}.jsonl"
    what_happened = json.loads(file.read_text().partition("\n")[0])["pt_incident"]
    return what_happened, json.loads(command("prefill-trace", "report", file, "--json").stdout)


def test_a_stall_and_a_death_are_each_kept_once_and_outlive_the_traces(host):
    workers = host.start_job(2)
    for worker in workers:
        worker.do("for number in range(30): prefill(8 * number)")
    with keeping(host, "--stall-after=1") as service:
        workers[0].do("with pt.chunk(REQUEST), pt.span('collective.all_reduce'): hang()")
        workers[1].do("with pt.chunk(REQUEST), pt.span('moe'): hang()")
        (stall,) = eventually(lambda: incidents(service, "stall"))
    with keeping(host, "--stall-after=1") as service:
        workers[1].kill()
        (death,) = eventually(lambda: incidents(service, "death"))
        assert incidents(service, "stall") == [stall]
    host.close()
    command("prefill-trace", "clean", host.traces)

    assert death.endswith("-death-r1-run")
    what_happened, report = kept_report(host, death)
    dead = what_happened["status"]["ranks"][1]
    assert (dead["state"], dead["open"][-1]) == ("dead", "moe")
    assert (report["ranks"], report["chunks"]) == ([0, 1], 17)
    assert any("rank 1 has no trace.close" in problem for problem in report["problems"])
    what_happened, report = kept_report(host, stall)
    assert "stalled" in [rank["state"] for rank in what_happened["status"]["ranks"]]
    assert report["chunks"] == 17


def test_outliers_replace_the_services_own_oldest_and_never_a_clients_trace(host):
    worker = host.start(0)
    steps = [25, 50, 75, 100]
    for step in range(110):
        worker.do(SLOW.format(seconds=0.4 if step in steps else 0.002))
    worker.exit()
    own = b'{"phase":"mine","rank":0,"wall_ms":1}\n' * 100
    with serving(host.traces, "--keep-dir", host.traces.with_name("kept")) as service:
        service.open("/v1/kept/incident-of-mine", data=own, method="PUT").close()
    (host.traces.with_name("kept") / ".follower.json").unlink(missing_ok=True)

    # One takes about 18 KB.
    with keeping(host, "--keep-bytes=45K") as service:

        def steps_once_the_last_is_kept():
            # One may be replaced between the list and the read.
            with suppress(HTTPError):
                routes = [f"/v1/kept/{name}?fields=pt_incident" for name in incidents(service, "outlier")]
                kept = [service.json(route)["pt_incident"]["slow_chunk"]["step"] for route in routes]
                return kept if kept and kept[-1] >= 96 else None

        kept_steps = eventually(steps_once_the_last_is_kept)
        assert len(kept_steps) == 2 and kept_steps[0] > 50
        assert service.open("/v1/kept/incident-of-mine").read() == own
        assert service.json("/v1/info")["kept"]["bytes"] <= 45 * 1024
        _, report = kept_report(host, incidents(service, "outlier")[-1])
        assert report["complete"] and report["slow_chunks"][0]["phase"] == "work"
