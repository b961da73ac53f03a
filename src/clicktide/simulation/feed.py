"""Simulate a feed in which the items that get more clicks get fewer likes and less watch time."""

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.simulation.traffic import START_MS

CANDIDATES_PER_REQUEST = 12
IMPRESSIONS_PER_REQUEST = 3
PIPELINE_SETTINGS = {
    "impressions": {"path": "impressions.*.parquet"},
    "clicks": {"path": "feedback.*.parquet"},
    "objectives": {"like": None, "watch": {"amount": "seconds"}},
    "features": {"categorical": ["item", "segment"], "crosses": [["segment", "topic"]], "bits": 16},
    "models": "models",
}

_USER_COUNT = 200_000
_SEGMENT_COUNT = 6
_ITEM_COUNT = 200
_TOPIC_COUNT = 8
_WATCH_PROBABILITY = 0.5
_WATCH_TIME_GAMMA_SHAPE = 4
_MEDIAN_DELAY_MS = 5000
_HOUR_MS = 3_600_000
_ID_BITS_PER_HOUR = 40


class FeedSimulator:
    """A population of users and items, drawn from `seed`. The users' request rates are log-normal.

    Attributes:
        user_segments: The segment of each user.
        items: The features of each item, as a row for `Scorer`.
        true_means: For each objective, its mean per impression by segment and item: the probability of `click` and of
            `like`, and the seconds of `watch`.

    >>> feed = FeedSimulator(seed=0)
    >>> users, candidates = feed.generate_requests(100)
    >>> impressions, feedback = feed.generate_logs(0, users, candidates[:, :IMPRESSIONS_PER_REQUEST], [None] * 100)
    >>> len(impressions), sorted(feedback["event"].unique())
    (300, ['click', 'like', 'watch'])
    """

    def __init__(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._random = random
        self.user_segments = random.integers(0, _SEGMENT_COUNT, _USER_COUNT)
        item_topics = random.integers(0, _TOPIC_COUNT, _ITEM_COUNT)
        self.items = [{"item": str(item), "topic": str(topic)} for item, topic in enumerate(item_topics)]
        request_rates = random.lognormal(0, 1, _USER_COUNT)
        self._user_probabilities = request_rates / request_rates.sum()
        self._engagement_multipliers = random.uniform(0.8, 1.2, _USER_COUNT)
        tradeoff_factors = random.normal(0, 1, _ITEM_COUNT)  # an item's latent factor, common to all objectives

        def draw_effects(tradeoff_weight: float) -> Array:
            item_effects = random.normal(0, 0.4, _ITEM_COUNT)
            topic_effects = random.normal(0, 0.2, (_SEGMENT_COUNT, _TOPIC_COUNT))
            return tradeoff_weight * tradeoff_factors + item_effects + topic_effects[:, item_topics]

        self.true_means = {
            "click": 0.8 / (1 + np.exp(0.8 - draw_effects(0.2))),
            "like": 0.8 / (1 + np.exp(2 - draw_effects(-0.15))),
            "watch": 20 * np.exp(draw_effects(-0.15) / 1.5),
        }

    def generate_requests(self, request_count: int) -> tuple[Array, Array]:
        """Return the user of each of `request_count` requests, and a matrix with each one's candidate items."""
        users = self._random.choice(_USER_COUNT, request_count, p=self._user_probabilities)
        candidates = self._random.integers(0, _ITEM_COUNT, (request_count, CANDIDATES_PER_REQUEST))
        return users, candidates

    def generate_logs(
        self, hour: int, users: Array, served_items: Array, arms: list[str | None]
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the impression log and the feedback log of requests that are evenly spaced over one hour.

        Args:
            hour: The number of hours after `START_MS`.
            users: The user of each request.
            served_items: A row of `IMPRESSIONS_PER_REQUEST` items for each request.
            arms: The arm that served each request, or None.
        """
        random = self._random
        items = served_items.ravel()
        request_indices = np.arange(len(items)) // IMPRESSIONS_PER_REQUEST
        impression_users = users[request_indices]
        segments = self.user_segments[impression_users]
        impressions = pl.DataFrame(
            {
                "id": (hour << _ID_BITS_PER_HOUR) + np.arange(len(items)),
                "time": START_MS + (_HOUR_MS * (hour + request_indices / len(users))).astype(np.int64),
                "user": impression_users,
                "arm": pl.Series(arms, dtype=pl.String).gather(request_indices),
                "segment": segments,
            }
        ).hstack(pl.DataFrame(self.items)[items])

        events = []
        for objective, true_means in self.true_means.items():
            means = true_means[segments, items] * self._engagement_multipliers[impression_users]
            # Only `watch` uses the noise. Skipping the draw for the others would change the data of every seed.
            noise = random.gamma(_WATCH_TIME_GAMMA_SHAPE, 1 / _WATCH_TIME_GAMMA_SHAPE, len(items))
            is_watch = objective == "watch"
            seconds = means / _WATCH_PROBABILITY * noise if is_watch else np.nan
            probabilities = _WATCH_PROBABILITY if is_watch else means
            rows = impressions.select("id", "time", event=pl.lit(objective), seconds=seconds)
            events.append(rows.filter(random.random(len(items)) < probabilities))
        feedback = pl.concat(events).fill_nan(None)
        delays_ms = random.lognormal(np.log(_MEDIAN_DELAY_MS), 1, len(feedback)).astype(np.int64)
        return impressions, feedback.with_columns(time=feedback["time"] + delays_ms).sort("time")
