"""An invalid row is rejected with its reason, and an unusable log stops the run with a clear error."""

import gzip
import resource
import signal

import numpy as np
import polars as pl
import pytest

from clicktide import ClicktideError, Scorer
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.traffic import START_MS
from support import FEATURES, run_cli

MID_LOG_MS = START_MS + 900_000
YEAR_MS = 365 * 86_400_000


def insert_rows(path, line_number, rows):
    lines = path.read_bytes().splitlines(keepends=True)
    index = line_number - 1
    lines[index:index] = [row + b"\n" for row in rows]
    path.write_bytes(b"".join(lines))


def format_tsv_row(row_id="x", time=MID_LOG_MS, price=1, site="s"):
    return f"{row_id}\t{time}\tc\t{site}\t{price}\tt".encode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("suffix", "row", "reason"),
    [
        ("tsv", b"x\t%d\tc" % MID_LOG_MS, "3 values where 6 were expected"),
        ("tsv", format_tsv_row() + b"\tmore", "7 values where 6 were expected"),
        ("tsv", format_tsv_row(time="noon"), "the time 'noon' is not"),
        ("tsv", format_tsv_row(time=""), "the time is empty"),
        ("tsv", format_tsv_row(time=-5), "the time '-5' is not"),
        ("tsv", format_tsv_row(time="01/02/2026 10:00:00"), "could start with the day or the month"),
        ("tsv", format_tsv_row(time=MID_LOG_MS + 5 * YEAR_MS), "far from the rest"),
        ("tsv", format_tsv_row(time=0), "far from the rest"),
        ("tsv", format_tsv_row(price="NaN"), "price is 'NaN'"),
        ("tsv", format_tsv_row(price="1e300"), "price is '1e300'"),
        ("tsv", format_tsv_row(price="-inf"), "price is '-inf'"),
        ("tsv", format_tsv_row(row_id=""), "the ID is empty"),
        ("tsv", format_tsv_row(row_id="x" * 300), "over 256 bytes"),
        ("tsv", format_tsv_row(site="\udcff"), "not UTF-8"),
        ("tsv", format_tsv_row(site="s" * 2**20), "limit of 1 MB"),
        ("csv", b'x,%d,"never closed' % MID_LOG_MS, "3 values where 6 were expected"),
        ("jsonl", b'{"id": "x", "time": ', "not a JSON object"),
        ("jsonl", b"[1, 2]", "not a JSON object"),
        ("jsonl", b'{"id": "x"} {"id": "y"}', "not a JSON object"),
        ("jsonl", b'{"id": "x"}', "the time is empty"),
        ("jsonl", b'{"id": "x", "time": %d, "price": 1e300}' % MID_LOG_MS, "price is"),
        ("jsonl", b'{"id": "x", "time": %d, "price": NaN}' % MID_LOG_MS, "not a JSON object"),
        ("jsonl", b'{"site": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "past the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("line_number", [2, 5000])
def test_invalid_row_is_rejected_with_its_location(job, logs, baseline, suffix, row, reason, line_number):
    path = job.write_logs(*logs, suffix).directory / f"imp.{suffix}"
    insert_rows(path, line_number, [row])
    metadata = job.run()
    (rejected_row,) = job.read_rejected_rows()
    assert rejected_row["file"] == str(path)
    assert rejected_row["line"] == line_number
    assert reason in rejected_row["reason"]
    assert metadata.digest == baseline.digest
    assert metadata.ledger["impressions"]["rejected"] == 1


@pytest.mark.parametrize("line_number", [2, 5000, 20_002])
def test_run_of_future_timestamps_is_rejected(job, logs, baseline, line_number):
    future_rows = [format_tsv_row(f"x{index}", MID_LOG_MS + 3 * YEAR_MS + index) for index in range(1000)]
    insert_rows(job.write_logs(*logs).directory / "imp.tsv", line_number, future_rows)
    metadata = job.run()
    assert metadata.digest == baseline.digest
    assert metadata.ledger["impressions"]["rejected"] == 1000


def test_time_jump_in_both_logs_is_accepted(job, logs):
    impressions, _ = logs
    shifted_time = pl.when(pl.col("time") > MID_LOG_MS).then(pl.col("time") + YEAR_MS).otherwise("time")
    job.write_logs(*(log.with_columns(time=shifted_time) for log in logs))
    counts = job.run().ledger["impressions"]
    assert counts["joined"] + counts["unclicked"] == len(impressions)


def test_impressions_after_the_end_of_the_click_log_are_unlabeled(job, logs):
    impressions, clicks = logs
    is_before_end = pl.col("time") < MID_LOG_MS
    counts = job.write_logs(impressions, clicks.filter(is_before_end)).run().ledger["impressions"]
    assert counts["unclicked"] < len(impressions.filter(is_before_end))
    assert counts["unlabelled"] >= len(impressions.filter(~is_before_end))


@pytest.mark.parametrize("suffix", ["tsv", "jsonl", "parquet"])
def test_missing_column_stops_the_run_with_a_suggestion(job, logs, suffix):
    job.write_logs(*logs, suffix).set(features=FEATURES | {"categorical": ["sight"]})
    with pytest.raises(ClicktideError, match=rf"imp.{suffix}: there is no column 'sight'. Did you mean 'site'"):
        job.run()


@pytest.mark.parametrize("file_name", ["imp.tsv", "clk.tsv"])
@pytest.mark.parametrize("line_count", [0, 1])
def test_empty_log_stops_the_run_without_a_model(job, logs, file_name, line_count):
    path = job.write_logs(*logs).directory / file_name
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:line_count]))
    with pytest.raises(ClicktideError, match=f"is empty: there are no rows in .*{file_name}"):
        job.run()
    assert not ModelRegistry(job.models).list_metadata()


def test_path_without_a_matching_file_stops_the_run(job):
    with pytest.raises(ClicktideError, match="No file matches"):
        job.run()


@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
def test_truncated_file_stops_the_run(job, logs, suffix):
    path = job.write_logs(*logs, suffix).directory / f"imp.{suffix}"
    content = gzip.compress(path.read_bytes()) if suffix == "tsv" else path.read_bytes()
    path.write_bytes(content[:-1000])
    with pytest.raises(ClicktideError, match=rf"imp.{suffix}: .*truncated or corrupt"):
        job.run()


def test_full_disk_preserves_the_last_good_model(job, logs, baseline):
    good_metadata = job.write_logs(*(log.filter(pl.col("time") < MID_LOG_MS) for log in logs)).run()
    max_file_bytes = (job.state / "checkpoint").stat().st_size + 10_000

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    result = run_cli("run", job.write_logs(*logs).file, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert "Cannot write" in result.stderr
    scorer = Scorer(job.models)
    assert scorer.version == good_metadata.version
    assert np.isfinite(scorer.predict([{"site": "s"}])).all()
    assert job.run().digest == baseline.digest
