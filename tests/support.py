"""What many tests share: a directory with logs and a pipeline file, and ways to run it."""

import json
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from clicktide.config.loader import load_pipeline
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.files import write_log
from clicktide.simulation.slates import generate_biased_slates
from clicktide.simulation.traffic import START_MS
from clicktide.training.local_driver import run_pipeline

ROOT = Path(__file__).parent.parent
DATA_DIRECTORY = ROOT.parent / "shared" / "data"
requires_public_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the public data sets are not in ../shared/data"
)

START_SECOND = START_MS // 1000
CLI_COMMAND = (sys.executable, "-m", "clicktide")
FEATURES = {
    "categorical": ["campaign", "site"],
    "numeric": ["price"],
    "lists": ["tags"],
    "crosses": [["campaign", "tags"]],
    "bits": 16,
}
OBJECTIVES = {
    "like": {"window": 120, "wait": 5, "keep_negatives": 0.5},
    "share": None,
    "watch": {"amount": "seconds"},
    "buy": {"path": "orders.csv", "id": "impression", "window": "30m", "amount": "total"},
}


def run_cli(*arguments, **options):
    """Run the `clicktide` command, and fail if it prints a traceback or a deprecation warning."""
    result = subprocess.run([*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    for unexpected_text in ("Traceback", "DeprecationWarning", "FutureWarning"):
        assert unexpected_text not in result.stderr, result.stderr
    return result


def wait_until(condition, timeout_seconds=60):
    """Poll `condition`, and return its first true result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def compute_normalized_entropy(probabilities, labels):
    def compute_log_loss(predictions):
        return -np.mean(np.where(labels, np.log(predictions), np.log1p(-predictions)))

    return compute_log_loss(probabilities) / compute_log_loss(labels.mean())


def select_minutes(log, start_minute, end_minute):
    start_ms = START_MS + round(60_000 * start_minute)
    end_ms = START_MS + round(60_000 * end_minute)
    return log.filter(pl.col("time").is_between(start_ms, end_ms, closed="left"))


def generate_all_models_input():
    """Return settings that enable every model, and logs for them."""
    impressions, clicks = generate_biased_slates(10_000)
    settings = {
        "features": {"categorical": ["ad", "brand", "position"], "lists": ["format"], "bits": 16, "factors": 2},
        "join": {"window": 120, "keep_negatives": 0.5},
        "ranker": {"request": "request", "position": "position", "trees": {"every": 300, "rows": 5000}},
        "nmf": {"user": "user", "item": "brand", "rank": 4, "users": 900, "half_life": 60},
    }
    return settings, (impressions.with_columns(user=pl.col("request") * 7919 % 1000), clicks)


def add_objectives(job, impressions, clicks):
    """Write a feedback log with four event types, some timed before their impression, and a log of orders."""
    random = np.random.default_rng(5)

    def generate_events(name, rate, max_delay_seconds):
        probabilities = rate * (1 + impressions["campaign"].rank("dense") % 3) / 2
        rows = impressions.filter(probabilities > random.random(len(impressions)))
        seconds = (1 + rows["campaign"].rank("dense") % 5) * random.exponential(10, len(rows))
        delays_ms = random.integers(-3000, 1000 * max_delay_seconds, len(rows))
        return rows.select("id", time=rows["time"] + delays_ms, event=pl.lit(name), seconds=seconds.round(1))

    events = [
        clicks.with_columns(event=pl.lit("click")),
        generate_events("like", 0.05, 150),
        generate_events("share", 0.002, 60),
        generate_events("watch", 0.5, 90),
    ]
    job.write_logs(impressions, pl.concat(events, how="diagonal").sort("time"))
    orders = generate_events("buy", 0.02, 900).select(impression="id", time="time", total="seconds")
    orders.sort("time").write_csv(job.directory / "orders.csv")
    return job.set(objectives=OBJECTIVES)


def get_latest_metadata(job):
    return ModelRegistry(job.models).list_metadata()[0]


def get_outcome(metadata):
    """Return the parts of a version's metadata that must not depend on how the job was run."""
    return metadata.digest, metadata.ledger, metadata.metrics, metadata.objectives


def create_example_job(name, directory):
    """Return the job of `examples/NAME.yaml`, which reads the public data."""
    directory.mkdir(exist_ok=True)
    (directory / "data").symlink_to(DATA_DIRECTORY)
    settings = yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text())
    return Job(directory, **settings | {"models": "models"})


def extract_released_job(release, directory):
    """Extract the job that `release` stored into `directory`, and return that directory."""
    with tarfile.open(ROOT / "tests" / "released" / f"job-{release}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


class Job:
    """A directory with a pipeline file, which reads the logs `imp*` and `clk*` beside it."""

    def __init__(self, directory, **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.models = directory / "models"
        self.state = directory / "state"
        self.file = directory / "pipeline.yaml"
        self.settings = {"impressions": {"path": "imp*"}, "clicks": {"path": "clk*"}}
        self.set(**{"features": FEATURES, "models": "models"} | settings)

    def set(self, **settings):
        self.settings |= settings
        self.file.write_text(yaml.safe_dump(self.settings))
        return self

    def write_logs(self, impressions, clicks, suffix="tsv"):
        write_log(self.directory / f"imp.{suffix}", [impressions])
        write_log(self.directory / f"clk.{suffix}", [clicks])
        return self

    def append(self, file_name, rows):
        path = self.directory / file_name
        text = rows.write_csv(separator="\t", include_header=not path.exists() or not path.stat().st_size)
        with path.open("a") as file:
            file.write(text)

    def run(self, **options):
        return run_pipeline(load_pipeline(self.file), **options)

    def run_until_example_count(self, example_count, shard_count):
        stop_event = threading.Event()

        def stop_when_reached(trainer):
            if trainer.learner.example_count > example_count:
                stop_event.set()

        self.run(shard_count=shard_count, stop_event=stop_event, on_progress=stop_when_reached)

    def run_with_scores(self):
        """Run, and return each impression's served probability."""
        self.run(scores_path=self.directory / "scores.csv")
        return pl.read_csv(self.directory / "scores.csv", schema={"id": pl.String, "probability": pl.Float64})

    def read_rejected_rows(self):
        return [json.loads(line) for line in (self.state / "rejected.jsonl").read_text().splitlines()]

    @contextmanager
    def run_in_background(self, follow=True):
        """Run on a thread until the block ends, and yield its `JobProgress`."""
        pipeline = load_pipeline(self.file)
        pipeline.follow = follow
        stop_event = threading.Event()
        progress = JobProgress()

        def run_job():
            try:
                progress.metadata = run_pipeline(pipeline, stop_event=stop_event, on_progress=progress.update)
            except Exception as error:
                progress.error = error

        thread = threading.Thread(target=run_job)
        thread.start()
        try:
            yield progress
        finally:
            stop_event.set()
            thread.join()
            if progress.error:
                raise progress.error


class JobProgress:
    """The latest state of a job on another thread. `metadata` is set once it has stopped."""

    def __init__(self):
        self.watermark = 0
        self.is_paused = False
        self.ledger = None
        self.metadata = None
        self.error = None

    def update(self, trainer):
        self.ledger = trainer.build_click_ledger()
        self.is_paused = trainer.source_monitor.is_paused
        self.watermark = trainer.learner.watermark

    def wait_until_read(self, impression_count, click_count):
        def is_read():
            read_counts = [counts["read"] for counts in (self.ledger or {}).values()]
            return read_counts == [impression_count, click_count]

        wait_until(lambda: self.error or is_read())
