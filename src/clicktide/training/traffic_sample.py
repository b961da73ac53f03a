"""The gate's view of a validation sample: the predictions and the losses of a model on a period of its traffic."""

from dataclasses import dataclass
from math import log

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.learners.validation_sample import ValidationSample
from clicktide.models.linear import LinearModel, calibrate_logits

MIN_SAMPLE_ROWS = 30  # with fewer sampled impressions or clicks, a comparison is skipped


@dataclass
class TrafficSample:
    """Sampled impressions and clicks. A row's `weight` is the number of rows that it represents."""

    impressions: RecordBatch
    clicks: RecordBatch

    @classmethod
    def from_validation_sample(cls, sample: ValidationSample) -> TrafficSample:
        """Return all rows of `sample`."""
        return cls(RecordBatch.concat(sample.impressions.batches), RecordBatch.concat(sample.clicks.batches))

    @property
    def exposures(self) -> Array:
        """The number of impressions that each row of `impressions` counts as."""
        return self.impressions["weight"].astype(float) * self.impressions["exposure"]

    @property
    def click_weights(self) -> Array:
        """The number of clicks that each row of `clicks` represents."""
        return self.clicks["weight"].astype(float)

    def has_enough_rows(self) -> bool:
        """Return whether there are `MIN_SAMPLE_ROWS` rows with exposure, and as many clicks."""
        return min(int(np.count_nonzero(self.impressions["exposure"])), len(self.clicks)) >= MIN_SAMPLE_ROWS

    def select_time_range(self, start_second: float = 0, end_second: float = np.inf) -> TrafficSample:
        """Return the rows that were learned in [start_second, end_second)."""

        def filter_rows(rows: RecordBatch) -> RecordBatch:
            return rows.filter((rows["second"] >= start_second) & (rows["second"] < end_second))

        return TrafficSample(filter_rows(self.impressions), filter_rows(self.clicks))

    def predict_clicks(self, model: LinearModel) -> Array:
        """Return each impression's contribution to the number of clicks that `model` predicts inside the window."""
        probabilities = calibrate_logits(model.compute_logits(self.impressions), model.keep_negatives, 1.0)
        return self.exposures * probabilities

    def compute_model_losses(self, model: LinearModel) -> Array:
        """Return the terms whose sum is the log loss of `model`."""
        sampling_correction = log(model.keep_negatives)
        impression_logits = model.compute_logits(self.impressions) + sampling_correction
        click_logits = model.compute_logits(self.clicks) + sampling_correction
        return self._compute_losses(impression_logits, click_logits)

    def compute_progressive_losses(self) -> Array:
        """Return the terms whose sum is the log loss of the scores that the rows had before they were learned."""
        return self._compute_losses(self.impressions["logit"], self.clicks["logit"])

    def _compute_losses(self, impression_logits: Array, click_logits: Array) -> Array:
        """Log loss is softplus(logit) for each impression, minus the logit for each click."""
        impression_terms = self.exposures * np.logaddexp(0, impression_logits)
        click_terms = -self.click_weights * click_logits
        return np.append(impression_terms, click_terms)
