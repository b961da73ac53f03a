"""Read a file of user-item interactions into a sparse matrix."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from clicktide.config.sources import SourceConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import InputError
from clicktide.features.hashing import MISSING_HASH
from clicktide.features.table_hashing import hash_table_column
from clicktide.formats.text import cast_to_text
from clicktide.sources.file_reading import read_file_blocks

_MAX_VALUE = 1e9


@dataclass
class Interactions:
    """The user-item interaction matrix, with the identity of its rows and columns.

    Attributes:
        matrix: The float32 sum of the values of each user (row) and item (column).
        user_keys: The hash of each row's user ID, in ascending order.
        item_names: The name of each column's item.
    """

    matrix: sparse.csr_array
    user_keys: Array
    item_names: list[str]


def read_interactions(
    path: Path, source: SourceConfig, user_column: str, item_column: str, value_column: str | None
) -> Interactions:
    r"""Read a file with one row for each interaction. Each row adds its value to the entry of its user and item.

    Args:
        path: The file, in any log format.
        source: The settings that describe its format.
        user_column: The column of user IDs.
        item_column: The column of item names.
        value_column: The column of values. If None, each row has the value 1.

    Raises:
        InputError: A row is malformed, has an empty user or item, or has a value that is not a number from 0 to 1e9.
            Or no row has a positive value.

    >>> _ = Path("views.csv").write_text("user,film\nann,Alien\nbob,Alien\nann,Alien\n")
    >>> interactions = read_interactions(Path("views.csv"), SourceConfig(), "user", "film", None)
    >>> interactions.item_names, sorted(interactions.matrix.data.tolist())
    (['Alien'], [1.0, 2.0])
    """
    column_names = list(dict.fromkeys(name for name in (user_column, item_column, value_column) if name))
    frames = []
    for block, first_line in read_file_blocks(path, source, column_names):
        table = block.table
        user_keys = hash_table_column(table, user_column)
        item_keys = hash_table_column(table, item_column)
        values = table.parse_numbers(value_column)[0] if value_column else np.ones(table.row_count)
        error_masks = {
            f"{user_column} is empty": user_keys == MISSING_HASH,
            f"{item_column} is empty": item_keys == MISSING_HASH,
            f"{value_column} is not a number from 0 to {_MAX_VALUE:g}": ~((values >= 0) & (values <= _MAX_VALUE)),
        }
        row_errors = {int(mask.argmax()): reason for reason, mask in error_masks.items() if mask.any()}
        block.raise_on_error(path, first_line, row_errors)
        item_names = cast_to_text(table[item_column])
        frames.append(pl.DataFrame({"user": user_keys, "item": item_keys, "name": item_names, "value": values}))
    if not any(frame["value"].sum() for frame in frames):
        raise InputError(f"{path} has no rows to learn from: it is empty, or every value is 0.")
    return _build_interactions(pl.concat(frames))


def _build_interactions(rows: pl.DataFrame) -> Interactions:
    """Sum the `value` of `rows` by `user` and `item`, which are hashes. An item keeps the `name` of its first row."""
    indices = rows.select(pl.col("user", "item").rank("dense").cast(pl.Int32) - 1)
    user_indices, item_indices = indices.to_numpy().T
    matrix = sparse.csr_array((rows["value"].to_numpy().astype(np.float32), (user_indices, item_indices)))
    matrix.eliminate_zeros()
    item_names = rows.unique("item", keep="first").sort("item")["name"].str.strip_chars().to_list()
    return Interactions(matrix, rows["user"].unique().sort().to_numpy(), item_names)
