"""The gradients of the ranking losses against finite differences, and the metrics against their definitions."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from clicktide.core.slates import Slates
from clicktide.learners.ranking.losses import LOSSES, compute_gradients
from clicktide.metrics.ranking import compute_ranking_metrics

LABELS = np.array([0, 2, 1, 0, 1], np.float32)
SCORES = np.array([0.3, -1.0, 0.9, 0.1, 2.0])
GAINS = 2.0**LABELS - 1
CUTOFF = 3


def compute_pairwise_loss(scores, pair_weights=1):
    pair_weights = pair_weights * (LABELS[:, None] > LABELS)
    return (pair_weights * np.logaddexp(0, scores - scores[:, None])).sum() / pair_weights.sum()


def compute_lambdarank_loss(scores):
    discounts = 1 / np.log2(2 + np.argsort(np.argsort(-SCORES)))
    pair_weights = (GAINS[:, None] - GAINS) * (abs(discounts[:, None] - discounts) + 1e-3)
    return compute_pairwise_loss(scores, pair_weights)


REFERENCE_LOSSES = {
    "pointwise": lambda scores: np.var(scores - LABELS) / 2,
    "pairwise": compute_pairwise_loss,
    "listwise": lambda scores: -(GAINS / GAINS.sum()) @ log_softmax(scores),
    "lambdarank": compute_lambdarank_loss,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_match_finite_differences(loss):
    gradients = np.empty(len(LABELS))
    compute_gradients(LOSSES.index(loss), LABELS, SCORES, gradients, np.empty(len(LABELS)))
    assert gradients == pytest.approx(approx_fprime(SCORES, REFERENCE_LOSSES[loss]), abs=1e-5)


def compute_slate_metrics(labels, scores):
    """Return the metrics of one slate, followed by a slate without a relevant item, which must not count."""
    slates = Slates(
        slate_starts=np.array([0, len(labels), len(labels) + 2]),
        labels=np.array([*labels, 0, 0], np.float32),
        item_starts=None,
        feature_indices=None,
        values=None,
    )
    return compute_ranking_metrics(slates, np.array([*scores, 0.0, 1]), CUTOFF)


def compute_dcg(ranked_items):
    return sum((2**label - 1) / np.log2(rank + 2) for rank, (label, _) in enumerate(ranked_items[:CUTOFF]))


# Lists of (label, score), with at least one relevant item.
SLATE_STRATEGY = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=5).filter(
    lambda items: any(label for label, _ in items)
)


@given(SLATE_STRATEGY)
def test_ndcg_is_the_mean_over_the_orders_of_ties(items):
    rankings = [sorted(order, key=lambda item: -item[1]) for order in permutations(items)]
    mean_dcg = np.mean([compute_dcg(ranking) for ranking in rankings])
    ideal_dcg = compute_dcg(sorted(items, reverse=True))
    labels, scores = zip(*items, strict=True)
    assert compute_slate_metrics(labels, scores)["ndcg@3"] == pytest.approx(mean_dcg / ideal_dcg)


def test_map_and_mrr_match_their_definitions():
    metrics = compute_slate_metrics(labels=[0, 1, 0, 2], scores=[4, 3, 2, 1])
    assert metrics["slates"] == 1
    assert metrics["map"] == pytest.approx((1 / 2 + 2 / 4) / 2)
    assert metrics["mrr"] == 1 / 2
