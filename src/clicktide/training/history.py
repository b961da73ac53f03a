"""The checkpoint history, with one checkpoint for each hour of the last day and each day of the last week."""

from bisect import bisect_left
from pathlib import Path

from clicktide.core.time_format import DAY, HOUR
from clicktide.storage.atomic import translate_write_errors, write_atomically
from clicktide.training.state_directory import StateDirectory

_RETENTION_SECONDS = 7 * DAY


def list_retained_boundaries(watermark: int) -> list[int]:
    """Return the ends of the periods for which a history that has reached `watermark` keeps a checkpoint, in order.

    >>> [second // HOUR for second in list_retained_boundaries(2 * DAY + 1)][:4]
    [0, 24, 25, 26]
    """
    last_boundary = _round_up(watermark, HOUR)
    hour_ends = range(last_boundary - DAY, last_boundary + 1, HOUR)
    day_ends = range(_round_up(last_boundary - _RETENTION_SECONDS, DAY), hour_ends[0], DAY)
    return [second for second in (*day_ends, *hour_ends) if second >= 0]


class CheckpointHistory:
    """The last checkpoint of each recent hour or day of event time, stored in `state`.

    The last one is kept because it is the closest to the start of a late file of the next hour.

    >>> history = CheckpointHistory(StateDirectory(Path("state")))
    >>> history.find_latest_checkpoint(max_watermark=1_800_000_000).as_posix()
    'state/history/1767226061'
    >>> history.delete_checkpoints(min_watermark=1)
    >>> history.find_latest_checkpoint(max_watermark=1_800_000_000).as_posix()
    'state/history/0'
    """

    def __init__(self, state: StateDirectory) -> None:
        self._state = state

    def retain_checkpoint(self, checkpoint_path: Path, watermark: int) -> None:
        """Add the file at `checkpoint_path`, which was written at `watermark`, and delete those that it supersedes.

        Raises:
            StorageError: The history cannot be written.
        """
        history_path = self._state.get_history_checkpoint(watermark)
        link_path = self._state.history_temporary
        with translate_write_errors(self._state.history):
            self._state.history.mkdir(exist_ok=True)
            link_path.unlink(missing_ok=True)
            try:
                # A checkpoint file is replaced and never modified, so a hard link is equivalent to a copy.
                link_path.hardlink_to(checkpoint_path)
            except OSError:  # some network file systems do not support hard links
                write_atomically(history_path, checkpoint_path.read_bytes())
            else:
                link_path.replace(history_path)
        watermarks = self._state.list_history_watermarks()
        boundaries = list_retained_boundaries(watermark)
        latest_by_period = {bisect_left(boundaries, retained): retained for retained in watermarks}
        self._delete_files([retained for retained in watermarks if retained not in latest_by_period.values()])

    def find_latest_checkpoint(self, max_watermark: int) -> Path | None:
        """Return the path of the latest checkpoint at or before `max_watermark`, or None if there is none."""
        for watermark in reversed(self._state.list_history_watermarks()):
            if watermark <= max_watermark:
                return self._state.get_history_checkpoint(watermark)
        return None

    def get_earliest_watermark(self) -> int | None:
        """Return the watermark of the oldest checkpoint, or None if the history is empty."""
        return min(self._state.list_history_watermarks(), default=None)

    def delete_checkpoints(self, min_watermark: int) -> None:
        """Delete the checkpoints at or after `min_watermark`."""
        watermarks = self._state.list_history_watermarks()
        self._delete_files([watermark for watermark in watermarks if watermark >= min_watermark])

    def _delete_files(self, watermarks: list[int]) -> None:
        for watermark in watermarks:
            self._state.get_history_checkpoint(watermark).unlink(missing_ok=True)


def _round_up(second: int, period: int) -> int:
    return -(-second // period) * period
