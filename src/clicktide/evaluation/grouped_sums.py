"""Sums of impressions, clicks, and each model's log loss and predicted clicks, grouped by an integer key.

The sums are Polars frames with the columns `key`, `impressions` and `clicks`, and two more for each model. The names
of those two are private to this module: read them with `get_loss` and `get_predicted_clicks`.
"""

import numpy as np
import polars as pl

from clicktide.core.arrays import Array

_LOSS_COLUMN = "loss {model_index}"
_PREDICTED_CLICKS_COLUMN = "predicted {model_index}"
_MAX_ABSOLUTE_LOGIT = 35
_MAX_UNMERGED_FRAMES = 32


class GroupedSums:
    """Accumulates the output of `compute_row_statistics` by key, in memory proportional to the number of keys.

    A model's sums are NaN for a key if it did not score one of that key's impressions.

    >>> sums = GroupedSums()
    >>> sums.add(np.array([7, 7, 9]), compute_row_statistics(np.zeros((3, 1)), np.array([1, 0, 0])))
    >>> frame = sums.to_frame()
    >>> frame["key"].to_list(), frame["clicks"].to_list(), get_predicted_clicks(frame, 0).to_list()
    ([7, 9], [1, 0], [1.0, 0.5])
    """

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []

    def add(self, keys: Array, statistics: pl.DataFrame) -> None:
        """Add each row of `statistics` to the sums of its entry in `keys`."""
        self._frames.append(statistics.with_columns(key=keys).group_by("key").sum())
        if len(self._frames) > _MAX_UNMERGED_FRAMES:
            self._frames = [self.to_frame()]

    def to_frame(self) -> pl.DataFrame:
        """Return one row for each key, sorted by key. Before any `add`, the columns are `key` and `impressions`."""
        if not self._frames:
            return pl.DataFrame(schema={"key": pl.Int64, "impressions": pl.Int64})
        return pl.concat(self._frames).group_by("key").sum().sort("key")


def compute_row_statistics(logits: Array, clicked: Array) -> pl.DataFrame:
    """Return each impression's terms of the sums. `logits` has a column for each model, and `clicked` is 0 or 1."""
    columns = {"impressions": np.ones(len(clicked), np.int64), "clicks": clicked.astype(np.int64)}
    for model_index, model_logits in enumerate(logits.T.clip(-_MAX_ABSOLUTE_LOGIT, _MAX_ABSOLUTE_LOGIT)):
        odds = np.exp(model_logits, dtype=float)
        columns[_LOSS_COLUMN.format(model_index=model_index)] = np.log1p(odds) - model_logits * clicked
        columns[_PREDICTED_CLICKS_COLUMN.format(model_index=model_index)] = odds / (1 + odds)
    return pl.DataFrame(columns)


def get_loss(sums: pl.DataFrame, model_index: int) -> pl.Series:
    """Return the total log loss of the model at `model_index`, for each row of `sums`."""
    return sums[_LOSS_COLUMN.format(model_index=model_index)]


def get_predicted_clicks(sums: pl.DataFrame, model_index: int) -> pl.Series:
    """Return the sum of the probabilities of the model at `model_index`, for each row of `sums`."""
    return sums[_PREDICTED_CLICKS_COLUMN.format(model_index=model_index)]


def select_model_statistics(statistics: pl.DataFrame, model_index: int) -> pl.DataFrame:
    """Return `statistics` without the columns of any model but the one at `model_index`."""
    model_columns = [column.format(model_index=model_index) for column in (_LOSS_COLUMN, _PREDICTED_CLICKS_COLUMN)]
    return statistics[["impressions", "clicks", *model_columns]]
