"""A two-worker cluster with the main benchmark's logs, and the jobs that run on it."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import polars as pl
import yaml

from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.traffic import FEATURES, START_MS
from clicktide.storm.control import read_control_state
from clicktide.training.state_directory import StateDirectory
from cluster import KafkaBroker, StormCluster
from project import Project
from topics import LogTopics

START_SECOND = START_MS // 1000
LOG_SECONDS = 3600
LOG_NAMES = ("impressions", "clicks")


def wait_until(condition):
    while not (result := condition()):
        time.sleep(0.02)
    return result


class Testbed:
    """Storm and Kafka start on first use, in `work_directory`, and stop when `resources` closes."""

    def __init__(self, log_directory, row_count, work_directory, resources):
        self.log_directory = log_directory
        self.row_count = row_count
        self.work_directory = work_directory
        self._resources = resources
        self._job_numbers = count()

    @cached_property
    def storm(self):
        return self._resources.enter_context(StormCluster(self.work_directory / "storm"))

    @cached_property
    def kafka(self):
        return self._resources.enter_context(KafkaBroker(self.work_directory / "kafka"))

    @cached_property
    def project(self):
        return Project.copy_to(self.work_directory / "project")

    @cached_property
    def kafka_settings(self):
        """Pipeline settings that read the same logs as delimited messages in four partitions."""
        topics = LogTopics.create(self.kafka, 4, is_delimited=True)
        for rows in self.scan_log("impressions").collect_batches(chunk_size=250_000):
            topics.send_logs(rows, None)
        topics.send_logs(None, self.scan_log("clicks").collect())
        return topics.build_settings() | {"follow": False}

    def scan_log(self, name):
        return pl.scan_csv(self.log_directory / f"{name}.tsv", separator="\t")

    @contextmanager
    def run_job(self, **settings):
        """Yield a job that trains on the logs, with `settings` in place of the defaults, and kill it afterward."""
        job = StormJob(self.storm, self.work_directory / f"job{next(self._job_numbers)}")
        defaults = {name: {"path": str(self.log_directory / f"{name}.tsv")} for name in LOG_NAMES}
        defaults |= {"features": {"categorical": FEATURES}, "models": "models"}
        job.directory.mkdir()
        (job.directory / "pipeline.yaml").write_text(yaml.safe_dump(defaults | settings))
        with self.project.submit_topology(job.directory.name, job.directory / "pipeline.yaml"):
            yield job
        wait_until(lambda: not job.list_processes())


@dataclass
class StormJob:
    storm: StormCluster
    directory: Path

    @property
    def state(self):
        return StateDirectory(self.directory / "state")

    @property
    def registry(self):
        return ModelRegistry(self.directory / "models")

    def wait_for_control(self, condition=lambda control: True):
        """Return the first control state of the Learner that meets `condition`."""
        while not ((control := read_control_state(self.state)) and condition(control)):
            time.sleep(0.02)
        return control

    def wait_for_watermark(self, second, after_epoch=0):
        """Return the first control state in an epoch after `after_epoch` whose watermark is past `second`."""
        return self.wait_for_control(lambda control: control.epoch > after_epoch and control.input_watermark > second)

    def wait_for_digest(self):
        self.wait_for_control(lambda control: control.is_finished)
        return self.registry.list_metadata()[0].digest

    def list_processes(self):
        return self.storm.list_processes(self.directory.name)
