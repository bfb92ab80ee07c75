"""The HTML report in real Chromium."""

from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from bench.simulated_host import SimulatedHost
from runner.model.job import Job
from runner.store.directory import RunDirectory
from tests.report.runs import curve, host, stored
from tests.support import require_program, tailwall

pytestmark = pytest.mark.slow
MARKUP = """</script><img src=//x.invalid/a onerror="document.title='ran'"><b>b</b>'&amp;{{7*7}}"""
ALL_DRAWN = "() => [...document.querySelectorAll('.plot')].every(p => p.querySelector('.trace'))"


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a file, and fails the test on any error or any request but that for the file."""
    complaints, pages = [], []

    def visit(file, **look):
        page = browser.new_page(**look)
        pages.append(page)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda r: r.url == file.as_uri() or complaints.append(r.url))
        page.route("http*://**", lambda route: route.abort())
        page.goto(file.as_uri())
        page.wait_for_function(ALL_DRAWN, timeout=120_000)
        return page

    yield visit
    for page in pages:
        page.close()
    assert complaints == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    RunDirectory.create_from(
        folder / "run",
        SimulatedHost(knee=0.95, slope=5, repeat_noise=0.002, round_noise=0.002).sweep(
            1, repeats=3
        ),
    )
    tailwall("report", folder / "run", "--html", folder / "page.html", "--aws-curve")
    return folder / "page.html"


def test_it_opens_with_the_answer_and_draws_every_chart(visit, report):
    page = visit(report)

    assert page.locator("h2").first.inner_text().startswith("180 sandboxes fit with a flat tail")
    stats = page.locator(".stats dd").all_inner_texts()
    assert stats[:4] == ["180", "A unpinned", "CPU", "180 to 200"]
    assert stats[4].startswith("$")
    assert page.locator(".plot").count() == 7
    inflation = page.locator(".plot").first
    assert inflation.locator(".point").count() == inflation.locator(".errorbar").count() == 9
    assert "wall: 180 to 200 sandboxes" in inflation.text_content()
    assert page.locator(".node").count() == 3
    assert page.locator(".node .tile.used").count() == 192
    assert "published by AWS, not measured here" in page.locator("main").inner_text()


def test_it_fits_a_phone_and_follows_the_colour_scheme(visit, report):
    page = visit(report, viewport={"width": 360, "height": 700}, color_scheme="dark")
    brightness = """([selector, property]) => +getComputedStyle(document.querySelector(selector))
        [property].match(/\\d+/)[0]"""

    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate(brightness, ["body", "backgroundColor"]) < 50
    dark_ticks = page.evaluate(brightness, [".xtick text", "fill"])
    page.emulate_media(color_scheme="light")
    page.wait_for_function(f"() => ({brightness})(['.xtick text', 'fill']) < {dark_ticks}")
    assert page.evaluate(brightness, ["body", "backgroundColor"]) > 200


def test_a_phone_shows_every_verdict_and_breaks_no_flag(visit, report):
    page = visit(report, viewport={"width": 360, "height": 700})
    edges = page.locator(".tag").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().right)"
    )
    lines = page.locator(".flag").evaluate_all("all => all.map(e => e.getClientRects().length)")

    assert len(edges) == 9 and max(edges) < 360
    assert set(lines) == {1}


def test_a_limit_is_named_in_the_legend_where_no_line_crosses_it(visit, report):
    chart = visit(report).locator(".chart").first

    assert chart.locator(".legend").inner_text() == "limit 1.1"
    assert "limit" not in chart.locator(".plot").text_content()


def test_it_prints_whole_and_dark_on_light(visit, report):
    page = visit(report, color_scheme="dark")

    assert page.pdf().startswith(b"%PDF")
    assert page.locator("details[open]").count() == page.locator("details").count() == 1
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(27, 34, 48)"


def test_names_full_of_markup_are_shown_as_text(visit, tmp_path):
    job = Job(workload="command", params={"command": MARKUP})
    parts = [
        replace(
            p, info=p.info.model_copy(update={"cell": p.info.cell.model_copy(update={"job": job})})
        )
        for p in curve()
    ]
    run = stored(tmp_path / "run", host(MARKUP, parts), host("plain", parts), command=MARKUP)
    tailwall("report", run, "--html", "report.html")
    tailwall("compare", run, f"{run}", "--html", "compare.html")

    for name in ("compare.html", "report.html"):
        page = visit(tmp_path / name)
        assert page.locator("img, b").count() == 0
        assert page.title() != "ran"
        assert MARKUP in page.locator("main").inner_text()
    assert MARKUP in page.locator(".legend").first.inner_text()
    page.evaluate(
        "Plotly.Fx.hover(document.querySelector('.plot'), [{curveNumber: 0, pointNumber: 1}])"
    )
    assert MARKUP in page.locator(".hovertext").first.text_content()
