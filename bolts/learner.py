"""The Learner bolt: trains on the shards' output, and tells the spouts where to read."""

import logging
import time
from collections.abc import Iterator

from clicktide.core.record_batch import END_OF_TIME
from clicktide.core.stream_batch import StreamBatch
from clicktide.core.watermarks import WatermarkAligner
from clicktide.ingest.progress import ReadProgress
from clicktide.storm.components import ThreadedBolt
from clicktide.storm.control import ControlChannel, EpochPlan
from clicktide.storm.wire import FrameLossError, Receiver
from clicktide.training.loop import run_training_loop
from clicktide.training.trainer import RestartFromCheckpoint, Trainer

_PROGRESS_INTERVAL_SECONDS = 5
_logger = logging.getLogger(__name__)


class LearnerBolt(ThreadedBolt):
    """Runs the training loop. A topology has exactly one such task."""

    def run_task(self) -> None:
        """Train until the logs end or the process stops. After that, discard any frames that still arrive."""
        self._channel = ControlChannel(self.state, self.topology_id)
        self._last_progress = ""
        self._next_progress_time = 0.0
        control = self._channel.read_state()
        if not (control and control.is_finished):
            self._train_models()
        for _ in self.receive_frames():
            pass

    def _train_models(self) -> None:
        _logger.info("Planning the reads of the logs.")
        metadata = run_training_loop(self.pipeline, self._receive_joined_batches, on_progress=self._log_progress)
        if metadata.is_final:
            self._channel.mark_finished()
        outcome = "Finished" if metadata.is_final else "Stopped"
        _logger.info("%s. Version %d, digest %s.", outcome, metadata.version, metadata.digest)

    def _receive_joined_batches(self, trainer: Trainer) -> Iterator[tuple[list[ReadProgress], StreamBatch]]:
        """Start an epoch at the checkpoint of `trainer`, and yield the shards' output in order of event time."""
        epoch = self._channel.claim_epoch(EpochPlan(trainer.learner.resume_point, trainer.offsets))
        receiver = Receiver(epoch)
        aligner = WatermarkAligner(self.list_task_names("join"))
        frame_batches = self.receive_frames()
        while aligner.watermark < END_OF_TIME:
            hints = {name: trainer.source_monitor.get_reader_hints(name) for name in self.pipeline.log_names}
            self._channel.write_progress(epoch, aligner.watermark, hints)
            frames = next(frame_batches, None)
            if frames is None:  # the process is stopping
                return
            self._channel.require_current_epoch(epoch)
            try:
                messages = receiver.receive_messages(frames)
            except FrameLossError as error:
                _logger.warning("%s, so the spouts rewind.", error)
                trainer.write_checkpoint()  # every second that was applied was complete
                raise RestartFromCheckpoint from None
            for message in messages:
                aligner.add_batch(message.sender, message.batch)
            yield [*message.progress_reports for message in messages], aligner.pop_complete_rows()

    def _log_progress(self, trainer: Trainer) -> None:
        if time.monotonic() >= self._next_progress_time:
            self._next_progress_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            progress = trainer.format_progress()
            if progress != self._last_progress:
                self._last_progress = progress
                _logger.info("%s", progress)
