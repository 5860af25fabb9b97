import pytest
from recorded import HOSTILE, need, record
from support import command

CLIPPED_LABELS = """[...document.querySelectorAll("svg text")].filter(text => {
    const own = text.getBoundingClientRect(), frame = text.closest("svg").getBoundingClientRect();
    return own.width > 0 && (own.left < frame.left - 1 || own.right > frame.right + 1);
}).map(text => text.textContent)"""


@pytest.mark.parametrize("kind", ["report", "diff"])
def test_a_page_draws_its_charts_offline_and_names_stay_text(work, kind):
    # Imported here, so that this file can be collected, and skipped, where it is not installed.
    from playwright.sync_api import sync_playwright

    browser_path, file, folder = need("chromium"), work.folder / "page.html", record(work)
    if kind == "report":
        command("prefill-trace", "export", folder, "--format", "html", "-o", file)
    else:
        command("prefill-trace", "diff", folder, record(work, "again"), "--html", file)
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=browser_path, args=quiet).new_page()
        events = []
        for event in "request", "dialog", "pageerror", "console":
            page.on(event, lambda happening: events.append(happening))
        page.goto(file.as_uri())

        assert [getattr(event, "url", event) for event in events] == [file.as_uri()]
        assert page.locator("script, img").count() == 0
        assert HOSTILE in page.locator("td").all_inner_texts()
        assert page.locator("li").first.is_visible()
        for title, shape, least in (
            ("by phase", "rect", 5),
            ("prefix", "circle", 8),
            ("layer and rank", "rect", 12),
        ):
            chart = page.locator("figure", has=page.locator("h2", has_text=title)).first.locator("svg")
            assert chart.bounding_box()["width"] > 800 and chart.locator(shape).count() >= least, title
        assert page.evaluate(CLIPPED_LABELS) == []
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
