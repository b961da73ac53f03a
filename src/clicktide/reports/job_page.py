"""The HTML report on a pipeline: its backtest, its click delays, and the ledger and versions of its job."""

import time
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import ClicktideError
from clicktide.core.time_format import DAY, HOUR, format_duration, format_time
from clicktide.evaluation.backtest import BacktestConfig, run_backtest
from clicktide.evaluation.delays import DelayReport, measure_delays
from clicktide.registry.manifest import Manifest
from clicktide.registry.model_registry import ModelRegistry
from clicktide.reports.backtest_sections import (
    create_comparison_section,
    create_convergence_section,
    create_group_section,
    create_ranking_section,
    create_similarity_section,
    create_time_series_section,
    format_headline_metrics,
)
from clicktide.reports.charts import Axis, create_line_chart
from clicktide.reports.evaluation_tables import WINDOW_HEADERS, format_conclusion, format_window_rows
from clicktide.reports.html import (
    create_element,
    create_note,
    create_row,
    create_section,
    create_table,
    create_tiles,
    write_page,
)
from clicktide.reports.job_tables import VERSION_HEADERS, format_ledger_rows, format_version_rows

_MAX_VERSIONS = 10
_DELAY_TICK_SECONDS = (1, 10, 60, 600, HOUR, 6 * HOUR, DAY, 7 * DAY)
_MIN_PLOTTED_DELAY_SECONDS = 0.001  # the axis is logarithmic


def write_job_page(pipeline: PipelineConfig, config: BacktestConfig, path: Path) -> None:
    """Measure the delays of `pipeline`, run a backtest with `config`, and write the report to `path`.

    If the logs have too few clicks to compare the models, the report says so in place of the comparison.

    Raises:
        InputError: A log cannot be used, or no click matches an impression.
        StorageError: The pipeline's model directory cannot be read.

    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> write_job_page(pipeline, BacktestConfig(pipeline.get_objective("click"), batch_rows=0), Path("report.html"))
    >>> "<h2>Backtest</h2>" in Path("report.html").read_text()
    True
    """
    delays = measure_delays(pipeline, config.objective)
    backtest, group_names = run_backtest(pipeline, config)
    manifest = ModelRegistry(Path(pipeline.models)).load_manifest()
    sums_by_step = backtest.sums_by_step.to_frame()

    sections = []
    try:
        result = backtest.get_result()
    except ClicktideError as error:
        conclusion = str(error)
    else:
        conclusion = format_conclusion(result)
        sections.append(create_comparison_section(result))
    if len(sums_by_step):
        sections.append(create_time_series_section(backtest, sums_by_step))
        if config.group_column:
            sections.append(create_group_section(backtest, group_names))
    sections.append(_create_delay_section(delays))
    if backtest.ranker:
        sections.append(create_ranking_section(backtest.ranker))
    if backtest.nmf and backtest.nmf.errors:
        sections.append(create_convergence_section(backtest.nmf, backtest))
        sections.append(create_similarity_section(backtest.nmf))
    sections += _create_job_sections(manifest, config.objective.name)

    headline_metrics = format_headline_metrics(sums_by_step, config.objective.name)
    headline_metrics["of clicks arrive inside the window"] = f"{delays.current.coverage:.1%}"
    time_range = f"{format_time(backtest.start_second)} to {format_time(backtest.end_second)}"
    write_page(
        path,
        f"Click prediction: {Path(pipeline.file).stem}",
        create_note(f"Logs from {time_range}. Generated at {format_time(time.time())}."),
        create_element("p", conclusion, class_="lead"),
        create_tiles(headline_metrics),
        *sections,
    )


def _create_delay_section(delays: DelayReport) -> Element:
    seconds, fractions = np.array(delays.curve).T
    log_seconds = np.log(seconds.clip(_MIN_PLOTTED_DELAY_SECONDS))
    ticks = np.log(_DELAY_TICK_SECONDS).tolist()
    x_axis = Axis("time since the impression", lambda value: format_duration(np.exp(value)), ticks)
    y_axis = Axis("cumulative clicks", "{:.0%}".format, included_values=[0, 1])
    chart = create_line_chart("Clicks by delay", x_axis, y_axis, {"": (log_seconds, fractions)})
    description = create_note(f"{delays.matched_count:,} of {delays.click_count:,} clicks match an impression.")
    return create_section(
        "Click delays",
        description,
        create_row(chart.to_figure(), create_table(WINDOW_HEADERS, format_window_rows(delays))),
    )


def _create_job_sections(manifest: Manifest, objective_name: str) -> list[Element]:
    if not manifest.versions:
        return [
            create_section(
                "Ledger and model versions", create_note("No model is published yet. `clicktide run` trains one.")
            )
        ]
    latest = manifest.versions[0].metadata
    ledger = latest.objectives.get(objective_name, latest).ledger  # the click's ledger is at the top level
    description = create_note(f"Row counts by log and outcome, as of version {latest.version}.")
    return [
        create_section("Ledger", description, create_table(["", *ledger], format_ledger_rows(ledger))),
        create_section("Model versions", create_table(VERSION_HEADERS, format_version_rows(manifest)[:_MAX_VERSIONS])),
    ]
