"""Run a training job with progress output, and stop it cleanly on a signal."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

lazy from rich.console import Console
lazy from rich.progress import Progress

from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import CLICKS, IMPRESSIONS
from clicktide.registry.metadata import ModelMetadata
from clicktide.training.local_driver import run_pipeline
from clicktide.training.trainer import Trainer

_PROGRESS_LINE_INTERVAL_SECONDS = 30
_logger = logging.getLogger(__name__)

type _ProgressCallback = Callable[[Trainer], None]


def train_with_progress(
    pipeline: PipelineConfig, shard_count: int = 1, scores_path: Path | None = None
) -> ModelMetadata:
    """Train `pipeline` until its logs end or SIGINT or SIGTERM arrives, and return the last version's metadata.

    Progress goes to standard error: a bar on a terminal, and otherwise a line every 30 seconds. This function installs
    signal handlers, so it must run on the main thread. It raises the errors of `run_pipeline`.

    Args:
        pipeline: The job's settings.
        shard_count: The number of join shards.
        scores_path: A CSV file for each impression's ID and served probability, if any.
    """
    stop_event = threading.Event()

    def request_stop(signal_number: int, _frame: object) -> None:
        stop_event.set()
        signal.signal(signal_number, signal.SIG_DFL)  # a second signal ends the process at once, which is safe too

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_stop)
    progress_display = _open_progress_bar(bool(pipeline.follow)) if sys.stderr.isatty() else _open_progress_log()
    with progress_display as on_progress:
        metadata = run_pipeline(pipeline, shard_count, scores_path, stop_event, on_progress)
    if metadata.is_final and not metadata.ledger[CLICKS]["joined"]:
        _logger.warning("No click matched an impression. Check that both logs use the same IDs and the same clock.")
    return metadata


@contextmanager
def _open_progress_bar(is_following: bool) -> Iterator[_ProgressCallback]:
    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        log_handler = logging.getLogger().handlers[0]
        assert isinstance(log_handler, logging.StreamHandler)
        original_stream = log_handler.setStream(sys.stderr)  # Rich has replaced it with one that prints above the bar
        task_id = progress.add_task("Scanning the logs (the first run also compiles kernels)", total=None)

        def update_bar(trainer: Trainer) -> None:
            read_count = trainer.build_click_ledger()[IMPRESSIONS]["read"]
            total_count = None if is_following else read_count + _count_unread_impressions(trainer)
            progress.update(task_id, description=trainer.format_progress(), completed=read_count, total=total_count)

        yield update_bar
    log_handler.setStream(original_stream)


def _count_unread_impressions(trainer: Trainer) -> int:
    return sum(
        offset_range.line_count
        for partition in trainer.offsets[IMPRESSIONS].partitions.values()
        for offset_range in partition.ranges
        if offset_range.counts is None
    )


@contextmanager
def _open_progress_log() -> Iterator[_ProgressCallback]:
    last_print_time = time.monotonic()

    def print_progress_if_due(trainer: Trainer) -> None:
        nonlocal last_print_time
        if time.monotonic() - last_print_time >= _PROGRESS_LINE_INTERVAL_SECONDS:
            last_print_time = time.monotonic()
            print(trainer.format_progress(), file=sys.stderr)

    yield print_progress_if_due
