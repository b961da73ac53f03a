"""The driver of `clicktide run`, which runs every stage in one process."""

import threading
from collections.abc import Callable
from pathlib import Path

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.record_batch import END_OF_TIME
from clicktide.core.threads import prefetch_iterator
from clicktide.core.watermarks import ResumePoint, WatermarkAligner
from clicktide.ingest.offsets import LogOffsets
from clicktide.join.log_join import LogJoin, partition_by_shard
from clicktide.registry.metadata import ModelMetadata
from clicktide.training.loop import JoinedStream, run_training_loop
from clicktide.training.pipeline_logs import PipelineLogs
from clicktide.training.source_monitor import SourceMonitor
from clicktide.training.trainer import Trainer

_IDLE_POLL_SECONDS = 0.05
_MAX_READ_AHEAD_ROWS = 50_000


def run_pipeline(
    pipeline: PipelineConfig,
    shard_count: int = 1,
    scores_path: Path | None = None,
    stop_event: threading.Event | None = None,
    on_progress: Callable[[Trainer], None] = lambda _: None,
) -> ModelMetadata:
    """Train until the logs end or `stop_event` is set, and return the metadata of the last model.

    Args:
        pipeline: The job's settings. The job resumes from its checkpoint if it has one.
        shard_count: The number of join shards. The model does not depend on it.
        scores_path: The CSV file for each impression's served probability, or None to write none.
        stop_event: An event that another thread or a signal handler sets to stop the run.
        on_progress: Called with the trainer after each batch.

    Raises:
        ClicktideError: As for `run_training_loop`.

    >>> from clicktide.config.loader import load_pipeline
    >>> metadata = run_pipeline(load_pipeline(Path("pipeline.yaml")), shard_count=2)
    >>> metadata.is_final, metadata.ledger["impressions"]["open"]
    (True, 0)
    """
    stop_event = stop_event or threading.Event()

    def open_stream(trainer: Trainer) -> JoinedStream:
        stream = join_logs(
            trainer.logs,
            trainer.offsets,
            trainer.learner.resume_point,
            trainer.source_monitor,
            stop_event,
            shard_count=shard_count,
            final_label_objectives=pipeline.final_label_objectives,
        )
        return prefetch_iterator(stream)

    return run_training_loop(pipeline, open_stream, scores_path, on_progress)


def join_logs(
    logs: PipelineLogs,
    offsets: dict[str, LogOffsets],
    resume_point: ResumePoint,
    source_monitor: SourceMonitor,
    stop_event: threading.Event,
    shard_count: int = 1,
    final_label_objectives: tuple[str, ...] = (),
) -> JoinedStream:
    """Read and join `logs`, and yield each joined batch with the progress reports of the reads that preceded it.

    Args:
        logs: The logs to read.
        offsets: The read plan of each log, by log name.
        resume_point: How far the logs have already been learned.
        source_monitor: Provides the hints for each read.
        stop_event: Ends the stream before the end of the logs when it is set.
        shard_count: The number of join shards.
        final_label_objectives: The objectives whose impressions are also emitted when their window closes.

    Raises:
        InputError: A log cannot be used.
    """
    readers = [logs.create_reader(log_name, offsets[log_name], resume_point) for log_name in logs.log_names]
    shards = [LogJoin(logs.objectives, logs.log_names, final_label_objectives) for _ in range(shard_count)]
    output_aligner = WatermarkAligner(shards)
    while (input_watermark := min(reader.watermark for reader in readers)) < END_OF_TIME and not stop_event.is_set():
        reports = []
        row_count = 0
        for reader in readers:
            # A log that is ahead waits for the others, which bounds the number of buffered rows.
            if reader.watermark != input_watermark and _is_buffer_full(shards, reader.log_name):
                continue
            batch, report = reader.read_batch(source_monitor.get_reader_hints(reader.log_name))
            for shard, shard_batch in zip(shards, partition_by_shard(batch, shard_count), strict=True):
                shard.aligner.add_batch(reader.log_name, shard_batch)
            reports.append(report)
            row_count += len(batch)
        for shard in shards:
            output_aligner.add_batch(shard, shard.join_ready_rows())
        yield reports, output_aligner.pop_complete_rows()
        if not row_count and (logs.pipeline.follow or any(report.stall for report in reports)):
            stop_event.wait(_IDLE_POLL_SECONDS)


def _is_buffer_full(shards: list[LogJoin], log_name: str) -> bool:
    return sum(shard.aligner.count_buffered_rows(log_name) for shard in shards) >= _MAX_READ_AHEAD_ROWS
