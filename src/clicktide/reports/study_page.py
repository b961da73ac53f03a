"""The HTML report of a study: the recommendation, the response surface, and the trade-offs between metrics."""

from itertools import combinations
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from clicktide.core.arrays import Array
from clicktide.experiments.recommendation import Recommendation, compute_recommendation
from clicktide.experiments.study import Study
from clicktide.experiments.study_file import REWARD, StudyFile, require_results
from clicktide.experiments.surrogate import GUARDRAIL_CONFIDENCE, SurrogateModel, limit_blas_threads
from clicktide.reports.charts import COLORS, Axis, Chart
from clicktide.reports.html import (
    create_element,
    create_note,
    create_row,
    create_section,
    create_table,
    create_tiles,
    write_page,
)

_MAX_PAIR_CHARTS = 6
_SLICE_POINT_COUNT = 41
_SLICE_SAMPLE_COUNT = 2400
_CREDIBLE_QUANTILES = (0.025, 0.975)
_HEATMAP_CELLS_PER_AXIS = 24
_TRADE_OFF_POINT_COUNT = 500
_PAIR_CHART_SAMPLE_COUNT = 960

_EXPECTED_COLOR, _OBSERVED_COLOR, _RECOMMENDED_COLOR = COLORS[:3]
_UNSAFE_COLOR = "#c5ccd6"
_SMALL_DOT_RADIUS = 2
_LARGE_DOT_RADIUS = 6

# The HSL color of a heatmap cell. Saturation and lightness are in percent.
_HEATMAP_HUE = 212
_SAFE_SATURATION = 70
_UNSAFE_SATURATION = 4
_MAX_LIGHTNESS = 95
_LIGHTNESS_RANGE = 58


def write_study_page(study: Study, path: Path) -> None:
    """Write a self-contained HTML report of `study` to `path`. Its recommendation equals that of `Study.advise`.

    Raises:
        InvalidRequestError: The study has no result yet.
        StorageError: The file cannot be written.

    >>> write_study_page(Study("study.json"), Path("study.html"))
    >>> "Recommended: like = " in Path("study.html").read_text()
    True
    """
    study_file = study.read()
    require_results(study_file, study.path)
    with limit_blas_threads():
        surrogate, random = study.fit_surrogate(study_file)
        # The state is restored so that the charts do not depend on how many samples the recommendation draws.
        random_state = random.bit_generator.state
        recommendation = compute_recommendation(surrogate, random)
        random.bit_generator.state = random_state

    if recommendation.params:
        recommended_point = surrogate.encode_params([recommendation.params])[0]
    else:
        recommended_point = np.full(len(study_file.bounds), 0.5)
    write_page(
        path,
        f"Study: {study.path.stem}",
        *_build_summary(study_file, recommendation),
        _build_response_section(surrogate, recommended_point),
        *_build_trade_off_sections(surrogate, recommended_point, random),
        _build_arm_section(study_file),
    )


def _build_summary(study_file: StudyFile, recommendation: Recommendation) -> list[Element]:
    if recommendation.keep_control:
        headline = "Keep the control."
    else:
        assignments = ", ".join(f"{name} = {value:g}" for name, value in recommendation.params.items())
        headline = f"Recommended: {assignments}."
    tile_values = {"results": str(len(study_file.finished_arms))}
    for name, (mean, deviation) in (recommendation.metrics | {REWARD: recommendation.reward}).items():
        unit = "%" if study_file.weights and name != REWARD else ""
        tile_values[f"{name}, ± {deviation:.2g}"] = f"{mean:+.3g}{unit}"
    return [create_element("p", headline, class_="lead"), create_tiles(tile_values)]


def _build_arm_section(study_file: StudyFile) -> Element:
    unit = "%" if study_file.weights else ""
    metric_headers = [f"{name} lift" if study_file.weights else name for name in study_file.metrics]
    rows = []
    for arm in study_file.arms:
        parameter_cells = [f"{arm.params[name]:g}" for name in study_file.bounds]
        metric_cells = [
            f"{arm.results[name].value:+.3g}{unit}" if arm.results else "running" for name in study_file.metrics
        ]
        rows.append([arm.name, *parameter_cells, *metric_cells])
    return create_section("Arms", create_table(["Arm", *study_file.bounds, *metric_headers], rows))


def _build_response_section(surrogate: SurrogateModel, recommended_point: Array) -> Element:
    dimensions = range(len(recommended_point))
    figures = [_build_slice_chart(surrogate, recommended_point, dimension) for dimension in dimensions]
    for x_dimension, y_dimension in list(combinations(dimensions, 2))[:_MAX_PAIR_CHARTS]:
        figures.append(_build_heatmap(surrogate, recommended_point, x_dimension, y_dimension))
    caption = (
        "The expected reward, with the other parameters at their recommended values. Bands are 95% credible intervals. "
        "In a heatmap, darker cells have a higher reward, and gray cells may violate a guardrail."
    )
    return create_section("Response surface", create_note(caption), create_row(*figures))


def _decode_dimension(study_file: StudyFile, points: Array, dimension: int) -> Array:
    """Return the value of the parameter with the index `dimension` at each of `points`, which are in the unit cube."""
    low, high = list(study_file.bounds.values())[dimension]
    return low + points[:, dimension] * (high - low)


def _build_slice_chart(surrogate: SurrogateModel, recommended_point: Array, dimension: int) -> Element:
    """Plot the reward along one parameter, with the others fixed at `recommended_point`."""
    points = np.tile(recommended_point, (_SLICE_POINT_COUNT, 1))
    points[:, dimension] = np.linspace(0, 1, _SLICE_POINT_COUNT)
    rewards = surrogate.sample_posterior(points, _SLICE_SAMPLE_COUNT).rewards
    intervals = np.quantile(rewards, _CREDIBLE_QUANTILES, axis=0)
    means = rewards.mean(axis=0)

    name = list(surrogate.study.bounds)[dimension]
    x_values = _decode_dimension(surrogate.study, points, dimension)
    recommended_x = _decode_dimension(surrogate.study, recommended_point[None], dimension)
    recommended_y = np.interp(recommended_x, x_values, means)
    chart = Chart(f"Reward by {name}", Axis(name), Axis("reward"), x_values, intervals)
    chart.draw_band(x_values, intervals[0], intervals[1], _EXPECTED_COLOR)
    chart.draw_line(x_values, means, _EXPECTED_COLOR)
    chart.draw_points(recommended_x, recommended_y, _RECOMMENDED_COLOR, "recommended", _LARGE_DOT_RADIUS)
    return chart.to_figure()


def _build_heatmap(surrogate: SurrogateModel, recommended_point: Array, x_dimension: int, y_dimension: int) -> Element:
    """Plot the rank of the reward over two parameters, with the others fixed at `recommended_point`."""
    cell_indices = np.indices((_HEATMAP_CELLS_PER_AXIS, _HEATMAP_CELLS_PER_AXIS)).reshape(2, -1).T
    cell_centers = np.tile(recommended_point, (len(cell_indices), 1))
    cell_centers[:, [x_dimension, y_dimension]] = (cell_indices + 0.5) / _HEATMAP_CELLS_PER_AXIS
    samples = surrogate.sample_posterior(cell_centers, _PAIR_CHART_SAMPLE_COUNT)
    relative_ranks = samples.rewards.mean(axis=0).argsort().argsort() / len(cell_centers)
    saturations = np.where(samples.safety_probabilities >= GUARDRAIL_CONFIDENCE, _SAFE_SATURATION, _UNSAFE_SATURATION)
    colors = [
        f"hsl({_HEATMAP_HUE} {saturation}% {_MAX_LIGHTNESS - _LIGHTNESS_RANGE * rank**2:.0f}%)"
        for saturation, rank in zip(saturations, relative_ranks, strict=True)
    ]

    def project_points(points: Array) -> tuple[Array, Array]:
        x_values = _decode_dimension(surrogate.study, points, x_dimension)
        y_values = _decode_dimension(surrogate.study, points, y_dimension)
        return x_values, y_values

    names = list(surrogate.study.bounds)
    x_name = names[x_dimension]
    y_name = names[y_dimension]
    corners = np.outer([0, 1], np.ones(len(recommended_point)))
    chart = Chart(f"Reward by {x_name} and {y_name}", Axis(x_name), Axis(y_name), *project_points(corners))
    chart.draw_heatmap(*project_points(cell_centers), colors)
    chart.draw_points(*project_points(surrogate.observed_points), _OBSERVED_COLOR, "tested")
    chart.draw_points(*project_points(recommended_point[None]), _RECOMMENDED_COLOR, "recommended", _LARGE_DOT_RADIUS)
    return chart.to_figure()


def _build_trade_off_sections(
    surrogate: SurrogateModel, recommended_point: Array, random: np.random.Generator
) -> list[Element]:
    """Return a section that plots pairs of metrics at random points, or no section if there is only one metric."""
    points = np.vstack([recommended_point, random.random((_TRADE_OFF_POINT_COUNT, len(recommended_point)))])
    samples = surrogate.sample_posterior(points, _PAIR_CHART_SAMPLE_COUNT)
    mean_lifts = {name: lifts.mean(axis=0) for name, lifts in samples.metrics.items()}
    is_safe = samples.safety_probabilities >= GUARDRAIL_CONFIDENCE
    figures = [
        _build_trade_off_chart(surrogate.study, mean_lifts, is_safe, x_metric, y_metric)
        for x_metric, y_metric in list(combinations(mean_lifts, 2))[:_MAX_PAIR_CHARTS]
    ]
    if not figures:
        return []
    return [
        create_section(
            "Trade-offs", create_note("Each small dot is the expected result of a random blend."), create_row(*figures)
        )
    ]


def _build_trade_off_chart(
    study_file: StudyFile, mean_lifts: dict[str, Array], is_safe: Array, x_metric: str, y_metric: str
) -> Element:
    """Plot `y_metric` against `x_metric`. The first element of each array of `mean_lifts` is the recommendation's."""
    expected_x = mean_lifts[x_metric]
    expected_y = mean_lifts[y_metric]
    measured_x = np.array([arm.results[x_metric].value for arm in study_file.finished_arms])
    measured_y = np.array([arm.results[y_metric].value for arm in study_file.finished_arms])
    chart = Chart(
        f"{y_metric} against {x_metric}",
        Axis(f"{x_metric} lift", "{:+g}%".format),
        Axis(f"{y_metric} lift", "{:+g}%".format),
        np.append(expected_x, measured_x),
        np.append(expected_y, measured_y),
    )
    unsafe_label = "" if is_safe.all() else "may violate a guardrail"
    chart.draw_points(expected_x[~is_safe], expected_y[~is_safe], _UNSAFE_COLOR, unsafe_label, _SMALL_DOT_RADIUS)
    chart.draw_points(expected_x[is_safe], expected_y[is_safe], _EXPECTED_COLOR, "expected", _SMALL_DOT_RADIUS)
    chart.draw_points(measured_x, measured_y, _OBSERVED_COLOR, "measured")
    chart.draw_points(expected_x[:1], expected_y[:1], _RECOMMENDED_COLOR, "recommended", _LARGE_DOT_RADIUS)
    return chart.to_figure()
