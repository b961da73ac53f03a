"""The contract of every optimizer in `OPTIMIZERS`, including agreement with a plain reference implementation."""

from collections import defaultdict
from math import exp, sqrt

import numpy as np
import pytest

from clicktide.config.optimizer import OPTIMIZERS, OptimizerConfig
from clicktide.core.arrays import RaggedArray
from clicktide.core.record_batch import RecordBatch
from clicktide.labeling.examples import CurveUpdate, Examples, TrainingSegment
from clicktide.learners.logistic import LogisticRegression, LogisticState
from clicktide.learners.optimizers.base import create_optimizer
from clicktide.storage.codec import decode_msgpack, encode_msgpack

BITS = 10
FIELD_COUNT = 3
TERM_COUNT = FIELD_COUNT + 1  # the fields and one list
WAIT_SECONDS = 90
BIAS_INDEX = -1
NOISE_FIELD_INDICES = slice(400, 550)  # the last field's weights, whose true effects are zero

CONFIGS = {name: OptimizerConfig(optimizer=name) for name in OPTIMIZERS} | {
    f"{name} with penalties": OptimizerConfig(optimizer=name, l1=1, l2=2)
    for name, entry in OPTIMIZERS.items()
    if entry.supports_penalties
}
parametrize_optimizers = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)


class Reference:
    """An optimizer as docs/learning.md states it. `features` map weight indices to values."""

    def __init__(self, config):
        self.optimizer = create_optimizer(config, TERM_COUNT)  # only for its hyperparameters
        self.weights = defaultdict(float)
        self.example_count = 0

    def learn_one(self, features, exposure, clicks, minute):
        logit = sum(self.weights[index] * value for index, value in features.items())
        probability = 1 / (1 + exp(-logit))
        self.update_weights(features, exposure * probability - clicks, probability, exposure, minute)
        self.example_count += 1

    def update_weights(self, features, logit_gradient, probability, exposure, minute):
        for index, value in features.items():
            self.update_weight(index, logit_gradient * value)


class BayesReference(Reference):
    def __init__(self, config):
        super().__init__(config)
        self.variances = {}
        self.update_minutes = {}
        self.has_click = False
        self.initial_exposure = 0

    def learn_one(self, features, exposure, clicks, minute):
        self.has_click |= bool(clicks)
        if self.has_click:
            super().learn_one(features, exposure, clicks, minute)
            return
        self.initial_exposure += exposure
        self.weights[BIAS_INDEX] = -np.log(2 * self.initial_exposure + 1)
        self.variances[BIAS_INDEX] = 1
        self.update_minutes[BIAS_INDEX] = minute
        self.example_count += 1

    def update_weights(self, features, logit_gradient, probability, exposure, minute):
        for index in features:
            prior_variance = 4 if index == BIAS_INDEX else self.optimizer.rate
            variance = self.variances.get(index, prior_variance)
            idle_minutes = minute - self.update_minutes.get(index, minute)
            drift_per_minute = min(0.01 * prior_variance / 1440, variance / 30)
            self.variances[index] = min(prior_variance, variance + idle_minutes * drift_per_minute)
            self.update_minutes[index] = minute
        curvature = exposure * probability * (1 - probability)
        damping_curvature = max(probability * (1 - probability), curvature - 1)
        logit_variance = sum(self.variances[index] * value**2 for index, value in features.items())
        for index, value in features.items():
            gain = self.variances[index] * value / (1 + damping_curvature * logit_variance)
            self.weights[index] -= gain * logit_gradient + gain**2 * value * curvature * (0.5 - probability)
            self.variances[index] = 1 / (1 / self.variances[index] + curvature * value**2)


class SgdReference(Reference):
    def update_weight(self, index, gradient):
        self.weights[index] -= self.optimizer.rate / sqrt(1 + self.example_count / 1000) * gradient


class AdaGradReference(Reference):
    def __init__(self, config):
        super().__init__(config)
        self.squared_gradients = defaultdict(float)

    def update_weight(self, index, gradient):
        self.squared_gradients[index] += gradient**2
        self.weights[index] -= self.optimizer.rate * gradient / sqrt(1 + self.squared_gradients[index])


class AdaDeltaReference(Reference):
    def __init__(self, config):
        super().__init__(config)
        self.squared_gradients = defaultdict(float)
        self.squared_updates = defaultdict(float)

    def update_weight(self, index, gradient):
        self.squared_gradients[index] = 0.9999 * self.squared_gradients[index] + 0.0001 * gradient**2
        update = sqrt((self.squared_updates[index] + 1e-6) / (self.squared_gradients[index] + 1e-2)) * gradient
        self.squared_updates[index] = 0.9999 * self.squared_updates[index] + 0.0001 * update**2
        self.weights[index] -= self.optimizer.rate * update


class FtrlReference(Reference):
    def __init__(self, config):
        super().__init__(config)
        self.squared_gradients = defaultdict(float)
        self.linear_terms = defaultdict(float)

    def update_weight(self, index, gradient):
        rate = self.optimizer.rate
        l1 = 0 if index == BIAS_INDEX else self.optimizer.l1
        l2 = 0 if index == BIAS_INDEX else self.optimizer.l2
        previous_norm = sqrt(self.squared_gradients[index])
        self.squared_gradients[index] += gradient**2
        norm = sqrt(self.squared_gradients[index])
        self.linear_terms[index] += gradient - (norm - previous_norm) / rate * self.weights[index]
        linear_term = self.linear_terms[index]
        if abs(linear_term) <= l1:
            self.weights[index] = 0
        else:
            self.weights[index] = -(linear_term - np.sign(linear_term) * l1) / ((1 + norm) / rate + l2)


REFERENCES = {
    "bayes": BayesReference,
    "sgd": SgdReference,
    "adagrad": AdaGradReference,
    "adadelta": AdaDeltaReference,
    "ftrl": FtrlReference,
}


def create_reference(config):
    if config.optimizer not in REFERENCES:
        pytest.fail(f"The optimizer {config.optimizer!r} has no reference implementation. Add one to REFERENCES.")
    return REFERENCES[config.optimizer](config)


def generate_rows(row_count, duration_seconds, ctr, seed=0):
    """Return rows with three fields and a list of one or two items, their true probabilities, and their clicks."""
    random = np.random.default_rng(seed)
    field_values = random.integers(0, [3, 20, 150], (row_count, FIELD_COUNT))
    fields = (field_values + np.arange(FIELD_COUNT) * 200).astype(np.uint32)
    list_lengths = random.integers(1, 3, row_count)
    list_offsets = np.arange(list_lengths.sum()) - np.repeat(np.cumsum(list_lengths) - list_lengths, list_lengths)
    item_indices = 800 + 10 * list_offsets + random.integers(0, 10, len(list_offsets))
    items = np.stack([item_indices, np.repeat(list_lengths, list_lengths)], axis=1)
    rows = RecordBatch(
        second=np.sort(random.integers(6000, 6000 + duration_seconds, row_count, np.uint32)),
        fields=fields,
        items=RaggedArray.from_lengths(list_lengths, items.astype(np.uint32)),
    )
    effects = np.random.default_rng(0).normal(0, 0.5, 2**BITS) * (np.arange(2**BITS) < NOISE_FIELD_INDICES.start)
    true_probabilities = 1 / (1 + (1 - ctr) / ctr * np.exp(-effects[fields].sum(axis=1)))
    return rows, true_probabilities, random.random(row_count) < true_probabilities


def extract_features(rows, row):
    field_features = dict.fromkeys(rows["fields"][row].tolist(), 1)
    item_features = {index: 1 / sqrt(length) for index, length in rows.items[row : row + 1].values.tolist()}
    return {BIAS_INDEX: 1} | field_features | item_features


def create_model(config, state=None):
    return LogisticRegression(create_optimizer(config, TERM_COUNT), BITS, WAIT_SECONDS, state)


def learn_clicks(model, rows, clicks):
    """Train `model` on `rows` as first labels, and return their served logits."""
    first_labels = Examples.from_rows(rows, np.ones(len(rows), bool), clicks)
    no_corrections = Examples.from_rows(RecordBatch(), np.zeros(0, bool), np.zeros(0, bool))
    return model.learn_many(first_labels, no_corrections)


@parametrize_optimizers
def test_weights_and_served_logits_equal_the_reference(config):
    reference = create_reference(config)
    rows, _, clicks = generate_rows(3000, 900, ctr=0.2)
    exposures = np.resize([0, 0.75, 1, 0.5], len(rows))  # a quarter of the negatives are only scored
    delayed_rows, _, delayed_clicks = generate_rows(200, 900, ctr=0.5, seed=1)
    delayed_exposures = np.resize([0, 0.25, 1, 8], len(delayed_rows))
    model = create_model(config)
    served_logits = model.learn_many(
        Examples.from_rows(rows, exposures, clicks),
        Examples.from_rows(delayed_rows, delayed_exposures, delayed_clicks),
    )

    examples = [
        (int(second), False, row, extract_features(rows, row), exposures[row], clicks[row])
        for row, second in enumerate(rows["second"])
    ]
    examples += [
        (int(second), True, row, extract_features(delayed_rows, row), delayed_exposures[row], delayed_clicks[row])
        for row, second in enumerate(delayed_rows["second"])
    ]
    weights_by_minute = {}
    expected_logits = []
    for second, is_delayed, _, features, exposure, clicked in sorted(examples):
        weights_by_minute.setdefault(second // 60, dict(reference.weights))
        if not is_delayed:
            if served_weights := weights_by_minute.get((second - WAIT_SECONDS) // 60):
                expected_logits.append(sum(served_weights.get(index, 0) * value for index, value in features.items()))
            else:
                expected_logits.append(np.nan)
        if exposure or clicked:
            reference.learn_one(features, exposure, int(clicked), second // 60)
    expected_weights = [reference.weights[index] for index in [*range(2**BITS), BIAS_INDEX]]
    np.testing.assert_allclose(model.get_weights(), expected_weights, atol=1e-4)
    np.testing.assert_allclose(served_logits[: len(rows)], expected_logits, atol=2e-4)


@parametrize_optimizers
def test_batch_boundaries_and_restarts_do_not_change_the_result(config):
    rows, _, clicks = generate_rows(3000, 900, ctr=0.2)
    uninterrupted = create_model(config)
    expected_logits = learn_clicks(uninterrupted, rows, clicks)

    restarted = create_model(config)
    served_logits = []
    for start in range(0, len(rows), 250):
        end = start + 250
        served_logits.append(learn_clicks(restarted, rows.slice(start, end), clicks[start:end]))
        restarted = create_model(config, decode_msgpack(encode_msgpack(restarted.get_state()), LogisticState))
    np.testing.assert_array_equal(restarted.get_weights(), uninterrupted.get_weights())
    np.testing.assert_array_equal(np.concatenate(served_logits), expected_logits)


@parametrize_optimizers
def test_rare_clicks_are_learned_and_calibrated(config):
    rows, true_probabilities, clicks = generate_rows(2_000_000, 36_000, ctr=0.02)
    second_half = slice(len(rows) // 2, None)
    logits = learn_clicks(create_model(config), rows, clicks)
    probabilities = 1 / (1 + np.exp(-logits[second_half]))
    assert probabilities.sum() / clicks[second_half].sum() == pytest.approx(1, abs=0.02)
    assert np.corrcoef(probabilities, true_probabilities[second_half])[0, 1] > 0.9


@parametrize_optimizers
@pytest.mark.parametrize("label", [False, True])
def test_weights_stay_finite_if_all_labels_are_equal(config, label):
    rows, _, _ = generate_rows(300_000, 3600, ctr=0.5)
    model = create_model(config)
    learn_clicks(model, rows, np.full(len(rows), label))
    assert np.isfinite(model.get_weights()).all()


def test_l1_penalty_sets_noise_weights_to_exactly_zero():
    rows, _, clicks = generate_rows(20_000, 3600, ctr=0.1)
    unpenalized = create_model(OptimizerConfig(optimizer="ftrl"))
    penalized = create_model(OptimizerConfig(optimizer="ftrl", l1=8))
    for model in (unpenalized, penalized):
        learn_clicks(model, rows, clicks)
    assert np.count_nonzero(unpenalized.get_weights()[NOISE_FIELD_INDICES]) == 150
    assert np.count_nonzero(penalized.get_weights()[NOISE_FIELD_INDICES]) < 30
    assert np.count_nonzero(penalized.get_weights()) > 30


def test_rare_event_is_calibrated_from_the_start():
    predicted_total = 0
    expected_total = 0
    for seed in range(20):
        rows, true_probabilities, clicks = generate_rows(60_000, 60_000, ctr=0.0005, seed=seed)
        logits = learn_clicks(create_model(OptimizerConfig()), rows, clicks)
        predicted_total += np.nansum(1 / (1 + np.exp(-logits)))
        expected_total += true_probabilities.sum()
    assert predicted_total / expected_total == pytest.approx(1, abs=0.08)


@parametrize_optimizers
def test_bias_shift_persists_through_later_updates(config):
    rows, _, clicks = generate_rows(3000, 900, ctr=0.2)
    model = create_model(config)
    learn_clicks(model, rows.slice(0, 2999), clicks[:2999])
    bias = model.get_weights()[BIAS_INDEX]
    last_row = Examples.from_rows(rows.slice(2999, 3000), np.ones(1), clicks[2999:])
    no_rows = Examples.from_rows(RecordBatch(), np.zeros(0), np.zeros(0, bool))
    update = CurveUpdate(int(rows["second"][-1]), exposure_ratio=1, logit_shift=0.5)
    model.learn_segment(TrainingSegment(None, update, 1800, None, last_row, None, no_rows))
    assert model.get_weights()[BIAS_INDEX] == pytest.approx(bias + 0.5, abs=0.15)
