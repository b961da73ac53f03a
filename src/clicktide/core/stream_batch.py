"""The message between stages: the rows of a range of event time, with the sender's watermark."""

from msgspec import Struct

from clicktide.core.record_batch import RecordBatch


class StreamBatch(Struct):
    """Named tables and a watermark. Its length is the total number of rows, and a missing table is empty.

    Attributes:
        watermark: With this batch, the sender has delivered all of its rows before this second.
        tables: The tables by name, each in canonical order.

    >>> import numpy as np
    >>> batch = StreamBatch(10, {"clicks": RecordBatch(second=np.array([5, 9], np.uint32))})
    >>> [(len(part), part.watermark) for part in batch.split(7)]
    [(1, 7), (1, 10)]
    """

    watermark: int
    tables: dict[str, RecordBatch] = {}

    def __getitem__(self, name: str) -> RecordBatch:
        return self.tables.get(name) or RecordBatch()

    def __len__(self) -> int:
        return sum(map(len, self.tables.values()))

    @property
    def first_second(self) -> int:
        """The earliest second of any row. The batch must not be empty."""
        return min(int(rows["second"][0]) for rows in self.tables.values() if len(rows))

    def split(self, second: int) -> tuple[StreamBatch, StreamBatch]:
        """Return the rows before `second`, with a watermark of at most `second`, and the rest."""
        tables_before = {}
        tables_after = {}
        for name, rows in self.tables.items():
            tables_before[name], tables_after[name] = rows.split(second)
        return StreamBatch(min(second, self.watermark), tables_before), StreamBatch(self.watermark, tables_after)
