"""Write exported examples in the text format of Vowpal Wabbit."""

from collections.abc import Iterable
from typing import IO

import polars as pl

from clicktide.config.features import FeatureConfig
from clicktide.evaluation.export_columns import get_exported_name

# Vowpal Wabbit's separators, the `*` that joins the parts of a cross, and the escape character itself.
_ESCAPES = {character: f"%{ord(character):02X}" for character in "% \t\r\n|:*"}


def write_vowpal_wabbit(file: IO[bytes], examples: Iterable[pl.DataFrame], features: FeatureConfig) -> int:
    """Write one line to `file` for each row of `examples`, and return the number of lines.

    A line has the label as -1 or 1, the ID as its tag, `name=value` for each category, list item and cross of
    `features`, and `name:number` for each number that is not missing. Special characters are percent-encoded.

    >>> import io
    >>> file = io.BytesIO()
    >>> frame = pl.DataFrame({"id": ["a"], "label": [1], "site": ["my site"], "price": [1.5]})
    >>> write_vowpal_wabbit(file, [frame], FeatureConfig(categorical=["site"], numeric=["price"]))
    1
    >>> print(file.getvalue().decode().strip())
    1 'a | site=my%20site price:1.5
    """
    line = _build_line_expression(features)
    row_count = 0
    for frame in examples:
        frame.select(line).write_csv(file, include_header=False, quote_style="never")
        row_count += len(frame)
    return row_count


def _build_line_expression(features: FeatureConfig) -> pl.Expr:
    label = 2 * pl.col("label") - 1
    tag = "'" + _escape_values(pl.col("id"))
    single_terms = [[name] for name in features.categorical + features.lists]
    terms = [_build_term_expression(names, features.lists) for names in [*single_terms, *features.crosses]]
    numbers = [f"{_escape_name(name)}:" + _select_feature(name).cast(pl.String) for name in features.numeric]
    return pl.concat_str(label, tag, pl.lit("|"), *terms, *numbers, separator=" ", ignore_nulls=True)


def _build_term_expression(names: list[str], list_columns: list[str]) -> pl.Expr:
    """Return `a*b=x*y` for the columns `names`. If one is in `list_columns`, the term is repeated for each item."""
    prefix = pl.lit("*".join(map(_escape_name, names)) + "=")
    values = [_escape_values(_select_feature(name)) for name in dict.fromkeys(names) if name not in list_columns]
    list_name = next((name for name in names if name in list_columns), None)
    if list_name is None:
        return prefix + pl.concat_str(values, separator="*")
    item_prefix = pl.concat_str(prefix, *(value + "*" for value in values))
    items = _select_feature(list_name).list.eval(_escape_values(pl.element()))
    return item_prefix + items.list.join(" " + item_prefix)


def _select_feature(name: str) -> pl.Expr:
    return pl.col(get_exported_name(name))


def _escape_values(values: pl.Expr) -> pl.Expr:
    return values.cast(pl.String).fill_null("").str.replace_many(_ESCAPES)


def _escape_name(name: str) -> str:
    return name.translate(str.maketrans(_ESCAPES))
