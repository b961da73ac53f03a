"""Group impressions into slates by request ID. The join's shards partition them by impression ID."""

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.jit import kernel
from clicktide.core.record_batch import RecordBatch

MAX_SLATE_SIZE = 1000  # a larger slate is dropped
_FILTER_BITS = 20


def assemble_slates(rows: RecordBatch, watermark: int, span: int) -> tuple[RecordBatch, Array, RecordBatch]:
    """Group `rows` into slates, and keep the complete ones that have a click.

    A slate is a request's rows within `span` seconds of its first row. Slates are ordered by that first second and then
    by request, so the result does not depend on batch boundaries.

    Args:
        rows: Impressions in order of `second`, with `clicked` and the 64-bit hash `request`.
        watermark: Every row before this second has arrived.
        span: The maximum duration of a slate, in seconds.

    Returns:
        The rows of those slates, with each slate's first second in the column `first`; the size of each slate; and the
        rows of incomplete slates, which the caller must pass again.

    >>> rows = RecordBatch(
    ...     second=np.array([0, 0, 1, 58], np.uint32),
    ...     request=np.array([1, 2, 1, 3], np.uint64),
    ...     clicked=np.array([0, 0, 1, 1], np.uint8),
    ... )
    >>> slate_rows, slate_sizes, pending_rows = assemble_slates(rows, watermark=60, span=5)
    >>> slate_rows["request"].tolist(), slate_sizes.tolist(), pending_rows["request"].tolist()
    ([1, 1], [2], [3])
    """
    if not len(rows):
        return rows, np.zeros(0, np.int64), rows
    candidates = _select_candidate_rows(rows, max(watermark - span, 0))
    order = candidates[np.argsort(rows["request"][candidates], kind="stable")]
    first_seconds = np.empty(len(order), np.int64)
    is_slate_start = np.empty(len(order), bool)
    _find_slate_starts(rows["request"][order], rows["second"][order], span, first_seconds, is_slate_start)

    slate_indices = np.cumsum(is_slate_start) - 1
    slate_sizes = np.bincount(slate_indices)
    has_click = np.bincount(slate_indices, rows["clicked"][order]) > 0
    is_learnable = has_click & (slate_sizes <= MAX_SLATE_SIZE)
    is_complete = first_seconds + span < watermark
    selected = np.flatnonzero(is_complete & is_learnable[slate_indices])
    selected = selected[np.argsort(first_seconds[selected], kind="stable")]

    slate_rows = rows.take(order[selected]).assign(first=first_seconds[selected])
    selected_slates = slate_indices[selected][is_slate_start[selected]]
    pending_rows = rows.take(np.sort(order[~is_complete]))
    return slate_rows, slate_sizes[selected_slates], pending_rows


def _select_candidate_rows(rows: RecordBatch, incomplete_second: int) -> Array:
    """Return the indices of a superset of the rows whose request has a click, or a row from `incomplete_second` on.

    Most slates have no click, so this filter on the top bits of the request hash saves most of the sorting.
    """
    buckets = rows["request"] >> (64 - _FILTER_BITS)
    is_candidate_bucket = np.zeros(1 << _FILTER_BITS, bool)
    is_candidate_bucket[buckets[(rows["clicked"] != 0) | (rows["second"] >= incomplete_second)]] = True
    return np.flatnonzero(is_candidate_bucket[buckets])


@kernel
def _find_slate_starts(requests: Array, seconds: Array, span: int, first_seconds: Array, is_slate_start: Array) -> None:
    """Fill `first_seconds` and `is_slate_start` for rows that are sorted by `requests` and then by `seconds`."""
    for row in range(len(requests)):
        is_new_request = row == 0 or requests[row] != requests[row - 1]
        is_slate_start[row] = is_new_request or seconds[row] > first_seconds[row - 1] + span
        first_seconds[row] = seconds[row] if is_slate_start[row] else first_seconds[row - 1]
