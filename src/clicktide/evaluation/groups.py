"""Pass a column to group by through the join as hashes, and map the hashes back to its values."""

import polars as pl

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.features.impression_encoder import ImpressionEncoder
from clicktide.features.table_hashing import hash_table_column
from clicktide.formats.raw_table import RawTable
from clicktide.formats.text import cast_to_text

_MAX_NAME_CHARACTERS = 100


def map_hashes_to_names(table: RawTable, column: str, hashes: Array) -> dict[int, str]:
    """Return a display name for each distinct value in `hashes`, which has one hash for each row of `table`.

    The name is the first value of `column` with that hash: stripped, without an integer's ".0", and truncated.

    >>> import numpy as np
    >>> table = RawTable.from_frame(pl.DataFrame({"site": [" news ", "7.0", "news", None]}))
    >>> map_hashes_to_names(table, "site", np.array([1, 2, 1, 3]))
    {1: 'news', 2: '7', 3: ''}
    """
    first_indices = pl.Series(hashes).arg_unique()
    values = cast_to_text(table[column].gather(first_indices)).str.strip_chars()
    names = values.str.replace(r"^(-?\d+)\.0$", "$1").str.head(_MAX_NAME_CHARACTERS).fill_null("")
    return dict(zip(hashes[first_indices].tolist(), names, strict=True))


class GroupEncoder:
    """A `RowEncoder` that encodes the features of `pipeline`, and adds the hash of `group_column`, if any, as `group`.

    Attributes:
        columns: The log columns that it reads.
        group_names: The display name of each `group` hash encoded so far.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.evaluation.replay import replay_logs
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> encoder = GroupEncoder(pipeline, "position")
    >>> rows = replay_logs(pipeline, lambda replay: replay.read_first_rows("impressions"), encoder)
    >>> sorted(int(encoder.group_names[group]) for group in set(rows["group"]))
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
    """

    def __init__(self, pipeline: PipelineConfig, group_column: str | None) -> None:
        self._impression_encoder = ImpressionEncoder(pipeline)
        self._group_column = group_column
        self.group_names: dict[int, str] = {}
        self.columns = list(self._impression_encoder.columns)
        if group_column:
            self.columns.append(group_column)

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        """Return the encoded rows of `table`, and the error of each invalid row by index."""
        rows, row_errors = self._impression_encoder(table)
        if self._group_column:
            rows = rows.assign(group=hash_table_column(table, self._group_column))
            self.group_names.update(map_hashes_to_names(table, self._group_column, rows["group"]))
        return rows, row_errors
