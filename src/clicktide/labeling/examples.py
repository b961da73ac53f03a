"""Turn labels into training examples, with negative sampling and with exposure that accrues over time.

An example is (features, exposure a, clicks b), and its log-loss gradient is a·p − b. In expectation, the examples of
one impression add up to the single example that its final label would have produced.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from clicktide.config.join import JoinConfig
from clicktide.core.arrays import Array
from clicktide.core.ordering import sort_by_second
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.sampling import HashSampler
from clicktide.labeling.exposure import ExposureSchedule, ExposureState
from clicktide.labeling.labeled_batch import LabeledBatch

_ESTIMATE_INTERVALS_SECONDS = (60, 120, 300, 600, 1200, 3600)
_MIN_AGE_IN_INTERVALS = 5  # a young job's curve changes quickly
_DELAYED_COLUMNS = ("second", "key", "fields", "items", "exposure")


class Examples(NamedTuple):
    """Training examples in the form that kernels take. A row with no exposure and no click is only scored.

    Attributes:
        seconds: When each example takes effect, in ascending order.
        fields: The weight index of each single-valued term, one row for each example.
        starts: Example i has the list items `items[starts[i]:starts[i + 1]]`.
        items: Pairs of a weight index and the length of the list that the item belongs to.
        exposure: The number of impressions that the example counts as, as float32.
        clicks: Whether the example counts as a click.
    """

    seconds: Array
    fields: Array
    starts: Array
    items: Array
    exposure: Array
    clicks: Array

    @classmethod
    def from_rows(cls, rows: RecordBatch, exposure: Array, clicks: Array) -> Examples:
        """Return the examples with the features of `rows`, their `exposure`, and the mask `clicks`."""
        exposure = exposure.astype(np.float32, copy=False)
        return cls(rows["second"], rows["fields"], rows.items.starts, rows.items.values, exposure, clicks)


class CurveUpdate(NamedTuple):
    """A new estimate of the delay curve at `second`, with the results of `ExposureSchedule.update_curve`."""

    second: int
    exposure_ratio: float
    logit_shift: float


class TrainingSegment(NamedTuple):
    """The examples of a range of event time in which the delay curve is constant.

    Attributes:
        labels: The labels of the range.
        curve_update: The estimate that precedes the range, if it has a new one.
        memory_seconds: The time over which a weight must average at least.
        first_exposures: The exposure of each first label, before negative sampling.
        first_examples: One example for each first label.
        delayed_rows: The corrections, which are `clicked`, and the charges.
        delayed_examples: One example for each of `delayed_rows`.
    """

    labels: LabeledBatch
    curve_update: CurveUpdate | None
    memory_seconds: int
    first_exposures: Array
    first_examples: Examples
    delayed_rows: RecordBatch
    delayed_examples: Examples


class ExampleBuilderState(Struct):
    """The checkpointed state of an `ExampleBuilder`: its schedule, and when the curve is next estimated, or 0."""

    exposure: ExposureState = field(name="exposure", default_factory=ExposureState)
    next_estimate_second: int = field(name="next_estimate", default=0)


class ExampleBuilder:
    """Builds the examples of one objective. They depend only on the labels, and not on batch boundaries.

    An impression that negative sampling keeps is charged its exposure over time, and its click has none. A clicked
    impression that it drops is (1, 1) when the click is known.

    Args:
        join: The objective's join settings.
        state: The state to resume from. It is updated in place.

    Attributes:
        curve: The distribution of the delays inside the window.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.evaluation.replay import replay_logs
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> builder = ExampleBuilder(pipeline.join, ExampleBuilderState())
    >>> batches = replay_logs(pipeline, lambda replay: [labels["click"] for labels in replay.iter_labels()])
    >>> segments = []
    >>> def record_segment(segment):
    ...     segments.append(segment)
    ...     return np.zeros(len(segment.first_exposures) + len(segment.delayed_rows))
    >>> for labels in batches:
    ...     builder.train_on_labels(labels, record_segment)
    >>> sum(len(segment.first_exposures) for segment in segments)
    11000
    """

    def __init__(self, join: JoinConfig, state: ExampleBuilderState) -> None:
        self._state = state
        self._schedule = ExposureSchedule(join, state.exposure)
        self._sampler = HashSampler.from_fraction(join.keep_negatives)
        self.curve = self._schedule.curve

    def get_state(self) -> ExampleBuilderState:
        """Return what a checkpoint must store."""
        self._schedule.get_state()
        return self._state

    def train_on_labels(self, labels: LabeledBatch, learn_segment: Callable[[TrainingSegment], Array]) -> None:
        """Build the examples that are due before the watermark of `labels`, which follow those of the previous call.

        `learn_segment` is called with each segment in turn. It returns the result of
        `LogisticRegression.learn_segment`, which decides how densely the later charges are sampled.
        """
        while (first_second := self._get_first_second(labels)) < labels.watermark:
            curve_update = self._update_curve_if_due(first_second, labels)
            current_gaps, later_gaps = labels.gaps.split(first_second + 1)
            if len(current_gaps):
                self._schedule.cancel_charges_in_gap(int(current_gaps["end_second"][0]))
            next_gap_second = int(later_gaps["second"][0]) if len(later_gaps) else END_OF_TIME
            segment_labels, labels = labels.split(min(self._state.next_estimate_second, next_gap_second))
            self._train_on_segment(segment_labels, curve_update, learn_segment)

    def _get_first_second(self, labels: LabeledBatch) -> int:
        return min(labels.first_second if len(labels) else END_OF_TIME, self._schedule.queue.first_second)

    def _update_curve_if_due(self, second: int, labels: LabeledBatch) -> CurveUpdate | None:
        """Estimate the curve if `second` has reached the next of a fixed sequence of event times."""
        due_second = self._state.next_estimate_second
        if second < due_second:
            return None
        curve_state = self._state.exposure.curve
        curve_state.start_second = curve_state.start_second or second
        max_interval = (second - curve_state.start_second) // _MIN_AGE_IN_INTERVALS
        interval = max(
            (seconds for seconds in _ESTIMATE_INTERVALS_SECONDS if seconds <= max_interval),
            default=_ESTIMATE_INTERVALS_SECONDS[0],
        )
        self._state.next_estimate_second = (second // interval + 1) * interval
        # Where clicks cannot be observed, the recent impressions would seem to have no slow ones.
        if not due_second or due_second > labels.end_second or due_second in labels.unknown_times:
            return None
        return CurveUpdate(due_second, *self._schedule.update_curve(due_second))

    def _train_on_segment(
        self, labels: LabeledBatch, curve_update: CurveUpdate | None, learn_segment: Callable[[TrainingSegment], Array]
    ) -> None:
        schedule = self._schedule
        schedule.curve.add_clicks(labels.joined_clicks)

        first_labels = labels.first_labels
        is_clicked = (first_labels["clicked"] != 0) & first_labels["is_known"]
        is_kept = self._sampler.select(first_labels["key"]) & first_labels["is_known"]
        first_exposures = schedule.compute_first_exposures(first_labels, labels.end_second)
        exposures = first_exposures if is_kept.all() else np.where(is_kept, first_exposures, is_clicked)
        first_examples = Examples.from_rows(first_labels, exposures, is_clicked)

        due_charges, later_charges = schedule.draw_charges(first_labels, is_kept).split(labels.watermark)
        charges, _ = schedule.pop_due_charges(labels.watermark, due_charges).split(labels.end_second)
        charges = charges.filter(~labels.unknown_times.overlaps(charges["second"]))
        corrections = schedule.select_accrued_corrections(labels.corrections)

        corrections = corrections.assign(exposure=(~self._sampler.select(corrections["key"])).astype(np.float32))
        delayed_tables = [
            rows.select(_DELAYED_COLUMNS).assign(clicked=np.full(len(rows), rows is corrections, np.uint8))
            for rows in (corrections, charges)
        ]
        delayed_rows = sort_by_second(RecordBatch.concat(delayed_tables))
        segment = TrainingSegment(
            labels=labels,
            curve_update=curve_update,
            memory_seconds=schedule.memory_seconds,
            first_exposures=first_exposures,
            first_examples=first_examples,
            delayed_rows=delayed_rows,
            delayed_examples=Examples.from_rows(delayed_rows, delayed_rows["exposure"], delayed_rows["clicked"] != 0),
        )
        logits = learn_segment(segment)
        schedule.record_examples(charges, logits[np.append(is_clicked, segment.delayed_examples.clicks)])
        schedule.queue_charges(later_charges, logits)
