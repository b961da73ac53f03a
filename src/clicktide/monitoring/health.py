"""Check the health of a job, from its status file and the manifest of its model directory."""

import time
from pathlib import Path

from msgspec import Struct, field

from clicktide.config.objectives import CLICK
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.time_format import format_duration
from clicktide.registry.manifest import Manifest
from clicktide.registry.model_registry import ModelRegistry
from clicktide.training.state_directory import StateDirectory
from clicktide.training.status import JobStatus, read_status

_STATUS_TIMEOUT_SECONDS = 60
_DEFAULT_MAX_AGE_SECONDS = 600
_DEFAULT_MAX_AGE_PUBLISH_INTERVALS = 5
_MAX_OUTAGE_TEST_SECONDS = 6 * 3600  # the test needs a few hundred clicks, which takes hours in a lull


class HealthReport(Struct):
    """The result of `clicktide status`.

    Attributes:
        problems: A sentence for each problem. Empty if the job is healthy.
        lag_seconds: The time from the last learned event to now, or None if nothing has been learned.
        model_version: The number of the version in service, or None if there is none.
        model_age_seconds: The time since that version was published.
        job: The status that the job last wrote.
    """

    problems: list[str] = field(name="problems")
    lag_seconds: float | None = field(name="lag_seconds")
    model_version: int | None = field(name="model_version")
    model_age_seconds: float | None = field(name="model_age_seconds")
    job: JobStatus = field(name="job")


def check_health(pipeline: PipelineConfig, max_age_seconds: int | None = None) -> HealthReport:
    """Return the health of the job that `pipeline` describes.

    Args:
        pipeline: The job's settings.
        max_age_seconds: The age above which the model in service is stale. A job on live logs may also lag by this
            plus `join.lateness`. The default is ten minutes, or five `publish.every` intervals if that is longer.

    Raises:
        StorageError: No job has written a status yet, or the status or the manifest cannot be decoded.

    >>> from clicktide.config.loader import load_pipeline
    >>> check_health(load_pipeline(Path("pipeline.yaml"))).problems[0]
    'The job was stopped.'
    """
    state = StateDirectory.from_pipeline(pipeline)
    status = read_status(state)
    manifest = ModelRegistry(Path(pipeline.models)).load_manifest()
    now = time.time()
    if not max_age_seconds:
        max_age_seconds = max(_DEFAULT_MAX_AGE_SECONDS, _DEFAULT_MAX_AGE_PUBLISH_INTERVALS * pipeline.publish.every)

    if status.is_following and status.objectives[CLICK].is_testing_for_outage:
        max_age_seconds += _MAX_OUTAGE_TEST_SECONDS

    learned_until = status.objectives[CLICK].learned_until
    lag_seconds = now - learned_until if learned_until else None
    served_number = manifest.get_serving_number()
    served_version = manifest.find_version(served_number)
    model_age_seconds = now - served_version.metadata.published_timestamp if served_version else None

    job_problem = _find_job_problem(status, now, lag_seconds, max_lag_seconds=max_age_seconds + pipeline.join.lateness)
    data_problems = [problem.message for problem in status.data_problems if not problem.is_accepted(state)]
    model_problem = _find_model_problem(manifest, model_age_seconds, max_age_seconds)
    return HealthReport(
        problems=[problem for problem in (job_problem, *data_problems, model_problem) if problem],
        lag_seconds=lag_seconds,
        model_version=served_number,
        model_age_seconds=model_age_seconds,
        job=status,
    )


def _find_job_problem(status: JobStatus, now: float, lag_seconds: float | None, max_lag_seconds: int) -> str | None:
    status_age_seconds = now - status.written_timestamp
    if status.state in ("running", "paused") and status_age_seconds > _STATUS_TIMEOUT_SECONDS:
        return f"The job has not reported for {format_duration(status_age_seconds)}, so it has probably crashed."
    if status.state in ("paused", "stopped"):
        return f"Learning is paused: {status.reason}" if status.reason else "The job was stopped."
    if status.is_following and lag_seconds and lag_seconds > max_lag_seconds:
        return f"Learning is {format_duration(lag_seconds)} behind the wall clock."
    return None


def _find_model_problem(manifest: Manifest, age_seconds: float | None, max_age_seconds: int) -> str | None:
    if age_seconds is None:
        return "No model is in service."
    newest = manifest.versions[0].metadata
    remedy = f"To serve it anyway, run `clicktide pin` with version {newest.version}, and then `clicktide unpin`."
    if age_seconds <= max_age_seconds:
        if newest.is_final and newest.rejection_reason and not manifest.pinned_version:
            return f"The last run's model is held back: {newest.rejection_reason}. {remedy}"
        return None
    problem = f"The model in service is stale: it was published {format_duration(age_seconds)} ago."
    if manifest.pinned_version:
        return f"{problem} It is pinned."
    if newest.rejection_reason:
        return f"{problem} The newest version is held back: {newest.rejection_reason}. {remedy}"
    return problem
