def test_threads_keep_their_own_chunks_and_can_join_another(work):
    run = work.run("""
        from threading import Barrier, Thread
        both_open = Barrier(2)
        def own(new):
            with pt.chunk([("A", 0, new)]):
                both_open.wait(), pt.note("own", new=new), both_open.wait()
        def worker(handle):
            pt.note("not_joined")
            with handle.join(), pt.span("joined"):
                pass
        with pt.chunk(REQUEST), pt.span("outer"):
            threads = [Thread(target=own, args=[2]), Thread(target=own, args=[3])]
            threads.append(Thread(target=worker, args=[pt.current_chunk()]))
            [thread.start() for thread in threads], [thread.join() for thread in threads]
    """)
    new_tokens = {row["step"]: row["members"][0]["new_tokens"] for row in run.all("chunk.begin")}
    assert sorted((row["new"], new_tokens[row["step"]]) for row in run.all("own")) == [(2, 2), (3, 3)]
    assert run.parents("joined") == ["outer"] and not run.all("not_joined")


def test_asyncio_tasks_keep_their_own_parents(work):
    run = work.run("""
        import asyncio
        @pt.trace_execution
        async def task(layer):
            with pt.span("inner", layer=layer):
                await asyncio.sleep(0)
                pt.note("leaf", expected=layer)
                await asyncio.sleep(0)
        async def main():
            with pt.chunk(REQUEST):
                await asyncio.gather(task(0), task(1))
        asyncio.run(main())
    """)
    assert run.column("leaf", "layer") == run.column("leaf", "expected") == [0, 1]
    assert run.parents("task") == ["chunk.total"] * 2 and run.column("inner", "parent") == run.column(
        "task", "event"
    )


def test_a_suspended_generator_is_nobodys_parent_and_resumes_under_its_own_span(work):
    run = work.run("""
        import contextlib
        @pt.trace_execution
        def helper():
            pt.note("in_helper")
        def generator():
            with pt.span("generator"):
                for _ in range(3):
                    helper()
                    yield
        @contextlib.contextmanager
        def managed():
            with pt.span("managed"):
                yield
        with pt.chunk(REQUEST):
            running = generator()
            next(running), pt.note("between")
            with pt.span("caller"):
                next(running), pt.note("between")
            with managed():
                pt.note("between")
            running.close(), pt.note("between")
    """)
    assert run.parents("between") == ["chunk.total", "caller", "managed", "chunk.total"]
    assert (run.parents("helper"), run.parents("in_helper")) == (["generator"] * 2, ["helper"] * 2)
    assert "failed" not in run.one("generator")


def test_closed_spans_are_not_kept(work):
    work.run("""
        with pt.chunk(REQUEST):
            previous = pt.span("s").__enter__()
            first = previous
            for _ in range(1000):
                following = pt.span("s").__enter__()
                previous.__exit__(None, None, None)
                previous = following
            previous.__exit__(None, None, None)
            assert sys.getrefcount(first) == 2
    """)
