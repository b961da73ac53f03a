"""The batch models of a backtest: linear models that are refitted from scratch, with a search for the regularization.

scikit-learn takes a second to import, so it is loaded at the first fit.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.metrics import log_loss
lazy from sklearn.model_selection import cross_val_predict
lazy from sklearn.svm import LinearSVC

from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.core.sampling import HashSampler
from clicktide.core.time_format import DAY
from clicktide.models.linear import LinearModel

_MAX_HISTORY_SECONDS = 30 * DAY
_MIN_ROWS_PER_CLASS = 5  # in both the training set and the validation set
_LARGE_ROW_COUNT = 20_000  # from this many rows, the SVM uses faster approximations
_NEGATIVE_SAMPLING_STEP = 0.7  # multiplies the fraction of negatives that are kept when the history is full
_MAX_ABSOLUTE_BIAS = 100


class BatchBaseline(NamedTuple):
    """A kind of batch model.

    Attributes:
        fit_weights: Takes the inputs, the labels, a value of `grid`, and whether this is the final fit after the
            search. Returns the weights and the bias of the logit.
        grid: The values of the inverse regularization strength to search, in ascending order.
    """

    fit_weights: Callable[[sparse.csr_array, Array, float, bool], tuple[Array, float]]
    grid: tuple[float, ...]


def _fit_logistic_regression(
    inputs: sparse.csr_array, labels: Array, inverse_regularization: float, _is_final: bool
) -> tuple[Array, float]:
    regression = LogisticRegression(alpha=1 / inverse_regularization, solver="newton-cg")
    weights = regression.fit(inputs, labels).coef_[0]
    # The solver stops early, so the bias is refitted to make the predicted clicks equal the actual clicks.
    margins = inputs @ weights
    bias = brentq(lambda bias: expit(margins + bias).sum() - labels.sum(), -_MAX_ABSOLUTE_BIAS, _MAX_ABSOLUTE_BIAS)
    return weights, bias


def _fit_svm(
    inputs: sparse.csr_array, labels: Array, inverse_regularization: float, is_final: bool
) -> tuple[Array, float]:
    is_large = len(labels) >= _LARGE_ROW_COUNT
    # The dual solver is several times faster, but only with a penalized bias, which takes many rows to outweigh.
    if is_large:
        svm = LinearSVC(C=inverse_regularization, dual=True, tol=0.1, random_state=0)
    else:
        svm = LinearSVC(C=inverse_regularization, dual=False, tol=1e-3, intercept_scaling=10)

    # Platt scaling needs out-of-sample margins. They come from three folds or, during a search on many rows, from the
    # last tenth of the rows.
    holdout_start = len(labels) * 9 // 10
    if is_large and not is_final and len(set(labels[holdout_start:])) == 2:
        svm.fit(inputs[:holdout_start], labels[:holdout_start])
        margins = svm.decision_function(inputs[holdout_start:])
        margin_labels = labels[holdout_start:]
    else:
        margins = cross_val_predict(svm, inputs, labels, cv=3, method="decision_function")
        margin_labels = labels
        svm.fit(inputs, labels)

    mean = margins.mean()
    deviation = margins.std() + 1e-9
    scaling = LogisticRegression(alpha=1e-4).fit(((margins - mean) / deviation)[:, None], margin_labels)
    slope = scaling.coef_[0, 0] / deviation
    return slope * svm.coef_[0], slope * (svm.intercept_[0] - mean) + scaling.intercept_[0]


BASELINES = {
    "logistic regression": BatchBaseline(_fit_logistic_regression, (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)),
    "linear SVM": BatchBaseline(_fit_svm, (0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)),
}


class TrainingHistory:
    """The training set of the batch models: up to 30 days of impressions with their final labels.

    Args:
        bits: The weight table has 2**`bits` entries.
        max_rows: The row limit. Above it, negatives are sampled until a third of the rows are clicks, and then the
            oldest rows are dropped.

    >>> indices = np.arange(200, dtype=np.uint32)
    >>> clicked = indices % 2
    >>> rows = RecordBatch(second=indices, key=indices.astype(np.uint64), fields=clicked[:, None], clicked=clicked)
    >>> history = TrainingHistory(bits=4, max_rows=1000)
    >>> history.add(rows)
    >>> history.fit_model("logistic regression", 200).predict(rows.slice(0, 2)).round().tolist()
    [0.0, 1.0]
    """

    def __init__(self, bits: int, max_rows: int) -> None:
        self._bits = bits
        self._max_rows = max_rows
        self._keep_negatives = 1.0
        self._batches: list[RecordBatch] = []
        self._grid_indices = {name: len(baseline.grid) // 2 for name, baseline in BASELINES.items()}

    def add(self, final_labels: RecordBatch) -> None:
        """Append `final_labels`, which must follow the previous rows in time, and enforce `max_rows`."""
        rows = final_labels.select(["second", "key", "fields", "items", "clicked"])
        self._batches.append(self._sample_negatives(rows))
        while sum(map(len, self._batches)) > self._max_rows:
            rows = RecordBatch.concat(self._batches)
            if np.count_nonzero(rows["clicked"]) > len(rows) / 3:
                rows = rows.slice(len(rows) // 4, len(rows))
            else:
                self._keep_negatives *= _NEGATIVE_SAMPLING_STEP
            self._batches = [self._sample_negatives(rows)]

    def fit_model(self, baseline_name: str, current_second: int) -> LinearModel | None:
        """Fit the entry `baseline_name` of `BASELINES` to the 30 days before `current_second`, and drop older rows.

        The regularization is chosen by its loss on the newest fifth of the rows. The result is None if that fifth or
        the rest has too few clicks or too few negatives.
        """
        _, rows = RecordBatch.concat(self._batches).split(current_second - _MAX_HISTORY_SECONDS)
        self._batches = [rows]
        labels = rows["clicked"] != 0
        validation_start = len(rows) * 4 // 5
        if not (_has_both_classes(labels[:validation_start]) and _has_both_classes(labels[validation_start:])):
            return None

        baseline = BASELINES[baseline_name]
        weight_indices, inputs = _build_design_matrix(rows, self._bits)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            grid_index = _search_grid(baseline, self._grid_indices[baseline_name], inputs, labels, validation_start)
            weights, bias = baseline.fit_weights(inputs, labels, baseline.grid[grid_index], True)
        self._grid_indices[baseline_name] = grid_index

        weight_table = np.zeros(2**self._bits + 1, np.float32)
        weight_table[weight_indices] = weights
        weight_table[-1] = bias
        return LinearModel(weight_table, self._keep_negatives, coverage=1.0)

    def _sample_negatives(self, rows: RecordBatch) -> RecordBatch:
        is_sampled = HashSampler.from_fraction(self._keep_negatives).select(rows["key"])
        return rows.filter((rows["clicked"] != 0) | is_sampled)


def _has_both_classes(labels: Array) -> bool:
    return min(labels.sum(), (~labels).sum()) >= _MIN_ROWS_PER_CLASS


def _search_grid(
    baseline: BatchBaseline, start_index: int, inputs: sparse.csr_array, labels: Array, validation_start: int
) -> int:
    """Descend `baseline.grid` from `start_index`, and return the index of a local minimum of the validation loss."""
    training_inputs = inputs[:validation_start]
    validation_inputs = inputs[validation_start:]

    @cache
    def compute_validation_loss(index: int) -> float:
        weights, bias = baseline.fit_weights(training_inputs, labels[:validation_start], baseline.grid[index], False)
        return log_loss(labels[validation_start:], expit(validation_inputs @ weights + bias))

    index = start_index
    while True:
        candidates = [index, max(index - 1, 0), min(index + 1, len(baseline.grid) - 1)]
        best_index = min(candidates, key=compute_validation_loss)
        if best_index == index:
            return index
        index = best_index


def _build_design_matrix(rows: RecordBatch, bits: int) -> tuple[Array, sparse.csr_array]:
    """Return the indices of the weights that `rows` use, and `rows` as a matrix with a column for each of them."""
    fields = rows["fields"]
    items = rows.items
    item_indices, list_lengths = items.values.T
    is_used = np.zeros(2**bits, bool)
    is_used[fields] = True
    is_used[item_indices] = True
    column_indices = is_used.cumsum(dtype=np.int32) - 1
    shape = (len(rows), int(is_used.sum()))

    row_starts = np.arange(len(rows) + 1, dtype=np.int32) * fields.shape[1]
    matrix = sparse.csr_array((np.ones(fields.size), column_indices[fields.ravel()], row_starts), shape)
    if len(items):
        item_values = list_lengths**-0.5
        matrix += sparse.csr_array((item_values, column_indices[item_indices], items.starts.astype(np.int32)), shape)
    matrix.sum_duplicates()
    return np.flatnonzero(is_used), matrix
