"""Charge an impression's exposure along the delay curve, so that clicks and exposure arrive together at every age.

At `wait`, an impression is charged the fraction of clicks that arrive by then. The rest is one more *charge*, at a
delay that is drawn by the hash of its ID. The charge is an importance sample: its exposure is its bin's fraction of the
clicks when it falls due, divided by the probability with which it was drawn. So it is unbiased even if the curve has
changed since, and only a part of the impressions needs one.
"""

from math import exp, log

import numpy as np
from msgspec import Struct, field

from clicktide.config.join import JoinConfig
from clicktide.core.arrays import Array
from clicktide.core.ordering import merge_sorted, sort_canonically
from clicktide.core.record_batch import RecordBatch
from clicktide.core.sampling import HashSampler, draw_uniform
from clicktide.core.time_format import DAY
from clicktide.labeling.charge_queue import ChargeQueue, quantize_weights
from clicktide.labeling.delay_curve import DelayCurve, DelayCurveState
from clicktide.labeling.silences import MIN_EXPECTED_CLICKS

MAX_ADDED_VARIANCE = 0.08  # what sampling the charges adds to the variance of the gradient, as a fraction
MIN_CHARGES_PER_SECOND = 20  # fewer cost too little to be sampled
MIN_MEMORY_SECONDS = 1800  # with faster forgetting, weights would oscillate with the late clicks

_MIN_CHARGED_FRACTION = 0.01
_MAX_CLICKS_PER_CHARGE = 0.3
_MEMORY_QUANTILE = 0.9
_MEMORY_IN_QUANTILES = 4  # the bias and several weights of each impression all follow the same noise
_MAX_EXTENDED_MEMORY_SECONDS = 7 * DAY
_MIN_MEMORY_CLICKS = 1000
_MAX_CLICK_RATE = 0.95
_MIN_RELATIVE_PREDICTION = 0.1  # of the mean click rate; it bounds the weight that thinning gives to a charge
_PREDICTION_QUANTUM = 2.0**-20  # makes sums of predictions exact
_SAMPLER_SHIFT = 16  # independent of negative sampling and of the coverage sample
_DELAY_SALT = 1
_MIN_LOGIT = -35

# The counts have the impressions that were charged for each bin, and then these. Checkpoints store them.
_BIN_COUNTS = slice(None, -2)
_CLICK_COUNT = -2
_CLICK_PREDICTION_SUM = -1  # of the probabilities that the clicked examples had


class ExposureState(Struct):
    """The checkpointed state of an `ExposureSchedule`.

    Attributes:
        curve: The delay curve.
        queued_charges: The runs of the `ChargeQueue`.
        charged_fraction: The fraction of the impressions that get a charge.
        new_counts: The counts of the examples since the last estimate, or None before the first example.
        decayed_counts: The same counts over the model's memory, up to the last estimate.
        accrual_start: The first labels before this second are charged in full, as a format 1 checkpoint's were.
    """

    curve: DelayCurveState = field(name="curve", default_factory=DelayCurveState)
    queued_charges: list[RecordBatch] = field(name="charges", default_factory=list)
    charged_fraction: float = field(name="charged_fraction", default=1.0)
    new_counts: Array | None = field(name="new_counts", default=None)
    decayed_counts: Array | None = field(name="decayed_counts", default=None)
    accrual_start: int = field(name="accrual_start", default=0)


class ExposureSchedule:
    """Decides when each impression's exposure is charged.

    Args:
        join: The objective's join settings.
        state: The state to resume from. It is updated in place.

    Attributes:
        curve: The delay curve. Add the joined clicks to it.
        queue: The charges that are not due yet.
    """

    def __init__(self, join: JoinConfig, state: ExposureState) -> None:
        self.curve = DelayCurve(join, state.curve)
        self.queue = ChargeQueue(state.queued_charges)
        self._join = join
        self._state = state
        counts_size = len(self.curve.edges) + 2
        self._new_counts = np.zeros(counts_size) if state.new_counts is None else state.new_counts
        self._decayed_counts = np.zeros(counts_size) if state.decayed_counts is None else state.decayed_counts
        state.new_counts = self._new_counts
        state.decayed_counts = self._decayed_counts

    @property
    def memory_seconds(self) -> int:
        """The time over which a weight must average at least. Slow clicks cannot show a faster change."""
        slow_delay = self.curve.get_quantile(_MEMORY_QUANTILE)
        return max(MIN_MEMORY_SECONDS, slow_delay, min(_MEMORY_IN_QUANTILES * slow_delay, _MAX_EXTENDED_MEMORY_SECONDS))

    def get_state(self) -> ExposureState:
        """Return what a checkpoint must store."""
        self.curve.get_state()
        return self._state

    def compute_first_exposures(self, first_labels: RecordBatch, end_second: int) -> Array:
        """Return the exposure of each of `first_labels`. It is less if the logs end, at `end_second`, before `wait`."""
        exposures = np.full(len(first_labels), self.curve.fractions[self.curve.wait_bin], np.float32)
        complete_count = first_labels.count_before(end_second)
        observed_delays = end_second - 1.0 - first_labels["impression_second"][complete_count:]
        exposures[complete_count:] = self.curve.get_fraction_by(observed_delays)
        exposures[: first_labels.count_before(self._state.accrual_start)] = 1
        return exposures

    def select_accrued_corrections(self, corrections: RecordBatch) -> RecordBatch:
        """Return `corrections` without the clicks that would have no exposure to match after `accrual_start`."""
        accrual_start = self._state.accrual_start
        is_accrued = corrections["impression_second"].astype(np.int64) + self._join.wait >= accrual_start
        return corrections.filter(is_accrued | (corrections["second"] < accrual_start))

    def draw_charges(self, first_labels: RecordBatch, is_exposed: Array) -> RecordBatch:
        """Return charges for the `first_labels` in the mask `is_exposed`, in canonical order, with each one's `row`."""
        accrual_index = first_labels.count_before(self._state.accrual_start)
        bin_counts = self._new_counts[_BIN_COUNTS]
        bin_counts[: self.curve.wait_bin + 1] += np.count_nonzero(is_exposed)
        bin_counts[self.curve.wait_bin + 1 :] += np.count_nonzero(is_exposed[:accrual_index])
        if self._join.wait == self._join.window:
            return RecordBatch()
        sampler = HashSampler.from_fraction(self._state.charged_fraction)
        sampler.shift = _SAMPLER_SHIFT
        is_charged = is_exposed & sampler.select(first_labels["key"])
        is_charged[:accrual_index] = False
        rows = np.flatnonzero(is_charged)
        if not len(rows):
            return RecordBatch()
        keys = first_labels["key"][rows]
        delays, bins, probabilities = self.curve.draw_late_delays(draw_uniform(keys, _DELAY_SALT))
        charges = RecordBatch(
            second=(first_labels["impression_second"][rows] + delays).astype(np.uint32),
            key=keys,
            bin=bins.astype(np.uint8),
            weight=quantize_weights(sampler.row_weight / probabilities),
            row=rows,
        )
        charges = sort_canonically(charges)
        return charges.assign(**first_labels.select(["fields", "items"]).take(charges["row"]).columns)

    def pop_due_charges(self, end_second: int, new_charges: RecordBatch) -> RecordBatch:
        """Remove the queued charges before `end_second`. Return them and `new_charges`, with their `exposure`."""
        charges = merge_sorted([self.queue.pop_rows_before(end_second).drop("size"), new_charges.drop("row")])
        return charges.assign(exposure=self._compute_exposures(charges))

    def queue_charges(self, charges: RecordBatch, logits: Array) -> None:
        """Queue `charges` from `draw_charges`, given the `logits` that the first labels had."""
        if len(charges):
            min_probability = _MIN_RELATIVE_PREDICTION * self._estimate_click_rate()
            probabilities = np.maximum(_compute_sigmoid(logits[charges["row"]]), min_probability)
            sizes = (probabilities / self._state.charged_fraction).astype(np.float32)
            self.queue.add_rows(charges.drop("row").assign(size=sizes))

    def record_examples(self, charges: RecordBatch, click_logits: Array) -> None:
        """Count the `charges` that were learned, and the clicks, which had `click_logits`."""
        if len(charges):
            self._new_counts += np.bincount(charges["bin"], charges["weight"], len(self._new_counts))
        predictions = _compute_sigmoid(click_logits)
        self._new_counts[_CLICK_COUNT] += len(predictions)
        self._new_counts[_CLICK_PREDICTION_SUM] += (
            np.round(predictions / _PREDICTION_QUANTUM).sum() * _PREDICTION_QUANTUM
        )

    def cancel_charges_in_gap(self, end_second: int) -> None:
        """Drop the charges before `end_second`, until which both logs are empty, if they predict many clicks."""
        charges = self.queue.pop_rows_before(end_second)
        exposure = self._compute_exposures(charges).sum(dtype=float) / self._join.keep_negatives
        if exposure * self._estimate_click_rate() < MIN_EXPECTED_CLICKS:
            self.queue.add_rows(charges)

    def update_curve(self, now: int) -> tuple[float, float]:
        """Estimate the curve at the second `now`.

        The exposure that the model has learned was charged along the old curve. While a job is younger than its
        window, the new curve reaches further, and the same clicks are then a smaller part of the window's.

        Returns:
            The factor by which the new curve would have changed that exposure, and the corresponding change in the
            logit of the mean click rate.
        """
        elapsed_seconds = now - (self._state.curve.estimate_second or self._state.curve.start_second)
        impressions_per_second = self._new_counts[0] / max(elapsed_seconds, 1)
        time_decay = exp(-elapsed_seconds / self.memory_seconds)
        decay = max(time_decay, exp(-self._new_counts[_CLICK_COUNT] / _MIN_MEMORY_CLICKS))
        self._decayed_counts[:] = decay * self._decayed_counts + self._new_counts
        self._new_counts[:] = 0

        old_exposure = self._sum_exposure()
        old_click_rate = self._estimate_click_rate()
        self.curve.update_estimate(now)
        click_rate = self._estimate_click_rate()
        self._state.charged_fraction = self._choose_charged_fraction(impressions_per_second)
        self.queue.thin_if_full(salt=now)
        logit_shift = log(click_rate / (1 - click_rate)) - log(old_click_rate / (1 - old_click_rate))
        return self._sum_exposure() / old_exposure, logit_shift

    def _compute_exposures(self, charges: RecordBatch) -> Array:
        if not len(charges):
            return np.empty(0, np.float32)
        return charges["weight"] * self.curve.bin_fractions.astype(np.float32)[charges["bin"]]

    def _sum_exposure(self) -> float:
        """Return the recent exposure along the current curve, before negative sampling, plus a prior of 1."""
        sampled_exposure = (self._decayed_counts[_BIN_COUNTS] * self.curve.bin_fractions).sum()
        return float(sampled_exposure) / self._join.keep_negatives + 1

    def _estimate_click_rate(self) -> float:
        return min((float(self._decayed_counts[_CLICK_COUNT]) + 0.5) / self._sum_exposure(), _MAX_CLICK_RATE)

    def _choose_charged_fraction(self, impressions_per_second: float) -> float:
        """Return the fraction that keeps to `MAX_ADDED_VARIANCE` for a typical clicked impression."""
        # The mean prediction of the clicks, and not of all rows: a few impressions may have most of the clicks.
        prediction = self._decayed_counts[_CLICK_PREDICTION_SUM] / max(self._decayed_counts[_CLICK_COUNT], 1)
        late_fraction = 1 - self.curve.fractions[self.curve.wait_bin]
        late_click_rate = prediction * late_fraction
        if self.curve.observed_seconds < self._join.window:
            if not late_click_rate:
                return 1.0
            late_click_rate *= self._join.window / self.curve.observed_seconds  # as if clicks continued at that rate
        required_fraction = late_click_rate * max(late_fraction / MAX_ADDED_VARIANCE, 1 / _MAX_CLICKS_PER_CHARGE)
        min_fraction = max(MIN_CHARGES_PER_SECOND / max(impressions_per_second, 1), _MIN_CHARGED_FRACTION)
        return float(min(max(required_fraction, min_fraction), 1))


def _compute_sigmoid(logits: Array) -> Array:
    """Return the probability for each of `logits`. It is almost 0 for NaN, which means that there was no model."""
    return 1 / (1 + np.exp(-np.fmax(logits, _MIN_LOGIT, dtype=float)))
