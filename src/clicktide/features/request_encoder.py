"""Encode the dicts of a serving request as one text and one array of numbers, which `request_hashing` then hashes.

A request has few rows, so building the columns that `BatchEncoder` needs would take longer than scoring it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from math import nan
from operator import itemgetter
from typing import Any

import numpy as np

from clicktide.config.base import normalize_column_name
from clicktide.config.features import FeatureConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import InvalidRequestError, format_suggestion
from clicktide.features.hashing import normalize_unicode
from clicktide.features.layout import FeatureLayout
from clicktide.features.request_hashing import build_column_codes
from clicktide.formats.number_syntax import MAX_MAGNITUDE, MISSING_NUMBER_TOKENS, describe_number_error

type Row = Mapping[str, Any]

_MAX_CACHED_SCHEMAS = 1000
_NO_NUMBERS = np.empty(0)
_PRIMITIVE_TYPES = (int, float, bool)
_BOOLEAN_NUMBERS = {"true": 1, "false": 0}
_NON_UTF8_SEPARATOR = b"\xff"


class RequestEncoder:
    r"""Converts a context and rows to the input of `hash_request_values`, for the columns of `features`. Thread-safe.

    Attributes:
        layout: The terms of the features.
        list_names: The list columns, in the order of their column codes.
        column_codes: The code of each feature column.

    >>> encoder = RequestEncoder(FeatureConfig(categorical=["ad", "site"], numeric=["price"]))
    >>> text, numbers, codes = encoder.encode([{"ad": 17, "price": 2}, {"ad": "x", "price": None}], {"Site": "news"})
    >>> text.split(b"\0"), numbers.tolist()
    ([b'', b'news', b'17', b'x', b''], [2.0, nan])
    """

    def __init__(self, features: FeatureConfig) -> None:
        self.layout = FeatureLayout(features)
        self.list_names = features.lists
        self.column_codes = build_column_codes(self.layout, features.lists)
        self._schemas: dict[tuple[Any, ...], _RequestSchema] = {}

    def encode(
        self,
        rows: Sequence[Row],
        context: Row,
        argument_name: str = "rows",
        first_index: int = 0,
        has_null_character: bool = False,
    ) -> tuple[bytes, Array, Array] | None:
        """Encode `rows`, which must all have the same feature keys, with their `context`.

        This is the hot path of serving. It is one function because a call is a measurable part of a one-row request.

        Args:
            rows: The feature values of each row. Keys that are not features are ignored.
            context: The feature values that all rows have, unless a row overrides them.
            argument_name: The name of `rows` in error messages.
            first_index: The index of `rows[0]` in error messages.
            has_null_character: Whether a value contains the default separator, NUL. The kernel detects that at no
                cost. If true, the separator is a byte that UTF-8 cannot contain, which is slower.

        Returns:
            A tuple (text, numbers, codes), or None if `rows` is empty or its rows must be encoded one at a time.
            `text` has the non-numeric values of the context and then of each row, with a separator before and after
            each. `numbers` has the numeric values in the same order. `codes` has the number of context columns, their
            column codes, and then those of a row.

        Raises:
            InvalidRequestError: An argument or a value is invalid, or there are keys but none is a feature.
        """
        try:
            keys = (*context, None, *rows[0])
            schema = self._schemas.get(keys) or self._add_schema(keys, context, rows[0])
            if len(rows) == 1:
                values = ["", *schema.get_context_texts(context), *schema.get_row_texts(rows[0]), ""]
            elif schema.row_has_all_features or len(set().union(*rows)) == len(rows[0]):
                row_texts = chain.from_iterable(map(schema.get_row_texts, rows))
                values = ["", *schema.get_context_texts(context), *row_texts, ""]
            else:  # a later row has a key that the first row lacks
                require_rows(rows, context, argument_name)
                return None
            numbers = _NO_NUMBERS
            if schema.has_numbers:
                numbers = schema.extract_numbers(rows, context, argument_name, first_index)
        except KeyError, IndexError, TypeError:  # a later row lacks a key, there are no rows, or they are not dicts
            require_rows(rows, context, argument_name)
            if len(rows) == 1:
                raise
            return None

        try:
            text = "\0".join(values)
        except TypeError:
            values = schema.convert_values(values, argument_name, first_index)
            text = "\0".join(values)
        if not text.isascii():
            values = list(map(normalize_unicode, values))
            text = "\0".join(values)
        if has_null_character:
            return _NON_UTF8_SEPARATOR.join(value.encode(errors="replace") for value in values), numbers, schema.codes
        return text.encode(errors="replace"), numbers, schema.codes

    def _add_schema(self, keys: tuple[Any, ...], context: Row, row: Row) -> _RequestSchema:
        if not isinstance(row, Mapping) or not isinstance(context, Mapping):
            raise TypeError("`row` and `context` must be mappings")
        if len(self._schemas) >= _MAX_CACHED_SCHEMAS:
            self._schemas = {}
        schema = _RequestSchema(self, context, row)
        self._schemas[keys] = schema
        return schema


class _RequestSchema:
    """How to extract the features from a context and rows with the given keys. Most requests repeat the same keys."""

    def __init__(self, encoder: RequestEncoder, context_keys: Iterable[str], row_keys: Iterable[str]) -> None:
        column_codes = encoder.column_codes
        context_columns = {normalize_column_name(str(key)): key for key in context_keys}
        row_columns = {normalize_column_name(str(key)): key for key in row_keys}
        _require_any_feature(context_columns | row_columns, column_codes)
        context_features = {name: key for name, key in context_columns.items() if name in column_codes}
        row_features = {name: key for name, key in row_columns.items() if name in column_codes}

        codes = [column_codes[name] for name in [*context_features, *row_features]]
        self.codes = np.array([len(context_features), *codes], np.int64)
        self.row_has_all_features = len(row_features) == len(column_codes)

        numeric_columns = encoder.layout.fine_source_indices
        self._context_number_keys = [key for name, key in context_features.items() if name in numeric_columns]
        self._row_number_keys = [key for name, key in row_features.items() if name in numeric_columns]
        self.has_numbers = bool(self._context_number_keys or self._row_number_keys)

        self._context_text_keys = [key for name, key in context_features.items() if name not in numeric_columns]
        self._row_text_keys = [key for name, key in row_features.items() if name not in numeric_columns]
        self.get_context_texts = _create_values_getter(self._context_text_keys)
        self.get_row_texts = _create_values_getter(self._row_text_keys)

    def extract_numbers(self, rows: Sequence[Row], context: Row, argument_name: str, first_index: int) -> Array:
        """Return the numeric values of `context`, and then those of each of `rows`."""
        numbers = [_convert_to_number(context[key], key, "context", None) for key in self._context_number_keys]
        numbers += [
            _convert_to_number(row[key], key, argument_name, index)
            for index, row in enumerate(rows, first_index)
            for key in self._row_number_keys
        ]
        return np.array(numbers, float)

    def convert_values(self, values: list[Any], argument_name: str, first_index: int) -> list[str]:
        """Return each of `values`, the list that `RequestEncoder.encode` joins, as text."""
        try:
            # The two type checks avoid a function call for each value of a common type.
            return [
                value
                if type(value) is str
                else str(value)
                if type(value) in _PRIMITIVE_TYPES
                else convert_to_text(value)
                for value in values
            ]
        except TypeError:
            value_index = next(index for index, value in enumerate(values[1:]) if not _is_convertible(value))
            location = self._format_location(value_index, argument_name, first_index)
            raise InvalidRequestError(f"{location} must be text, a number or a flat list of them.") from None

    def _format_location(self, value_index: int, argument_name: str, first_index: int) -> str:
        context_value_count = len(self._context_text_keys)
        if value_index < context_value_count:
            return f"context: {self._context_text_keys[value_index]}"
        row_index, key_index = divmod(value_index - context_value_count, len(self._row_text_keys))
        return f"{argument_name}[{first_index + row_index}]: {self._row_text_keys[key_index]}"


def require_rows(rows: object, context: object, argument_name: str) -> None:
    """Raise `InvalidRequestError`, naming `argument_name`, unless `rows` is a list of dicts and `context` a dict."""
    if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in [context, *rows]):
        message = f"`{argument_name}` must be a list of dicts, and `context` a dict. For one row, pass [row]."
        raise InvalidRequestError(message) from None


def convert_to_text(value: Any) -> str:
    """Return the text that a log would have for `value`. Raises `TypeError` for a dict or a nested list.

    None and NaN need no special case, because their text hashes as a missing value.

    >>> convert_to_text(["sports", 7, b"news"])
    'sports,7,news'
    """
    if _is_nested(value):
        raise TypeError("`value` is a mapping or a nested list")
    if isinstance(value, list | tuple | set | np.ndarray):
        return ",".join(map(convert_to_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    text = str(value)
    return "" if text == "<NA>" else text  # the missing value of pandas


def _is_nested(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else ()
    return isinstance(value, Mapping) or any(isinstance(item, Mapping | list | tuple) for item in items)


def _is_convertible(value: Any) -> bool:
    try:
        convert_to_text(value)
    except TypeError:
        return False
    return True


def _convert_to_number(value: Any, key: str, argument_name: str, row_index: int | None) -> float:
    """Return `value` as a float, or NaN if it is missing. The other parameters locate it in an error message."""
    if type(value) in _PRIMITIVE_TYPES and not abs(value) > MAX_MAGNITUDE:  # unlike `<=`, this accepts NaN
        return float(value)
    if not isinstance(value, list):
        try:
            text = convert_to_text(value).strip().lower()
            if text in MISSING_NUMBER_TOKENS or (text == "nan" and not isinstance(value, str)):
                return nan
            number = float(_BOOLEAN_NUMBERS.get(text, text))
            if text.isascii() and "_" not in text and abs(number) <= MAX_MAGNITUDE:
                return number
        except TypeError, ValueError:
            pass
    location = argument_name if row_index is None else f"{argument_name}[{row_index}]"
    raise InvalidRequestError(f"{location}: {describe_number_error(key, value)}.")


def _require_any_feature(request_columns: Mapping[str, str], column_codes: Mapping[str, int]) -> None:
    if request_columns and request_columns.keys().isdisjoint(column_codes):
        feature = next(iter(column_codes))
        suggestion = format_suggestion(feature, request_columns)
        raise InvalidRequestError(f"The rows have none of the model's features, such as {feature!r}.{suggestion}")


def _create_values_getter(keys: list[str]) -> Callable[[Row], Sequence[Any]]:
    if len(keys) > 1:  # with fewer keys, `itemgetter` does not return a tuple
        return itemgetter(*keys)
    return lambda row: [row[key] for key in keys]
