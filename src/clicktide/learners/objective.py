"""Train and measure the model of one objective."""

from functools import partial
from math import log

import numpy as np
from msgspec import Struct, field

from clicktide.config.features import FeatureConfig
from clicktide.config.objectives import Objective
from clicktide.config.optimizer import OptimizerConfig
from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.features.layout import FeatureLayout
from clicktide.join.counts import JoinCounter
from clicktide.labeling.coverage import CoverageEstimator, CoverageState
from clicktide.labeling.examples import ExampleBuilder, ExampleBuilderState, TrainingSegment
from clicktide.labeling.labeled_batch import LabeledBatch
from clicktide.learners.amounts import PoissonRegression, PoissonState
from clicktide.learners.logistic import LogisticRegression, LogisticState
from clicktide.learners.optimizers.base import create_optimizer
from clicktide.learners.validation_sample import ValidationSample
from clicktide.metrics.classification import ClassificationMetrics
from clicktide.metrics.ledger import JoinTotals
from clicktide.metrics.types import MetricSummary
from clicktide.models.linear import LinearModel, calibrate_logits


class ObjectiveState(Struct, kw_only=True):
    """The checkpointed state of an `ObjectiveLearner`. The defaults are those of an untrained one."""

    join_totals: JoinTotals = field(name="counts", default_factory=JoinTotals)
    metrics: ClassificationMetrics = field(name="metrics", default_factory=ClassificationMetrics)
    coverage: CoverageState = field(name="capture", default_factory=CoverageState)
    logistic: LogisticState | None = field(name="logistic", default=None)
    examples: ExampleBuilderState = field(name="examples", default_factory=ExampleBuilderState)
    learned_until: int = field(name="learned_until", default=0)
    validation_sample: ValidationSample = field(name="recent", default_factory=ValidationSample)
    amounts: PoissonState | None = field(name="amounts", default=None)


class ObjectiveLearner:
    """The `OnlineLearner` of one objective's probability and, if it has one, its amount.

    Args:
        objective: What to predict, with its join settings.
        features: The pipeline's features.
        optimizer_config: The pipeline's `learner` section.
        state: The state to resume from.

    Attributes:
        join_totals: The join's counts so far, for the ledger.
        metrics: The quality of the served scores.
        validation_sample: Recent examples, for the gate.
        coverage_estimator: Measures the fraction of events that arrive inside the window.
        learned_until: The second after the last first label.
        served_scores: The `id` and served `probability` of the last batch's impressions, if they carried IDs.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.evaluation.replay import replay_logs
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> objective = pipeline.get_objective("like")
    >>> learner = ObjectiveLearner(objective, pipeline.features, pipeline.learner, ObjectiveState())
    >>> for labels in replay_logs(pipeline, lambda replay: list(replay.iter_labels())):
    ...     learner.learn_many(labels["like"])
    >>> learner.example_count > 0
    True
    >>> learner.export_model().is_finite()
    True
    """

    def __init__(
        self, objective: Objective, features: FeatureConfig, optimizer_config: OptimizerConfig, state: ObjectiveState
    ) -> None:
        self.objective = objective
        self.join_totals = state.join_totals
        self.metrics = state.metrics
        self.validation_sample = state.validation_sample
        self.coverage_estimator = CoverageEstimator(objective.join, state.coverage)
        self.learned_until = state.learned_until
        self.served_scores = RecordBatch()
        self._join = objective.join
        self._factor_count = features.factors
        self._example_builder = ExampleBuilder(objective.join, state.examples)
        term_count = len(FeatureLayout(features).term_names)
        optimizer = create_optimizer(optimizer_config, term_count, features.factors)
        self._logistic = LogisticRegression(optimizer, features.bits, self._join.wait, state.logistic)
        self._amounts = PoissonRegression(features.bits, term_count, state.amounts) if objective.amount else None

    @property
    def example_count(self) -> int:
        """The number of examples learned so far."""
        return self._logistic.example_count

    @property
    def coverage(self) -> float:
        """The fraction of events that arrive inside the window: as configured, or else as measured."""
        return self.coverage_estimator.coverage

    @property
    def tail_fraction(self) -> float:
        """The fraction of the events whose delay exceeds half the job's age. If it is large, slower ones follow."""
        delay = self.coverage_estimator.get_age(self.learned_until) / 2
        window_fraction = float(self._example_builder.curve.get_fraction_by(delay))
        return 1 - window_fraction * self.coverage_estimator.get_fraction_by(delay)

    def learn_many(self, labels: LabeledBatch) -> None:
        """Learn from `labels`, and update the metrics, the counts and the coverage."""
        if self._amounts:
            self._amounts.learn_many(labels.select_clicked(["second", "fields", "items", "amount"]))
        scores: list[RecordBatch] = []
        self._example_builder.train_on_labels(labels, partial(self._learn_segment, scores))
        self.served_scores = RecordBatch.concat(scores)
        self.metrics.expire_before(labels.watermark - self._join.window - 1)
        self._add_join_counts(labels.join_counts)

    def export_model(self) -> LinearModel:
        """Return the current model, with the coverage correction in its weights."""
        amount_weights = self._amounts.get_weights() if self._amounts else None
        weights = self._logistic.get_weights()
        self.coverage_estimator.correction.add_to_weights(weights)
        return LinearModel(weights, self._join.keep_negatives, self.coverage, self._factor_count, amount_weights)

    def get_state(self) -> ObjectiveState:
        """Return what a checkpoint must store."""
        return ObjectiveState(
            join_totals=self.join_totals,
            metrics=self.metrics,
            coverage=self.coverage_estimator.state,
            logistic=self._logistic.get_state(),
            examples=self._example_builder.get_state(),
            learned_until=self.learned_until,
            validation_sample=self.validation_sample,
            amounts=self._amounts.get_state() if self._amounts else None,
        )

    def summarize_metrics(self) -> MetricSummary:
        """Return the classification metrics and, with an amount, `amount_calibration`."""
        return self.metrics.compute_summary() | (
            {"amount_calibration": self._amounts.calibration} if self._amounts else {}
        )

    def _learn_segment(self, scores: list[RecordBatch], segment: TrainingSegment) -> Array:
        """Learn from `segment` and return its logits. If its impressions carry IDs, append their served `scores`."""
        first_labels = segment.labels.first_labels
        sampled_logits = self._logistic.learn_segment(segment)
        all_logits = sampled_logits + np.float32(log(self._join.keep_negatives))
        logits = all_logits[: len(first_labels)]
        if len(first_labels):
            self.learned_until = max(self.learned_until, int(first_labels["second"][-1]) + 1)
        self._update_metrics(segment.labels, logits)
        self.coverage_estimator.add_segment(segment, logits)
        self.validation_sample.add_segment(segment, all_logits, self._join.keep_negatives)
        if "id" in first_labels.columns:
            probabilities = compute_served_probabilities(self.coverage_estimator, first_labels, np.nan_to_num(logits))
            scores.append(RecordBatch(id=first_labels["id"], probability=probabilities))
        return sampled_logits

    def _update_metrics(self, labels: LabeledBatch, served_logits: Array) -> None:
        scored = labels.first_labels.assign(logit=served_logits)
        known = scored.select(["impression_second", "key", "logit", "clicked"]).filter(scored["is_known"])
        self.metrics.add_first_labels(known["impression_second"], known["key"], known["logit"], known["clicked"])
        self.metrics.apply_corrections(labels.corrections["impression_second"], labels.corrections["key"])

    def _add_join_counts(self, join_counts: RecordBatch) -> None:
        if len(join_counts):
            counts = join_counts["counts"]
            self.join_totals.totals = (counts.sum(axis=0) + (self.join_totals.totals or 0)).tolist()
            self.join_totals.unlabeled_count += int(
                counts[~join_counts["is_known"], JoinCounter.CLOSED_UNCLICKED].sum()
            )


def compute_served_probabilities(estimator: CoverageEstimator, first_labels: RecordBatch, logits: Array) -> Array:
    """Return the probabilities of any click for `first_labels`, given the `logits` of a click inside the window."""
    corrected_logits = logits + estimator.correction.compute_logit_changes(first_labels["fields"])
    return calibrate_logits(corrected_logits, 1.0, estimator.get_coverage_at(first_labels["impression_second"]))
