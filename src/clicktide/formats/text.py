"""Convert typed columns to text, so that a value is the same in every file format."""

import polars as pl


def cast_to_text(column: pl.Series) -> pl.Series:
    """Return `column` as the strings that a delimited log would contain. The items of a list are joined by commas.

    >>> cast_to_text(pl.Series([[1, 2], [3]])).to_list()
    ['1,2', '3']
    """
    if isinstance(column.dtype, pl.List | pl.Array):
        column = column.cast(pl.List(pl.String)).list.join(",")
    return column if column.dtype == pl.String else column.cast(pl.String)
