"""The status file. The Learner writes it under either driver, and any host with the state directory can read it."""

from typing import Literal

import msgspec
from msgspec import Struct, field

from clicktide.core.errors import StorageError
from clicktide.metrics.ledger_arithmetic import compute_click_rate, subtract_ledger
from clicktide.metrics.types import Ledger, MetricSummary
from clicktide.storage.atomic import write_atomically
from clicktide.storage.json_format import JsonFormat
from clicktide.training.state_directory import StateDirectory

STATUS_FORMAT = JsonFormat("status", 1)
JobState = Literal["running", "paused", "stopped", "finished"]


class ObjectiveStatus(Struct):
    """The progress and model quality of one objective.

    Attributes:
        ledger: The row counts by log and outcome.
        learned_until: The second after the last first label, or 0 if nothing has been learned.
        window_impressions: The number of impressions that can still join a click.
        coverage: The fraction of clicks that arrive inside the window.
        overall: The metrics of all served scores.
        recent: The metrics of about the last hour of event time in the current process.
        baseline: The ledger before the recent rows. Those are the last run's, or a live job's last quarter of an hour.
        is_testing_for_outage: Whether learning waits for enough clicks to confirm or rule out a partial outage.
    """

    ledger: Ledger = field(name="ledger")
    learned_until: int = field(name="learned_until")
    window_impressions: int = field(name="window_impressions")
    coverage: float = field(name="coverage")
    overall: MetricSummary = field(name="overall")
    recent: MetricSummary = field(name="recent")
    baseline: Ledger = field(name="baseline", default_factory=dict)
    is_testing_for_outage: bool = field(name="testing_for_outage", default=False)

    @property
    def recent_ledger(self) -> Ledger:
        """The counts of the recent rows."""
        return subtract_ledger(self.ledger, self.baseline)

    @property
    def recent_click_rate(self) -> float | None:
        """The recent joined clicks for each recent impression that reached the join, or None if there is none."""
        return compute_click_rate(self.recent_ledger)


class DataProblem(Struct):
    """A problem of the logs.

    Attributes:
        kind: Identifies the problem while its figures change.
        message: The cause and the remedy.
        log_name: The log that has the problem.
        skip_until: A skip of that log until this second or later accepts the problem. None if no skip does.
    """

    kind: str = field(name="kind")
    message: str = field(name="message")
    log_name: str = field(name="log")
    skip_until: int | None = field(name="skip_until", default=None)

    def is_accepted(self, state: StateDirectory) -> bool:
        """Return whether an operator has recorded a skip in `state` that accepts the problem."""
        skips = state.list_skip_end_seconds(self.log_name)
        return self.skip_until is not None and any(end_second >= self.skip_until for end_second in skips)


class JobStatus(Struct):
    """The content of the status file.

    Attributes:
        state: The job's state when it wrote the file. A job that crashed stays "running" or "paused".
        reason: The cause of a pause, or "".
        is_following: Whether the job reads live logs.
        written_timestamp: When the file was written, in seconds since the epoch.
        objectives: The status of each objective, by name.
        data_problems: The problems of the recent rows, and the outages that have not ended.
        format: The version of the file format.
    """

    state: JobState = field(name="state")
    reason: str = field(name="reason")
    is_following: bool = field(name="is_following")
    written_timestamp: float = field(name="written")
    objectives: dict[str, ObjectiveStatus] = field(name="objectives")
    data_problems: list[DataProblem] = field(name="data_problems", default_factory=list)
    format: int = field(name="format", default=STATUS_FORMAT.version)


def write_status(state: StateDirectory, status: JobStatus) -> None:
    """Replace the status file of `state` with `status`, without an fsync. Raises `StorageError` if that fails."""
    write_atomically(state.status, msgspec.json.encode(status), durable=False)


def read_status(state: StateDirectory) -> JobStatus:
    """Return the status that a job last wrote to `state`.

    Raises:
        StorageError: No job has written a status yet, or the file is corrupt or from a newer release.

    >>> from pathlib import Path
    >>> read_status(StateDirectory(Path("state"))).state
    'stopped'
    """
    if not state.status.exists():
        raise StorageError(
            f"No job has reported its status in {state.path}. Start one, or wait until it has planned its reads."
        )
    return STATUS_FORMAT.decode(state.status.read_bytes(), JobStatus, str(state.status))
