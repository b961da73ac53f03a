"""Measure the distribution of click delays, and estimate the size of the windows that would cover them."""

from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct, field

from clicktide.config.objectives import Objective
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import IMPRESSIONS
from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.errors import InputError
from clicktide.core.record_batch import EventKind, RecordBatch
from clicktide.evaluation.replay import Replay, replay_logs
from clicktide.formats.raw_table import RawTable

_COVERAGE_LEVELS = (0.5, 0.9, 0.95, 0.99)
_COVERAGE_TOLERANCE = 1e-12  # for rounding errors in the distribution
_INDEX_BYTES_PER_IMPRESSION = 44  # in addition to its columns; docs/benchmarks.md has the measurement
_CURVE_SECONDS = (
    *(1, 2, 5, 10, 20, 30),
    *(60, 120, 300, 600, 1200, 1800),
    *(3600, 7200, 21_600, 43_200),
    *(86_400, 259_200, 604_800),
)
_KEY_PREFIX_BITS = 24


class WindowEstimate(Struct):
    """The coverage and the size of one window.

    Attributes:
        coverage: The fraction of the matched clicks that arrive inside the window.
        seconds: The window's length.
        impressions: The number of impressions in the window at peak traffic.
        memory_bytes: The memory that those impressions need.
    """

    coverage: float = field(name="share")
    seconds: float = field(name="seconds")
    impressions: int = field(name="impressions")
    memory_bytes: int = field(name="memory_bytes")


class DelayReport(Struct):
    """The delays of one objective, as `delays --json` prints them.

    Attributes:
        click_count: The number of distinct IDs in the click log.
        matched_count: The number of those that match an impression.
        observable_seconds: The longest delay whose frequency the logs are long enough to estimate.
        windows: The shortest windows that cover 50%, 90%, 95% and 99% of the clicks.
        current: The window that the pipeline has.
        curve: Pairs of a delay in seconds and the fraction of clicks with at most that delay.
    """

    click_count: int = field(name="clicks")
    matched_count: int = field(name="matched")
    observable_seconds: int = field(name="judged_seconds")
    windows: list[WindowEstimate] = field(name="windows")
    current: WindowEstimate = field(name="current")
    curve: list[tuple[float, float]] = field(name="curve")


class _NoFeatureEncoder:
    """A `RowEncoder` that reads no columns, so that rows have only their ID hash and their time."""

    columns: list[str] = []

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        return RecordBatch(), {}


class _ImpressionCounts(NamedTuple):
    """The number of impressions in each of the ascending `seconds`."""

    seconds: Array
    counts: Array

    def compute_peak_count(self, window_seconds: float) -> int:
        """Return the largest number of impressions in any period of `window_seconds`."""
        cumulative_counts = np.append(0, self.counts.cumsum())
        window_starts = self.seconds.searchsorted(self.seconds - window_seconds)
        return int((cumulative_counts[1:] - cumulative_counts[window_starts]).max())


def measure_delays(pipeline: PipelineConfig, objective: Objective) -> DelayReport:
    """Return the delays from each impression of `pipeline` to its first event of `objective`.

    Features are encoded only for the first impressions, to measure the memory of one row.

    Raises:
        InputError: No click matches an impression. See also `replay_logs`.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> report = measure_delays(pipeline, pipeline.get_objective("click"))
    >>> report.current.seconds, [window.coverage for window in report.windows]
    (120.0, [0.5, 0.9, 0.95, 0.99])
    """
    row_bytes = None

    def build_report(replay: Replay) -> DelayReport:
        nonlocal row_bytes
        if row_bytes is None:  # the measurement stays valid if the replay restarts
            row_bytes = _measure_row_bytes(replay.read_first_rows(IMPRESSIONS))
        return _build_delay_report(replay, objective, row_bytes)

    return replay_logs(pipeline, build_report, objectives=[objective])


def estimate_delay_distribution(delays: Array, horizons: Array, observable_seconds: float) -> tuple[Array, Array]:
    """Estimate the distribution of delays from a right-truncated sample, with the Lynden-Bell estimator.

    The slow clicks of the last impressions fall after the end of the logs. So at each delay, the estimate counts only
    the impressions that were observed for that long.

    Args:
        delays: The observed delays, in seconds.
        horizons: For each delay, the seconds from its impression to the end of the logs.
        observable_seconds: Longer delays are not corrected, because too few impressions were observed for that long.

    Returns:
        The distinct delays in ascending order, and the fraction of clicks with at most each delay.

    >>> delays, fractions = estimate_delay_distribution(np.array([1, 1, 2, 4]), np.full(4, 100), 50)
    >>> delays.tolist(), fractions.tolist()
    ([1, 2, 4], [0.5, 0.75, 1.0])
    """
    distinct_delays, counts = np.unique(delays, return_counts=True)
    truncated_counts = np.sort(horizons).searchsorted(distinct_delays) * (distinct_delays <= observable_seconds)
    at_risk_counts = counts.cumsum() - truncated_counts
    # P(delay < d | delay <= d) for each distinct delay d. The distribution at d is their product over longer delays.
    conditional_probabilities = 1 - counts / np.maximum(at_risk_counts, counts + 1)
    return distinct_delays, np.append(np.cumprod(conditional_probabilities[:0:-1])[::-1], 1)


def _measure_row_bytes(rows: RecordBatch) -> float:
    """Return the mean memory that one of `rows` needs in the window."""
    arrays = [column.values if isinstance(column, RaggedArray) else column for column in rows.columns.values()]
    return sum(array.nbytes for array in arrays) / max(len(rows), 1) + _INDEX_BYTES_PER_IMPRESSION


def _build_delay_report(replay: Replay, objective: Objective, row_bytes: float) -> DelayReport:
    clicks = _read_clicks(replay, objective)
    clicked_impressions, impression_counts = _read_impressions(replay, clicks)
    matches = _match_first_clicks(clicked_impressions, clicks, replay.get_max_click_lead(objective))
    if not len(matches):
        raise InputError(
            f"No row of `{objective.log_name}` matches an impression. "
            "Check that both logs have the same IDs and that their timestamps use the same clock."
        )

    start_second, impressions_end_second = replay.get_time_range()
    _, clicks_end_second = replay.get_time_range(objective.log_name)
    end_second = max(impressions_end_second, clicks_end_second)
    observable_seconds = max((end_second - start_second) // 2, 1)
    delays, fractions = estimate_delay_distribution(
        delays=(matches["ms_click"] - matches["ms"]).to_numpy().clip(0) / 1000,
        horizons=end_second - matches["ms"].to_numpy() / 1000,
        observable_seconds=observable_seconds,
    )

    def get_coverage(window_seconds: float) -> float:
        return float(np.append(0, fractions)[delays.searchsorted(window_seconds, "right")])

    def get_quantile(coverage: float) -> float:
        return float(delays[fractions.searchsorted(coverage - _COVERAGE_TOLERANCE)])

    def estimate_window(coverage: float, window_seconds: float) -> WindowEstimate:
        peak_count = impression_counts.compute_peak_count(window_seconds)
        return WindowEstimate(coverage, window_seconds, peak_count, memory_bytes=round(peak_count * row_bytes))

    max_delay = float(delays[-1])
    curve_seconds = [float(seconds) for seconds in _CURVE_SECONDS if seconds < max_delay] + [max_delay]
    return DelayReport(
        click_count=clicks["key"].n_unique(),
        matched_count=len(matches),
        observable_seconds=observable_seconds,
        windows=[estimate_window(coverage, get_quantile(coverage)) for coverage in _COVERAGE_LEVELS],
        current=estimate_window(get_coverage(objective.join.window), float(objective.join.window)),
        curve=[(seconds, get_coverage(seconds)) for seconds in curve_seconds],
    )


def _read_clicks(replay: Replay, objective: Objective) -> pl.DataFrame:
    batches = replay.iter_rows(objective.log_name)
    return pl.concat(_select_keys_and_times(rows.filter(rows["kind"] == EventKind.ROW)) for rows in batches)


def _read_impressions(replay: Replay, clicks: pl.DataFrame) -> tuple[pl.DataFrame, _ImpressionCounts]:
    """Return the keys and times of the impressions whose key is in `clicks`, and the counts of all impressions."""
    sentinel = np.uint64(2**64 - 1)  # keeps the result of `searchsorted` in bounds
    clicked_keys = np.append(np.unique(clicks["key"]), sentinel)
    # A table of key prefixes excludes most impressions without a binary search.
    prefix_shift = 64 - _KEY_PREFIX_BITS
    is_clicked_prefix = np.zeros(1 << _KEY_PREFIX_BITS, bool)
    is_clicked_prefix[clicked_keys >> prefix_shift] = True

    frames = []
    batch_counts = []
    for rows in replay.iter_rows(IMPRESSIONS, _NoFeatureEncoder()):
        candidates = rows.filter(is_clicked_prefix[rows["key"] >> prefix_shift])
        is_clicked = clicked_keys[clicked_keys.searchsorted(candidates["key"])] == candidates["key"]
        frames.append(_select_keys_and_times(candidates.filter(is_clicked)))
        batch_counts.append(np.unique(rows["second"], return_counts=True))
    seconds, counts = (np.concatenate(arrays).astype(np.int64) for arrays in zip(*batch_counts, strict=True))
    return pl.concat(frames), _ImpressionCounts(seconds, counts)


def _match_first_clicks(impressions: pl.DataFrame, clicks: pl.DataFrame, max_lead: int) -> pl.DataFrame:
    """Return `ms` of each key's first impression and `ms_click` of its first click, at most `max_lead` s earlier."""
    pairs = impressions.group_by("key").min().join(clicks, on="key", suffix="_click")
    return pairs.filter(pl.col("ms_click") >= pl.col("ms") - 1000 * max_lead).group_by("key").min()


def _select_keys_and_times(rows: RecordBatch) -> pl.DataFrame:
    return pl.DataFrame({"key": rows["key"], "ms": rows["second"].astype(np.int64) * 1000 + rows["milli"]})
