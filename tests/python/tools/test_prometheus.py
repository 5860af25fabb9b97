import re
import subprocess

from recorded import need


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
    assert 'prefill_trace_spans_written_total{rank="0"} 100\n' in run.stdout
    assert run.stdout.count("phase=") == 16 and not re.search("[0-9a-f]{24}", run.stdout)
