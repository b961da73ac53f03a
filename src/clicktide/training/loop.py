"""The training loop of both drivers, which differ only in the source of the joined stream."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.stream_batch import StreamBatch
from clicktide.ingest.progress import ReadProgress
from clicktide.registry.metadata import ModelMetadata
from clicktide.storage.locks import lock_directory
from clicktide.training.pipeline_logs import PipelineLogs
from clicktide.training.replay_scheduler import ReplayScheduler
from clicktide.training.state_directory import StateDirectory
from clicktide.training.trainer import RestartFromCheckpoint, Trainer

type JoinedStream = Iterator[tuple[list[ReadProgress], StreamBatch]]
type JoinedStreamFactory = Callable[[Trainer], JoinedStream]


def run_training_loop(
    pipeline: PipelineConfig,
    open_stream: JoinedStreamFactory,
    scores_path: Path | None = None,
    on_progress: Callable[[Trainer], None] = lambda _: None,
) -> ModelMetadata:
    """Lock the job's directories, train until the joined stream ends, and return the metadata of the last model.

    Args:
        pipeline: The job's settings.
        open_stream: Returns a generator of (progress reports, joined batch) that starts at the trainer's offsets.
            It is called again, with a new trainer, after each `RestartFromCheckpoint`.
        scores_path: The CSV file for each impression's served probability, or None to write none.
        on_progress: Called with the trainer after each batch.

    Raises:
        LockedError: Another process is writing to the state directory or the model directory.
        IncompatibleCheckpointError: The checkpoint was trained with other settings.
        InputError: A log cannot be used.
        StorageError: A checkpoint or a model cannot be read or written.

    A stream that ends before the logs do stops the run, and a later run resumes it:

    >>> from clicktide.config.loader import load_pipeline
    >>> def open_empty_stream(trainer):
    ...     yield from ()
    >>> run_training_loop(load_pipeline(Path("pipeline.yaml")), open_empty_stream).is_final
    False
    """
    with ExitStack() as locks:
        # A set, because `state` and `models` may be the same directory.
        for directory in {StateDirectory.from_pipeline(pipeline).path.resolve(), Path(pipeline.models).resolve()}:
            locks.enter_context(lock_directory(directory))
        scheduler = ReplayScheduler(bool(pipeline.follow))
        while True:
            with suppress(RestartFromCheckpoint), ExitStack() as resources:
                logs = resources.enter_context(closing(PipelineLogs(pipeline, keep_ids=scores_path is not None)))
                trainer = Trainer.from_checkpoint(logs, resources, scheduler, scores_path)
                stream = resources.enter_context(closing(open_stream(trainer)))  # type: ignore[type-var]
                for reports, joined in stream:
                    for report in reports:
                        trainer.record_progress(report)
                    trainer.apply_batch(joined)
                    trainer.run_periodic_tasks()
                    on_progress(trainer)
                return trainer.end_run()
