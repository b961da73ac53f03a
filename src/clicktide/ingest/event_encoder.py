"""Encode which objectives each row of a feedback log is an event of, so that one pass over the log serves them all."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from clicktide.config.objectives import Objective
from clicktide.config.sources import RowFilter
from clicktide.core.arrays import Array
from clicktide.core.record_batch import EventKind, RecordBatch
from clicktide.core.time_format import DAY
from clicktide.features.column_hashing import hash_values
from clicktide.features.table_hashing import hash_table_column
from clicktide.formats.raw_table import RawTable

_MAX_SIGNAL_SECONDS = 90 * DAY  # bounds the number of rows that one signal creates


def apply_row_filters(table: RawTable, filters: Sequence[RowFilter]) -> list[Array]:
    """Return, for each of `filters`, the mask of the rows of `table` that pass it.

    >>> table = RawTable.from_frame(pl.DataFrame({"event": ["click", "like"]}))
    >>> [mask.tolist() for mask in apply_row_filters(table, [{"event": "like"}, {}])]
    [[False, True], [True, True]]
    """
    column_names = {*row_filter for row_filter in filters}
    column_hashes = {name: hash_table_column(table, name) for name in column_names}
    masks = []
    for row_filter in filters:
        mask = np.ones(table.row_count, bool)
        for name, allowed in row_filter.items():
            allowed_values = allowed if isinstance(allowed, list) else [allowed]
            allowed_texts = pl.Series([str(value) for value in allowed_values], dtype=pl.String)
            mask &= np.isin(column_hashes[name], hash_values(allowed_texts))
        masks.append(mask)
    return masks


class EventEncoder:
    """The `RowEncoder` of a feedback log.

    Bit i of the output column `objectives` is set if the row is an event of objective i. If any objective has an
    amount, the output also has the matrix `amounts`, with one column for each objective.

    Args:
        objectives: The objectives whose events are in this log.

    Attributes:
        columns: The input columns that it reads.

    >>> from clicktide.config.join import JoinConfig
    >>> objectives = [Objective(name, "clicks", {"event": name}, JoinConfig()) for name in ("click", "like")]
    >>> table = RawTable.from_frame(pl.DataFrame({"event": ["like", "view", "click"]}))
    >>> rows, row_errors = EventEncoder(objectives)(table)
    >>> rows["objectives"].tolist()
    [2, 0, 1]
    """

    def __init__(self, objectives: Sequence[Objective]) -> None:
        self.objectives = objectives
        self.columns = [name for objective in objectives for name in [*objective.where, objective.amount] if name]
        self._has_amounts = any(objective.amount for objective in objectives)

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        """Return one encoded row for each row of `table`, and the reason for each invalid one by row index."""
        rows = self._create_zero_rows(table.row_count)
        row_errors: dict[int, str] = {}
        masks = apply_row_filters(table, [objective.where for objective in self.objectives])
        for index, (objective, is_event) in enumerate(zip(self.objectives, masks, strict=True)):
            if objective.amount:
                amounts, amount_errors = _parse_amounts(table, objective.amount, is_event)
                row_errors |= amount_errors
                is_event &= ~np.isnan(amounts)
                is_event[list(amount_errors)] = True  # so that the row is rejected, and not counted as filtered
                rows["amounts"][:, index] = np.where(is_event, amounts, 0)
            rows.columns["objectives"] |= is_event.astype(np.uint16) << index
        return rows, row_errors

    def create_signals(self, kind: EventKind, start_second: int, end_second: int) -> RecordBatch:
        """Return a control row of `kind` for the join in each second of [`start_second`, `end_second`).

        A range longer than 90 days gets rows only for its last 90 days.
        """
        seconds = np.arange(max(start_second, end_second - _MAX_SIGNAL_SECONDS), end_second, dtype=np.uint32)
        return self._create_zero_rows(len(seconds)).assign(
            second=seconds,
            milli=np.zeros(len(seconds), np.uint16),
            key=np.zeros(len(seconds), np.uint64),
            kind=np.full(len(seconds), kind, np.uint8),
            source=np.zeros(len(seconds), np.uint32),
        )

    def count_other_events(self, rows: RecordBatch, mask: Array) -> dict[str, int]:
        """For each objective, count the `rows` in `mask` that are not its events. Zero counts are omitted."""
        objective_bits = rows["objectives"][mask]
        counts = {
            objective.name: int(np.count_nonzero(objective_bits >> bit & 1 == 0))
            for bit, objective in enumerate(self.objectives)
        }
        return {name: count for name, count in counts.items() if count}

    def _create_zero_rows(self, row_count: int) -> RecordBatch:
        rows = RecordBatch(objectives=np.zeros(row_count, np.uint16))
        if self._has_amounts:
            return rows.assign(amounts=np.zeros((row_count, len(self.objectives)), np.float32))
        return rows


def _parse_amounts(table: RawTable, column_name: str, is_event: Array) -> tuple[Array, dict[int, str]]:
    """Return the column as numbers, with NaN if missing, and the reason for each invalid value in `is_event`."""
    amounts, errors = table.parse_numbers(column_name)
    errors |= dict.fromkeys(np.flatnonzero(amounts < 0).tolist(), f"{column_name} is below zero")
    return amounts, {row: reason for row, reason in errors.items() if is_event[row]}
