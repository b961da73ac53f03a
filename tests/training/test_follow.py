"""Training on logs that grow while the job runs."""

import gzip

import polars as pl
import pytest

from clicktide.core.time_format import format_time
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.traffic import START_MS
from support import START_SECOND, get_outcome, run_cli, select_minutes, wait_until

LOG_FILE_NAMES = ("imp.tsv", "clk.tsv")
END_MINUTE = 2000  # later than every row of the logs
TEN_YEARS_MS = 10 * 365 * 86_400_000


def append_minutes(job, logs, start_minute, end_minute):
    for file_name, log in zip(LOG_FILE_NAMES, logs, strict=True):
        job.append(file_name, select_minutes(log, start_minute, end_minute))


def append_and_wait_until_read(job, progress, logs, start_minute, end_minute):
    append_minutes(job, logs, start_minute, end_minute)
    progress.wait_until_read(*(len(select_minutes(log, 0, end_minute)) for log in logs))


def wait_until_watermark_passes(progress, elapsed_seconds):
    wait_until(lambda: progress.watermark > START_SECOND + elapsed_seconds)


def skip_rotation(path, number):
    pass


def rotate_by_renaming(path, number):
    path.rename(f"{path}.{number}")


def rotate_by_copy_and_truncate(path, number):
    path.with_name(f"{path.name}.{number}").write_bytes(path.read_bytes())
    path.write_bytes(b"")


def rotate_by_compressing(path, number):
    path.with_name(f"{path.name}.{number}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize(
    "rotate_file", [skip_rotation, rotate_by_renaming, rotate_by_copy_and_truncate, rotate_by_compressing]
)
@pytest.mark.parametrize("pattern", ["*", ".tsv"])
def test_rotation_neither_loses_nor_repeats_rows(job, logs, baseline, rotate_file, pattern):
    job.set(impressions={"path": f"imp{pattern}"}, clicks={"path": f"clk{pattern}"})
    with job.run_in_background() as progress:
        for start_minute in (0, 15, 30):
            append_and_wait_until_read(job, progress, logs, start_minute, start_minute + 10)
            for file_name, log in zip(LOG_FILE_NAMES, logs, strict=True):
                # These rows are still unread when the file is rotated.
                job.append(file_name, select_minutes(log, start_minute + 10, start_minute + 15))
                rotate_file(job.directory / file_name, start_minute)
        append_and_wait_until_read(job, progress, logs, 45, END_MINUTE)
        wait_until_watermark_passes(progress, 3500)
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_partial_line_is_read_once_it_is_complete(job, logs, baseline):
    impressions, clicks = logs
    path = job.write_logs(impressions, clicks).directory / "imp.tsv"
    text = path.read_text()
    split_offset = text.index("\n", len(text) // 2) - 3
    path.write_text(text[:split_offset])
    complete_row_count = text[:split_offset].count("\n") - 1
    with job.run_in_background() as progress:
        progress.wait_until_read(complete_row_count, len(clicks))
        with path.open("a") as file:
            file.write(text[split_offset:])
        progress.wait_until_read(len(impressions), len(clicks))
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_restarts_on_a_live_log_do_not_change_the_model(job, logs, baseline):
    for start_minute, end_minute in [(0, 10), (10, 35), (35, END_MINUTE)]:
        with job.run_in_background() as progress:
            append_and_wait_until_read(job, progress, logs, start_minute, end_minute)
            wait_until_watermark_passes(progress, 60 * min(end_minute, 60) - 60)
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_versions_are_published_during_the_run_and_old_ones_are_pruned(job, logs):
    registry = ModelRegistry(job.set(publish={"every": 1, "keep": 2}).models)
    with job.run_in_background() as progress:
        for step in range(4):
            append_and_wait_until_read(job, progress, logs, 5 * step, 5 * step + 5)
            wait_until(lambda step=step: (registry.load_manifest().get_serving_number() or 0) > step)
    assert [metadata.is_final for metadata in registry.list_metadata()] == [False, False]


def test_late_row_stays_late_after_a_restart(job, logs, baseline):
    impressions, _ = logs
    late_row = select_minutes(impressions, 15, 16).head(1).with_columns(id=pl.lit("late"))
    with job.run_in_background() as progress:
        append_and_wait_until_read(job, progress, logs, 0, 20)
        wait_until_watermark_passes(progress, 19 * 60)
        job.append("imp.tsv", late_row)
        wait_until(lambda: progress.ledger["impressions"]["late"])
    append_minutes(job, logs, 20, END_MINUTE)
    metadata = job.run()
    assert metadata.digest == baseline.digest
    assert metadata.ledger["impressions"]["late"] == 1


@pytest.mark.parametrize("outlier_count", [1, 1000])
def test_timestamps_years_ahead_do_not_advance_the_watermark(job, logs, baseline, outlier_count):
    impressions, clicks = logs
    outliers = impressions.head(outlier_count).with_columns(pl.col("time") + TEN_YEARS_MS)
    with job.run_in_background() as progress:
        append_and_wait_until_read(job, progress, logs, 0, 20)
        job.append("imp.tsv", outliers)
        wait_until(lambda: progress.ledger["impressions"]["rejected"])
        append_minutes(job, logs, 20, END_MINUTE)
        progress.wait_until_read(len(impressions) + outlier_count, len(clicks))
    metadata = job.run()
    assert metadata.digest == baseline.digest
    assert metadata.ledger["impressions"]["rejected"] == outlier_count


@pytest.mark.parametrize("resume_trigger", ["clicks", "heartbeat", "skip"])
def test_idle_click_log_pauses_learning(job, logs, caplog, resume_trigger):
    impressions, clicks = logs
    with job.run_in_background() as progress:
        append_and_wait_until_read(job, progress, logs, 0, 20)
        job.append("imp.tsv", select_minutes(impressions, 20, 50))
        wait_until(lambda: progress.is_paused)
        assert progress.watermark <= START_SECOND + 20 * 60
        assert "Learning is paused" in caplog.text
        assert "clicktide skip" in caplog.text

        if resume_trigger == "clicks":
            job.append("clk.tsv", select_minutes(clicks, 20, 50))
        elif resume_trigger == "heartbeat":
            job.append("clk.tsv", pl.DataFrame({"id": ["heartbeat"], "time": [START_MS + 50 * 60_000]}))
        else:
            run_cli("skip", job.file, "--log", "clicks", "--until", format_time(START_SECOND + 50 * 60), check=True)
        wait_until_watermark_passes(progress, 49 * 60)

    impression_counts = progress.metadata.ledger["impressions"]
    if resume_trigger == "clicks":
        assert impression_counts["unlabelled"] == 0
    else:  # so long an interval without clicks is an outage, and its impressions are not learned as negatives
        assert impression_counts["unlabelled"] >= len(select_minutes(impressions, 20, 39))
        assert impression_counts["unclicked"] < len(select_minutes(impressions, 0, 20))
