"""Simulate slates that an inaccurate logging ranker ordered, and whose clicks have a position bias."""

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.simulation.traffic import START_MS

SLATE_SIZE = 10
FEATURES = ["ad", "brand", "format"]

_AD_COUNT = 1000
_ADS_PER_BRAND = 20
_FORMAT_COUNT = 5
_BASE_LOGIT = -1.5
_EFFECT_STDDEV = 0.5
_LOGGING_TRUE_WEIGHT = 0.3  # of the true score in the logging ranker's score
_LOGGING_NOISE_STDDEV = 0.5
_REQUEST_INTERVAL_MS = 100
_MAX_DELAY_MS = 200_000


def generate_biased_slates(request_count: int, seed: int = 0, bias: float = 1) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the impression log and the click log of `request_count` slates.

    An impression's `relevance` is its true click probability if the user examines it.

    Args:
        request_count: The number of slates, each of `SLATE_SIZE` impressions.
        seed: The random seed of the traffic. The effects of the features are the same for every seed.
        bias: The position k, counted from 1, is examined with probability 1 / k**`bias`.

    >>> impressions, clicks = generate_biased_slates(100)
    >>> len(impressions), impressions.columns
    (1000, ['id', 'time', 'request', 'position', 'ad', 'brand', 'format', 'relevance'])
    """
    random = np.random.default_rng(seed + 1)
    ads = random.integers(0, _AD_COUNT, (request_count, SLATE_SIZE))
    features = {"ad": ads, "brand": ads // _ADS_PER_BRAND, "format": random.integers(0, _FORMAT_COUNT, ads.shape)}
    effect_random = np.random.default_rng(0)
    true_scores = _draw_scores(effect_random, features)
    logging_errors = _draw_scores(effect_random, features)
    logging_noise = random.normal(0, _LOGGING_NOISE_STDDEV, ads.shape)
    order = np.argsort(-(_LOGGING_TRUE_WEIGHT * true_scores + logging_errors + logging_noise), axis=1)
    columns = features | {"relevance": 1 / (1 + np.exp(-_BASE_LOGIT - true_scores))}

    ids = np.arange(request_count * SLATE_SIZE)
    requests = ids // SLATE_SIZE
    positions = ids % SLATE_SIZE + 1
    times_ms = START_MS + _REQUEST_INTERVAL_MS * requests + positions
    impressions = pl.DataFrame(
        {"id": ids, "time": times_ms, "request": requests, "position": positions}
        | {name: np.take_along_axis(column, order, axis=1).ravel() for name, column in columns.items()}
    )
    click_probabilities = impressions["relevance"].to_numpy() / positions**bias
    clicks = impressions.filter(random.random(len(ids)) < click_probabilities).select("id", "time")
    delays_ms = random.integers(0, _MAX_DELAY_MS, len(clicks))
    return impressions, clicks.with_columns(time=clicks["time"] + delays_ms).sort("time")


def _draw_scores(random: np.random.Generator, features: dict[str, Array]) -> Array:
    """Draw an effect for each value of each of `features`, and return the sum of each item's effects."""
    return np.asarray(sum(random.normal(0, _EFFECT_STDDEV, _AD_COUNT)[values] for values in features.values()))
