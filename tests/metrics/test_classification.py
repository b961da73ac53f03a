"""The histogram's metrics against the direct formulas."""

import numpy as np
import pytest

from clicktide.metrics.classification import ClassificationMetrics

ROW_COUNT = 2000
BIN_WIDTH = 1 / 512


def generate_scored_rows():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.5, ROW_COUNT)
    clicked = random.random(ROW_COUNT) < 1 / (1 + np.exp(-0.8 * logits))
    return logits, clicked.astype(np.uint8)


def compute_reference_metrics(logits, clicked):
    probabilities = 1 / (1 + np.exp(-logits))
    log_loss = -np.mean(np.where(clicked, np.log(probabilities), np.log(1 - probabilities)))
    click_rate = clicked.mean()
    entropy = -(click_rate * np.log(click_rate) + (1 - click_rate) * np.log(1 - click_rate))
    pair_differences = logits[clicked == 1, None] - logits[clicked == 0]
    return {
        "scored": len(logits),
        "log_loss": log_loss,
        "ne": log_loss / entropy,
        "auc": np.mean(pair_differences > 0) + np.mean(pair_differences == 0) / 2,
        "calibration": probabilities.sum() / clicked.sum(),
    }


def summarize_final_labels(logits, clicked):
    metrics = ClassificationMetrics()
    metrics.add_final_labels(logits, clicked)
    return metrics.compute_summary()


def test_metrics_equal_the_formulas_at_bin_centers():
    logits, clicked = generate_scored_rows()
    bin_centers = (np.floor(logits / BIN_WIDTH) + 0.5) * BIN_WIDTH
    actual = summarize_final_labels(logits, clicked)
    assert actual == pytest.approx(compute_reference_metrics(bin_centers, clicked), rel=1e-12)
    assert actual == pytest.approx(compute_reference_metrics(logits, clicked), rel=1e-4)


def test_unscored_rows_are_excluded_and_one_label_gives_no_metrics():
    actual = summarize_final_labels(np.array([np.nan, -100.0, 100.0]), np.array([1, 0, 0], np.uint8))
    assert actual == {"scored": 2, "log_loss": None, "ne": None, "auc": None, "calibration": None}


def test_corrected_labels_give_the_same_metrics_as_final_labels():
    logits, clicked = generate_scored_rows()
    random = np.random.default_rng(1)
    seconds = (1_000_000 + np.arange(ROW_COUNT) // 100).astype(np.uint32)
    keys = np.sort(random.integers(0, 2**64, (ROW_COUNT // 100, 100), np.uint64)).ravel()
    corrected_indices = random.permutation(np.flatnonzero(clicked))[:300]
    first_labels = clicked.copy()
    first_labels[corrected_indices] = 0

    metrics = ClassificationMetrics()
    for rows in (slice(0, 700), slice(700, ROW_COUNT)):
        metrics.add_first_labels(seconds[rows], keys[rows], logits[rows], first_labels[rows])
    metrics.apply_corrections(seconds[corrected_indices], keys[corrected_indices])
    assert metrics.compute_summary() == summarize_final_labels(logits, clicked)
