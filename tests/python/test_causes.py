"""Real processes with one planted fault each. The truth is the test's own stopwatch."""

import json

import pytest
from support import command

JOB = """
import gc, multiprocessing, threading, time

def burn(ms):
    until = time.thread_time() + ms / 1e3
    while time.thread_time() < until:
        pass

def sleep(ms):
    time.sleep(ms / 1e3)

def timed(action):
    began = time.monotonic()
    action()
    print((time.monotonic() - began) * 1e3, flush=True)

def chunk(step, new=512, name="r"):
    return pt.chunk([(f"{name}{step // 6}", step % 6 * new, new)])

def on_ranks(count, engine):
    forking = multiprocessing.get_context("fork")
    barrier = forking.Barrier(count)

    def meet(group="tp"):
        with pt.span("collective.all_reduce", group=group):
            barrier.wait()

    def main(rank):
        pt.set_rank(rank), pt.set_world_size(count)
        engine(rank, meet)

    workers = [forking.Process(target=main, args=(rank,)) for rank in range(count)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
"""


def run_job(work, code, **variables):
    work.write("job.py", "import prefill_trace as pt\n" + JOB)
    return work.run("\n        from job import *" + code, **variables)


def top_cause(run):
    report = run.report()
    assert report["problems"] == [] and report["causes"], report["findings"]
    worded = [finding["cause"] for finding in report["findings"] if finding["cause"]]
    assert worded == [cause["cause"] for cause in report["causes"]]
    return report["causes"][0]


def stopwatch_ms(run):
    return sum(map(float, run.stdout.split()))


@pytest.mark.parametrize("is_inside", [True, False], ids=["inside chunks", "between chunks"])
def test_collections_are_counted_and_summed_and_no_phase_is_blamed(work, is_inside):
    run = run_job(
        work,
        f"""
        def engine(rank, meet):
            gc.disable()
            heap = [[number] for number in range(2_000_000 * rank)]
            for step in range(36):
                is_due = rank == 1 and step % 6 == 3
                if is_due and not {is_inside}:
                    timed(gc.collect)
                with chunk(step):
                    with pt.span("moe"):
                        sleep(20)
                        if is_due and {is_inside}:
                            timed(gc.collect)
                    meet()
        on_ranks(2, engine)
    """,
    )
    cause = top_cause(run)
    assert (cause["cause"], cause["count"], cause["ranks"], cause["phase"]) == ("gc", 6, [1], None)
    assert cause["ms"] == pytest.approx(stopwatch_ms(run), rel=0.2)


def test_a_busy_thread_that_holds_the_gil_is_contention_and_no_slow_rank(work):
    run = run_job(
        work,
        """
        def engine(rank, meet):
            if rank == 1:
                threading.Thread(target=burn, args=(600_000,), daemon=True).start()
            for step in range(18):
                with chunk(step):
                    with pt.span("attention"):
                        burn(50)
                    meet()
        on_ranks(2, engine)
    """,
    )
    cause = top_cause(run)
    assert (cause["cause"], cause["phase"]) == ("cpu_contention", None) and 1 in cause["ranks"]


def test_another_process_on_its_core_is_contention(work):
    run = run_job(
        work,
        """
        import subprocess
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            for step in range(18):
                with chunk(step), pt.span("attention"):
                    burn(40)
            rival.kill()
    """,
    )
    if run.all("trace.chunk")[0].get("run_queue_ms") is None:
        pytest.skip("this kernel does not count time in the run queue")
    assert top_cause(run)["cause"] == "cpu_contention"


def test_replicas_that_wait_for_one_with_more_tokens_have_uneven_load(work):
    run = run_job(
        work,
        """
        def engine(rank, meet):
            pt.set_group_rank("dp", rank)
            new = 256 if rank == 0 else 4096
            for step in range(24):
                with chunk(step, new, name=f"replica{rank}-"):
                    with pt.span("attention"):
                        sleep(new / 80)
                    meet("ep:0")
        on_ranks(2, engine)
    """,
    )
    cause = top_cause(run)
    assert (cause["cause"], cause["ranks"]) == ("uneven_load", [1])
    assert cause["ms"] == pytest.approx(23 * (4096 - 256) / 80, rel=0.2)
    (calls,) = run.report()["collectives"]
    assert calls["calls"] == 24 and calls["transfer_ms"] < calls["wait_ms"] / 5


def test_every_stall_is_on_record_however_few_chunks_are_sampled(work):
    run = run_job(
        work,
        """
        for step in range(200):
            with chunk(step), pt.span("moe"):
                sleep(400 if step % 40 == 17 else 3)
    """,
        PREFILL_TRACE_SAMPLE=0.1,
    )
    stalls = [chunk["step"] for chunk in run.report()["slow_chunks"] if chunk["ms"] >= 400]
    assert sorted(stalls) == [17, 57, 97, 137, 177] and len(run.all("chunk.total")) < 40
    assert len(run.all("trace.chunk")) == 200 and top_cause(run)["cause"] == "slow_chunk"


def test_the_first_error_is_named_and_not_the_timeout_that_followed(work):
    run = run_job(
        work,
        """
        import contextlib
        def engine(rank, meet):
            with contextlib.suppress(MemoryError, TimeoutError):
                for step in range(3):
                    with chunk(step), pt.span("layer", layer=5):
                        with pt.span("moe"):
                            if (rank, step) == (1, 2):
                                raise MemoryError
                        if step < 2:
                            meet()
                        else:
                            with pt.span("collective.all_reduce", group="tp"):
                                raise TimeoutError
        on_ranks(2, engine)
    """,
    )
    cause = run.report()["causes"][0]
    assert [cause[key] for key in ("cause", "ranks", "phase", "layer", "step")] == [
        "failure",
        [1],
        "moe",
        5,
        2,
    ]


def test_allocator_retries_explain_the_stalls_that_they_fall_in(work):
    run = run_job(
        work,
        """
        from types import SimpleNamespace
        stats = {"num_alloc_retries": 7}
        sys.modules["torch.cuda"] = SimpleNamespace(
            is_initialized=lambda: True, memory_stats_as_nested_dict=lambda: stats
        )
        for step in range(36):
            with chunk(step), pt.span("moe"):
                sleep(10)
                if step % 12 == 5:
                    stats["num_alloc_retries"] += 1
                    timed(lambda: sleep(300))
    """,
    )
    assert [step for step, count in enumerate(run.column("trace.chunk", "alloc_retries")) if count] == [
        5,
        17,
        29,
    ]
    cause = top_cause(run)
    assert cause["cause"] == "allocator" and cause["ms"] == pytest.approx(stopwatch_ms(run), rel=0.2)


def test_a_failing_counter_costs_one_warning_and_no_chunk(work):
    run = run_job(
        work,
        """
        from types import SimpleNamespace
        sys.modules["torch.cuda"] = SimpleNamespace(
            is_initialized=lambda: True, memory_stats_as_nested_dict=lambda: 1 / 0
        )
        for step in range(3):
            with chunk(step):
                pass
    """,
    )
    assert sum("ZeroDivisionError" in line for line in run.warnings) == 1
    assert len(run.all("chunk.total")) == len(run.all("trace.chunk")) == 3


def test_a_smaller_token_budget_fails_the_gate_although_no_chunk_is_slower(work):
    serve = """
        for number, length in enumerate([16, 1024, 32] * 6):
            for prefix in range(0, length, {budget}):
                new = min({budget}, length - prefix)
                with pt.chunk([(number, prefix, new)]), pt.span("attention"):
                    sleep(20 + new / 100)
    """
    base, new = (run_job(work, serve.format(budget=budget)).folder for budget in (1024, 128))
    done = command("prefill-trace", "diff", base, new, "--fail-over=20", "--json", status=1)
    workload = json.loads(done.stdout)["workload"]
    assert workload["verdict"] == "slower" and "the workload" in done.stderr
    assert workload["base"]["computed_tokens"] == workload["new"]["computed_tokens"] == 6 * 1072
