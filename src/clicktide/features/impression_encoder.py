"""Encode impressions for the join: the hashed features, and the extra columns that the ranker and the NMF need."""

import numpy as np
import polars as pl

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.features.batch_encoder import BatchEncoder
from clicktide.features.layout import MAX_POSITION
from clicktide.features.table_hashing import hash_table_column
from clicktide.formats.raw_table import RawTable
from clicktide.formats.text import cast_to_text

_MAX_ITEM_NAME_LENGTH = 100


class ImpressionEncoder:
    """Encodes a table of impressions for all models of `pipeline`.

    Attributes:
        columns: The columns that a table must have.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> encoder = ImpressionEncoder(load_pipeline(Path("pipeline.yaml")))
    >>> rows, row_errors = encoder(RawTable.from_frame(pl.read_csv("impressions.tsv", separator="\\t", n_rows=2)))
    >>> rows["position"].tolist(), rows["item_name"].tolist(), row_errors
    ([1, 2], [b'37', b'15'], {})
    """

    def __init__(self, pipeline: PipelineConfig) -> None:
        self.columns = pipeline.impression_columns
        self._batch_encoder = BatchEncoder(pipeline.features)
        self._ranker_config = pipeline.ranker
        self._nmf_config = pipeline.nmf

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        """Return the encoded rows of `table`, and an error message for the index of each invalid row.

        The rows have the columns of `BatchEncoder`, whose errors this raises. A ranker adds `request` and `position`,
        and an NMF adds `user`, `item` and `item_name`.
        """
        rows, row_errors = self._batch_encoder(table)
        if self._ranker_config:
            positions, position_errors = _parse_positions(table, self._ranker_config.position)
            row_errors |= position_errors
            rows = rows.assign(request=hash_table_column(table, self._ranker_config.request), position=positions)
        if self._nmf_config:
            user_keys = hash_table_column(table, self._nmf_config.user)
            item_keys = hash_table_column(table, self._nmf_config.item)
            item_names = extract_item_names(table, self._nmf_config.item, item_keys)
            rows = rows.assign(user=user_keys, item=item_keys, item_name=item_names)
        return rows, row_errors


def extract_item_names(table: RawTable, column: str, keys: Array) -> Array:
    """Return the values of `column` as UTF-8 byte strings, trimmed and cut to 100 characters.

    `keys` has the hash of each value. Only the first value with each hash is converted, and all such rows get its name.

    >>> table = RawTable.from_frame(pl.DataFrame({"ad": [" 7", "7.0", "8"]}))
    >>> extract_item_names(table, "ad", hash_table_column(table, "ad")).tolist()
    [b'7', b'7', b'8']
    """
    frame = pl.DataFrame({"key": keys}).with_row_index()
    first_rows = frame.unique("key", keep="first")
    distinct_values = cast_to_text(table[column].gather(first_rows["index"]))
    names = distinct_values.str.strip_chars().str.head(_MAX_ITEM_NAME_LENGTH).fill_null("")
    name_indices = pl.int_range(len(first_rows), eager=True)
    codes = frame["key"].replace_strict(first_rows["key"], name_indices, return_dtype=pl.Int64)
    return names.cast(pl.Binary).to_numpy().astype("S")[codes.to_numpy()]


def _parse_positions(table: RawTable, column: str | None) -> tuple[Array, dict[int, str]]:
    """Return the position of each row, which is 0 if there is no `column`, and the errors of invalid positions."""
    if not column:
        return np.zeros(table.row_count, np.uint8), {}
    positions, number_errors = table.parse_numbers(column)
    invalid_rows = [*number_errors, *np.flatnonzero(positions < 0).tolist()]
    row_errors = {
        row: f"{column} is {str(table.get_value(column, row))[:40]!r}, not a non-negative position"
        for row in invalid_rows
    }
    return np.nan_to_num(positions, nan=MAX_POSITION).clip(0, MAX_POSITION).astype(np.uint8), row_errors
