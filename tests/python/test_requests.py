"""Recording requests from Python: by hand, and through a recipe."""

import json

from support import command
from test_overlays import entry, off_and_on


def requests(folder, *options):
    return json.loads(command("prefill-trace", "requests", folder, "--json", *options).stdout)


def test_a_front_end_and_its_worker_give_one_answer_that_fits_the_programs_own_stopwatch(work):
    run = work.run("""
        import multiprocessing, time

        def work(inbox, outbox):
            pt.set_rank(0)
            outbox.put("ready")
            for name, tokens, seconds in iter(inbox.get, None):
                with pt.chunk([(name, 0, tokens)]):
                    time.sleep(seconds)
                outbox.put(name)

        processes = multiprocessing.get_context("fork")
        inbox, outbox = processes.SimpleQueue(), processes.SimpleQueue()
        worker = processes.Process(target=work, args=(inbox, outbox))
        worker.start()
        outbox.get()
        for name, tokens, seconds in [("long", 4000, 0.5), ("short", 20, 0.01)]:
            before = time.monotonic()
            pt.request(name, "arrived", aliases=[f"cmpl-{name}", None, b"header"])
            after = time.monotonic()
            pt.request(name, "queued", prompt_tokens=tokens)
            inbox.put((name, tokens, seconds))
        for _ in range(2):
            name = outbox.get()
            at_least = time.monotonic() - after
            pt.request(name, "first_token", cached_tokens=0)
            at_most = time.monotonic() - before
        print(at_least * 1000, at_most * 1000, flush=True)
        inbox.put(None)
        worker.join()
        os._exit(0)
    """)
    at_least, at_most = map(float, run.stdout.split())
    (long,) = requests(run.folder, "--request=cmpl-long")["requests"]
    (short,) = requests(run.folder, "--request=cmpl-short")["requests"]
    assert at_least <= short["ttft_ms"] <= at_most
    assert abs(sum(short["parts"].values()) - short["ttft_ms"]) < 1e-6
    assert [other["request"] for other in short["waited_behind"]] == [long["request"]]
    assert requests(run.folder, "--request=header")["count"] == 2
    assert sorted(file.name[:9] for file in run.files) == ["prefill-r", "requests-"]
    assert run.report()["problems"] == [] and not run.warnings


def test_events_that_every_rank_records_count_once(work):
    run = work.run("""
        for rank in range(2):
            pt.set_rank(rank)
            for event in ["arrived", "queued", "aborted"]:
                pt.request("A", event)
    """)
    assert len(run.all("trace.request")) == 6 and requests(run.folder)["aborted"] == 1


def test_a_mistake_raises_in_strict_mode_and_costs_only_its_row_in_serve_mode(work):
    code = """
        for event, details in [("queud", {}), ("queued", {"prompt_tokens": -1}), ("queued", {})]:
            try:
                pt.request("A", event, **details)
            except ValueError as error:
                print(error)
    """
    strict, serve = work.run(code), work.run(code, PREFILL_TRACE_MODE="serve")
    assert "use one of arrived, queued" in strict.stdout and "not negative" in strict.stdout
    assert serve.stdout == "" and "use one of arrived" in serve.warnings[0]
    assert strict.column("trace.request", "state") == serve.column("trace.request", "state") == ["queued"]


def test_front_ends_stay_under_the_cap_over_restarts_and_clean_removes_their_files(work):
    traces, cap = work.folder / "traces", 1 << 20
    code = """
        pt.describe_engine("mine", model="org/model", parallel={"tp": 2})
        for number in range(8000):
            pt.request(number, "arrived")
    """
    for _ in range(3):
        work.run(code, PREFILL_TRACE_MODE="serve", PREFILL_TRACE_MAX_BYTES=cap, PREFILL_TRACE_DIR=traces)
    files = list(traces.iterdir())
    assert cap / 2 < sum(file.stat().st_size for file in files) <= cap
    assert all('"model":"org/model"' in file.read_text().splitlines()[1] for file in files)
    found = requests(traces, "--slowest=0")
    assert 8000 < found["count"] < 24_000 and found["problems"] == [] and "expired" in found["omissions"][0]
    command("prefill-trace", "clean", traces)
    assert not any(traces.iterdir())


def test_a_recipe_records_requests_at_every_kind_of_place_and_describes_the_engine_once(work):
    engine = """
        def admit(name, size):
            "Docstring."
            state = {"name": name}
            if size > 0: queue = [name, name + "-twin"]; print(queue)
            return size

        for name, size in [("a", 5), ("b", 0)]:
            print(admit(name, size), admit.__doc__)
    """
    entries = [
        entry("engine", "admit", 'version = "name"\nmodel = "missing"\nparallel.tp = "size"'),
        entry(
            "request", "admit", 'event = "arrived"\nid = "name"\naliases = "name.upper()"\nseconds_ago = "2"'
        ),
        entry("request", "admit", 'after = "state"\nevent = "queued"\nid = "name"\nprompt_tokens = "size"'),
        entry(
            "request",
            "admit",
            'from = "print(queue)"\nevent = "scheduled"\neach = "x in queue"\nwhen = "x == name"\nid = "x"',
        ),
        entry("request", "admit", 'from = "return"\nevent = "finished"\nwhen = "1 / size"\nid = "name"'),
    ]
    on = off_and_on(work, engine, entries)
    states = ["arrived", "queued", "scheduled", "finished", "arrived", "queued"]
    assert on.column("trace.request", "state") == states
    assert on.column("trace.request", "prompt_tokens") == [None, 5, None, None, None, 0]
    assert on.one("trace.engine") == {
        "phase": "trace.engine",
        "engine": "engine",
        "version": "a",
        "parallel": {"tp": 5},
    }
    assert ["NameError" in on.warnings[0], "ZeroDivisionError" in on.warnings[1]] == [True, True]
    assert requests(on.folder, "--request=A")["requests"][0]["parts"]["frontend_ms"] >= 2000
