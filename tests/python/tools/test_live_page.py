"""The page that a service shows, in a real browser."""

from recorded import HOSTILE, need
from services import serving

SERVE = """
def serve(name, seconds):
    note = lambda event, **more: rank or pt.request(name, event, **more)
    note("arrived"), note("queued", prompt_tokens=4096)
    for prefix in 0, 2048:
        with pt.chunk([(name, prefix, 2048)]):
            for layer in range(4):
                with pt.span("layer", layer=layer), pt.span(hostile if layer == 0 else "attention"):
                    time.sleep(seconds / 8)
    note("first_token"), note("finished")
for number in range(6):
    serve(f"r{number}", 0.3 if number == 4 else 0.004)
assert pt.flush(60)
"""
HANG = "with pt.chunk([('last', 0, 8)]), pt.span({!r}, layer=2): hang()"


def test_the_page_shows_states_and_slow_requests_to_a_browser_that_has_the_token(host, tmp_path):
    # Imported here, so that this file can be collected, and skipped, where it is not installed.
    from playwright.sync_api import sync_playwright

    browser_path = need("chromium")
    (tmp_path / "token").write_text("s3cret")
    with serving(host.traces, "--token-file", tmp_path / "token") as service, sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=browser_path, args=quiet)
        assert browser.new_context().request.get(service.url).status == 401
        page = browser.new_page(http_credentials={"username": "", "password": "s3cret"})
        events = []
        for event in "request", "dialog", "pageerror", "console":
            page.on(event, lambda happening: events.append(happening))
        assert page.goto(service.url).ok and "No rank can be shown" in page.inner_text("body")

        workers = host.start_job(2)
        for rank, (worker, last) in enumerate(zip(workers, ["collective.all_reduce", "moe"], strict=True)):
            worker.do(f"rank, hostile = {rank}, {HOSTILE!r}").do(SERVE).do(HANG.format(last))
        host.watch_until("stalled", "stalled")
        page.goto(f"{service.url}/?stall-after=1")
        page.screenshot(path=tmp_path / "page.png", full_page=True)

        def column(title, number):
            table = page.locator("section", has=page.locator("h2", has_text=title)).first
            return table.locator(f"td:nth-child({number})").all_inner_texts()

        assert "Rank 1 never arrived" in page.locator(".warning").first.inner_text()
        assert column("Run run", 2) == ["stalled", "stalled"]
        assert "INCOMPLETE" not in page.inner_text("body")
        slowest = host.ask("requests", "--request=r4")["requests"][0]["request"]
        assert slowest[:8] in column("The slowest requests", 1)
        assert HOSTILE in page.locator("td").all_inner_texts()
        assert page.locator("script, img").count() == 0 and page.locator("figure svg").count() >= 4

        workers[1].kill()
        page.get_by_role("link", name="hour").click()
        assert "rank 1 has no trace.close: it died inside moe" in page.locator(".warning").last.inner_text()
        assert page.url.endswith("/?since=1h") and page.locator("figure svg").count() >= 4
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400

        page.goto(f"{service.url}/?since=0s&stall-after=1")
        assert "There is nothing to report" in page.inner_text("body")
        assert column("Run run", 2) == ["stalled", "dead"]
        assert all(getattr(event, "url", "").startswith(service.url) for event in events), events
