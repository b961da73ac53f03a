"""Estimate the coverage, the fraction of clicks that arrive inside the window, overall and for feature values."""

import numpy as np
from msgspec import Struct, field

from clicktide.config.join import JoinConfig
from clicktide.core.arrays import Array
from clicktide.core.ordering import sort_canonically
from clicktide.core.record_batch import RecordBatch
from clicktide.core.time_format import DAY
from clicktide.labeling.coverage_sample import CoverageSample
from clicktide.labeling.delay_distribution import (
    BINS_PER_OCTAVE,
    count_delays,
    create_geometric_edges,
    estimate_cumulative_fractions,
)
from clicktide.labeling.examples import TrainingSegment
from clicktide.labeling.segment_coverage import CoverageCorrection, fit_coverage_correction

_MIN_HORIZON_WINDOWS = 16
_MAX_EXTENDED_HORIZON_SECONDS = 128 * DAY
_MAX_TAIL_FRACTION = 0.02  # the horizon doubles while more clicks than this arrive after a quarter of it
_OCTAVE_COUNT = 24  # the bins of `decayed_counts`, which checkpoints store, reach 2**24 windows
_MIN_DECAY_SECONDS = 7 * DAY  # the time constant of the counts of impressions that have left the sample
_ESTIMATES_PER_HORIZON = 24
_ESTIMATES_PER_AGE = 10  # while the job is young
_MAX_FIT_CLICKS = 1 << 15
_REFIT_FRACTION = 0.3  # the correction is fitted again after this fraction of new clicks, or after `_REFIT_CLICKS`
_REFIT_CLICKS = 2000


class CoverageState(Struct):
    """The checkpointed state of a `CoverageEstimator`.

    Attributes:
        sample: The impressions within the horizon.
        decayed_counts: The result of `count_delays` for the impressions that have left the sample.
        expired_clicks: The newest clicked impressions that have left it, with the `age` at which they did.
        horizon: The age in seconds at which an impression leaves it, or 0 for the initial value.
        start_second: The second of the first impression, or None before it.
        estimates: The recent estimates, each as the second from which it applies and the coverage.
        correction: The correction for feature values.
        fit_second: When `correction` was fitted.
        fractions: The last estimate of the fraction of clicks up to each bin's edge, or None.
    """

    sample: CoverageSample = field(name="impressions", default_factory=CoverageSample)
    decayed_counts: Array = field(
        name="counts", default_factory=lambda: np.zeros((_OCTAVE_COUNT * BINS_PER_OCTAVE + 1, 2))
    )
    expired_clicks: RecordBatch = field(name="expired", default_factory=RecordBatch)
    horizon: int = field(name="horizon", default=0)
    start_second: int | None = field(name="started", default=None)
    estimates: list[tuple[int, float]] = field(name="estimates", default_factory=list)
    correction: CoverageCorrection = field(name="correction", default_factory=CoverageCorrection)
    fit_second: int = field(name="fitted", default=0)
    fractions: Array | None = field(name="fractions", default=None)


class CoverageEstimator:
    """Matches the clicks that missed the window against a sample of impressions, and corrects for censoring.

    Args:
        join: The objective's join settings. With a fixed `capture`, nothing is estimated.
        state: The state to resume from. It is updated in place.

    >>> CoverageEstimator(JoinConfig(capture=0.8), CoverageState()).coverage
    0.8
    """

    def __init__(self, join: JoinConfig, state: CoverageState) -> None:
        self.state = state
        self._join = join
        self._edges = create_geometric_edges(join.window, join.window << _OCTAVE_COUNT)
        state.horizon = state.horizon or max(DAY, _MIN_HORIZON_WINDOWS * join.window)

    @property
    def coverage(self) -> float:
        """The configured value, or else the latest estimate, or 1 before the first."""
        if self._join.capture or not self.state.estimates:
            return self._join.capture or 1.0
        _, coverage = self.state.estimates[-1]
        return coverage

    @property
    def correction(self) -> CoverageCorrection:
        """What to add to the logits, before they are converted to probabilities and divided by `coverage`."""
        return CoverageCorrection() if self._join.capture else self.state.correction

    def get_age(self, now: int) -> int:
        """Return the seconds from the first impression to `now`."""
        return 0 if self.state.start_second is None else now - self.state.start_second

    def is_provisional(self, now: int) -> bool:
        """Return whether, at the second `now`, the coverage is an estimate that does not reach the horizon yet."""
        return not self._join.capture and self.get_age(now) < self.state.horizon

    def get_fraction_by(self, delay: float) -> float:
        """Return the measured fraction of the clicks that arrive within `delay` seconds or within the window."""
        return 1.0 if self.state.fractions is None else float(np.interp(delay, self._edges, self.state.fractions))

    def get_coverage_at(self, seconds: Array) -> Array:
        """Return the coverage that applied at each of `seconds`, which must be within `wait` of the last estimate."""
        if self._join.capture:
            return np.full(len(seconds), self._join.capture)
        start_seconds, coverages = zip((0, 1.0), *self.state.estimates, strict=True)
        return np.array(coverages)[np.searchsorted(start_seconds, seconds, "right") - 1]

    def add_segment(self, segment: TrainingSegment, served_logits: Array) -> None:
        """Update the estimate if that is due, and sample the labels of `segment`, which had `served_logits`."""
        if segment.curve_update and self._is_estimate_due(segment.curve_update.second):
            self._update_estimate(segment.curve_update.second)
        labels = segment.labels
        first_labels = labels.first_labels
        if self.state.start_second is None and first_labels["is_known"].any():
            self.state.start_second = int(first_labels["impression_second"][first_labels["is_known"].argmax()])
        impressions = first_labels.select(["key", "fields", "clicked"])
        impressions = impressions.assign(second=first_labels["impression_second"], logit=served_logits)
        self.state.sample.add_impressions(impressions, first_labels["is_known"])
        self.state.sample.add_clicks(labels.corrections, in_window=True)
        self.state.sample.add_clicks(labels.unmatched_clicks, in_window=False)

    def _is_estimate_due(self, now: int) -> bool:
        age = self.get_age(now)
        previous_second = self.state.estimates[-1][0] if self.state.estimates else 0
        interval = min(age // _ESTIMATES_PER_AGE, self.state.horizon // _ESTIMATES_PER_HORIZON)
        return age > self._join.window and now - previous_second >= interval

    def _update_estimate(self, now: int) -> None:
        state = self.state
        previous_second = state.estimates[-1][0] if state.estimates else now
        state.decayed_counts *= np.exp((previous_second - now) / max(_MIN_DECAY_SECONDS, state.horizon))
        clicked = state.sample.match_clicks(self._join.window)
        fractions = estimate_cumulative_fractions(state.decayed_counts + self._count_delays(clicked, now))

        state.fractions = fractions

        # `get_coverage_at` needs the estimates that applied to the impressions that have no first label yet.
        applied_count = sum(second <= now - self._join.wait for second, _ in state.estimates)
        state.estimates = [*state.estimates[max(applied_count - 1, 0) :], (now, float(fractions[0]))]
        self._refit_correction_if_due(clicked, fractions, now)

        has_long_tail = 1 - self.get_fraction_by(state.horizon / 4) > _MAX_TAIL_FRACTION
        if has_long_tail and 2 * state.horizon <= _MAX_EXTENDED_HORIZON_SECONDS:
            state.horizon *= 2
        expired = sort_canonically(state.sample.expire_before(now - state.horizon))
        state.decayed_counts += self._count_delays(expired, now)
        state.expired_clicks = _select_newest_rows([state.expired_clicks, _assign_ages(expired, now)])

    def _count_delays(self, clicked: RecordBatch, now: int) -> Array:
        return count_delays(self._edges, clicked["delay"], ages=now - clicked["second"].astype(np.int64))

    def _refit_correction_if_due(self, clicked: RecordBatch, fractions: Array, now: int) -> None:
        """Fit the correction to the newest clicked impressions whose windows have closed."""
        state = self.state
        closed_second = max(now - self._join.window, 0)
        is_closed = clicked["second"] < closed_second
        new_count = np.count_nonzero(is_closed & (clicked["second"] >= max(state.fit_second - self._join.window, 0)))
        total_count = np.count_nonzero(is_closed) + len(state.expired_clicks)
        is_due = (
            new_count > min(_REFIT_FRACTION * total_count, _REFIT_CLICKS) or now - state.fit_second >= state.horizon
        )
        if not is_due or not total_count:
            return
        state.fit_second = now
        rows = _select_newest_rows(
            [state.expired_clicks, _assign_ages(sort_canonically(clicked.filter(is_closed)), now)]
        )
        rows = rows.filter(~np.isnan(rows["logit"]))
        coverage = fractions[0]
        observed_fractions = (np.interp(rows["age"], self._edges, fractions) - coverage) / (1 - coverage or 1)
        state.correction = fit_coverage_correction(rows, observed_fractions, coverage)


def _assign_ages(rows: RecordBatch, now: int) -> RecordBatch:
    return rows.assign(age=np.uint32(now) - rows["second"])


def _select_newest_rows(batches: list[RecordBatch]) -> RecordBatch:
    rows = RecordBatch.concat(batches)
    return rows.slice(max(len(rows) - _MAX_FIT_CLICKS, 0), len(rows))
