"""The labeling step between the join and everything that uses labels: training, backtests, exports and A/B tests."""

from collections.abc import Sequence

import numpy as np

from clicktide.config.objectives import Objective
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.stream_batch import StreamBatch
from clicktide.join.counts import JoinCounter
from clicktide.join.log_join import select_objective_tables
from clicktide.join.objective_join import (
    CORRECTIONS,
    FINAL_LABELS,
    FIRST_LABELS,
    JOIN_COUNTS,
    JOINED_CLICKS,
    UNMATCHED_CLICKS,
)
from clicktide.labeling.labeled_batch import GAPS, MIN_GAP_SECONDS, LabeledBatch
from clicktide.labeling.outages import OutageDetector, OutageState
from clicktide.labeling.shared_ids import SharedIdCheck
from clicktide.labeling.time_ranges import TimeRanges

_ROW_COUNTERS = [JoinCounter.IMPRESSIONS, JoinCounter.CLICKS, JoinCounter.HEARTBEATS]


class Labeler:
    """Releases one objective's joined rows once outages are decided, and marks the labels that are unknown.

    Args:
        objective: The objective to label.
        outages: The outage detector's state from a checkpoint. It is updated in place. None starts a new stream.
        excluded_ranges: Ranges [start, end) of seconds that an operator excluded from training.
        feedback_start: Retention had deleted some of the clicks before this second when the job started.
    """

    def __init__(
        self,
        objective: Objective,
        outages: OutageState | None = None,
        excluded_ranges: Sequence[tuple[int, int]] = (),
        feedback_start: int = 0,
    ) -> None:
        self.outages = outages or OutageState()
        self._name = objective.name
        self._wait = objective.join.wait
        self._window = objective.join.window
        self._unknown_ranges = [(0, feedback_start), *excluded_ranges]
        self._excluded_times = TimeRanges(excluded_ranges)
        self._detector = OutageDetector(self.outages)
        self._shared_id_check = SharedIdCheck()

    def label(self, joined: StreamBatch) -> LabeledBatch:
        """Take the join's next output for all objectives, and return this objective's labels that are now decided.

        Rows before the label watermark, which a replay repeats, are dropped. Later rows are buffered until it is known
        whether they are in an outage.

        Raises:
            InputError: Many different impressions share their IDs.
        """
        _, new_rows = select_objective_tables(self._name, joined).split(self.outages.label_watermark)
        if len(new_rows[JOIN_COUNTS]):
            self._shared_id_check.add_counts(new_rows[JOIN_COUNTS]["counts"])
        released = self._detector.release_rows(new_rows)
        watermark = self.outages.label_watermark
        unknown_times = TimeRanges([*self.outages.list_outages(), *self._unknown_ranges])
        tables = self._mark_unknown_labels(released, unknown_times) | {GAPS: self._find_gaps(released[JOIN_COUNTS])}
        self._detector.expire_before(watermark - self._window - 1)
        end_second = self.outages.last_row_second + 1 if watermark >= END_OF_TIME else END_OF_TIME
        return LabeledBatch(StreamBatch(watermark, tables), unknown_times, end_second)

    def _mark_unknown_labels(self, released: StreamBatch, unknown_times: TimeRanges) -> dict[str, RecordBatch]:
        def select_known_clicks(clicks: RecordBatch, duration: int) -> RecordBatch:
            is_impression_unknown = unknown_times.overlaps(clicks["impression_second"], duration)
            return clicks.filter(~(is_impression_unknown | unknown_times.overlaps(clicks["second"])))

        first_labels = released[FIRST_LABELS]
        impression_seconds = first_labels["second"] - np.uint32(self._wait)
        is_first_label_known = ~unknown_times.overlaps(impression_seconds, self._wait)

        closed = released[FINAL_LABELS]
        window_starts = closed["second"] - np.uint32(self._window)
        is_final_label_known = ~unknown_times.overlaps(window_starts, self._wait)
        is_final_label_known &= ~self._excluded_times.overlaps(window_starts, self._window)

        unmatched = released[UNMATCHED_CLICKS]
        counts = released[JOIN_COUNTS]
        closed_seconds = counts["second"].astype(np.int64) - self._window
        return {
            FIRST_LABELS: first_labels.assign(impression_second=impression_seconds, is_known=is_first_label_known),
            CORRECTIONS: select_known_clicks(released[CORRECTIONS], self._wait),
            JOINED_CLICKS: select_known_clicks(released[JOINED_CLICKS], duration=0),
            FINAL_LABELS: closed.assign(is_known=is_final_label_known),
            UNMATCHED_CLICKS: unmatched.filter(~self._excluded_times.overlaps(unmatched["second"])),
            JOIN_COUNTS: counts.assign(is_known=~unknown_times.overlaps(closed_seconds, self._wait)),
        }

    def _find_gaps(self, counts: RecordBatch) -> RecordBatch:
        """Return the gaps that end in the seconds of `counts`, and update `last_row_second`."""
        seconds = counts["second"][counts["counts"][:, _ROW_COUNTERS].any(axis=1)] if len(counts) else counts["second"]
        if not len(seconds):
            return RecordBatch()
        starts = np.append(self.outages.last_row_second or seconds[0], seconds[:-1]) + 1
        self.outages.last_row_second = int(seconds[-1])
        gaps = RecordBatch(second=starts.astype(np.uint32), end_second=seconds)
        return gaps.filter(seconds >= starts + MIN_GAP_SECONDS)
