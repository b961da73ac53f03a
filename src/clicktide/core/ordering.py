"""The canonical order of rows: by second, then ID hash, then millisecond, then content.

It depends on the rows alone, so the model does not depend on how they were split into files, batches or shards.
"""

from collections.abc import Sequence

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import u64
from clicktide.core.jit import inlined, kernel
from clicktide.core.record_batch import RecordBatch

_MAX_BUCKET_ROWS = 256  # bounds the quadratic cost of insertion sort
_BUCKET_OVERFLOW = -1
_SCALAR_CONTENT_COLUMNS = ("kind", "objectives", "request", "position", "user", "item")


def sort_by_second(rows: RecordBatch) -> RecordBatch:
    """Return `rows` in a stable order of `second`. If they are already sorted, they are not copied."""
    seconds = rows["second"]
    if (seconds[1:] >= seconds[:-1]).all():
        return rows
    return rows.take(np.argsort(seconds, kind="stable"))


def sort_canonically(rows: RecordBatch) -> RecordBatch:
    """Return `rows` in canonical order. Rows without a `key` column are sorted by second only.

    >>> rows = RecordBatch(second=np.array([9, 5, 5], np.uint32), key=np.array([1, 3, 2], np.uint64))
    >>> sort_canonically(rows)["key"].tolist()
    [2, 3, 1]
    """
    if len(rows) < 2 or "key" not in rows.columns:
        return sort_by_second(rows)
    seconds = rows["second"]
    keys = rows["key"]
    order = np.empty(len(rows), np.int64)
    bucket_offsets = np.empty(len(rows) + 1, np.int64)
    tie_count = _bucket_sort_keys(seconds, keys, np.argsort(seconds, kind="stable"), order, bucket_offsets)
    if tie_count == _BUCKET_OVERFLOW:
        order = np.lexsort((keys, seconds))
    may_have_ties = tie_count != 0
    if may_have_ties and "milli" in rows.columns:
        _break_ties(rows, order)
    return rows.take(order)


def merge_sorted(batches: Sequence[RecordBatch]) -> RecordBatch:
    """Return the rows of all `batches` in canonical order. Every batch must already be in that order."""
    rows = RecordBatch.concat(batches)
    nonempty_count = sum(len(batch) > 0 for batch in batches)
    return sort_canonically(rows) if nonempty_count > 1 else rows


def _break_ties(rows: RecordBatch, order: Array) -> None:
    """Within `order`, sort the rows that have the same second and key by millisecond and content, in place."""
    seconds = rows["second"][order]
    keys = rows["key"][order]
    equals_next = (seconds[1:] == seconds[:-1]) & (keys[1:] == keys[:-1])
    tied_ranks = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
    tied_indices = order[tied_ranks]
    tied_rows = rows.take(tied_indices)
    # The primary key of `lexsort` is the last one.
    sort_keys = (*_get_content_keys(tied_rows), tied_rows["milli"], tied_rows["key"], tied_rows["second"])
    order[tied_ranks] = tied_indices[np.lexsort(sort_keys)]


def _get_content_keys(rows: RecordBatch) -> list[Array]:
    """Return the sort keys of the content of `rows`. List features are compared by the sum of their weight indices."""
    # `source` depends on how a log is split into files, so it orders only rows that are otherwise identical.
    sort_keys: list[Array] = [rows["source"]] if "source" in rows.columns else []
    if "fields" in rows.columns:
        sort_keys.extend(rows["fields"].T)
    sort_keys.extend(rows[name] for name in _SCALAR_CONTENT_COLUMNS if name in rows.columns)
    if "amounts" in rows.columns:
        sort_keys.extend(rows["amounts"].T)
    if len(rows.items):
        prefix_sums = np.append(0, np.cumsum(rows.items.values[:, 0], dtype=np.int64))
        sort_keys.append(np.diff(prefix_sums[rows.items.starts]))
    return sort_keys


@inlined
def _compute_bucket_index(key: Array, bucket_count: int) -> int:
    """Scale the top 32 bits of `key` to `range(bucket_count)`, which preserves the order of keys."""
    return np.int64(((key >> u64(32)) * u64(bucket_count)) >> u64(32))  # type: ignore[return-value]


@kernel
def _bucket_sort_keys(seconds: Array, keys: Array, time_order: Array, order: Array, bucket_offsets: Array) -> int:
    """Sort the rows of each second by key. This takes linear time, because the keys are uniformly distributed hashes.

    Args:
        seconds: Each row's second.
        keys: Each row's ID hash.
        time_order: The row indices, sorted by second.
        order: Receives the row indices, sorted by second and key.
        bucket_offsets: Scratch space, with one more element than there are rows.

    Returns:
        The number of rows that repeat another row's second and key, or `_BUCKET_OVERFLOW` if a bucket exceeds
        `_MAX_BUCKET_ROWS`. In that case, `order` is incomplete.
    """
    tie_count = 0
    start = 0
    while start < len(time_order):
        end = start
        while end < len(time_order) and seconds[time_order[end]] == seconds[time_order[start]]:
            end += 1

        # Counting sort into as many buckets as the second has rows.
        bucket_count = end - start
        for bucket in range(bucket_count + 1):
            bucket_offsets[bucket] = 0
        for index in range(start, end):
            bucket_offsets[_compute_bucket_index(keys[time_order[index]], bucket_count) + 1] += 1
        for bucket in range(bucket_count):
            if bucket_offsets[bucket + 1] > _MAX_BUCKET_ROWS:
                return _BUCKET_OVERFLOW
            bucket_offsets[bucket + 1] += bucket_offsets[bucket]
        for index in range(start, end):
            bucket = _compute_bucket_index(keys[time_order[index]], bucket_count)
            order[start + bucket_offsets[bucket]] = time_order[index]
            bucket_offsets[bucket] += 1

        # Insertion sort, which moves a row only within its bucket.
        for index in range(start + 1, end):
            row = order[index]
            rank = index
            while rank > start and keys[order[rank - 1]] > keys[row]:
                order[rank] = order[rank - 1]
                rank -= 1
            order[rank] = row
            if rank > start and keys[order[rank - 1]] == keys[row]:
                tie_count += 1
        start = end
    return tie_count
