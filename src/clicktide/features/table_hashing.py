"""Hash the columns of a parsed table. Each distinct value of a dictionary column is hashed once."""

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.jit import kernel
from clicktide.features.column_hashing import hash_columns, hash_values
from clicktide.formats.raw_table import DictionaryColumn, RawTable


def hash_table_column(table: RawTable, name: str) -> Array:
    """Return the 64-bit hash of each value in the column `name`.

    Raises:
        InputError: A spreadsheet has rounded the column's values.

    >>> import polars as pl
    >>> hashes = hash_table_column(RawTable.from_frame(pl.DataFrame({"ad": ["7", "7.0", None]})), "ad").tolist()
    >>> hashes[0] == hashes[1], hashes[2]
    (True, 0)
    """
    output = np.empty((1, table.row_count), np.uint64)
    hash_table_columns(table, {0: name}, output)
    return output[0]


def hash_table_columns(table: RawTable, names: dict[int, str], output: Array) -> None:
    """For each index in `names`, fill that row of `output` with the column's hashes, truncated to its dtype.

    Raises:
        InputError: A spreadsheet has rounded a column's values.
    """
    plain_columns = {}
    for index, name in names.items():
        table.require_unrounded(name)
        column = table.columns[name]
        if isinstance(column, DictionaryColumn):
            _gather_hashes(hash_values(column.dictionary).astype(output.dtype), column.codes, output[index])
        else:
            plain_columns[index] = column
    hash_columns(plain_columns, output)


@kernel
def _gather_hashes(dictionary_hashes: Array, codes: Array, output: Array) -> None:
    max_code = np.uint32(len(dictionary_hashes) - 1)
    for row in range(len(output)):
        output[row] = dictionary_hashes[min(np.uint32(codes[row]), max_code)]
