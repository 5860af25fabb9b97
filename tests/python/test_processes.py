import pytest
from exit_probes import assert_exits_as_if_untraced
from support import double


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_workers_each_leave_a_complete_file(work, method):
    run = work.run(f"""
        import multiprocessing
        def rank(number):
            pt.set_rank(number)
            with pt.chunk(REQUEST), pt.span("work"):
                pass
        if __name__ == "__main__":
            rank(0)
            workers = [multiprocessing.get_context({method!r}).Process(target=rank, args=[n]) for n in (1, 2)]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
    """)
    assert run.column("work", "rank") == [0, 1, 2] and run.report()["problems"] == []


def test_a_child_forked_inside_a_chunk_keeps_out_of_it(work):
    run = work.run("""
        with pt.chunk(REQUEST), pt.span("parent"):
            if os.fork() == 0:
                pt.note("inherited")
                with pt.chunk(REQUEST), pt.span("child"):
                    pass
                os._exit(7)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    """)
    assert run.column("trace.close", "written") == [2, 2] and not run.all("inherited")
    assert run.report()["problems"] == []


@pytest.fixture
def with_double(work):
    return {"LD_LIBRARY_PATH": double(work)}


def test_rows_get_cuda_ms_only_after_their_events_complete(work, with_double):
    code = """
        import glob
        from double_driver import gpu
        stream = gpu("stream")
        gpu(f"freeze {stream}")
        with pt.chunk(REQUEST, stream=stream), pt.span("kernel"):
            gpu(f"work {stream} 2500000")
        assert not pt.flush(0.1)
        files = glob.glob(os.environ["PREFILL_TRACE_DIR"] + "/*.jsonl")
        assert not any("kernel" in open(file).read() for file in files)
        gpu(f"thaw {stream}")
    """
    assert work.run(code, **with_double).one("kernel")["cuda_ms"] == pytest.approx(2.5, abs=0.001)


def test_a_span_takes_its_own_stream_then_pytorchs_current_one(work, with_double):
    # This machine may have no GPU, so these few attributes stand in for PyTorch's CUDA state.
    code = """
        from types import SimpleNamespace as Fake
        from double_driver import gpu
        parents, current, own = (gpu("stream") for _ in range(3))
        def record(expected, **given):
            with pt.span("s", expected=gpu(f"stream_id {expected}"), **given):
                pass
        with pt.chunk(REQUEST, stream=parents):
            sys.modules["torch.cuda"] = cuda = Fake(is_initialized=lambda: False)
            native = Fake(_cuda_getDevice=int, _cuda_getCurrentRawStream=lambda _: current)
            sys.modules["torch"] = Fake(_C=native)
            record(parents)
            cuda.is_initialized = lambda: True
            record(current), record(own, stream=own), record(own, stream=Fake(cuda_stream=own))
    """
    run = work.run(code, **with_double)
    assert (
        run.column("s", "stream") == run.column("s", "expected") and len(set(run.column("s", "stream"))) == 3
    )


def test_the_interpreter_exits_normally_with_daemon_threads_inside_every_sort_of_probe(work):
    assert_exits_as_if_untraced(work)
