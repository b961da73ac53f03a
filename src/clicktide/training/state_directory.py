"""The layout of a job's state directory. No other module builds paths inside it."""

from dataclasses import dataclass
from pathlib import Path

from clicktide.config.pipeline import PipelineConfig


@dataclass(frozen=True)
class StateDirectory:
    """The paths under `path`, the pipeline's `state`. Nothing is created until it is written.

    >>> StateDirectory(Path("out/state")).checkpoint.as_posix()
    'out/state/checkpoint'
    """

    path: Path

    @classmethod
    def from_pipeline(cls, pipeline: PipelineConfig) -> StateDirectory:
        """Return the state directory that `pipeline` names."""
        return cls(Path(pipeline.state))

    @property
    def checkpoint(self) -> Path:
        """The latest checkpoint."""
        return self.path / "checkpoint"

    @property
    def corrupt_checkpoint(self) -> Path:
        """A copy of the last checkpoint that could not be loaded. The job never reads it."""
        return self.path / "checkpoint.corrupt"

    @property
    def run_start_checkpoint(self) -> Path:
        """A copy of the first checkpoint of a finite run. It exists only until that run finishes."""
        return self.path / "unfinished"

    @property
    def history(self) -> Path:
        """The directory of earlier checkpoints, each named by its watermark."""
        return self.path / "history"

    @property
    def rewind_request(self) -> Path:
        """An operator's rewind request that has not been applied yet."""
        return self.path / "rewind.json"

    @property
    def skips(self) -> Path:
        """The directory with one empty file for each `clicktide skip`."""
        return self.path / "skips"

    @property
    def rejected_rows(self) -> Path:
        """The JSON Lines file of rejected rows."""
        return self.path / "rejected.jsonl"

    @property
    def status(self) -> Path:
        """The job's latest status report."""
        return self.path / "status.json"

    @property
    def storm(self) -> Path:
        """The directory through which the Learner bolt controls the spouts."""
        return self.path / "storm"

    @property
    def storm_control(self) -> Path:
        """The Learner bolt's current epoch and watermark, which the spouts poll."""
        return self.storm / "control"

    def get_epoch_plan(self, epoch: int) -> Path:
        """Return the file that tells the spouts where `epoch` starts."""
        return self.storm / f"epoch.{epoch}"

    def list_epochs(self) -> list[int]:
        """Return the epochs that have a plan file."""
        return _list_numbers(self.storm, "epoch.")

    @property
    def spill(self) -> Path:
        """The directory in which readers create unnamed temporary files to sort large unordered logs."""
        return self.path

    def get_history_checkpoint(self, watermark: int) -> Path:
        """Return the path in `history` of the checkpoint that was written at `watermark`."""
        return self.history / str(watermark)

    def list_history_watermarks(self) -> list[int]:
        """Return the watermarks of the checkpoints in `history`, in ascending order."""
        return _list_numbers(self.history)

    @property
    def history_temporary(self) -> Path:
        """Where a checkpoint is linked before it is renamed to its path in `history`."""
        return self.history / ".link"

    def get_skip_file(self, log_name: str, end_second: int) -> Path:
        """Return the path in `skips` that records a skip of `log_name` until `end_second`."""
        return self.skips / f"{log_name}.{end_second}"

    def list_skip_end_seconds(self, log_name: str) -> tuple[int, ...]:
        """Return the end second of each recorded skip of `log_name`, in ascending order."""
        return tuple(_list_numbers(self.skips, f"{log_name}."))


def _list_numbers(directory: Path, prefix: str = "") -> list[int]:
    """Return n for each file in `directory` named `prefix` + n, in ascending order. Other files are ignored."""
    suffixes = (path.name.removeprefix(prefix) for path in directory.glob(f"{prefix}*"))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())
