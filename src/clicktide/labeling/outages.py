"""Detect outages of the click log, once, from the output of all shards.

`silences` finds the intervals without joined clicks, and `partial_outages` those that lack a part of them. Rows are
buffered until their time is classified, so that no impression inside an outage is learned as a negative.
"""

from copy import copy
from typing import Literal

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.stream_batch import StreamBatch
from clicktide.core.watermarks import WatermarkAligner
from clicktide.join.counts import sum_shard_counts
from clicktide.join.objective_join import JOIN_COUNTS, JOINED_CLICKS
from clicktide.labeling.partial_outages import (
    MAX_PROMPT_DELAY_SECONDS,
    BlockCounts,
    PartialOutageCause,
    PartialOutageTest,
    count_covering_partitions,
)
from clicktide.labeling.silences import MIN_EXPECTED_CLICKS, MIN_OUTAGE_SECONDS, ScanField, ScanStop, scan_counts
from clicktide.labeling.time_ranges import pair_boundaries

_BLOCK_FIELDS = [
    ScanField.BLOCK_SECONDS,
    ScanField.BLOCK_IMPRESSIONS,
    ScanField.BLOCK_CLICKS,
    ScanField.BLOCK_ORPHANS,
    ScanField.BLOCK_HAS_DEFICIT,
]


class Outage(Struct):
    """An outage that has not ended.

    Attributes:
        start_second: Its first second.
        end_second: The second after its latest impression.
        cause: No clicks arrive, many are orphans, some partitions have stopped, or almost none arrive.
        is_partial: Whether some clicks still join.
    """

    start_second: int
    end_second: int
    cause: Literal["silence"] | PartialOutageCause
    is_partial: bool


class OutageState(Struct):
    """The checkpointed state of an `OutageDetector`, as of its label watermark.

    Attributes:
        vector: The state of `scan_counts`, indexed by `ScanField`.
        boundaries: The start and end seconds of the silences that are outages, as for `pair_boundaries`.
        partial: The test for partial outages.
        block_clicks: The joined clicks in the incomplete block.
        last_row_second: The second of the latest row of either log, or 0.

    """

    vector: Array = field(name="vector", default_factory=lambda: np.zeros(len(ScanField)))
    boundaries: list[int] = field(name="edges", default_factory=list)
    partial: PartialOutageTest = field(name="partial", default_factory=PartialOutageTest)
    block_clicks: RecordBatch = field(name="block_clicks", default_factory=RecordBatch)
    last_row_second: int = field(name="last_row", default=0)

    @property
    def label_watermark(self) -> int:
        """For every second before this one, it is known whether it is in an outage."""
        return int(self.vector[ScanField.LABEL_WATERMARK])

    def list_outages(self) -> list[tuple[int, int]]:
        """Return the range [start, end) of seconds of each outage that has not expired. They may overlap."""
        return [*pair_boundaries(self.boundaries), *pair_boundaries(self.partial.boundaries)]

    def get_open_outage(self) -> Outage | None:
        """Return the outage that has not ended, or None."""
        end_second = int(self.vector[ScanField.LAST_IMPRESSION_SECOND]) + 1
        if self.partial.is_in_outage:
            return Outage(self.partial.boundaries[-1], end_second, self.partial.cause, is_partial=True)
        if not self.vector[ScanField.IS_IN_OUTAGE]:
            return None
        has_orphans = self.vector[ScanField.SILENCE_ORPHANS] >= MIN_EXPECTED_CLICKS
        start_second = self.boundaries[-1] or int(self.vector[ScanField.SILENCE_START])
        return Outage(start_second, end_second, "orphans" if has_orphans else "silence", is_partial=False)


class OutageDetector:
    """Finds outages, and buffers the join's output until the label watermark has passed it.

    Args:
        state: The state to resume from. It is updated in place.

    >>> from clicktide.join.counts import JoinCounter, count_by_second
    >>> counts = count_by_second({JoinCounter.IMPRESSIONS: np.arange(100, 110), JoinCounter.JOINED: np.array([104])})
    >>> OutageDetector(OutageState()).release_rows(StreamBatch(110, {JOIN_COUNTS: counts})).watermark
    105
    """

    def __init__(self, state: OutageState) -> None:
        self._state = state
        self._buffer = WatermarkAligner([self])
        # The scan is ahead of `state`: in `_scan_vector` during a silence, and in the rest during an undecided test.
        self._scan_vector = state.vector.copy()
        self._classified_vector = state.vector.copy()
        self._boundaries = state.boundaries
        self._partial = copy(state.partial)
        self._block_clicks = state.block_clicks

    def release_rows(self, batch: StreamBatch) -> StreamBatch:
        """Buffer `batch`, one objective's next tables from the join, and return the rows before the label watermark."""
        self._scan_batch(batch)
        if batch.watermark >= END_OF_TIME:
            self._partial.decide_at_end_of_logs()
        is_batch_classified = self._scan_vector[ScanField.IS_IN_OUTAGE] or batch.watermark >= END_OF_TIME
        if is_batch_classified and batch.watermark > self._scan_vector[ScanField.LABEL_WATERMARK]:
            self._scan_vector[ScanField.LABEL_WATERMARK] = batch.watermark
            self._classified_vector[:] = self._scan_vector
        if not self._partial.is_undecided:
            self._commit_state()
        self._buffer.add_batch(self, batch)
        return self._buffer.pop_complete_rows(self._state.label_watermark)

    def expire_before(self, second: int) -> None:
        """Forget the outages that ended before `second`. The state drops them when it next advances."""
        self._boundaries = _drop_ranges_before(self._boundaries, second)
        self._partial.boundaries = _drop_ranges_before(self._partial.boundaries, second)

    def _scan_batch(self, batch: StreamBatch) -> None:
        seconds, counts = sum_shard_counts(batch[JOIN_COUNTS])
        clicks = batch[JOINED_CLICKS]
        fast_seconds = clicks["second"][clicks["second"] - clicks["impression_second"] <= MIN_OUTAGE_SECONDS]
        fast_counts = np.bincount(seconds.searchsorted(fast_seconds), minlength=len(seconds))

        boundaries = np.empty(len(seconds), np.int64)
        start = 0
        while start < len(seconds):
            scanned_count, boundary_count, stop = scan_counts(
                seconds[start:],
                counts[start:],
                fast_counts[start:],
                self._scan_vector,
                self._classified_vector,
                boundaries,
            )
            start += scanned_count
            end_second = int(seconds[start - 1]) + 1
            self._boundaries = self._boundaries + boundaries[:boundary_count].tolist()
            scanned_clicks, clicks = clicks.split(end_second)
            self._block_clicks = RecordBatch.concat([self._block_clicks, scanned_clicks])
            was_undecided = self._partial.is_undecided
            if stop == ScanStop.BLOCK_END:
                self._partial.add_block(self._pop_block(), end_second)
            elif stop == ScanStop.DEFICIT:
                self._partial.record_deficit(end_second)
            elif stop == ScanStop.SKIP:  # the operator has accepted the loss
                self._partial.end_test(end_second, BlockCounts())
                self._start_block()
            if self._partial.is_undecided and not was_undecided:  # a restart from here continues the test
                self._commit_state()

    def _pop_block(self) -> BlockCounts:
        vector = self._scan_vector
        click_count = float(vector[ScanField.BLOCK_CLICKS])
        partition_count = count_covering_partitions(self._block_clicks)
        delays = self._block_clicks["second"] - self._block_clicks["impression_second"]
        slow_delays = delays[delays > MAX_PROMPT_DELAY_SECONDS]
        block = BlockCounts(
            impressions=float(vector[ScanField.BLOCK_IMPRESSIONS]),
            clicks=click_count,
            orphans=float(vector[ScanField.BLOCK_ORPHANS]),
            partition_sum=click_count * partition_count,
            seconds=float(vector[ScanField.BLOCK_SECONDS]),
            slow_clicks=click_count * len(slow_delays) / len(delays),
            slow_delay_sum=click_count * int(slow_delays.sum()) / len(delays),
        )
        self._start_block()
        return block

    def _start_block(self) -> None:
        self._scan_vector[_BLOCK_FIELDS] = 0
        self._classified_vector[_BLOCK_FIELDS] = 0
        self._block_clicks = RecordBatch()

    def _commit_state(self) -> None:
        self._state.vector[:] = self._classified_vector
        self._state.boundaries = self._boundaries
        self._state.partial = copy(self._partial)
        self._state.block_clicks = self._block_clicks


def _drop_ranges_before(boundaries: list[int], second: int) -> list[int]:
    while len(boundaries) >= 2 and boundaries[1] < second:
        boundaries = boundaries[2:]
    return boundaries
