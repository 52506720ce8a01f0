"""The page, in Chromium."""

import pytest
from browser import open_chromium_page
from handmade import make_fixed_population
from run_directories import UNSAFE_NAMES, write_run

from lipo_rllib import report
from lipo_rllib.figures.style import create_figure
from lipo_rllib.report.html_report import CaptionedFigure, Diagnosis, Report, Section
from lipo_rllib.storage.run_directory import RunDirectory

PHONE_WIDTH = 390


@pytest.fixture(scope="module")
def page():
    with open_chromium_page() as page:
        yield page


def open_report(page, loaded_report):
    """Opens the page at a phone's width. It must load every image, with no request and no error."""
    loaded_report.save()
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda error: errors.append(error))
    page.goto((loaded_report.directory.path / "report.html").as_uri())
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    assert errors == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (1200, PHONE_WIDTH):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_users_names_stay_text(page, tmp_path):
    name = "<b onclick=x>=1+1 {{ 7 * 7 }}"
    population = make_fixed_population(
        "run_directories:UnsafeNamesEnv", [0, 1], picture="</dd><script>alert(1)</script>"
    )
    open_report(page, report.load(write_run(tmp_path / name, population)))
    assert page.inner_text("h1") == name
    assert page.inner_text(".headline") == "2 members found all 2 solutions."
    assert page.locator("td").nth(5).inner_text() == f"{UNSAFE_NAMES[0]} (100%)"
    assert "<script>alert(1)</script>" in page.inner_text("dl")
    assert page.locator("code").first.inner_text() == "lipo evaluate RUN --with OTHER"
    assert page.locator("script, [onclick], [onerror]").count() == 0
    assert (page.locator(".figures img").count(), page.locator(".animations img").count()) == (4, 4)


def test_on_a_phone_figures_stay_legible_and_tables_keep_their_first_column(page, tmp_path):
    plates = [
        CaptionedFigure("wide", create_figure(9.8, 2), "Wide", ""),
        CaptionedFigure(
            "switching", create_figure(9.8, 2), "Switching", "", narrow_figure=create_figure(3.3, 6.6)
        ),
    ]
    table = [["method", "env_config.api_key", *map(str, range(20))], ["lipo", "SECRET123", *["10.00"] * 20]]
    sections = [Section("Comparison", figures=plates, table=table)]
    open_report(page, Report(RunDirectory(tmp_path), [], Diagnosis("Headline"), sections))
    assert page.locator("#wide").bounding_box()["width"] >= 980  # so 6 points are at least 8 pixels
    page.wait_for_function("() => document.getElementById('switching').height > 600")
    assert 330 <= page.locator("#switching").bounding_box()["width"] <= PHONE_WIDTH

    first_cell = page.locator("td").first
    left = first_cell.bounding_box()["x"]
    assert page.evaluate("document.querySelector('.table').scrollLeft = 300") == 300
    assert first_cell.bounding_box()["x"] == left
    assert page.locator("td").nth(1).bounding_box()["x"] < 0
    assert page.locator("td").nth(1).inner_text() == "<redacted>"
