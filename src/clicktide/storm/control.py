"""How the Learner controls the spouts: through files in the state directory, because acks cannot request a rewind.

These files describe one running topology. Another submission ignores them, so they have no format version.
"""

import time

from msgspec import Struct

from clicktide.core.errors import LockedError
from clicktide.core.watermarks import ResumePoint
from clicktide.ingest.offsets import LogOffsets
from clicktide.ingest.progress import ReaderHints
from clicktide.storage.atomic import translate_write_errors, write_atomically
from clicktide.storage.codec import decode_msgpack, encode_msgpack
from clicktide.training.state_directory import StateDirectory


class EpochPlan(Struct):
    """Where the spouts start to read in an epoch.

    Attributes:
        resume_point: How far the Learner's checkpoint had been labeled.
        offsets: The offsets of each log in that checkpoint.
    """

    resume_point: ResumePoint
    offsets: dict[str, LogOffsets]


class ControlState(Struct):
    """What the Learner publishes to the spouts.

    Attributes:
        topology_id: The topology that wrote it.
        epoch: The current epoch.
        input_watermark: The Learner has received every second before this one.
        reader_hints: The hints for each log's readers.
        is_finished: Whether the final model of finite logs has been published.
    """

    topology_id: str
    epoch: int = 0
    input_watermark: int = 0
    reader_hints: dict[str, ReaderHints] = {}
    is_finished: bool = False


class ControlChannel:
    """One topology's access to the control files. The Learner writes them, and the spouts poll them.

    Args:
        state: The pipeline's state directory.
        topology_id: Storm's ID of the topology.

    >>> from pathlib import Path
    >>> channel = ControlChannel(StateDirectory(Path("state")), "ctr-1")
    >>> epoch = channel.claim_epoch(EpochPlan(ResumePoint(), {}))
    >>> channel.write_progress(epoch, input_watermark=60, reader_hints={})
    >>> channel.read_state().input_watermark
    60
    """

    def __init__(self, state: StateDirectory, topology_id: str) -> None:
        self._state = state
        self._topology_id = topology_id
        self._last_state: ControlState | None = None

    def read_state(self) -> ControlState | None:
        """Return what this topology's Learner last wrote, or None if it has written nothing."""
        control = read_control_state(self._state)
        return control if control and control.topology_id == self._topology_id else None

    def read_plan(self, epoch: int) -> EpochPlan | None:
        """Return the plan of `epoch`, or None if a later epoch has replaced it."""
        try:
            return decode_msgpack(self._state.get_epoch_plan(epoch).read_bytes(), EpochPlan)
        except FileNotFoundError:
            return None

    def claim_epoch(self, plan: EpochPlan) -> int:
        """Start a new epoch with `plan`, and return its number. Raises `StorageError` if it cannot be written."""
        with translate_write_errors(self._state.storm):
            self._state.storm.mkdir(exist_ok=True)
            earlier_epochs = self._state.list_epochs()
            # Including the clock keeps the numbers increasing even if the directory is emptied.
            epoch = max([int(time.time()), *earlier_epochs]) + 1
            with self._state.get_epoch_plan(epoch).open("xb") as file:
                file.write(encode_msgpack(plan))
            for earlier_epoch in earlier_epochs:
                self._state.get_epoch_plan(earlier_epoch).unlink(missing_ok=True)
        return epoch

    def require_current_epoch(self, epoch: int) -> None:
        """Raise `LockedError` unless `epoch` is the latest. A network file system can lose the directory's lock."""
        if max(self._state.list_epochs(), default=0) != epoch:
            raise LockedError(f"Another Learner has claimed {self._state.path}, or the directory was emptied.")

    def write_progress(self, epoch: int, input_watermark: int, reader_hints: dict[str, ReaderHints]) -> None:
        """Publish the Learner's `epoch`, its `input_watermark`, and the `reader_hints` for each log."""
        self._write_state(ControlState(self._topology_id, epoch, input_watermark, reader_hints))

    def mark_finished(self) -> None:
        """Publish that the logs are fully learned, so that a restarted component stays idle."""
        self._write_state(ControlState(self._topology_id, is_finished=True))

    def _write_state(self, control: ControlState) -> None:
        if control != self._last_state:
            write_atomically(self._state.storm_control, encode_msgpack(control), durable=False)
            self._last_state = control


def read_control_state(state: StateDirectory) -> ControlState | None:
    """Return what the Learner of any topology last wrote in `state`, or None if that cannot be read."""
    try:
        return decode_msgpack(state.storm_control.read_bytes(), ControlState)
    except OSError, ValueError:  # not written yet, replaced while open on NFS, or left empty by a power failure
        return None
