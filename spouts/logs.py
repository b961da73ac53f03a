"""The spouts. Each task reads its partitions of a log, and sends each row to the shard that owns its ID."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing

from clicktide.core.record_batch import END_OF_TIME
from clicktide.ingest.reader import LogReader
from clicktide.join.log_join import partition_by_shard
from clicktide.storm.backpressure import InFlightLimiter
from clicktide.storm.components import ThreadedSpout
from clicktide.storm.control import ControlChannel, ControlState, EpochPlan
from clicktide.storm.wire import TUPLE_FIELDS, Sender
from clicktide.training.pipeline_logs import PipelineLogs

_THROTTLED_SLEEP_SECONDS = 0.005
_IDLE_SLEEP_SECONDS = 0.03
_FINISHED_SLEEP_SECONDS = 0.3
_LEARNER_TIMEOUT_SECONDS = 60
_logger = logging.getLogger(__name__)


class LogForwarder:
    """Sends one log from one task to the shards, for one epoch.

    Args:
        reader: The task's reader of the log.
        senders: The link to each shard.
        min_watermark: When the epoch began, every objective had been labeled up to this second.
    """

    def __init__(self, reader: LogReader, senders: list[Sender], min_watermark: int) -> None:
        self._reader = reader
        self._senders = senders
        self._min_watermark = min_watermark
        self._limiter = InFlightLimiter()

    def forward_batch(self, control: ControlState) -> float:
        """Read and send one batch if the Learner's `control` state allows it. Return the seconds to sleep afterward."""
        is_at_end = self._reader.watermark >= END_OF_TIME
        if is_at_end or not self._limiter.has_capacity(control.input_watermark):
            for sender in self._senders:
                sender.send_keep_alive()
            return _IDLE_SLEEP_SECONDS if is_at_end else _THROTTLED_SLEEP_SECONDS
        batch, progress = self._reader.read_batch(control.reader_hints[self._reader.log_name])
        self._limiter.record_batch(batch)
        for shard, shard_batch in enumerate(partition_by_shard(batch, len(self._senders))):
            self._senders[shard].send_batch(shard_batch, self._min_watermark, [progress] if shard == 0 else [])
        return 0 if len(batch) else _IDLE_SLEEP_SECONDS


class LogSpout(ThreadedSpout):
    """The base class of both spouts. It reads from the Learner's checkpoint on, again in each epoch."""

    outputs = TUPLE_FIELDS

    def list_log_names(self) -> list[str]:
        """Return the logs that this spout reads."""
        raise NotImplementedError

    def run_task(self) -> None:
        """Read the logs in each epoch that the Learner starts, until the process stops."""
        channel = ControlChannel(self.state, self.topology_id)
        control_states = self._poll_control_states(channel)
        for control in control_states:
            if plan := channel.read_plan(control.epoch):
                self._read_epoch(control.epoch, plan, control_states)

    def _read_epoch(self, epoch: int, plan: EpochPlan, control_states: Iterator[ControlState]) -> None:
        """Forward the logs from `plan` on, until the Learner starts another epoch."""
        with closing(PipelineLogs(self.pipeline)) as logs:
            forwarders = [self._create_forwarder(logs, log_name, epoch, plan) for log_name in self.list_log_names()]
            for control in control_states:
                if control.epoch != epoch:
                    return
                time.sleep(min([forwarder.forward_batch(control) for forwarder in forwarders]))

    def _create_forwarder(self, logs: PipelineLogs, log_name: str, epoch: int, plan: EpochPlan) -> LogForwarder:
        reader = logs.create_reader(
            log_name, plan.offsets[log_name], plan.resume_point, self.task_index, self.task_count
        )
        sender_name = f"{self.component_name}/{self.task_index}/{log_name}"
        senders = [Sender(sender_name, shard, epoch, self.send_frame) for shard in range(self.pipeline.storm.shards)]
        return LogForwarder(reader, senders, plan.resume_point.min_watermark)

    def _poll_control_states(self, channel: ControlChannel) -> Iterator[ControlState]:
        """Yield the Learner's latest state, waiting while it has none or has finished, until the process stops."""
        warning_time = time.monotonic() + _LEARNER_TIMEOUT_SECONDS
        while not self.stop_event.is_set():
            control = channel.read_state()
            if control is None:
                if time.monotonic() > warning_time:
                    warning_time = time.monotonic() + _LEARNER_TIMEOUT_SECONDS
                    _logger.warning(
                        "The Learner has written no control file in %s. Unless it is still planning its reads, check "
                        "that every supervisor mounts the same directory there.",
                        self.state.path,
                    )
                time.sleep(_IDLE_SLEEP_SECONDS)
            elif control.is_finished:
                time.sleep(_FINISHED_SLEEP_SECONDS)
            else:
                yield control
                warning_time = time.monotonic() + _LEARNER_TIMEOUT_SECONDS


class ImpressionSpout(LogSpout):
    """Reads the impression log."""

    def list_log_names(self) -> list[str]:
        """Return the impression log."""
        return self.pipeline.log_names[:1]


class ClickSpout(LogSpout):
    """Reads the feedback logs."""

    def list_log_names(self) -> list[str]:
        """Return the click log, and the log of each objective that has its own."""
        return self.pipeline.log_names[1:]
