"""Classify each column of an impression sample as a kind of feature, or as a column to exclude."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.evaluation.profiling.log_sample import LogSample
from clicktide.features.hashing import MISSING_HASH
from clicktide.formats.numbers import ROUNDED_FORMAT, parse_numbers

FEATURE_KINDS = ("categorical", "numeric", "lists")  # the keys under `features`
MIN_LEAK_TEST_CLICKS = 20

_MAX_SINGLE_COLUMN_AUC = 0.97  # a column with a higher one leaks the label
_LEAK_TEST_QUANTILE_COUNT = 200
_MAX_DISTINCT_FRACTION = 0.98  # of a categorical column with more than `_MAX_SMALL_CARDINALITY` values
_MAX_SMALL_CARDINALITY = 50

_NUMBER_PROBE_ROWS = 200
_MAX_PROBE_NON_NUMBERS = 20
_MAX_NON_NUMBER_FRACTION = 0.001
# Integers are numeric if many are distinct and none is as long as a code, or if the column is named like a quantity.
_MIN_DISTINCT_INTEGER_FRACTION = 0.2
_MAX_QUANTITY_MAGNITUDE = 1e9
_MAX_ENUM_CARDINALITY = 12

_MIN_COMMA_FRACTION = 0.02  # of the values of a list column
_MIN_WELL_FORMED_LIST_FRACTION = 0.9  # of the values with a comma

_OUTCOME_NAME = re.compile(
    r"((is|was|has)_?)?(click(ed)?|label|target|conver(ted|sion)|attributed|like[d]?)|(paid|pay|paying|win)_?price"
    r"|(click|dwell|play|watch|attributed)_?time(_ms)?"
)
_CODE_NAME = re.compile(r".*(id|code|zip|hash|type)")
_QUANTITY_NAME = re.compile(
    r"(.*_)?(\w*price|cost|count|num|n|duration|seconds|ms|age|amount|score|bid|total|days)(_.*)?"
)
_LIST_ITEM_PATTERN = r"""\s*["']?[^\s,()]{1,40}["']?\s*"""
_LIST_PATTERN = rf"^\[?({_LIST_ITEM_PATTERN},)+{_LIST_ITEM_PATTERN}\]?$"
_JSON_OBJECT_PATTERN = r'^\[?\{"'


class ColumnRole(NamedTuple):
    """How a column is used.

    Attributes:
        kind: An entry of `FEATURE_KINDS`, or None if the column is excluded.
        comment: A description of the feature's values, or the reason for the exclusion.
    """

    kind: str | None
    comment: str


def infer_column_role(sample: LogSample, name: str, labels: Array) -> ColumnRole:
    """Return the role of the column `name` of `sample`. `labels` is True for each clicked row of the sample.

    >>> from clicktide.config.sources import SourceConfig
    >>> from clicktide.evaluation.profiling.log_sample import sample_log
    >>> sample = sample_log(SourceConfig(path="impressions.tsv"), [], 1000)
    >>> [infer_column_role(sample, name, np.zeros(1000, bool)).kind for name in ("brand", "price", "tags", "time")]
    ['categorical', 'numeric', 'lists', None]
    """
    values = sample.get_text_values(name)
    distinct_count = values.n_unique()
    kind = _infer_feature_kind(sample, name, values)
    if len(np.unique(sample.get_hashes(name))) < 2:
        return ColumnRole(None, "constant" if distinct_count else "empty")
    if values.str.contains(_JSON_OBJECT_PATTERN).all():
        return ColumnRole(None, "nested values")
    if _OUTCOME_NAME.fullmatch(name):
        return ColumnRole(None, "named like an outcome, which is not known at ranking time")
    if sample.number_formats.get(name) == ROUNDED_FORMAT and kind != "numeric":
        return ColumnRole(None, "rounded by a spreadsheet")
    if min(labels.sum(), (~labels).sum()) >= MIN_LEAK_TEST_CLICKS:
        auc = _compute_column_auc(sample, name, kind, labels)
        if auc > _MAX_SINGLE_COLUMN_AUC:
            return ColumnRole(None, f"leaks the label, with an AUC of {auc:.2f} from this column alone")
    if sample.has_timestamps(name) and not _CODE_NAME.fullmatch(name):
        return ColumnRole(None, "another timestamp")
    if kind == "categorical" and distinct_count > max(_MAX_DISTINCT_FRACTION * len(values), _MAX_SMALL_CARDINALITY):
        return ColumnRole(None, "almost every value is unique")
    most_frequent_value = values.mode().sort()[0]
    return ColumnRole(kind, f"{distinct_count:,} values, such as {most_frequent_value[:30]}")


def _infer_feature_kind(sample: LogSample, name: str, values: pl.Series) -> str:
    if sample.columns[name].dtype.is_nested():
        return "lists"
    if _is_numeric_feature(name, values, sample.number_formats.get(name)):
        return "numeric"
    if _is_list_feature(values):
        return "lists"
    return "categorical"


def _is_numeric_feature(name: str, values: pl.Series, number_format: str | None) -> bool:
    if _CODE_NAME.fullmatch(name):
        return False
    _, is_invalid = parse_numbers(values.head(_NUMBER_PROBE_ROWS), number_format)
    if is_invalid.sum() > _MAX_PROBE_NON_NUMBERS:  # avoids parsing a whole column of text
        return False
    numbers, is_invalid = parse_numbers(values, number_format)
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or is_invalid.mean() >= _MAX_NON_NUMBER_FRACTION:
        return False
    if (numbers % 1).any():
        return True
    distinct_count = len(np.unique(numbers))
    has_many_values = distinct_count > _MIN_DISTINCT_INTEGER_FRACTION * len(numbers)
    if has_many_values and np.abs(numbers).max() < _MAX_QUANTITY_MAGNITUDE:
        return True
    return bool(_QUANTITY_NAME.fullmatch(name)) and distinct_count > _MAX_ENUM_CARDINALITY


def _is_list_feature(values: pl.Series) -> bool:
    comma_values = values.filter(values.str.contains(",", literal=True))
    well_formed_count = int(comma_values.str.contains(_LIST_PATTERN).sum())
    has_enough_commas = len(comma_values) > _MIN_COMMA_FRACTION * len(values)
    return has_enough_commas and well_formed_count > _MIN_WELL_FORMED_LIST_FRACTION * len(comma_values)


def _compute_column_auc(sample: LogSample, name: str, kind: str, labels: Array) -> float:
    """Return the best AUC from the column's value, from whether it is missing, or from a number's quantile."""
    hashes = sample.get_hashes(name)
    predictors = [hashes, hashes == MISSING_HASH]
    if kind == "numeric":
        numbers, _ = parse_numbers(sample.columns[name], sample.number_formats.get(name))
        quantiles = np.unique(np.nanquantile(numbers, np.linspace(0, 1, _LEAK_TEST_QUANTILE_COUNT)))
        predictors.append(quantiles.searchsorted(numbers))
    return max(_compute_holdout_auc(predictor, labels) for predictor in predictors)


def _compute_holdout_auc(values: Array, labels: Array) -> float:
    """Estimate the click rate of each distinct value from the even rows, and return its AUC on the odd rows."""
    distinct_values, codes = np.unique(values, return_inverse=True)
    click_counts = np.bincount(codes[::2], weights=labels[::2], minlength=len(distinct_values))
    row_counts = np.bincount(codes[::2], minlength=len(distinct_values))
    smoothed_rates = (click_counts + labels.mean()) / (row_counts + 1)

    test_labels = labels[1::2]
    ranks = pl.Series(smoothed_rates[codes[1::2]]).rank().to_numpy()
    positive_count = int(test_labels.sum())
    negative_count = int((~test_labels).sum())
    mann_whitney_u = float(ranks[test_labels].sum() - positive_count * (positive_count + 1) / 2)
    return mann_whitney_u / max(positive_count * negative_count, 1)
