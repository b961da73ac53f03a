"""The models that a backtest compares. Each gives an impression the logit that it would have been served with."""

from collections.abc import Callable
from itertools import pairwise
from math import log
from typing import NamedTuple

import numpy as np

from clicktide.config.features import FeatureConfig
from clicktide.config.join import JoinConfig
from clicktide.config.optimizer import OptimizerConfig
from clicktide.core.arrays import Array
from clicktide.evaluation.comparison import ModelKind
from clicktide.features.layout import FeatureLayout
from clicktide.labeling.examples import TrainingSegment
from clicktide.learners.logistic import LogisticRegression
from clicktide.learners.optimizers.base import create_optimizer
from clicktide.models.linear import LinearModel


class OnlineBaseline:
    """An online model with the learner settings `optimizer_config`, trained as a job with `features` and `join` is.

    Attributes:
        latest_logits: The result of `LogisticRegression.learn_segment` for the last segment.

    >>> baseline = OnlineBaseline(OptimizerConfig(), FeatureConfig(categorical=["ad"], bits=10), JoinConfig())
    >>> baseline.export_model() is None
    True
    """

    def __init__(self, optimizer_config: OptimizerConfig, features: FeatureConfig, join: JoinConfig) -> None:
        term_count = len(FeatureLayout(features).term_names)
        optimizer = create_optimizer(optimizer_config, term_count, features.factors)
        self._regression = LogisticRegression(optimizer, features.bits, join.wait)
        self.latest_logits: Array = np.empty(0, np.float32)
        self._keep_negatives = join.keep_negatives
        self._factor_count = features.factors

    def score_segment(self, segment: TrainingSegment) -> Array:
        """Learn from `segment`, and return the logit that each of its impressions was served with, or NaN if none."""
        self.latest_logits = self._regression.learn_segment(segment)
        return self.latest_logits[: len(segment.labels.first_labels)] + np.float32(log(self._keep_negatives))

    def export_model(self) -> LinearModel | None:
        """Return a copy of the current model, or None if it has not learned any example."""
        if not self._regression.example_count:
            return None
        weights = self._regression.get_weights()
        return LinearModel(weights, self._keep_negatives, coverage=1.0, factor_count=self._factor_count)


class _Publication(NamedTuple):
    second: int
    model: LinearModel


class PeriodicBaseline:
    """A model that is replaced at a fixed interval. Training is treated as instantaneous.

    Args:
        interval_seconds: The time between publications.
        start_second: The second from which intervals are counted.
        build_model: Returns the model to publish at a given second, or None to keep the previous one.

    Attributes:
        next_publish_time: The second of the next publication.

    >>> baseline = PeriodicBaseline(60, 0, lambda second: None)
    >>> baseline.publish_if_due(130, last_impression_second=1000)
    >>> baseline.next_publish_time
    180
    """

    def __init__(
        self, interval_seconds: int, start_second: int, build_model: Callable[[int], LinearModel | None]
    ) -> None:
        self.next_publish_time = start_second + interval_seconds
        self._interval_seconds = interval_seconds
        self._start_second = start_second
        self._build_model = build_model
        self._publications: list[_Publication] = []

    def publish_if_due(self, event_second: int, last_impression_second: int) -> None:
        """Publish a model if `event_second` has reached `next_publish_time`.

        The caller must have trained on exactly the rows before `event_second`. No model is built for a time after
        `last_impression_second`, because it would score nothing.
        """
        if event_second < self.next_publish_time:
            return
        if self.next_publish_time <= last_impression_second and (model := self._build_model(self.next_publish_time)):
            self._publications.append(_Publication(self.next_publish_time, model))
        elapsed_seconds = (event_second - self._start_second) % self._interval_seconds
        self.next_publish_time = event_second + self._interval_seconds - elapsed_seconds

    def score_segment(self, segment: TrainingSegment) -> Array:
        """Return the logit of each impression of `segment` from the model in service at its second, or NaN."""
        impressions = segment.labels.first_labels
        impression_seconds = impressions["impression_second"].astype(np.int64)
        row_count = len(impressions)
        logits = np.full(row_count, np.nan, np.float32)
        if not row_count:
            return logits
        self._drop_superseded_models(impression_seconds[0])
        publish_seconds = [publication.second for publication in self._publications]
        boundaries = [*impression_seconds.searchsorted(publish_seconds).tolist(), row_count]
        for (_, model), (start, end) in zip(self._publications, pairwise(boundaries), strict=True):
            if start < end:
                rows = impressions.slice(start, end)
                logits[start:end] = model.compute_logits(rows) + log(model.keep_negatives)
        return logits

    def _drop_superseded_models(self, second: int) -> None:
        while len(self._publications) > 1 and self._publications[1].second <= second:
            del self._publications[0]


class ComparedModel(NamedTuple):
    """One model of a backtest: its `name` and `kind` in the results, and the `scorer` that computes its logits."""

    name: str
    kind: ModelKind
    scorer: OnlineBaseline | PeriodicBaseline
