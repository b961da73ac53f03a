"""Read a table of A/B test results that another platform or a spreadsheet exported.

A wide table has one row per arm, with columns such as `ctr_lift` and `ctr_stderr`. A long table has one row per arm and
metric, with the columns `metric`, `lift` and `stderr`. docs/tuning.md describes both.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from clicktide.config.base import normalize_column_name
from clicktide.config.blend import CONTROL
from clicktide.config.sources import SourceConfig
from clicktide.core.errors import InputError
from clicktide.experiments.study_file import ArmMeasurements, Measurement, Params, StudyFile
from clicktide.formats.number_syntax import AMBIGUOUS_NUMBER_PATTERN
from clicktide.formats.numbers import parse_numbers
from clicktide.formats.text import cast_to_text
from clicktide.sources.file_reading import read_column_names, read_file_blocks

_ARM_HEADERS = ("arm", "variant", "group", "treatment", "name")
_STDERR_HEADERS = ("stderr", "se", "std_err", "std_error", "standard_error")
_LOWER_BOUND_HEADERS = ("low", "lower", "ci_low", "ci_lower")
_UPPER_BOUND_HEADERS = ("high", "upper", "ci_high", "ci_upper")
_IGNORED_ROW_LABELS = {CONTROL, "total", "grand_total", "sum", "average", "mean", "合計", "合计", "总计", "平均"}
_STDERRS_PER_INTERVAL = 3.92  # the width of a 95% confidence interval


def read_results_table(path: Path, study: StudyFile, encoding: str) -> list[ArmMeasurements]:
    r"""Return each arm's measurements of the metrics of `study`, from the table at `path`, in any log format.

    `encoding` is that of a text file. Blank rows, the control's rows and rows of totals are ignored.

    Raises:
        InputError: The table is malformed or has no result, or an arm, a metric or a number is missing or invalid.

    >>> _ = Path("results.csv").write_text("x,reward,stderr\n0.5,3.5,0.25\n")
    >>> read_results_table(Path("results.csv"), StudyFile(bounds={"x": (0, 1)}), "utf-8")
    [({'x': 0.5}, {'reward': Measurement(value=3.5, stderr=0.25, control_stderr=0)})]
    """
    return _ResultsTable(path, study, encoding).parse_results()


def _normalize_header(header: str) -> str:
    """Return `header` in lowercase, with one underscore between words.

    >>> _normalize_header("CTR lift (%)")
    'ctr_lift'
    """
    return re.sub(r"[\W_]+", "_", header.casefold()).strip("_")


class _ResultsTable:
    """A table's cells as text, by normalized header."""

    def __init__(self, path: Path, study: StudyFile, encoding: str) -> None:
        self._path = path
        self._study = study
        self._columns: dict[str, list[str]] = {}
        self._line_numbers: list[int] = []
        self._decimal_mark: str | None = None
        self._read_cells(SourceConfig(encoding=encoding))

    def parse_results(self) -> list[ArmMeasurements]:
        is_long = "metric" in self._columns
        results: dict[str | int, ArmMeasurements] = {}
        for row_index in range(len(self._line_numbers)):
            if self._is_row_ignored(row_index):
                continue
            arm = self._parse_arm(row_index)
            # In a wide table, each row is a separate result even if it repeats an arm.
            _, measurements = results.setdefault(str(arm) if is_long else row_index, (arm, {}))
            if is_long:
                metric = normalize_column_name(self._columns["metric"][row_index])
                if metric in measurements:
                    raise InputError(f"{self._format_location(row_index)}: {arm} has a second row for {metric!r}.")
                if metric in self._study.metrics:
                    measurements[metric] = self._parse_measurement(row_index, metric, prefix="")
            else:
                for metric in self._study.metrics:
                    prefix = f"{_normalize_header(metric)}_"
                    measurements[metric] = self._parse_measurement(row_index, metric, prefix)

        if not results:
            raise InputError(f"{self._path} contains no result.")
        for arm, measurements in results.values():
            for metric in self._study.metrics:
                if metric not in measurements:
                    raise InputError(f"{self._path}: {arm} has no row for the metric {metric!r}.")
        return list(results.values())

    def _read_cells(self, source_config: SourceConfig) -> None:
        metrics = self._study.metrics
        lift_headers = [f"{metric}_lift" for metric in metrics]
        expected_headers = [*_ARM_HEADERS, *self._study.bounds, "metric", "lift", *metrics, *lift_headers]
        raw_headers = read_column_names(self._path, source_config, list(map(normalize_column_name, expected_headers)))
        column_names = [name for name in map(normalize_column_name, raw_headers) if name]
        if not column_names:
            return
        column_name_by_header: dict[str, str] = {}
        for name in column_names:
            column_name_by_header.setdefault(_normalize_header(name), name)

        self._columns = {header: [] for header in column_name_by_header}
        decimal_marks: set[str | None] = set()
        for block, first_line in read_file_blocks(self._path, source_config, column_names):
            block.raise_on_error(self._path, first_line, {})
            decimal_marks |= set(block.table.number_formats.values()) & {".", ","}
            self._line_numbers += (block.line_indices + first_line).tolist()
            for header, name in column_name_by_header.items():
                self._columns[header] += cast_to_text(block.table[name]).fill_null("").str.strip_chars().to_list()
        if len(decimal_marks) == 1:
            self._decimal_mark = decimal_marks.pop()

    def _is_row_ignored(self, row_index: int) -> bool:
        cells = [column[row_index] for column in self._columns.values()]
        if not any(cells):
            return True
        row_labels = (self._get_arm_name(row_index), cells[0])
        return any(normalize_column_name(label) in _IGNORED_ROW_LABELS for label in row_labels)

    def _get_arm_name(self, row_index: int) -> str:
        header = self._find_header(_ARM_HEADERS)
        return self._columns[header][row_index] if header else ""

    def _parse_arm(self, row_index: int) -> Params | str:
        """Return the row's parameters if the table has a column for each, or else its arm name."""
        headers = {name: _normalize_header(name) for name in self._study.bounds}
        if all(header in self._columns for header in headers.values()):
            return {name: self._parse_number(header, row_index) for name, header in headers.items()}
        if arm_name := self._get_arm_name(row_index):
            return arm_name
        raise InputError(
            f"{self._format_location(row_index)}: expected an `arm` value, or a column for each of {list(headers)}."
        )

    def _parse_measurement(self, row_index: int, metric: str, prefix: str) -> Measurement:
        """Return the row's measurement of `metric`, from the columns whose headers start with `prefix`."""
        value = self._parse_number(self._get_value_header(metric, prefix), row_index)
        # With only one metric, a header such as `stderr` is unambiguous without the prefix.
        error_prefixes = [prefix, ""] if len(self._study.metrics) == 1 else [prefix]
        for error_prefix in error_prefixes:
            if stderr_header := self._find_header(_STDERR_HEADERS, error_prefix):
                return Measurement(value, self._parse_number(stderr_header, row_index))
            lower_header = self._find_header(_LOWER_BOUND_HEADERS, error_prefix)
            upper_header = self._find_header(_UPPER_BOUND_HEADERS, error_prefix)
            if lower_header and upper_header:
                width = self._parse_number(upper_header, row_index) - self._parse_number(lower_header, row_index)
                return Measurement(value, width / _STDERRS_PER_INTERVAL)
        return Measurement(value)

    def _get_value_header(self, metric: str, prefix: str) -> str:
        """Return the header of the lift column, or else the name of `metric` unless a parameter has that name too."""
        lift_header = f"{prefix}lift"
        candidates = [lift_header]
        metric_header = _normalize_header(metric)
        if metric_header not in map(_normalize_header, self._study.bounds):
            candidates.append(metric_header)
        if header := self._find_header(candidates):
            return header
        raise InputError(f"{self._path}: there is no column {lift_header!r}. The columns are {list(self._columns)}.")

    def _find_header(self, candidates: Iterable[str], prefix: str = "") -> str | None:
        return next((prefix + name for name in candidates if prefix + name in self._columns), None)

    def _parse_number(self, header: str, row_index: int) -> float:
        cell = self._columns[header][row_index]
        decimal_mark = self._decimal_mark
        # A lift is never thousands of percent, so its comma is a decimal mark. A reward without weights can be large.
        if not decimal_mark and self._study.weights:
            decimal_mark = "," if "," in cell else "."
        (number,), _ = parse_numbers(pl.Series([cell.rstrip("%％")]), decimal_mark)
        if np.isnan(number):
            if re.match(AMBIGUOUS_NUMBER_PATTERN, cell):
                cause = "whose separator could mark thousands or decimals"
            else:
                cause = "which is not a number"
            raise InputError(f"{self._format_location(row_index)}: {header} is {cell[:40]!r}, {cause}.")
        return float(number)

    def _format_location(self, row_index: int) -> str:
        return f"{self._path}, line {self._line_numbers[row_index]}"
