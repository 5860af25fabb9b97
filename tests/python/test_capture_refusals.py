"""`prefill-trace capture` where there is nothing to capture. `engines/test_capture.py` has the captures."""

import signal

from capturing import Capture, outcomes
from support import command


def refusal(host, *options):
    return command("prefill-trace", "capture", host.traces, *options, status=2).stderr


def test_an_idle_job_is_named_and_the_request_is_withdrawn(host):
    host.start_job(2)
    text = " ".join(Capture(host.traces, timeout=0.1).text(status=1).split())
    assert "Nothing was captured: - ranks 0, 1: it finished no prefill chunk in time" in text


def test_an_engine_without_pytorch_says_so_and_does_not_import_it(host):
    worker = host.start(0)
    answer = Capture(host.traces, "--json").during(worker.prefill).answer(status=1)
    assert (outcomes(answer), answer["folder"]) == ([("no_pytorch", 0)], None)
    worker.do("assert 'torch' not in sys.modules")


def test_a_paused_job_is_refused_and_a_pause_ends_the_wait(host):
    host.start(0)
    capture = Capture(host.traces, "--json")
    assert "another `prefill-trace capture`" in refusal(host)
    command("prefill-trace", "pause", host.traces)
    assert outcomes(capture.answer(status=1)) == [("paused", 0)]
    assert "prefill-trace resume" in refusal(host)


def test_ctrl_c_withdraws_the_request_and_a_death_ends_the_wait(host):
    worker = host.start(0)
    capture = Capture(host.traces, "--json")
    capture.process.send_signal(signal.SIGINT)
    assert outcomes(capture.answer(status=1)) == [("interrupted", 0)]

    capture = Capture(host.traces, "--json")
    worker.kill()
    assert outcomes(capture.answer(status=1)) == [("ended", 0)]
    assert "has ended" in refusal(host)


def test_a_request_that_makes_no_sense_never_reaches_a_strict_engine(work):
    escaping = '{"name": "../x", "chunks": 1, "max_bytes": 1, "start": 0, "end": 1e12}'
    run = work.run(f"""
        import time
        request = os.path.join(os.environ["PREFILL_TRACE_DIR"], "CAPTURE")
        for text in ["", "[]", {escaping!r}]:
            with open(request, "w") as file:
                file.write(text)
            for _ in range(6):
                with pt.chunk(REQUEST):
                    time.sleep(0.03)
    """)
    assert len(run.all("chunk.total")) == 18 and run.report()["complete"]
    assert [entry for entry in run.folder.iterdir() if entry.is_dir()] == []
