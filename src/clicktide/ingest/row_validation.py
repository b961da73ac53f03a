"""Classify each row of a block as accepted, filtered, a heartbeat, late, or rejected with a reason."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from clicktide.config.sources import SourceConfig
from clicktide.core.arrays import Array
from clicktide.core.ordering import sort_by_second
from clicktide.core.record_batch import EventKind, RecordBatch
from clicktide.core.time_format import format_time
from clicktide.features.column_hashing import hash_values
from clicktide.features.hashing import MISSING_HASH
from clicktide.formats.parsed_block import ParsedBlock
from clicktide.formats.raw_table import RawTable
from clicktide.formats.text import cast_to_text
from clicktide.formats.timestamps import INVALID_TIME, describe_timestamp_error, parse_timestamps
from clicktide.ingest.event_encoder import EventEncoder, apply_row_filters
from clicktide.ingest.rejected_row import RejectedRow
from clicktide.ingest.row_counts import RowCounts
from clicktide.ingest.timestamp_validation import TimeRange
from clicktide.sources.base import Block, Partition

MAX_ID_BYTES = 256
_MIN_INEXACT_FLOAT_ID = 2**53
_MAX_REJECTED_ROW_CHARACTERS = 10_000  # the file and the line number locate the rest


class RowEncoder(Protocol):
    """Converts raw values to the columns that the join carries. `columns` names the input columns that it reads."""

    columns: list[str]

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        """Return one encoded row for each row of `table`, and the reason for each invalid one by row index."""


@dataclass
class DecodedBlock:
    """A block after parsing and hashing. That work is expensive but needs no reader state, so it runs on any thread.

    Attributes:
        parsed: The parser's output.
        rows: One encoded row for each row of `parsed.table`, including the invalid ones.
        times: The timestamp of each row in milliseconds, or `INVALID_TIME`.
        row_errors: The reason for each invalid row, by row index.
        is_selected: The mask of the rows that pass a `where` filter or are heartbeats.
    """

    parsed: ParsedBlock
    rows: RecordBatch
    times: Array
    row_errors: dict[int, str]
    is_selected: Array


@dataclass
class ValidatedBlock:
    """The outcome of a block's rows.

    Attributes:
        rows: The accepted rows, sorted by `second`. In a feedback log, they include the heartbeats.
        rejected_rows: The invalid rows, in file order.
        counts: The block's contribution to the ledger.
        times: The timestamps that are neither outliers nor late, in file order. Those of filtered and rejected rows are
            included, because they too show the progress of the log.
        late_times: The timestamps of the valid rows and heartbeats that were late, in ascending order.
    """

    rows: RecordBatch
    rejected_rows: list[RejectedRow]
    counts: RowCounts
    times: Array
    late_times: Array


class RowValidator:
    """Decodes and validates the rows of one log.

    Args:
        config: The log's section of the pipeline file.
        lateness: The join's `lateness` in seconds.
        encoder: The feature encoder of an impression log, or the `EventEncoder` of a feedback log.
        keep_ids: Whether to add the text of each ID as the column `id`.

    Attributes:
        columns: The input columns that the log must have.
        time_column: The name of the timestamp column.
        lateness_ms: `lateness` in milliseconds.
        event_encoder: `encoder` for a feedback log, and None for an impression log.

    >>> from clicktide.config.join import JoinConfig
    >>> from clicktide.config.objectives import Objective
    >>> from clicktide.sources.log_source import LogSource
    >>> config = SourceConfig(path="orders.tsv")
    >>> validator = RowValidator(config, 30, EventEncoder([Objective("buy", "buy", {}, JoinConfig())]))
    >>> (partition,) = LogSource(config, validator.columns, False).list_partitions({}).values()
    >>> start, first_line = partition.get_start()
    >>> block = validator.decode_block(partition.fetch(start))
    >>> validated = validator.validate_rows(block, partition, first_line, TimeRange(0, 2**42), late_cutoff_ms=0)
    >>> len(validated.rows), validated.counts.rejected
    (352, 0)
    """

    def __init__(self, config: SourceConfig, lateness: int, encoder: RowEncoder, keep_ids: bool = False) -> None:
        self.columns = list(dict.fromkeys([config.id, config.time, *config.where, *encoder.columns]))
        self.time_column = config.time
        self.lateness_ms = 1000 * lateness
        self.event_encoder = encoder if isinstance(encoder, EventEncoder) else None
        self._config = config
        self._encoder = encoder
        self._keep_ids = keep_ids
        self._heartbeat_key = hash_values(pl.Series([config.heartbeat]))[0]
        # A heartbeat is backdated to before the watermark that it causes. Otherwise it stays buffered until the next.
        self._heartbeat_backdate_ms = 1000 * (lateness + 1)

    def parse_times(self, parsed: ParsedBlock) -> Array:
        """Return the timestamp of each row of `parsed` in milliseconds, or `INVALID_TIME`."""
        return parse_timestamps(parsed.table[self._config.time], self._config.time_format, self._config.timezone)

    def decode_block(self, block: Block) -> DecodedBlock:
        """Parse and encode `block`, and find the rows that are invalid at any watermark. This is thread-safe.

        Raises:
            InputError: A column cannot be used at all, such as IDs that a spreadsheet has rounded.
        """
        config = self._config
        parsed = block.parse(self.columns)
        table = parsed.table
        table.require_unrounded(config.id)
        raw_ids = table[config.id]
        ids = cast_to_text(raw_ids)
        times = self.parse_times(parsed)
        keys = hash_values(ids)
        rows, row_errors = self._encoder(table)

        is_heartbeat = keys == self._heartbeat_key
        passes_filter = rows["objectives"] != 0 if self.event_encoder else apply_row_filters(table, [config.where])[0]
        is_selected = passes_filter | is_heartbeat

        row_errors |= _find_id_errors(raw_ids, ids, keys)
        row_errors = {row: reason for row, reason in row_errors.items() if passes_filter[row] and not is_heartbeat[row]}
        for row in np.flatnonzero((times == INVALID_TIME) & is_selected).tolist():
            row_errors[row] = describe_timestamp_error(table.get_value(config.time, row), config.time_format)

        effective_times = times - is_heartbeat * self._heartbeat_backdate_ms if is_heartbeat.any() else times
        effective_times = np.maximum(effective_times, 0)
        seconds = effective_times // 1000
        milliseconds = effective_times - seconds * 1000
        rows = rows.assign(second=seconds.astype(np.uint32), milli=milliseconds.astype(np.uint16), key=keys)
        if self.event_encoder:
            rows = rows.assign(kind=is_heartbeat.view(np.uint8) * np.uint8(EventKind.HEARTBEAT))
        if self._keep_ids:
            rows = rows.assign(id=ids.str.head(MAX_ID_BYTES).fill_null("").cast(pl.Binary).to_numpy().astype("S"))
        return DecodedBlock(parsed=parsed, rows=rows, times=times, row_errors=row_errors, is_selected=is_selected)

    def validate_rows(
        self, block: DecodedBlock, partition: Partition, first_line: int, valid_range: TimeRange, late_cutoff_ms: int
    ) -> ValidatedBlock:
        """Apply the time limits to `block`, and return the outcome of its rows.

        Args:
            block: The result of `decode_block`.
            partition: The block's partition, which locates rejected rows.
            first_line: The line number of the block's first line.
            valid_range: Rows with a timestamp outside it are rejected as outliers.
            late_cutoff_ms: Rows before this time are late.
        """
        times = block.times
        is_in_range = (times >= max(valid_range.first_ms, 0)) & (times <= valid_range.last_ms)
        outlier_rows = np.flatnonzero(~is_in_range & (times != INVALID_TIME) & block.is_selected).tolist()
        row_errors = block.row_errors | {row: _describe_outlier(times[row]) for row in outlier_rows}
        rejected_rows = _build_rejected_rows(block.parsed, row_errors, partition, first_line)

        is_valid = block.is_selected.copy()
        is_valid[list(row_errors)] = False
        is_heartbeat = is_valid & (block.rows["key"] == self._heartbeat_key)
        is_late = is_valid & (block.rows["second"] < late_cutoff_ms // 1000)
        filtered_count = int((~block.is_selected).sum())
        counts = RowCounts(
            read=int(is_valid.sum()) + filtered_count + len(rejected_rows),
            filtered=filtered_count,
            heartbeat=int(is_heartbeat.sum()),
            late=int((is_late & ~is_heartbeat).sum()),
            rejected=len(rejected_rows),
            out_of_range=len(outlier_rows),
        )

        is_accepted = is_valid & ~is_late
        if self.event_encoder:
            is_event = is_valid & ~is_heartbeat
            counts.other_events = self.event_encoder.count_other_events(block.rows, is_event)
            counts.late_other_events = self.event_encoder.count_other_events(block.rows, is_event & is_late)
        else:
            is_accepted &= ~is_heartbeat  # the join uses only the heartbeats of feedback logs
        return ValidatedBlock(
            rows=sort_by_second(block.rows.filter(is_accepted)),
            rejected_rows=rejected_rows,
            counts=counts,
            times=times[is_in_range & (times >= late_cutoff_ms)],
            late_times=np.sort(1000 * block.rows["second"][is_late].astype(np.int64) + block.rows["milli"][is_late]),
        )


def _find_id_errors(raw_ids: pl.Series, ids: pl.Series, keys: Array) -> dict[int, str]:
    """Return the reason for each invalid ID by row index, given the IDs as parsed, as text and as hashes."""
    is_too_long = ids.str.len_bytes().to_numpy() > MAX_ID_BYTES
    errors = dict.fromkeys(np.flatnonzero(is_too_long).tolist(), f"the ID is over {MAX_ID_BYTES} bytes")
    errors |= dict.fromkeys(np.flatnonzero(keys == MISSING_HASH).tolist(), "the ID is empty")
    if raw_ids.dtype.is_float():
        inexact_rows = np.flatnonzero(np.abs(raw_ids.to_numpy()) >= _MIN_INEXACT_FLOAT_ID).tolist()
        errors |= dict.fromkeys(inexact_rows, "the ID was stored as a float, which has lost its last digits")
    return errors


def _describe_outlier(time_ms: int) -> str:
    return f"the time {format_time(time_ms // 1000)} is far from the rest of the logs, and no other rows confirm it"


def _build_rejected_rows(
    parsed: ParsedBlock, row_errors: dict[int, str], partition: Partition, first_line: int
) -> list[RejectedRow]:
    """Return a record for each non-blank line that failed to parse or whose row is in `row_errors`."""
    line_errors = parsed.line_errors | {int(parsed.line_indices[row]): reason for row, reason in row_errors.items()}
    rejected_rows = []
    for line, reason in sorted(line_errors.items()):
        text = parsed.get_line_text(line)
        if not _is_blank_line(text):
            location = partition.locate_row(first_line + line)
            rejected_rows.append(RejectedRow(**location, reason=reason, row=text[:_MAX_REJECTED_ROW_CHARACTERS]))
    return rejected_rows


def _is_blank_line(text: str) -> bool:
    """Return whether `text` has only separators and empty quotes, which is how a spreadsheet saves an empty row."""
    return not text.replace('""', "").strip("\t ,;|")
