"""Compare models on the same impressions, with confidence intervals, in memory that does not grow with the logs.

Errors are correlated in time, so the intervals come from a grouped jackknife. The time range is divided into blocks,
the blocks are assigned to groups in rotation, and the metrics are recomputed with each group removed.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from msgspec import Struct, field
from scipy.special import stdtrit

from clicktide.core.arrays import Array
from clicktide.metrics.classification import ClassificationMetrics

ModelKind = Literal["online", "stale", "batch"]

ONLINE_MODEL_INDEX = 0  # the pipeline's own model comes first, and the others are compared with it
_GROUP_COUNT = 20
_TIME_BLOCK_COUNT = 100
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


class Estimate(Struct):
    """A `value` with its 95% confidence interval, from `low` to `high`."""

    value: float = field(name="value")
    low: float = field(name="low")
    high: float = field(name="high")


class ModelResult(Struct):
    """One model's metrics in a comparison.

    Attributes:
        model: The model's name.
        ne: Normalized entropy.
        auc: Area under the ROC curve.
        calibration: Predicted clicks divided by actual clicks.
        online_gain: The percentage by which the online model's loss is lower than this model's.
        verdict: "gain", "loss" or "no gain" for the online model against this one. Empty for the online model itself.
        kind: How the model is trained and published.
    """

    model: str = field(name="model")
    ne: Estimate = field(name="ne")
    auc: Estimate = field(name="auc")
    calibration: Estimate = field(name="calibration")
    online_gain: Estimate = field(name="online_gain")
    verdict: str = field(name="verdict")
    kind: ModelKind = field(name="kind")


class ModelComparison:
    """Accumulates each model's metrics for each jackknife group.

    Args:
        model_kinds: The kind of each model by name, in the order of the columns of `logits`.
        start_second: The start of the time range to divide into blocks.
        end_second: The end of that range.

    Attributes:
        evaluated_count: The number of impressions added.

    >>> comparison = ModelComparison({"exact": "online", "constant": "batch"}, 0, 5000)
    >>> random = np.random.default_rng(0)
    >>> logits = np.column_stack([random.normal(0, 1, 5000), np.zeros(5000)]).astype(np.float32)
    >>> clicked = (random.logistic(size=5000) < logits[:, 0]).view(np.uint8)
    >>> comparison.add(np.arange(5000), logits, clicked)
    >>> [result.verdict for result in comparison.compute_results()]
    ['', 'gain']
    """

    def __init__(self, model_kinds: Mapping[str, ModelKind], start_second: int, end_second: int) -> None:
        self.evaluated_count = 0
        self._model_kinds = model_kinds
        self._start_second = start_second
        self._block_seconds = max((end_second - start_second) // _TIME_BLOCK_COUNT, 1)
        self._group_metrics = [[ClassificationMetrics() for _ in model_kinds] for _ in range(_GROUP_COUNT)]

    def add(self, impression_seconds: Array, logits: Array, clicked: Array) -> None:
        """Add impressions that every model scored: `logits` has a column for each model, and must not contain NaN."""
        self.evaluated_count += len(impression_seconds)
        groups = (impression_seconds - self._start_second) // self._block_seconds % _GROUP_COUNT
        for group in np.unique(groups).tolist():
            row_indices = np.flatnonzero(groups == group)
            for metrics, model_logits in zip(self._group_metrics[group], logits[row_indices].T, strict=True):
                metrics.add_final_labels(model_logits, clicked[row_indices])

    def compute_results(self) -> list[ModelResult]:
        """Return each model's result, or an empty list if there are too few clicks to compute intervals."""
        histograms = np.array([[metrics.histogram for metrics in group] for group in self._group_metrics])
        histograms = histograms[histograms.any(axis=(1, 2, 3))]
        replicates = _compute_replicates(histograms)
        ne = replicates["ne"]
        if len(histograms) < 2 or np.isnan(ne).any():
            return []

        online_gains = 100 * (1 - ne[:, [ONLINE_MODEL_INDEX]] / ne)
        online_ne = _compute_estimate(ne[:, ONLINE_MODEL_INDEX])
        results = []
        for index, (name, kind) in enumerate(self._model_kinds.items()):
            online_gain = _compute_estimate(online_gains[:, index])
            result = ModelResult(
                model=name,
                ne=_compute_estimate(ne[:, index]),
                auc=_compute_estimate(replicates["auc"][:, index]),
                calibration=_compute_estimate(replicates["calibration"][:, index]),
                online_gain=online_gain,
                verdict="" if index == ONLINE_MODEL_INDEX else _decide_verdict(online_gain, online_ne),
                kind=kind,
            )
            results.append(result)
        return results


def _compute_replicates(histograms: Array) -> dict[str, Array]:
    """Return a matrix for each metric from `histograms`, which is indexed by group and then by model.

    A matrix has a column for each model. Row 0 covers all groups, and row i + 1 all but group i.
    """
    total = histograms.sum(axis=0)
    summaries = [
        [ClassificationMetrics(histogram).compute_summary() for histogram in model_histograms]
        for model_histograms in [total, *(total - histograms)]
    ]
    return {
        metric: np.array([[summary[metric] for summary in model_summaries] for model_summaries in summaries], float)
        for metric in ("ne", "auc", "calibration")
    }


def _compute_estimate(replicates: Array) -> Estimate:
    """Return the jackknife estimate from one column of a matrix of `_compute_replicates`."""
    value = replicates[0]
    leave_one_out = replicates[1:]
    degrees_of_freedom = len(leave_one_out) - 1
    margin = stdtrit(degrees_of_freedom, _UPPER_QUANTILE) * leave_one_out.std() * degrees_of_freedom**0.5
    return Estimate(value=float(value), low=float(value - margin), high=float(value + margin))


def _decide_verdict(online_gain: Estimate, online_ne: Estimate) -> str:
    # A lower loss than another model's is a gain only if it is also lower than that of a constant prediction.
    if online_gain.low > 0 and online_ne.high < 1:
        return "gain"
    if online_gain.high < 0:
        return "loss"
    return "no gain"
