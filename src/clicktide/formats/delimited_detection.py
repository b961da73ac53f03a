"""Infer the separator, the header and the number formats of a delimited file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from clicktide.config.base import normalize_column_name
from clicktide.config.sources import SourceConfig
from clicktide.core.errors import InputError
from clicktide.formats.columns import fold_column_name
from clicktide.formats.delimited import DelimitedFormat
from clicktide.formats.numbers import ROUNDED_FORMAT, detect_number_format
from clicktide.formats.parsed_block import MAX_ROW_BYTES

_MAX_HEADER_LINES = 50  # the header and the title lines above it
_DEFAULT_SEPARATORS = "\t,;|"
_MAX_LINE_EXCERPT_LENGTH = 80
_SERIAL_DATE_PATTERN = r"(4\d|5[0-4])\d{3}([.,]\d+)?"  # a spreadsheet's day number for the years 2009 to 2050


class _HeaderCandidate(NamedTuple):
    """The `fields` of the line at index `line`, when it is split by `separator`."""

    line: int
    separator: str
    fields: list[str]


def detect_delimited_format(
    uri: str, head_lines: list[str], config: SourceConfig, required_columns: Sequence[str]
) -> DelimitedFormat:
    """Return the format of a delimited file.

    The header is the first line that, split by any candidate separator, names the most of `required_columns`. If none
    are required, it is the first line that has as many fields as the rows, most of them not empty.

    Args:
        uri: The file, for error messages.
        head_lines: The first lines of the file. There must be at least one.
        config: The log's settings. Its `separator`, `columns` and `decimal` override what would be detected.
        required_columns: The columns that will be read.

    Raises:
        InputError: There is neither a header nor `config.columns`, or the unit of the times is ambiguous.

    >>> head_lines = ["Daily export", "ID;Price", "a;0,5"]
    >>> detected = detect_delimited_format("ads.csv", head_lines, SourceConfig(), ["price"])
    >>> detected.separator, detected.header_line_count, detected.number_formats
    (';', 2, {'price': ','})
    """
    config = _expand_repeated_separator(config)
    layout = _detect_layout(uri, head_lines[:_MAX_HEADER_LINES], config, required_columns)
    samples = _sample_columns(layout, head_lines[layout.header_line_count :])

    number_formats = {}
    for name in required_columns:
        number_format = detect_number_format(samples.get(fold_column_name(name), ()), layout.separator)
        if config.decimal and number_format != ROUNDED_FORMAT:
            number_format = config.decimal
        number_formats[name] = number_format

    epoch_column = ""
    times = samples.get(fold_column_name(config.time))
    if times and config.time in required_columns and not config.time_format:
        _require_unambiguous_times(uri, times)
        # `where` compares a column as text.
        if times[0].strip().isdecimal() and config.time not in config.where:
            epoch_column = config.time
    return replace(layout, epoch_column=epoch_column, number_formats=number_formats)


def _expand_repeated_separator(config: SourceConfig) -> SourceConfig:
    """Treat a separator such as `::` as a single character, with unnamed empty columns between the named ones."""
    if not config.separator or len(config.separator) == 1:
        return config
    columns = config.columns
    if columns:
        padding = [""] * (len(config.separator) - 1)
        columns = [columns[0], *(column for name in columns[1:] for column in (*padding, name))]
    return structs.replace(config, columns=columns, separator=config.separator[0])


def _detect_layout(
    uri: str, head_lines: list[str], config: SourceConfig, required_columns: Sequence[str]
) -> DelimitedFormat:
    """Return a format that has the separator, the column names and the number of header lines."""
    head_lines = [text[:MAX_ROW_BYTES].rstrip("\r\n").replace("\r", " ") for text in head_lines]
    separators = config.separator or _DEFAULT_SEPARATORS
    candidates = [
        _HeaderCandidate(line, separator, next(csv.reader([text], delimiter=separator), []))
        for line, text in enumerate(head_lines)
        for separator in separators
    ]
    header, score = _select_header(candidates, required_columns)

    if config.columns is None:
        if not score:
            expected = f"the column {required_columns[0]!r}" if required_columns else "its columns"
            excerpt = head_lines[0].strip()[:_MAX_LINE_EXCERPT_LENGTH]
            raise InputError(
                f"{uri}: no header names {expected}. The file starts with {excerpt!r}. "
                "If it has no header, set `columns`; if it is not UTF-8, set `encoding`."
            )
    # A header overrides `config.columns` only if it names every required column, and there are no others.
    elif not (score == len(required_columns) == len(config.columns) > 1):
        return _match_configured_columns(uri, config.columns, candidates, separators, first_line=head_lines[0])
    return DelimitedFormat(uri, header.separator, tuple(header.fields), header_line_count=header.line + 1)


def _select_header(candidates: list[_HeaderCandidate], required_columns: Sequence[str]) -> tuple[_HeaderCandidate, int]:
    """Return the best of `candidates` and its score. Ties go to the earlier line, then to the one with more fields."""
    if required_columns:
        required_names = set(map(fold_column_name, required_columns))
        scores = [len(required_names & set(map(fold_column_name, candidate.fields))) for candidate in candidates]
    else:
        scores = _score_by_shape(candidates)

    def get_sort_key(index: int) -> tuple[int, int, int]:
        return scores[index], -candidates[index].line, len(candidates[index].fields)

    best_index = max(range(len(candidates)), key=get_sort_key)
    return candidates[best_index], scores[best_index]


def _score_by_shape(candidates: list[_HeaderCandidate]) -> list[int]:
    """Score 1 for each candidate that has the dominant separator and field count and is mostly not empty, else 0."""
    total_fields_by_shape: Counter[tuple[str, int]] = Counter()
    for _, separator, fields in candidates:
        if len(fields) > 1:
            total_fields_by_shape[separator, len(fields)] += len(fields)
    dominant_shape = max(total_fields_by_shape, key=lambda shape: total_fields_by_shape[shape], default=None)

    scores = []
    for _, separator, fields in candidates:
        is_mostly_filled = sum(map(bool, fields)) > len(fields) / 2
        scores.append(int((separator, len(fields)) == dominant_shape and is_mostly_filled))
    return scores


def _match_configured_columns(
    uri: str, columns: list[str], candidates: list[_HeaderCandidate], separators: str, first_line: str
) -> DelimitedFormat:
    """Return the format whose separator splits the most lines into `columns`. `first_line` may repeat their names."""
    match_counts = Counter(candidate.separator for candidate in candidates if len(candidate.fields) == len(columns))
    separator = max(separators, key=lambda character: (match_counts[character], first_line.count(character)))
    first_fields = next(candidate.fields for candidate in candidates if candidate.separator == separator)
    has_header = list(map(normalize_column_name, first_fields)) == list(map(normalize_column_name, columns))
    return DelimitedFormat(uri, separator, tuple(columns), header_line_count=int(has_header))


def _sample_columns(layout: DelimitedFormat, row_lines: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the values in the well-formed `row_lines` by folded column name. It is empty if there is no such line."""
    texts = (text[:MAX_ROW_BYTES].replace("\r", "") for text in row_lines)
    rows = [row for row in csv.reader(texts, delimiter=layout.separator) if len(row) == len(layout.column_names)]
    columns = zip(*rows, strict=True)
    return dict(zip(map(fold_column_name, layout.column_names), columns, strict=False))


def _require_unambiguous_times(uri: str, times: Sequence[str]) -> None:
    if len(times) > 1 and all(re.fullmatch(_SERIAL_DATE_PATTERN, time) for time in times):
        raise InputError(
            f"{uri}: the time {times[0]} could be a spreadsheet's count of days, or seconds since 1970. "
            "Set `time_format` to excel or s."
        )
