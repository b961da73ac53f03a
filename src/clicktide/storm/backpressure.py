"""Limit how far a spout reads ahead of the Learner, which bounds the memory of everything between them."""

from collections import deque

from clicktide.core.stream_batch import StreamBatch

MAX_IN_FLIGHT_ROWS = 400_000


class InFlightLimiter:
    """Counts the rows that a spout has sent and the Learner has not yet received.

    The spout that holds back the Learner's watermark has no rows in flight, so the limit cannot cause a deadlock.

    >>> import numpy as np
    >>> from clicktide.core.record_batch import RecordBatch
    >>> limiter = InFlightLimiter()
    >>> limiter.record_batch(StreamBatch(60, {"clicks": RecordBatch(second=np.zeros(MAX_IN_FLIGHT_ROWS))}))
    >>> limiter.has_capacity(learner_watermark=30), limiter.has_capacity(learner_watermark=60)
    (False, True)
    """

    def __init__(self) -> None:
        self._batches: deque[tuple[int, int]] = deque()  # the watermark and the row count of each

    def record_batch(self, batch: StreamBatch) -> None:
        """Count the rows of `batch` as in flight."""
        if len(batch):
            self._batches.append((batch.watermark, len(batch)))

    def has_capacity(self, learner_watermark: int) -> bool:
        """Return whether the spout may read more, given that the Learner has reached `learner_watermark`."""
        while self._batches and self._batches[0][0] <= learner_watermark:
            self._batches.popleft()
        return sum(row_count for _, row_count in self._batches) < MAX_IN_FLIGHT_ROWS
