"""Align the streams of several senders on event time, and describe the watermarks at which a job resumes."""

from collections.abc import Hashable, Iterable, Sequence

from msgspec import Struct

from clicktide.core.ordering import merge_sorted
from clicktide.core.record_batch import RecordBatch
from clicktide.core.stream_batch import StreamBatch


class ResumePoint(Struct):
    """The range of the objectives' watermarks. A rare objective lags, because its outages take longer to detect.

    Attributes:
        max_watermark: No objective has processed this second or any later one.
        min_watermark: Every objective has processed all seconds before this one.

    >>> ResumePoint.from_watermarks([90, 100])
    ResumePoint(max_watermark=100, min_watermark=90)
    """

    max_watermark: int = 0
    min_watermark: int = 0

    @classmethod
    def from_watermarks(cls, watermarks: Sequence[int]) -> ResumePoint:
        """Return the range of `watermarks`, which has one entry for each objective."""
        return cls(max_watermark=max(watermarks), min_watermark=min(watermarks))


class WatermarkAligner:
    """Buffers the rows of several senders until the watermarks of all of them have passed those rows.

    Args:
        senders: The keys that identify the senders.

    Attributes:
        watermarks: The latest watermark of each sender, initially 0.

    >>> import numpy as np
    >>> aligner = WatermarkAligner(["fast", "slow"])
    >>> aligner.add_batch("fast", StreamBatch(10, {"clicks": RecordBatch(second=np.array([5, 9], np.uint32))}))
    >>> aligner.add_batch("slow", StreamBatch(7))
    >>> aligner.pop_complete_rows()["clicks"]["second"].tolist()
    [5]
    """

    def __init__(self, senders: Iterable[Hashable]) -> None:
        self.watermarks = dict.fromkeys(senders, 0)
        self._queues: dict[Hashable, list[StreamBatch]] = {sender: [] for sender in self.watermarks}

    @property
    def watermark(self) -> int:
        """The minimum of the senders' watermarks. All rows before this second have arrived."""
        return min(self.watermarks.values())

    def count_buffered_rows(self, sender: Hashable) -> int:
        """Return the number of rows from `sender` that are still buffered."""
        return sum(map(len, self._queues[sender]))

    def add_batch(self, sender: Hashable, batch: StreamBatch) -> None:
        """Buffer `batch`, and set the watermark of `sender` to its watermark. A sender's batches must be in order."""
        self.watermarks[sender] = batch.watermark
        if len(batch):
            self._queues[sender].append(batch)

    def pop_complete_rows(self, max_watermark: int | None = None) -> StreamBatch:
        """Remove and return the rows before `watermark`, or before `max_watermark` if that is earlier.

        The senders' tables of the same name are merged in canonical order.
        """
        watermark = self.watermark if max_watermark is None else min(max_watermark, self.watermark)
        batches = [_pop_rows_before(queue, watermark) for queue in self._queues.values()]
        tables = {name: merge_sorted([batch[name] for batch in batches]) for name in _collect_table_names(batches)}
        return StreamBatch(watermark, tables)


def _pop_rows_before(queue: list[StreamBatch], watermark: int) -> StreamBatch:
    batches = []
    while queue and queue[0].watermark <= watermark:
        batches.append(queue.pop(0))
    if queue:
        before, after = queue[0].split(watermark)
        batches.append(before)
        queue[0] = after
    tables = {name: RecordBatch.concat(batch[name] for batch in batches) for name in _collect_table_names(batches)}
    return StreamBatch(watermark, tables)


def _collect_table_names(batches: Sequence[StreamBatch]) -> set[str]:
    return {name for batch in batches for name in batch.tables}
