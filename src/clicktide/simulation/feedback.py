"""Simulate traffic whose feedback is slow, whose volume varies, and whose campaigns start and stop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.core.time_format import DAY, HOUR
from clicktide.simulation.traffic import START_MS

FEATURES = ["campaign", "placement"]
_PROFILE_STEP_SECONDS = 60
_BURST_SECONDS = 600
_BURST_FACTOR = 8


class Delay(NamedTuple):
    """A distribution of click delays: exponential with the mean `seconds`, or log-normal with that median."""

    seconds: float
    is_exponential: bool = False

    def draw_seconds(self, random: np.random.Generator, count: int) -> Array:
        """Return `count` delays."""
        if self.is_exponential:
            return random.exponential(self.seconds, count)
        return random.lognormal(np.log(self.seconds), 1, count)


class Campaign(NamedTuple):
    """A campaign with the click rate `ctr`, which runs from `start_day` to `end_day`."""

    ctr: float
    start_day: float = 0
    end_day: float = np.inf


@dataclass(frozen=True)
class FeedbackTraffic:
    """Simulated impressions that start at `START_MS`, and their clicks. Equal settings generate equal data.

    Attributes:
        impression_count: The number of impressions.
        days: Their duration. The click log ends with them, unless `extra_click_days` is set.
        seed: The random seed.
        campaigns: The campaigns. Those that are running share the traffic equally.
        placement_count: The number of placements.
        delay: The delays of the clicks.
        placement_delays: The delays of the placements that differ from `delay`.
        extra_click_days: For how long the click log continues after the last impression.
        night_fraction: The traffic at midnight, as a fraction of that at noon.
        bursts_per_day: How often the traffic rises eightfold for ten minutes.

    >>> traffic = FeedbackTraffic(10_000, days=2, campaigns=[Campaign(0.1), Campaign(0.2, start_day=1)])
    >>> impressions, clicks = traffic.generate_frames()
    >>> impressions.columns
    ['id', 'time', 'campaign', 'placement', 'true_ctr']
    >>> impressions.filter(campaign=1)["time"].min() >= START_MS + 1000 * DAY
    True
    """

    impression_count: int
    days: float
    seed: int = 0
    campaigns: Sequence[Campaign] = (Campaign(0.05),) * 10
    placement_count: int = 4
    delay: Delay = Delay(15)  # noqa: RUF009 (it is immutable)
    placement_delays: Mapping[int, Delay] = field(default_factory=dict)
    extra_click_days: float = 0
    night_fraction: float = 1
    bursts_per_day: float = 0

    def generate_frames(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the impressions, with their `true_ctr`, and the clicks, both in order of time."""
        random = np.random.default_rng(self.seed)
        seconds = self._draw_seconds(random)
        campaigns = self._draw_campaigns(random, seconds / DAY)
        placements = random.integers(0, self.placement_count, len(seconds))
        true_ctrs = np.array([campaign.ctr for campaign in self.campaigns])[campaigns]
        impressions = pl.DataFrame(
            {
                "id": "r" + pl.int_range(len(seconds), eager=True).cast(pl.String),
                "time": START_MS + (1000 * seconds).astype(np.int64),
                "campaign": campaigns,
                "placement": placements,
                "true_ctr": true_ctrs,
            }
        )

        delays = self.delay.draw_seconds(random, len(seconds))
        for placement, delay in self.placement_delays.items():
            delays = np.where(placements == placement, delay.draw_seconds(random, len(seconds)), delays)
        is_clicked = random.random(len(seconds)) < true_ctrs
        is_logged = seconds + delays < (self.days + self.extra_click_days) * DAY
        clicks = impressions.select("id", pl.col("time") + (1000 * delays).astype(np.int64))
        return impressions, clicks.filter(is_clicked & is_logged).sort("time", "id")

    def _draw_seconds(self, random: np.random.Generator) -> Array:
        boundaries = np.linspace(0, self.days * DAY, int(self.days * DAY / _PROFILE_STEP_SECONDS) + 2)
        daylight = (1 - np.cos(2 * np.pi * boundaries[1:] / DAY)) / 2
        rates = self.night_fraction + (1 - self.night_fraction) * daylight
        for start in random.uniform(HOUR, self.days * DAY, round(self.bursts_per_day * self.days)):
            rates[(boundaries[1:] >= start) & (boundaries[1:] < start + _BURST_SECONDS)] *= _BURST_FACTOR
        cumulative_rates = np.append(0, rates.cumsum())
        quantiles = np.sort(random.uniform(0, cumulative_rates[-1], self.impression_count))
        return np.interp(quantiles, cumulative_rates, boundaries)

    def _draw_campaigns(self, random: np.random.Generator, days: Array) -> Array:
        _, start_days, end_days = np.array(self.campaigns).T
        campaigns = np.empty(len(days), np.int64)
        change_days = np.unique([0, *start_days, *end_days, np.inf])
        row_starts = days.searchsorted(change_days)
        for day, start, end in zip(change_days, row_starts, row_starts[1:], strict=False):
            if start < end:
                campaigns[start:end] = random.choice(
                    np.flatnonzero((start_days <= day) & (day < end_days)), end - start
                )
        return campaigns


def create_churning_campaigns(days: float, seed: int, ctr: float = 0.03) -> list[Campaign]:
    """Return campaigns with click rates around `ctr` that last five days each. Four start on each of `days` days.

    >>> sum(campaign.start_day <= 2 < campaign.end_day for campaign in create_churning_campaigns(days=3, seed=0))
    20
    """
    start_days = np.arange(-5, days, 0.25)
    ctrs = ctr * np.random.default_rng(seed).lognormal(0, 0.5, len(start_days))
    return [Campaign(float(rate), float(day), float(day) + 5) for rate, day in zip(ctrs, start_days, strict=True)]
