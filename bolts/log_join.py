"""The LogJoin bolt: one shard of the join. A rewind rebuilds all of its state."""

from collections.abc import Iterator
from itertools import chain

from clicktide.config.sources import CLICKS, IMPRESSIONS
from clicktide.join.log_join import LogJoin
from clicktide.storm.components import ThreadedBolt
from clicktide.storm.wire import TUPLE_FIELDS, Frame, FrameLossError, Receiver, Sender


class LogJoinBolt(ThreadedBolt):
    """Joins the spouts' rows for its range of IDs, and sends the result to the Learner."""

    outputs = TUPLE_FIELDS

    def run_task(self) -> None:
        """Join the rows of each epoch, starting with an empty window, until the process stops."""
        frame_batches = self.receive_frames()
        frames = next(filter(None, frame_batches), [])
        while frames:
            epoch = max(frame.epoch for frame in frames)
            frames = self._join_epoch(epoch, chain([frames], frame_batches))

    def _join_epoch(self, epoch: int, frame_batches: Iterator[list[Frame]]) -> list[Frame]:
        """Join until frames of a later epoch arrive, and return those. Return none if the process is stopping."""
        join = LogJoin(
            self.pipeline.resolved_objectives, self._list_sender_names(), self.pipeline.final_label_objectives
        )
        receiver = Receiver(epoch)
        sender = Sender(f"{self.component_name}/{self.task_index}", 0, epoch, self.send_frame)
        for frames in frame_batches:
            if any(frame.epoch > epoch for frame in frames):
                return frames
            try:
                messages = receiver.receive_messages(frames)
            except FrameLossError:
                sender.report_frame_loss()
                continue
            for message in messages:
                join.aligner.add_batch(message.sender, message.batch)
            if messages:
                min_watermark = messages[0].min_watermark
                _, new_rows = join.join_ready_rows().split(min_watermark)  # earlier rows only rebuilt the window
                sender.send_batch(new_rows, min_watermark, [*message.progress_reports for message in messages])
            sender.send_keep_alive()
        return []

    def _list_sender_names(self) -> list[str]:
        impression_senders = [f"{task}/{IMPRESSIONS}" for task in self.list_task_names(IMPRESSIONS)]
        feedback_logs = self.pipeline.log_names[1:]
        feedback_senders = [f"{task}/{name}" for task in self.list_task_names(CLICKS) for name in feedback_logs]
        return impression_senders + feedback_senders
