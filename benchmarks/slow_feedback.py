"""Measure served ÷ true probability on simulated slow feedback, as the mean over many seeds.

Usage: python benchmarks/slow_feedback.py [--seeds 20] [--scenarios NAME ...]
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from clicktide import Scorer
from clicktide.config.loader import load_pipeline
from clicktide.core.time_format import DAY, HOUR
from clicktide.simulation.feedback import FEATURES, Campaign, Delay, FeedbackTraffic
from clicktide.simulation.files import write_log, write_pipeline_file
from clicktide.simulation.log_failures import is_in_hours
from clicktide.training.local_driver import run_pipeline

PAUSED_CAMPAIGN = 9
NEW_CAMPAIGN = 10
NEW_CAMPAIGN_HOURS = (15 * 24, 16 * 24)  # its second day
STEADY = FeedbackTraffic(400_000, days=20, delay=Delay(2 * DAY, is_exponential=True))
SIX_HOUR_DELAYS = replace(STEADY, delay=Delay(6 * HOUR, is_exponential=True))
CHURN = replace(
    STEADY,
    impression_count=800_000,
    campaigns=[*[Campaign(0.05)] * 9, Campaign(0.05, end_day=15), Campaign(0.05, start_day=14)],
)
SLOW_PLACEMENT = FeedbackTraffic(400_000, days=2, delay=Delay(10), placement_delays={0: Delay(1200)})
WEEK_WINDOW = {"join": {"window": "7d"}}

SCENARIOS: dict[str, tuple[FeedbackTraffic, dict]] = {
    "6h delays, 1d window": (SIX_HOUR_DELAYS, {"join": {"window": "1d"}}),
    "6h delays, 1d window, clicks run a day longer": (
        replace(SIX_HOUR_DELAYS, extra_click_days=1),
        {"join": {"window": "1d"}},
    ),
    "2d delays, 1d window": (STEADY, {"join": {"window": "1d"}}),
    "2d delays, 10m window": (replace(STEADY, impression_count=4_000_000), {}),
    "2d delays, 30d window": (STEADY, {"join": {"window": "30d"}}),
    "2d delays, 7d window": (CHURN, WEEK_WINDOW),
    "2d delays, 7d window, wait 1d": (CHURN, {"join": {"window": "7d", "wait": "1d"}}),
    "2d delays, 7d window, keep_negatives 0.2": (CHURN, {"join": {"window": "7d", "keep_negatives": 0.2}}),
    **{
        f"2d delays, 7d window, {name}": (CHURN, WEEK_WINDOW | {"learner": {"optimizer": name}})
        for name in ("sgd", "adagrad", "adadelta", "ftrl")
    },
    "one slow placement": (SLOW_PLACEMENT, {}),
}


def measure_ratios(traffic: FeedbackTraffic, settings: dict, directory: Path) -> dict[str, float]:
    """Train on `traffic`, and return served ÷ true for each group of impressions."""
    impressions, clicks = traffic.generate_frames()
    write_log(directory / "impressions.parquet", [impressions])
    write_log(directory / "clicks.parquet", [clicks])
    defaults = {
        "impressions": {"path": "impressions.parquet"},
        "clicks": {"path": "clicks.parquet"},
        "features": {"categorical": FEATURES},
        "models": "models",
    }
    has_churn = len(traffic.campaigns) > NEW_CAMPAIGN
    scores_path = directory / "scores.csv" if has_churn else None
    run_pipeline(load_pipeline(write_pipeline_file(directory, defaults | settings)), scores_path=scores_path)

    rows = impressions.select(*FEATURES, "true_ctr").unique()
    rows = rows.with_columns(probability=Scorer(directory / "models", refresh=None).predict(rows.to_dicts()))
    groups = {"steady": rows.filter(pl.col("campaign") < PAUSED_CAMPAIGN)}
    if scores_path:
        groups["paused"] = rows.filter(campaign=PAUSED_CAMPAIGN)
        second_day = impressions.filter(is_in_hours(*NEW_CAMPAIGN_HOURS), campaign=NEW_CAMPAIGN)
        groups["new"] = second_day.join(pl.read_csv(scores_path), on="id")
    if traffic.placement_delays:
        groups |= {f"placement {index}": rows.filter(placement=index) for index in range(traffic.placement_count)}
    return {name: group["probability"].sum() / group["true_ctr"].sum() for name, group in groups.items()}


def main() -> None:
    """Print the mean ratios of each scenario, with their standard deviations over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    arguments = parser.parse_args()
    for name in arguments.scenarios:
        traffic, settings = SCENARIOS[name]
        ratios = defaultdict(list)
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as directory:
                for group, ratio in measure_ratios(replace(traffic, seed=seed), settings, Path(directory)).items():
                    ratios[group].append(ratio)
        results = (f"{group} {np.mean(values):.3f} ± {np.std(values):.3f}" for group, values in ratios.items())
        print(f"{name}: {', '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
