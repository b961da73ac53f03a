"""The output of labeling: one objective's labels for a range of event time."""

from collections.abc import Sequence

from clicktide.core.ordering import sort_by_second
from clicktide.core.record_batch import RecordBatch
from clicktide.core.stream_batch import StreamBatch
from clicktide.join.objective_join import (
    CORRECTIONS,
    FINAL_LABELS,
    FIRST_LABELS,
    JOIN_COUNTS,
    JOINED_CLICKS,
    UNMATCHED_CLICKS,
)
from clicktide.labeling.time_ranges import TimeRanges

GAPS = "gaps"
MIN_GAP_SECONDS = 1800


class LabeledBatch:
    """The join's tables for one objective, with outages and excluded time ranges applied.

    In every table, `second` is when the row takes effect. A label is unknown if an outage or an excluded range
    overlaps the time in which its click could have arrived.

    Args:
        tables: The tables, as `Labeler.label` annotates them.
        unknown_times: The outages and the excluded ranges, in which clicks cannot be observed.
        end_second: The second after the last row of finite logs, or `END_OF_TIME` until they have ended.
    """

    def __init__(self, tables: StreamBatch, unknown_times: TimeRanges, end_second: int) -> None:
        self.unknown_times = unknown_times
        self.end_second = end_second
        self._tables = tables

    def __len__(self) -> int:
        return len(self._tables)

    @property
    def watermark(self) -> int:
        """All labels that take effect before this second are in this batch or an earlier one."""
        return self._tables.watermark

    @property
    def first_second(self) -> int:
        """The earliest second of any row. The batch must not be empty."""
        return self._tables.first_second

    @property
    def first_labels(self) -> RecordBatch:
        """Every impression, `wait` after its `impression_second`, with `clicked` so far and `is_known`."""
        return self._tables[FIRST_LABELS]

    @property
    def corrections(self) -> RecordBatch:
        """The impressions with a known first label whose click came after `wait` and inside the window."""
        return self._tables[CORRECTIONS]

    @property
    def joined_clicks(self) -> RecordBatch:
        """The `impression_second` of every joined click. Its `second` is that of the later of the two rows."""
        return self._tables[JOINED_CLICKS]

    @property
    def gaps(self) -> RecordBatch:
        """The intervals of `MIN_GAP_SECONDS` or more, from `second` to `end_second`, with no row in either log."""
        return self._tables[GAPS]

    @property
    def closed_windows(self) -> RecordBatch:
        """Every impression as its window closes, with `clicked` and `is_known`. Empty unless the join emits them."""
        return self._tables[FINAL_LABELS]

    @property
    def unmatched_clicks(self) -> RecordBatch:
        """The clicks that found no impression in the window."""
        return self._tables[UNMATCHED_CLICKS]

    @property
    def join_counts(self) -> RecordBatch:
        """Each shard's `counts` for each second, with `is_known` for the impressions whose windows closed in it."""
        return self._tables[JOIN_COUNTS]

    def select_final_labels(self) -> RecordBatch:
        """Return the rows of `closed_windows` whose label is known."""
        closed = self.closed_windows
        return closed.drop("is_known").filter(closed["is_known"])

    def select_clicked(self, columns: Sequence[str]) -> RecordBatch:
        """Return `columns`, which include `second`, of the impressions whose click takes effect here, in that order."""
        first_labels = self.first_labels
        clicked_by_wait = first_labels.select(columns).filter((first_labels["clicked"] != 0) & first_labels["is_known"])
        return sort_by_second(RecordBatch.concat([clicked_by_wait, self.corrections.select(columns)]))

    def split(self, second: int) -> tuple[LabeledBatch, LabeledBatch]:
        """Return the labels that take effect before `second`, and the rest."""
        before, after = self._tables.split(second)
        return (
            LabeledBatch(before, self.unknown_times, self.end_second),
            LabeledBatch(after, self.unknown_times, self.end_second),
        )
