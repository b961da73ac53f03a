"""Distinguish a file that was rewritten or compacted from one that was deleted."""

from clicktide.ingest.offsets import LogOffsets, PartitionOffsets
from clicktide.ingest.progress import ReadProgress
from clicktide.ingest.time_spans import TimeSpan
from clicktide.sources.base import IncompleteFileError, Partition

# A replacement may lack some of the rows, but the first rows of the next file or a few stragglers are not one.
_MIN_TIME_FRACTION = 0.5
_MIN_ROW_FRACTION = 0.25


def is_rewritten(partition: Partition, end: int, checksum: int) -> bool:
    """Return whether `partition` no longer has a row with `checksum` that ends at the offset `end`.

    If `checksum` is 0, only the length is checked. A compressed file that is still being written is not rewritten yet.
    """
    try:
        actual_checksum = partition.compute_checksum(end)
    except IncompleteFileError:
        return False
    return actual_checksum is None or checksum not in (0, actual_checksum)


def find_replacement_ids(missing: PartitionOffsets, spans_by_partition: dict[str, list[TimeSpan]]) -> set[str]:
    """Return the new partitions that replace the partition `missing`, or none if it was deleted.

    Args:
        missing: The offsets of a partition that no longer exists. It has no unread ranges.
        spans_by_partition: The timestamps of each partition that has never been read, by ID.

    >>> from clicktide.ingest.row_counts import RowCounts
    >>> missing = PartitionOffsets("a.tsv", 80, 5, first_ms=1000, last_ms=2000, counts=RowCounts(read=4))
    >>> find_replacement_ids(missing, {"same.0": [TimeSpan(4, 1100, 1999)], "next.0": [TimeSpan(4, 2000, 3000)]})
    {'same.0'}
    """
    partition_ids = set()
    row_count = 0.0
    covered_start_ms = missing.last_ms
    covered_end_ms = missing.first_ms
    for partition_id, spans in spans_by_partition.items():
        for span in spans:
            start_ms = max(span.first_ms, missing.first_ms)
            end_ms = min(span.last_ms + 1, missing.last_ms)
            if start_ms < end_ms:
                partition_ids.add(partition_id)
                row_count += span.row_count * (end_ms - start_ms) / (span.last_ms + 1 - span.first_ms)
                covered_start_ms = min(covered_start_ms, start_ms)
                covered_end_ms = max(covered_end_ms, end_ms)
    covers_time = covered_end_ms - covered_start_ms >= _MIN_TIME_FRACTION * (missing.last_ms - missing.first_ms)
    covers_rows = row_count >= _MIN_ROW_FRACTION * missing.get_total_counts().read
    return partition_ids if covers_time and covers_rows else set()


class ReplacementDetector:
    """Finds the files of a live log that are replaced while their rows are read but ahead of the watermark.

    The rows of such a replacement are not late, so without a replay both versions would be joined.

    Args:
        offsets: The log's offsets, which the caller keeps up to date.
    """

    def __init__(self, offsets: LogOffsets) -> None:
        self._offsets = offsets
        # For each missing partition, the timestamps of the partitions that have appeared since.
        self._candidates: dict[str, dict[str, list[TimeSpan]]] = {}

    def find_replaced_ids(self, report: ReadProgress, new_partition_ids: set[str]) -> list[str]:
        """Return the partitions that `report` shows to be replaced. It is the first report of `new_partition_ids`."""
        for missing_id in self._offsets.partitions.keys() & report.missing_ids:
            self._candidates[missing_id] = {}
        replaced_ids = []
        for missing_id, spans_by_partition in list(self._candidates.items()):
            for partition_id, _, read_range in report.offset_ranges:
                is_candidate = partition_id in new_partition_ids or partition_id in spans_by_partition
                if is_candidate and read_range.last_ms:
                    span = TimeSpan(read_range.line_count, read_range.first_ms, read_range.last_ms - 1)
                    spans_by_partition.setdefault(partition_id, []).append(span)
            if report.offset_ranges and find_replacement_ids(self._offsets.partitions[missing_id], spans_by_partition):
                replaced_ids.append(missing_id)
                del self._candidates[missing_id]
        return replaced_ids

    def expire_before(self, watermark: int) -> None:
        """Stop tracking the missing partitions that end before `watermark`. Their replacements would be late."""
        for missing_id in list(self._candidates):
            if self._offsets.partitions[missing_id].last_ms <= 1000 * watermark:
                del self._candidates[missing_id]
