"""Render the HTML pages in Chromium."""

import os
import shutil

import numpy as np
import polars as pl
import pytest
from selenium import webdriver

from clicktide import Study
from support import generate_all_models_input, run_cli

TEXT_WITH_MARKUP = "</td><script>document.title='run'</script><img src=x onerror=alert(1)> 広告"
# Returns whether each chart has data and draws only inside its bounds, and whether the page fits the window's width.
LAYOUT_SCRIPT = """
const isInside = (svg, child) => {
    const outer = svg.getBoundingClientRect();
    const inner = child.getBoundingClientRect();
    return inner.left >= outer.left - 1 && inner.right <= outer.right + 1
        && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
};
const isValidChart = svg => svg.querySelector('polyline, polygon, circle') !== null
    && [...svg.children].every(child => isInside(svg, child));
return [[...document.querySelectorAll('svg')].map(isValidChart), document.documentElement.scrollWidth <= innerWidth];
"""

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or pytest.fail("Chromium is missing: run scripts/setup")
    options.add_argument("--headless")
    options.add_argument("--disable-dev-shm-usage")
    if os.getuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def open_and_check_page(browser, path, chart_count):
    """Assert that the page is self-contained and laid out correctly, and return its section headings and its text."""
    for width in (500, 1200):
        browser.set_window_size(width, 900)
        browser.get(path.as_uri())
        chart_validity, is_within_window = browser.execute_script(LAYOUT_SCRIPT)
        assert chart_validity == [True] * chart_count
        assert is_within_window
    assert not browser.find_elements("css selector", "script, img, link, iframe, [src], [href]")
    assert not browser.get_log("browser")
    text = browser.find_element("tag name", "body").text
    assert not {"nan", "inf", "None", "nan%"} & set(text.split())
    return [heading.text for heading in browser.find_elements("tag name", "h2")], text


def test_report_has_every_section_and_escapes_log_values(browser, job):
    settings, (impressions, clicks) = generate_all_models_input()
    most_clicked_brand = impressions.join(clicks, on="id")["brand"].mode()[0]
    brands = pl.col("brand").cast(str).replace([str(most_clicked_brand), "1"], TEXT_WITH_MARKUP)
    metadata = job.set(**settings).write_logs(impressions.with_columns(brands), clicks).run()
    output_path = job.directory / "report.html"
    run_cli("report", job.file, "--out", output_path, "--batch-rows", 8000, check=True)

    headings, text = open_and_check_page(browser, output_path, chart_count=5)
    assert headings == [
        "Backtest",
        "Over time",
        "By brand",
        "Click delays",
        "Ranking quality",
        "NMF convergence",
        "Similar campaigns",
        "Ledger",
        "Model versions",
    ]
    assert text.count(TEXT_WITH_MARKUP) >= 2
    assert f"{metadata.ledger['clicks']['joined']:,}" in text
    # A row of the ranking table is the order's name, the slate count and the NDCG.
    ndcg_by_order = {line.rsplit(" ", 2)[0]: line.split()[-1] for line in text.splitlines() if line}
    ranker_ndcg = float(ndcg_by_order["Ranker"])
    assert ranker_ndcg > float(ndcg_by_order["Random"]) + 0.05
    assert ranker_ndcg < float(ndcg_by_order["Ranker with position bias"])


def test_report_explains_missing_sections_for_short_logs_and_no_model(browser, job, logs):
    impressions, clicks = logs
    job.write_logs(impressions.head(100), clicks.head(5))
    output_path = job.directory / "report.html"
    run_cli("report", job.file, "--out", output_path, check=True)
    _, text = open_and_check_page(browser, output_path, chart_count=1)
    assert "too few clicks" in text
    assert "No model is published yet" in text


def test_study_page_has_every_section_and_escapes_parameter_names(browser, tmp_path):
    bounds = {"like": (0, 2), TEXT_WITH_MARKUP: (0, 1)}
    study = Study.create(tmp_path / "study.json", bounds, weights={"ctr": 1, "like": 1})
    for like, other in np.random.default_rng(0).random((12, 2)):
        params = {"like": 2 * like, TEXT_WITH_MARKUP: other}
        study.record(params, metrics={"ctr": (-like - other, 0.1), "like": (9 * like, 1)})
    study.suggest(1)
    output_path = tmp_path / "study.html"
    run_cli("tune", "report", study.path, "--out", output_path, check=True)

    headings, text = open_and_check_page(browser, output_path, chart_count=4)
    assert headings == ["Response surface", "Trade-offs", "Arms"]
    assert f"Recommended: like = {study.best()['like']:g}, {TEXT_WITH_MARKUP} =" in text
    assert "running" in text
