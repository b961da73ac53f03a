"""The complete main job, compared with Vowpal Wabbit and River, which only train on rows that are already joined.

    python benchmarks/main_job.py DIRECTORY [--impressions N] [--repeats N] [--compare-with PYTHON]

DIRECTORY keeps the simulated logs between runs: 13 GB at the default size.
"""

import argparse
import os
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from clicktide import Scorer
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.files import write_traffic
from clicktide.simulation.traffic import Traffic
from measurement import measure_command, measure_training, warm_page_cache
from vowpal_wabbit import TRAINING_OPTIONS, format_vw_examples, measure_vw

HELD_OUT_ROWS = 250_000
SMALL_ROWS = 10_000
WINDOW_MS = 600_000
FORMATS = ("tsv", "parquet", "jsonl")
BASELINE_NAME = "Vowpal Wabbit, training only"
RIVER_ROWS = 100_000
RIVER_SCRIPT = """
import itertools, sys
from river import linear_model
model = linear_model.LogisticRegression()
for line in itertools.islice(open(sys.argv[1]), int(sys.argv[2])):
    label, _, *features = line.split()
    model.learn_one(dict.fromkeys(features, 1), label == "1")
"""


@dataclass(frozen=True)
class TrafficWithHoldout(Traffic):
    """Traffic that is followed by `HELD_OUT_ROWS` more impressions, on which no model trains."""

    def generate_chunks(self):
        row_count = 0
        for impressions, clicks in self._generate_all_chunks():
            if row_count < self.impression_count:
                yield impressions, clicks
            row_count += len(impressions)

    def generate_holdout(self):
        for impressions, _ in self._generate_all_chunks():
            last_chunk = impressions
        return last_chunk

    def _generate_all_chunks(self):
        hours = self.hours * (1 + HELD_OUT_ROWS / self.impression_count)
        return Traffic(self.impression_count + HELD_OUT_ROWS, hours, self.seed).generate_chunks()


def write_inputs(directory, impression_count):
    """Write the logs in each format, and the joined rows for Vowpal Wabbit, unless they exist."""
    traffic = TrafficWithHoldout(impression_count, hours=1, seed=1)
    for suffix in FORMATS:
        if not (directory / suffix / "pipeline.yaml").exists():
            write_traffic(traffic, directory / suffix, suffix)
    if not (directory / "held_out.parquet").exists():
        is_in_window = pl.col("time_click") - pl.col("time") <= WINDOW_MS
        label = pl.when(is_in_window).then(pl.lit("1")).otherwise(pl.lit("-1"))
        with (directory / "joined.vw").open("w") as joined_file, (directory / "named.vw").open("w") as named_file:
            for impressions, clicks in traffic.generate_chunks():
                joined = impressions.join(clicks, on="id", how="left", suffix="_click", maintain_order="left")
                joined_file.write(format_vw_examples(joined, label))
                named_file.write(format_vw_examples(joined, label, use_field_names=True))
        holdout = traffic.generate_holdout()
        (directory / "held_out.vw").write_text(format_vw_examples(holdout, pl.lit("1")))
        holdout.write_parquet(directory / "held_out.parquet")
    os.sync()


def measure_vw_training(path, *options):
    return measure_vw(*TRAINING_OPTIONS, "-d", warm_page_cache(path), *options)


def compute_holdout_losses(directory):
    """Return the expected log loss of clicktide's and Vowpal Wabbit's final models, for clicks inside the window."""
    true_probabilities = pl.read_parquet(directory / "held_out.parquet")["true_ctr"].to_numpy()
    true_probabilities = true_probabilities * (1 - Traffic.late_fraction)

    def compute_loss(predictions):
        return -np.mean(true_probabilities * np.log(predictions) + (1 - true_probabilities) * np.log1p(-predictions))

    models = directory / "tsv" / "models"
    predictions = np.concatenate([*Scorer(models).predict_file(directory / "held_out.parquet")])
    predictions *= ModelRegistry(models).list_metadata()[0].coverage
    measure_vw_training(directory / "joined.vw", "-f", directory / "vw.model")
    measure_vw("-t", "-i", directory / "vw.model", "-d", directory / "held_out.vw", "-p", directory / "vw.scores")
    return compute_loss(predictions), compute_loss(np.loadtxt(directory / "vw.scores").clip(1e-6))


def print_results(measurements, row_counts):
    print(f"{'':30}{'seconds':>9}{'range':>14}{'rows/s':>12}{'× VW':>7}{'CPU ns/row':>12}")
    baseline_rate = row_counts[BASELINE_NAME] / statistics.median_low(measurements[BASELINE_NAME]).seconds
    for name, runs in measurements.items():
        median = statistics.median_low(runs)
        rate = row_counts[name] / median.seconds
        time_range = f"{min(runs).seconds:.2f}-{max(runs).seconds:.2f}"
        cpu_ns = median.cpu_seconds / row_counts[name] * 1e9
        print(f"{name:30}{median.seconds:9.2f}{time_range:>14}{rate:12,.0f}{rate / baseline_rate:7.2f}{cpu_ns:12,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--impressions", type=int, default=10_000_000, help="a multiple of 250,000")
    parser.add_argument("--repeats", type=int, default=5, help="an odd number; the median is reported")
    parser.add_argument("--compare-with", metavar="PYTHON", help="an interpreter with another clicktide to time too")
    options = parser.parse_args()
    row_count = options.impressions
    directory = options.directory / str(row_count)
    write_inputs(directory, row_count)
    small_pipelines = {
        suffix: write_traffic(Traffic(SMALL_ROWS, hours=1), options.directory / f"small-{suffix}", suffix)
        for suffix in FORMATS
    }

    jobs = {
        BASELINE_NAME: (row_count, partial(measure_vw_training, directory / "joined.vw")),
        "The same, field=value": (row_count, partial(measure_vw_training, directory / "named.vw")),
    }
    interpreters = {"compared": options.compare_with} if options.compare_with else {}
    interpreters["clicktide"] = sys.executable  # last, so that its model is the one that is evaluated
    for suffix in FORMATS:
        for name, python in interpreters.items():
            measure_training(small_pipelines[suffix], python)  # compile
            jobs[f"{name}, {suffix}"] = (
                row_count,
                partial(measure_training, directory / suffix / "pipeline.yaml", python),
            )
    for name, python in interpreters.items():
        jobs[f"{name}, {SMALL_ROWS:,} rows"] = SMALL_ROWS, partial(measure_training, small_pipelines["tsv"], python)
    river_command = (sys.executable, "-c", RIVER_SCRIPT, directory / "joined.vw", RIVER_ROWS)
    jobs["River, training only"] = RIVER_ROWS, partial(measure_command, *river_command)

    measurements = {name: [] for name in jobs}
    for _ in range(options.repeats):  # alternately, so that changes in the machine's speed affect all jobs alike
        for name, (_, measure_job) in jobs.items():
            measurements[name].append(measure_job())
    print_results(measurements, {name: job_rows for name, (job_rows, _) in jobs.items()})
    print("Held-out log loss: clicktide {:.5f}, Vowpal Wabbit {:.5f}".format(*compute_holdout_losses(directory)))


if __name__ == "__main__":
    main()
