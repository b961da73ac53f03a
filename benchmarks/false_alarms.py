"""Count the false alarms of a cron job on 30 simulated days with nightly lulls, bursts and campaign churn.

Usage: python benchmarks/false_alarms.py [--days 30] [--hours-per-run 3]
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from clicktide.config.loader import load_pipeline
from clicktide.core.time_format import HOUR
from clicktide.monitoring.health import check_health
from clicktide.simulation.feedback import FEATURES, Delay, FeedbackTraffic, create_churning_campaigns
from clicktide.simulation.files import write_log, write_pipeline_file
from clicktide.simulation.log_failures import is_in_hours, split_among_servers
from clicktide.training.local_driver import run_pipeline

IMPRESSIONS_PER_DAY = 200_000
NIGHT_HOURS = range(1, 6)  # the load balancer then has two click servers, and otherwise four


def count_alarms(traffic: FeedbackTraffic, window: str, hours_per_run: int, directory: Path) -> Counter[str]:
    """Deliver `traffic` as a file for each server and run, and count the runs by what they reported."""
    impressions, clicks = traffic.generate_frames()
    settings = {
        "impressions": {"path": "impressions.*"},
        "clicks": {"path": "clicks.*"},
        "features": {"categorical": FEATURES, "bits": 16},
        "join": {"window": window},
        "models": "models",
    }
    pipeline = load_pipeline(write_pipeline_file(directory, settings))
    counts: Counter[str] = Counter()
    for hour in range(0, int(24 * traffic.days), hours_per_run):
        is_new = is_in_hours(hour, hour + hours_per_run)
        write_log(directory / f"impressions.{hour}.parquet", [impressions.filter(is_new)])
        server_count = 2 if hour % 24 in NIGHT_HOURS else 4
        for server, rows in enumerate(split_among_servers(clicks.filter(is_new), server_count)):
            write_log(directory / f"clicks.{hour}.{server}.parquet", [rows])
        metadata = run_pipeline(pipeline)
        counts["runs"] += 1
        counts["unhealthy"] += bool(check_health(pipeline).problems)
        counts["held"] += bool(metadata.rejection_reason)
        counts["unlabelled impressions"] = metadata.ledger["impressions"]["unlabelled"]
    return counts


def main() -> None:
    """Print the counts for fast clicks and for slow conversions."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--hours-per-run", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--feedback", nargs="+", choices=["clicks", "conversions"], default=["clicks", "conversions"])
    arguments = parser.parse_args()
    days = arguments.days
    clicks = FeedbackTraffic(
        IMPRESSIONS_PER_DAY * days,
        days,
        arguments.seed,
        campaigns=create_churning_campaigns(days, arguments.seed),
        night_fraction=0.03,
        bursts_per_day=3,
    )
    conversions = replace(clicks, delay=Delay(6 * HOUR, is_exponential=True))
    scenarios = {"clicks": (clicks, "10m"), "conversions": (conversions, "1d")}
    for name in arguments.feedback:
        traffic, window = scenarios[name]
        with tempfile.TemporaryDirectory() as directory:
            print(
                f"{name}: {dict(count_alarms(traffic, window, arguments.hours_per_run, Path(directory)))}", flush=True
            )


if __name__ == "__main__":
    main()
