"""Select the history checkpoint from which late data is replayed, and adapt it to the logs as they are now."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy

from clicktide.core.errors import CorruptFileError, IncompatibleCheckpointError
from clicktide.core.watermarks import ResumePoint
from clicktide.ingest.offsets import LogOffsets, PartitionOffsets
from clicktide.sources.base import Partition
from clicktide.training.checkpoint import Checkpoint, load_checkpoint
from clicktide.training.pipeline_logs import PipelineLogs
from clicktide.training.replay_scheduler import ReplayRequest
from clicktide.training.state_directory import StateDirectory

_MAX_EARLIER_CANDIDATES = 2  # the second is for when the first is corrupt; if rows are gone, no earlier one is usable


class ReplayCheckpointSelector:
    """Finds a *usable* checkpoint: one from which a replay needs no row that has been deleted.

    Args:
        logs: The pipeline's logs. No reader may be using them.
        offsets: The job's current offsets, by log name. They are not modified.
        new_file_ids: For each log, the files that appeared since the last checkpoint, which may replace missing ones.
        resume_point: How far the job has learned.

    Raises:
        InputError: A log cannot be used.
        SourceUnavailableError: A log cannot be reached.
    """

    def __init__(
        self,
        logs: PipelineLogs,
        offsets: dict[str, LogOffsets],
        new_file_ids: dict[str, set[str]],
        resume_point: ResumePoint,
    ) -> None:
        self._logs = logs
        self._state = StateDirectory.from_pipeline(logs.pipeline)
        self._offsets = offsets
        self._partitions = {name: logs.list_partitions(name, offsets[name]) for name in logs.log_names}
        if any(offsets[name].partitions.keys() - self._partitions[name].keys() for name in logs.log_names):
            # Files have vanished since the reads were planned. Planning tells deleted ones from replaced ones.
            offsets = deepcopy(offsets)
            for name, partition_ids in new_file_ids.items():
                for partition_id in partition_ids & self._partitions[name].keys():
                    offsets[name].partitions[partition_id] = _create_unread_offsets(
                        self._partitions[name][partition_id]
                    )
            logs.plan_reads(offsets, resume_point)
        self._deleted_until_ms = {name: offsets[name].deleted_until_ms or 0 for name in logs.log_names}

    def select_checkpoint(self, requests: Iterable[ReplayRequest]) -> Checkpoint | None:
        """Return the latest usable checkpoint before all recoverable rows of `requests`, or None if there are none."""
        for watermark in dict.fromkeys(self._iter_candidates(requests)):
            if 1000 * watermark < max(self._deleted_until_ms.values()):
                continue
            with suppress(CorruptFileError, IncompatibleCheckpointError):
                checkpoint = load_checkpoint(self._state.get_history_checkpoint(watermark), self._logs.pipeline)
                if self._is_usable(checkpoint):
                    self._update_offsets(checkpoint)
                    return checkpoint
        return None

    def _iter_candidates(self, requests: Iterable[ReplayRequest]) -> Iterator[int]:
        """For each request in time order, yield the watermarks before its rows, and then those among its rows."""
        watermarks = self._state.list_history_watermarks()
        for request in sorted(requests, key=lambda request: request.first_second):
            earlier_watermarks = [watermark for watermark in watermarks if watermark <= request.first_second]
            yield from reversed(earlier_watermarks[-_MAX_EARLIER_CANDIDATES:])
            yield from (
                watermark for watermark in watermarks if request.first_second < watermark <= request.last_second
            )

    def _is_usable(self, checkpoint: Checkpoint) -> bool:
        replay_start_ms = 1000 * self._logs.get_replay_start(checkpoint.learner.resume_point, self._offsets.values())
        if max(self._deleted_until_ms.values()) > replay_start_ms:
            return False
        return all(
            partition.get_earliest_offset()
            <= _find_first_required_offset(checkpoint.offsets[name].partitions.get(partition_id), replay_start_ms)
            for name, partitions in self._partitions.items()
            for partition_id, partition in partitions.items()
        )

    def _update_offsets(self, checkpoint: Checkpoint) -> None:
        """Add what the job has found since `checkpoint`: deletions, and files that no pattern may match any longer."""
        for name, partitions in self._partitions.items():
            restored = checkpoint.offsets[name]
            restored.deleted_until_ms = self._deleted_until_ms[name]
            for partition_id in self._offsets[name].partitions.keys() & partitions.keys():
                partition = partitions[partition_id]
                current = self._offsets[name].partitions[partition_id]
                offsets = restored.partitions.setdefault(partition_id, _create_unread_offsets(partition))
                offsets.uri = partition.uri
                read_ends = [offset_range.end for offset_range in current.ranges if offset_range.is_read]
                offsets.reread_end = max([current.reread_end, *read_ends])


def _create_unread_offsets(partition: Partition) -> PartitionOffsets:
    return PartitionOffsets(partition.uri, *partition.get_start())


def _find_first_required_offset(offsets: PartitionOffsets | None, replay_start_ms: int) -> int:
    """Return where a replay starts to read a partition. `offsets` is None if its checkpoint does not know it."""
    if offsets is None:
        return 0
    required_starts = (
        offset_range.start for offset_range in offsets.ranges if offset_range.is_required(replay_start_ms)
    )
    return min(required_starts, default=offsets.end)
