"""The parts of the HTML report that come from a backtest."""

from datetime import UTC, datetime
from xml.etree.ElementTree import Element

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.core.time_format import DAY, HOUR
from clicktide.evaluation.auxiliary_models import NmfEvaluation, RankerEvaluation
from clicktide.evaluation.backtest import Backtest, BacktestResult
from clicktide.evaluation.comparison import ONLINE_MODEL_INDEX
from clicktide.evaluation.grouped_sums import get_loss, get_predicted_clicks
from clicktide.metrics.classification import compute_baseline_loss
from clicktide.reports.charts import Axis, create_line_chart
from clicktide.reports.evaluation_tables import MODEL_AGE_TITLE, MODEL_RESULT_HEADERS, format_model_result_rows
from clicktide.reports.html import create_note, create_row, create_section, create_table

_MAX_GROUPS = 15
_MAX_POPULAR_ITEMS = 8
_MAX_SIMILAR_ITEMS = 4
_MAX_CHART_POINTS = 48
_MIN_CLICKS_PER_POINT = 200
_TICK_STEP_SECONDS = (60, 300, 900, HOUR, 3 * HOUR, 12 * HOUR)
_MAX_TIME_TICKS = 7
_Z_SCORE_95 = 1.96


def format_headline_metrics(sums_by_step: pl.DataFrame, objective_name: str) -> dict[str, str]:
    """Return the online model's overall metrics by label, from the frame of `Backtest.sums_by_step`."""
    metrics = {"impressions scored": f"{sums_by_step['impressions'].sum():,}"}
    if len(sums_by_step) and sums_by_step["clicks"].sum():
        totals = sums_by_step.sum()
        click_rate = (totals["clicks"] / totals["impressions"])[0]
        metrics[f"{objective_name} rate"] = f"{click_rate:.2%}"
        metrics["less loss than a constant prediction"] = f"{1 - _compute_ne(totals, ONLINE_MODEL_INDEX)[0]:.1%}"
        metrics["predicted / actual"] = f"{_compute_calibration(totals, ONLINE_MODEL_INDEX)[0]:.3f}"
    return metrics


def create_comparison_section(result: BacktestResult) -> Element:
    """Return the section with the table of the models of `result`, and the chart of loss by model age."""
    age_seconds, excess_percent = np.array(result.by_age).T
    unit_name, unit_seconds = ("hours", HOUR) if result.batch_every > HOUR else ("minutes", 60)
    chart = create_line_chart(
        MODEL_AGE_TITLE,
        Axis(f"{unit_name} since publication", included_values=[0]),
        Axis("loss above the online model", "{:g}%".format, included_values=[0]),
        {"": (age_seconds / unit_seconds, excess_percent)},
    )
    description = create_note(
        f"{result.evaluated_count:,} impressions from {result.evaluated_from} on, each scored as it would have been "
        "served. NE is the log loss divided by that of a constant prediction, so lower is better. "
        "The ± values are 95% confidence intervals."
    )
    results_table = create_table(MODEL_RESULT_HEADERS, format_model_result_rows(result))
    return create_section("Backtest", description, results_table, create_row(chart.to_figure()))


def create_time_series_section(backtest: Backtest, sums_by_step: pl.DataFrame) -> Element:
    """Return the section that charts each model of `backtest` over time. `sums_by_step` must not be empty."""
    sums = _merge_steps(sums_by_step)
    seconds = backtest.start_second + (sums["key"].to_numpy() + 0.5) * backtest.step_seconds
    ne_series = {}
    calibration_series = {}
    for index, model in enumerate(backtest.models):
        ne_series[model.name] = (seconds, _compute_ne(sums, index))
        calibration_series[model.name] = (seconds, _compute_calibration(sums, index))

    time_axis = _create_time_axis(backtest)
    loss_chart = create_line_chart("Loss", time_axis, Axis("NE"), ne_series)
    calibration_axis = Axis("predicted / actual", included_values=[0.9, 1.1])
    calibration_chart = create_line_chart("Calibration", time_axis, calibration_axis, calibration_series)
    calibration_chart.draw_reference_line(1)
    return create_section("Over time", create_row(loss_chart.to_figure(), calibration_chart.to_figure()))


def create_group_section(backtest: Backtest, group_names: dict[int, str]) -> Element:
    """Return the section with the online model's metrics for the most frequent values of the group column.

    `backtest` must have run with a group column, and `group_names` has the name of each of that column's hashes.
    """
    assert backtest.group_calibration
    group_column = backtest.config.group_column or ""
    sums_by_group = backtest.sums_by_group.to_frame()
    sums = sums_by_group.sort("impressions", "key", descending=True).head(_MAX_GROUPS)
    totals = backtest.group_calibration.compute_totals(sums["key"].to_list())
    entropies = _compute_ne(sums, ONLINE_MODEL_INDEX)
    rows = []
    for index, (key, impression_count) in enumerate(sums["key", "impressions"].rows()):
        click_count, predicted_clicks = totals[index]
        cells = [
            group_names[key] or "(empty)",
            f"{impression_count:,}",
            f"{click_count / impression_count:.2%}",
            f"{predicted_clicks / impression_count:.2%}",
            "",
            "" if np.isnan(entropies[index]) else f"{entropies[index]:.3f}",
        ]
        if click_count:
            margin = _Z_SCORE_95 * predicted_clicks / click_count**1.5  # for a Poisson click count
            cells[-2] = f"{predicted_clicks / click_count:.2f} ± {margin:.2f}"
        rows.append(cells)
    headers = [group_column, "Impressions", "Actual rate", "Predicted rate", "Predicted / actual", "NE"]
    description = create_note(
        f"The online model, on the {len(sums)} most frequent of {len(sums_by_group):,} values. The rates compare the "
        "served probability with all clicks, including those after the window. NE uses the clicks inside it."
    )
    return create_section(f"By {group_column}", description, create_table(headers, rows))


def create_ranking_section(evaluation: RankerEvaluation) -> Element:
    """Return the section with the NDCG of each order of `evaluation`."""
    rows = [
        [order_name, f"{slate_count:,}", f"{ndcg:.4f}"]
        for order_name, (slate_count, ndcg) in evaluation.summarize_orders().items()
    ]
    description = create_note(
        "NDCG of the slates with a click, each ranked before it was learned. Higher is better. Position bias favors "
        "the logged order, and any model that uses the position. The ranker is served without its position bias."
    )
    return create_section("Ranking quality", description, create_table(["Order", "Slates", "NDCG@10"], rows))


def create_convergence_section(evaluation: NmfEvaluation, backtest: Backtest) -> Element:
    """Return the section that charts `evaluation.errors`, which must not be empty, over the time of `backtest`."""
    seconds, errors = np.array(evaluation.errors).T
    error_axis = Axis("relative error", included_values=[0, 1])
    chart = create_line_chart("Reconstruction error", _create_time_axis(backtest), error_axis, {"": (seconds, errors)})
    return create_section(
        "NMF convergence", create_note("The error levels off when the factors converge."), create_row(chart.to_figure())
    )


def create_similarity_section(evaluation: NmfEvaluation) -> Element:
    """Return the section that lists the nearest neighbors of the most clicked items in the NMF of `evaluation`."""
    model = evaluation.learner.export_model()
    popular_indices = np.argsort(-np.bincount(model.item_indices), kind="stable")[:_MAX_POPULAR_ITEMS]
    rows = []
    for index in popular_indices:
        name = model.item_names[index]
        neighbors = model.find_similar_items(name, _MAX_SIMILAR_ITEMS)
        rows.append([name, ", ".join(f"{neighbor['item']} ({neighbor['score']:.2f})" for neighbor in neighbors)])
    return create_section(
        "Similar campaigns", create_table(["Most clicked", "Most similar (cosine)"], rows, is_text=True)
    )


def _compute_ne(sums: pl.DataFrame, model_index: int) -> Array:
    """Return the model's normalized entropy for each row of `sums`, or NaN where the click rate is 0 or 1."""
    click_rates = (sums["clicks"] / sums["impressions"]).fill_nan(0).to_numpy()
    click_rates = np.where((click_rates > 0) & (click_rates < 1), click_rates, np.nan)
    return (get_loss(sums, model_index) / sums["impressions"]).to_numpy() / compute_baseline_loss(click_rates)


def _compute_calibration(sums: pl.DataFrame, model_index: int) -> Array:
    return (get_predicted_clicks(sums, model_index) / sums["clicks"]).to_numpy()


def _merge_steps(sums_by_step: pl.DataFrame) -> pl.DataFrame:
    """Merge consecutive steps until each has enough clicks to limit its noise. `key` becomes the mean step number."""
    click_count = int(sums_by_step["clicks"].sum())
    clicks_per_point = max(_MIN_CLICKS_PER_POINT, click_count // _MAX_CHART_POINTS)
    last_point_index = max(click_count // clicks_per_point - 1, 0)
    point_index = (pl.col("clicks").cum_sum() // clicks_per_point).clip(upper_bound=last_point_index)
    points = sums_by_step.group_by(point_index.alias("point_index"), maintain_order=True)
    return points.agg(pl.col("key").mean(), pl.exclude("key").sum())


def _create_time_axis(backtest: Backtest) -> Axis:
    step = _choose_tick_step(backtest.end_second - backtest.start_second)
    alignment = min(step, DAY)
    ticks = range(backtest.start_second // alignment * alignment, backtest.end_second + 1, step)
    time_format = "%b %d" if step >= DAY else "%H:%M"
    return Axis("UTC", lambda second: datetime.fromtimestamp(second, UTC).strftime(time_format), ticks)


def _choose_tick_step(duration: int) -> int:
    for step in _TICK_STEP_SECONDS:
        if duration < _MAX_TIME_TICKS * step:
            return step
    return DAY * (duration // DAY // (_MAX_TIME_TICKS - 1) + 1)
