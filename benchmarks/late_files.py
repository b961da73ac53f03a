"""Late files: the model after random arrival orders with SIGKILL, and the CPU time of a job that replays every hour.

python benchmarks/late_files.py DIRECTORY orders
python benchmarks/late_files.py DIRECTORY cpu
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import polars as pl

from clicktide.core.time_format import HOUR
from clicktide.simulation.files import write_log, write_pipeline_file
from clicktide.simulation.traffic import FEATURES, START_MS, Traffic
from measurement import measure_command

RUN_COMMAND = (sys.executable, "-m", "clicktide", "run", "--json")
OUTCOME_KEYS = ("digest", "held", "impressions", "clicks")
MAX_KILL_DELAY_SECONDS = 0.2


def write_hourly_files(directory, hour_count, impressions_per_hour):
    """Return the paths of each hour's impression file and two click files."""
    impressions, clicks = Traffic(hour_count * impressions_per_hour, hour_count, seed=6).generate_frames()
    logs = {
        "impressions-{}.tsv": impressions.select("id", "time", *FEATURES),
        "clicks-{}a.tsv": clicks.gather_every(2),
        "clicks-{}b.tsv": clicks.gather_every(2, 1),
    }
    directory.mkdir(parents=True, exist_ok=True)
    hours = (pl.col("time") - START_MS) // (1000 * HOUR)
    paths_by_hour = [[directory / name.format(hour) for name in logs] for hour in range(hour_count)]
    for hour, paths in enumerate(paths_by_hour):
        for path, log in zip(paths, logs.values(), strict=True):
            write_log(path, [log.filter(hours == hour)])
    return paths_by_hour


class CronJob:
    """A job in `directory`, which is emptied first."""

    def __init__(self, directory, **settings):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        logs = {log_name: {"path": f"{log_name}-*"} for log_name in ("impressions", "clicks")}
        defaults = logs | {"features": {"categorical": FEATURES}, "models": "models"}
        self.pipeline_path = write_pipeline_file(directory, defaults | settings)
        self.directory = directory
        self.cpu_seconds = 0.0

    def deliver_files(self, paths):
        for path in paths:
            (self.directory / path.name).hardlink_to(path)

    def run_to_end(self):
        """Return the digest, the gate's verdict and the ledger."""
        measurement = measure_command(*RUN_COMMAND, self.pipeline_path)
        self.cpu_seconds += measurement.cpu_seconds
        summary = json.loads(measurement.output)
        return [summary[key] for key in OUTCOME_KEYS]

    def kill_run(self, delay_seconds):
        """Send SIGKILL `delay_seconds` after a run's first checkpoint, and return whether it was still running."""
        checkpoint = self.directory / "state" / "checkpoint"

        def get_write_time():
            return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0

        previous_write_time = get_write_time()
        with subprocess.Popen([*RUN_COMMAND, self.pipeline_path], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and get_write_time() == previous_write_time:
                time.sleep(0.002)
            time.sleep(delay_seconds)
            process.kill()
        if process.returncode > 0:
            sys.exit(f"The run in {self.directory} failed.")
        return process.returncode < 0


def check_arrival_orders(directory, paths_by_hour, order_count):
    paths = [*paths for paths in paths_by_hour]
    reference_job = CronJob(directory / "reference")
    reference_job.deliver_files(paths)
    expected = reference_job.run_to_end()
    match_count = 0
    kill_count = 0
    for seed in range(order_count):
        generator = random.Random(seed)
        job = CronJob(directory / "random-order", publish={"checkpoint_every": generator.choice([0, 60])})
        log_names = set()
        for path in generator.sample(paths, len(paths)):
            job.deliver_files([path])
            log_names.add(path.name.partition("-")[0])
            action = generator.choice(["run", "kill", "none"]) if len(log_names) == 2 else "none"
            if action == "run":
                job.run_to_end()
            elif action == "kill":
                kill_count += job.kill_run(generator.uniform(0, MAX_KILL_DELAY_SECONDS))
        match_count += job.run_to_end() == expected
    print(f"{match_count} of {order_count} orders give the digest and the ledger of one run, with {kill_count} kills")
    return match_count == order_count


def compare_cpu_time(directory, paths_by_hour):
    on_time_job = CronJob(directory / "on-time")
    on_time_job.deliver_files(paths_by_hour[0])
    on_time_job.run_to_end()  # compiles the kernels
    on_time_job = CronJob(directory / "on-time")
    late_job = CronJob(directory / "late")
    for *punctual_paths, late_path in paths_by_hour:
        on_time_job.deliver_files([*punctual_paths, late_path])
        expected = on_time_job.run_to_end()
        late_job.deliver_files(punctual_paths)
        late_job.run_to_end()
        late_job.deliver_files([late_path])
    is_same_model = late_job.run_to_end() == expected
    print(f"On time: {on_time_job.cpu_seconds:.1f} s of CPU")
    print(f"One file an hour late: {late_job.cpu_seconds:.1f} s, {late_job.cpu_seconds / on_time_job.cpu_seconds:.2f}x")
    print(f"Same digest and ledger: {is_same_model}")
    return is_same_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("measure", choices=["orders", "cpu"])
    parser.add_argument("--hours", type=int, help="default: 4 for orders, 24 for cpu")
    parser.add_argument("--impressions", type=int, help="per hour; default: 50,000 for orders, 500,000 for cpu")
    parser.add_argument("--orders", type=int, default=20)
    arguments = parser.parse_args()
    directory = arguments.directory
    default_hours, default_impressions = (4, 50_000) if arguments.measure == "orders" else (24, 500_000)
    paths_by_hour = write_hourly_files(
        directory / "files", arguments.hours or default_hours, arguments.impressions or default_impressions
    )
    if arguments.measure == "orders":
        is_same_model = check_arrival_orders(directory, paths_by_hour, arguments.orders)
    else:
        is_same_model = compare_cpu_time(directory, paths_by_hour)
    sys.exit(not is_same_model)


if __name__ == "__main__":
    main()
