"""Simulate ad traffic in which campaigns launch and drift, and clicks are delayed."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from clicktide.core.arrays import Array

START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
_CHUNK_ROWS = 250_000
_ID_DIGITS = 16
_VALUE_DIGITS = 8

_ACTIVE_CAMPAIGN_COUNT = 100
_ADS_PER_CAMPAIGN = 4
_LAUNCH_INTERVAL_SECONDS = 120  # each launch ends the oldest campaign
_CAMPAIGN_LOGIT_STDDEV = 0.4
_AD_LOGIT_STDDEV = 0.15
_DRIFT_PERIOD_SECONDS = 8 * 3600
_DRIFT_AMPLITUDE = 0.2  # in logits
_CAMPAIGN_LOGIT_OFFSET = 0.12  # approximately cancels the increase in the mean CTR from campaigns, ads and drift
_CENTERING_SAMPLE_SIZE = 20_000

_MEDIAN_DELAY_SECONDS = 20
_WINDOW_SECONDS = 600
_MAX_DELAY_SECONDS = 86_400


class _Field(NamedTuple):
    """A categorical column: its number of values, and the standard deviation of their effects on the logit."""

    cardinality: int
    logit_stddev: float


_CONTEXT_FIELDS = {
    "gender": _Field(3, 0.1),
    "device": _Field(4, 0.2),
    "os": _Field(6, 0.1),
    "position": _Field(8, 0.3),
    "age": _Field(10, 0.15),
    "browser": _Field(24, 0.05),
    "region": _Field(50, 0.1),
    "format": _Field(12, 0.2),
    "category": _Field(200, 0.2),
    "carrier": _Field(300, 0.0),
    "city": _Field(1_000, 0.05),
    "model": _Field(2_000, 0.1),
    "site": _Field(5_000, 0.35),
    "slot": _Field(10_000, 0.15),
    "segment": _Field(20_000, 0.1),
    "page": _Field(50_000, 0.1),
    "network": _Field(100_000, 0.0),
    "user": _Field(1_000_000, 0.25),
}
FEATURES = ["campaign", "ad", *_CONTEXT_FIELDS]


class _GroundTruth(NamedTuple):
    """The logistic model that generates the clicks.

    Attributes:
        value_names: For each feature, the text of each value.
        effects: For each feature, what each value adds to the logit.
        drift_phases: The phase of each campaign's sinusoidal drift.
        intercept: The logit without effects and drift.
    """

    value_names: dict[str, pl.Series]
    effects: dict[str, Array]
    drift_phases: Array
    intercept: float


@dataclass(frozen=True)
class Traffic:
    """Simulated impressions that start at `START_MS`, and their clicks. Equal settings generate equal data.

    Attributes:
        impression_count: The number of impressions.
        hours: The duration over which they are evenly distributed.
        seed: The random seed.
        ctr: The approximate overall click rate.
        late_fraction: The fraction of clicks that are delayed by more than ten minutes.
        orphan_fraction: The fraction of the click log whose ID matches no impression.

    >>> impressions, clicks = Traffic(1000, hours=1, ctr=0.1).generate_frames()
    >>> len(impressions), impressions.columns[:4], clicks.columns
    (1000, ['id', 'time', 'campaign', 'ad'], ['id', 'time'])
    """

    impression_count: int
    hours: float
    seed: int = 0
    ctr: float = 0.015
    late_fraction: float = 0.05
    orphan_fraction: float = 0.1

    def generate_chunks(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield chunks of impressions in order of time, each with its clicks, which are not sorted.

        Impressions have `id`, `time`, the `FEATURES`, `true_ctr`, and `campaign_age` in seconds.
        """
        random = np.random.default_rng(self.seed)
        truth = self._draw_ground_truth(random)
        for first_row in range(0, self.impression_count, _CHUNK_ROWS):
            row_count = min(_CHUNK_ROWS, self.impression_count - first_row)
            impressions = self._generate_impressions(random, truth, first_row, row_count)
            yield impressions, self._generate_clicks(random, impressions)

    def generate_frames(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return all impressions and all clicks of `generate_chunks`, both in order of time."""
        impression_chunks, click_chunks = zip(*self.generate_chunks(), strict=True)
        return pl.concat(impression_chunks), pl.concat(click_chunks).sort("time", "id")

    def _draw_ground_truth(self, random: np.random.Generator) -> _GroundTruth:
        campaign_count = _ACTIVE_CAMPAIGN_COUNT + int(self.hours * 3600 / _LAUNCH_INTERVAL_SECONDS) + 1
        fields = {
            "campaign": _Field(campaign_count, _CAMPAIGN_LOGIT_STDDEV),
            "ad": _Field(_ADS_PER_CAMPAIGN * campaign_count, _AD_LOGIT_STDDEV),
            **_CONTEXT_FIELDS,
        }
        value_names = {
            name: _draw_hex_strings(random, field.cardinality, _VALUE_DIGITS) for name, field in fields.items()
        }
        effects = {name: random.normal(0, field.logit_stddev, field.cardinality) for name, field in fields.items()}
        drift_phases = random.uniform(0, 2 * np.pi, campaign_count)
        # The intercept cancels each field's mean effect, so that the overall rate is near `ctr` for every seed.
        intercept = np.log(self.ctr / (1 - self.ctr)) - _CAMPAIGN_LOGIT_OFFSET
        for name, field in _CONTEXT_FIELDS.items():
            sampled_values = _draw_zipf_values(random, field.cardinality, _CENTERING_SAMPLE_SIZE)
            intercept -= np.log(np.exp(effects[name][sampled_values]).mean())
        return _GroundTruth(value_names, effects, drift_phases, intercept)

    def _generate_impressions(
        self, random: np.random.Generator, truth: _GroundTruth, first_row: int, row_count: int
    ) -> pl.DataFrame:
        mean_interval_ms = self.hours * 3_600_000 / self.impression_count
        elapsed_ms = np.sort(random.uniform(first_row, first_row + row_count, row_count)) * mean_interval_ms
        elapsed_seconds = elapsed_ms / 1000
        oldest_campaigns = (elapsed_seconds // _LAUNCH_INTERVAL_SECONDS).astype(int)
        campaigns = oldest_campaigns + random.integers(0, _ACTIVE_CAMPAIGN_COUNT, row_count)
        ads = _ADS_PER_CAMPAIGN * campaigns + random.integers(0, _ADS_PER_CAMPAIGN, row_count)
        values = {"campaign": campaigns, "ad": ads}
        for name, field in _CONTEXT_FIELDS.items():
            values[name] = _draw_zipf_values(random, field.cardinality, row_count)

        drift_angles = 2 * np.pi * elapsed_seconds / _DRIFT_PERIOD_SECONDS + truth.drift_phases[campaigns]
        drift = _DRIFT_AMPLITUDE * np.sin(drift_angles)
        total_effects = sum(truth.effects[name][values[name]] for name in FEATURES)
        true_ctr = 1 / (1 + np.exp(-truth.intercept - drift - total_effects))
        launch_seconds = (campaigns - _ACTIVE_CAMPAIGN_COUNT + 1) * _LAUNCH_INTERVAL_SECONDS
        return pl.DataFrame(
            {
                "id": _draw_hex_strings(random, row_count, _ID_DIGITS),
                "time": START_MS + elapsed_ms.astype(np.int64),
                **{name: truth.value_names[name].gather(values[name]) for name in FEATURES},
                "true_ctr": true_ctr,
                "campaign_age": elapsed_seconds - launch_seconds,
            }
        )

    def _generate_clicks(self, random: np.random.Generator, impressions: pl.DataFrame) -> pl.DataFrame:
        """Return the clicks of `impressions` and the orphan clicks, with log-normal delays."""
        rows = impressions.select("id", "time")
        clicked = rows.filter(random.random(len(rows)) < impressions["true_ctr"].to_numpy())
        orphan_count = round(len(clicked) * self.orphan_fraction / (1 - self.orphan_fraction))
        orphans = rows[random.integers(0, len(rows), orphan_count)]
        orphans = orphans.with_columns(id=_draw_hex_strings(random, orphan_count, _ID_DIGITS))
        clicks = pl.concat([clicked, orphans])

        window_z_score = NormalDist().inv_cdf(1 - self.late_fraction)
        log_delay_stddev = np.log(_WINDOW_SECONDS / _MEDIAN_DELAY_SECONDS) / window_z_score
        delay_seconds = random.lognormal(np.log(_MEDIAN_DELAY_SECONDS), log_delay_stddev, len(clicks))
        delays_ms = (1000 * delay_seconds.clip(max=_MAX_DELAY_SECONDS)).astype(np.int64)
        return clicks.with_columns(time=clicks["time"] + delays_ms)


DEMO_TRAFFIC = Traffic(500_000, hours=3, ctr=0.04)


def _draw_zipf_values(random: np.random.Generator, cardinality: int, count: int) -> Array:
    """Return `count` integers in [0, `cardinality`), whose frequencies follow Zipf's law."""
    return ((cardinality + 1) ** random.random(count)).astype(int) - 1


def _draw_hex_strings(random: np.random.Generator, count: int, digit_count: int) -> pl.Series:
    digits = random.integers(0, 16, (count, digit_count), np.uint8)
    characters = np.frombuffer(b"0123456789abcdef", np.uint8)[digits]
    return pl.Series(characters.view(f"S{digit_count}").ravel(), dtype=pl.Binary).cast(pl.String)
