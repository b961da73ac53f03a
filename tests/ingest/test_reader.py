"""`LogReader` on files that change while it reads them."""

import os

import polars as pl
import pytest

from clicktide.config.loader import load_pipeline
from clicktide.core.errors import InputError
from clicktide.core.watermarks import ResumePoint
from clicktide.ingest import reader
from clicktide.ingest.offsets import LogOffsets
from clicktide.ingest.progress import ReaderHints
from clicktide.training.pipeline_logs import PipelineLogs
from fake_clock import FakeClock
from support import START_SECOND, select_minutes


class LiveClickReader:
    """Follows the click log of `job` on a fake clock, with the impression log far ahead."""

    def __init__(self, job, **hints):
        pipeline_logs = PipelineLogs(load_pipeline(job.set(follow=True).file))
        offsets = {log_name: LogOffsets() for log_name in pipeline_logs.log_names}
        pipeline_logs.plan_reads(offsets, ResumePoint())
        self.clock = FakeClock()
        self.reader = pipeline_logs.create_reader("clicks", offsets["clicks"], ResumePoint(), clock=self.clock)
        self.hints = ReaderHints(other_log_ms=2**42, **hints)

    def read_after(self, seconds):
        """Advance the clock, and return the rows and the progress report of one batch."""
        self.clock.advance(seconds)
        batch, progress = self.reader.read_batch(self.hints)
        return batch["clicks"], progress


def count_read_rows(progress):
    return sum(offset_range.counts.read for _, _, offset_range in progress.offset_ranges)


def test_new_files_are_read_together_after_the_sibling_delay(job, logs):
    _, clicks = logs
    live = LiveClickReader(job, sibling_delay_seconds=10)
    job.append("clk.0", clicks.gather_every(2))
    assert live.read_after(1)[1].is_awaiting_rows
    job.append("clk.1", clicks.gather_every(2, 1))
    assert not count_read_rows(live.read_after(9)[1])
    rows, progress = live.read_after(1)
    assert count_read_rows(progress) == len(clicks)
    assert not progress.late_rows
    assert len(set(rows["source"].tolist()) - {0}) == 2


@pytest.mark.parametrize("outlier_file_name", ["clk.0", "clk.outliers"])
def test_outliers_do_not_advance_the_live_watermark(job, logs, outlier_file_name):
    _, clicks = logs
    live = LiveClickReader(job)
    job.append("clk.0", select_minutes(clicks, 0, 20))
    live.read_after(1)
    job.append(outlier_file_name, clicks.head(2).with_columns(pl.col("time") + 86_400_000))
    assert count_read_rows(live.read_after(1)[1]) == 2
    live.read_after(10)
    assert START_SECOND + 19 * 60 < live.reader.watermark < START_SECOND + 20 * 60


def test_late_rows_are_reported_with_their_origin(job, logs):
    _, clicks = logs
    job.append("clk.0", select_minutes(clicks, 10, 30))
    live = LiveClickReader(job)
    live.read_after(1)
    job.append("clk.0", clicks.head(3))
    job.append("clk.1", clicks.head(5))
    reports = live.read_after(1)[1].late_rows
    assert {report.is_planned: report.spans[0].row_count for report in reports} == {False: 3, True: 5}
    assert {report.spans[0].first_ms for report in reports} == {clicks["time"].min()}


@pytest.mark.parametrize("trigger", ["marker", "timeout"])
def test_directory_without_a_success_marker_is_awaited(job, logs, caplog, trigger):
    _, clicks = logs
    for hour in ("00", "01"):
        (job.directory / "clk" / hour).mkdir(parents=True)
    job.append("clk/00/part", clicks.head(100))
    (job.directory / "clk/00/_SUCCESS").touch()
    job.append("clk/01/part", clicks.tail(50))
    live = LiveClickReader(job)
    assert [count_read_rows(live.read_after(1)[1]) for _ in range(2)] == [100, 0]
    assert caplog.text.count("01/_SUCCESS") == 1
    if trigger == "marker":
        (job.directory / "clk/01/_SUCCESS").touch()
    else:
        os.utime(job.directory / "clk/01/part", (0, 0))
    assert count_read_rows(live.read_after(1)[1]) == 50


def test_known_directory_is_read_without_a_success_marker(job, logs):
    _, clicks = logs
    for hour, rows in [("00", clicks.head(100)), ("01", clicks[100:200])]:
        (job.directory / "clk" / hour).mkdir(parents=True)
        job.append(f"clk/{hour}/part", rows)
    live = LiveClickReader(job)
    live.read_after(1)
    (job.directory / "clk/00/_SUCCESS").touch()
    job.append("clk/01/part", clicks[200:250])
    assert count_read_rows(live.read_after(1)[1]) == 50


def test_file_removed_before_it_is_read_is_an_input_error(job, logs, monkeypatch):
    impressions, clicks = logs
    job.write_logs(impressions, clicks)
    for index, part in enumerate(clicks.sort(pl.col("time")).head(900).iter_slices(300)):
        job.append(f"part{index}.tsv", part)
    pipeline = load_pipeline(job.set(clicks={"path": "part*.tsv"}).file)
    pipeline.follow = True
    monkeypatch.setattr(reader, "BATCH_ROWS", 100)
    monkeypatch.setattr(reader, "_DISCOVERY_INTERVAL_SECONDS", 0)
    pipeline_logs = PipelineLogs(pipeline)
    offsets = {log_name: LogOffsets() for log_name in pipeline_logs.log_names}
    pipeline_logs.plan_reads(offsets, ResumePoint())
    click_reader = pipeline_logs.create_reader("clicks", offsets["clicks"], ResumePoint())
    click_reader.read_batch(ReaderHints())

    (job.directory / "part2.tsv").unlink()
    with pytest.raises(InputError, match="was removed before it was read"):
        [click_reader.read_batch(ReaderHints()) for _ in range(100)]
