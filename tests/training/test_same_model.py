"""The same logs give the same model, whatever the shard count, the file layout or the restarts."""

import json
import random
import shutil
import subprocess
import threading
import time

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clicktide.core.errors import ClicktideError
from clicktide.ingest import reader, reorder_buffer
from clicktide.simulation.files import write_log, write_traffic
from clicktide.simulation.traffic import START_MS, Traffic
from clicktide.sources import parquet_file, text_file
from clicktide.training.state_directory import StateDirectory
from support import CLI_COMMAND, FEATURES, Job, get_outcome, run_cli, select_minutes, wait_until

LOG_FILE_STEMS = ("imp", "clk")


@pytest.fixture
def small_blocks(monkeypatch):
    """Make small logs take the code paths of large files."""
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 60_000)
    monkeypatch.setattr(text_file, "SAMPLE_BYTES", 2000)
    monkeypatch.setattr(parquet_file, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(reader, "BATCH_ROWS", 700)
    monkeypatch.setattr(reorder_buffer, "SPILL_ROWS", 3000)


def test_baseline_has_joined_and_orphan_clicks(baseline, logs):
    impressions, clicks = logs
    impression_counts, click_counts = baseline.ledger.values()
    assert impression_counts["read"] == len(impressions)
    assert click_counts["read"] == len(clicks)
    assert impression_counts["joined"] > 1000
    assert click_counts["orphan"] > 100
    assert impression_counts["open"] == 0
    assert click_counts["open"] == 0


@pytest.mark.parametrize("shard_count", [1, 2, 7])
def test_shard_count_and_batch_size_do_not_change_the_model(job, logs, baseline, shard_count, small_blocks):
    assert get_outcome(job.write_logs(*logs).run(shard_count=shard_count)) == get_outcome(baseline)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_file_format_does_not_change_the_model(job, logs, baseline, suffix):
    assert get_outcome(job.write_logs(*logs, suffix).run()) == get_outcome(baseline)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_native_list_and_datetime_columns_do_not_change_the_model(job, logs, baseline, suffix):
    impressions, clicks = (log.with_columns(pl.from_epoch("time", "ms")) for log in logs)
    job.write_logs(impressions.with_columns(pl.col("tags").str.split(",")), clicks, suffix)
    assert get_outcome(job.run()) == get_outcome(baseline)


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_parquet_row_groups_do_not_change_the_model(job, logs, baseline, use_dictionary, small_blocks):
    for stem, log in zip(LOG_FILE_STEMS, logs, strict=True):
        path = job.directory / f"{stem}.parquet"
        pq.write_table(log.to_arrow(), path, row_group_size=3000, use_dictionary=use_dictionary)
    assert get_outcome(job.run()) == get_outcome(baseline)


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_compression_does_not_change_the_model(job, logs, baseline, compression, small_blocks):
    for stem, log in zip(LOG_FILE_STEMS, logs, strict=True):
        with pa.output_stream(job.directory / f"{stem}.packed", compression=compression) as file:
            file.write(log.write_csv().encode())
    assert get_outcome(job.run()) == get_outcome(baseline)


@pytest.mark.parametrize(
    "partition_key", [pl.int_range(pl.len()) % 8, pl.col("time") // 600_000], ids=["by host", "rotated"]
)
def test_splitting_logs_into_files_does_not_change_the_model(job, logs, baseline, partition_key, small_blocks):
    for stem, log in zip(LOG_FILE_STEMS, logs, strict=True):
        log_directory = job.directory / stem
        log_directory.mkdir()
        (log_directory / "_SUCCESS").write_text("done")
        for (number,), rows in log.group_by(partition_key.alias("partition")):
            write_log(log_directory / f"{number % 7}-{number}.tsv", [rows])
    assert get_outcome(job.run()) == get_outcome(baseline)


@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
def test_row_order_does_not_change_the_model(job, logs, baseline, suffix, small_blocks):
    shuffled_logs = [log.sample(fraction=1, shuffle=True, seed=0) for log in logs]
    job.write_logs(*shuffled_logs, suffix)
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_out_of_order_row_that_sampling_misses_restarts_the_run(job, logs, baseline, small_blocks, caplog):
    impressions, clicks = logs
    reordered = pl.concat([impressions[:5], impressions[6:15_200], impressions[5], impressions[15_200:]])
    job.write_logs(reordered, clicks)
    assert get_outcome(job.run()) == get_outcome(baseline)
    assert "this run restarts" in caplog.text


@pytest.mark.parametrize("keep_negatives", [1, 0.2])
@pytest.mark.parametrize("end_minutes", [(30, 30), (30, 21), (12, 40)])
def test_resuming_on_longer_logs_gives_the_same_model_and_scores(tmp_path, logs, end_minutes, keep_negatives):
    uninterrupted_job = Job(tmp_path / "uninterrupted", join={"keep_negatives": keep_negatives})
    resumed_job = Job(tmp_path / "resumed", join={"keep_negatives": keep_negatives})
    expected_scores = uninterrupted_job.write_logs(*logs).run_with_scores()
    partial_logs = [
        log.filter(pl.col("time") < START_MS + 60_000 * end_minute)
        for log, end_minute in zip(logs, end_minutes, strict=True)
    ]
    assert len(resumed_job.write_logs(*partial_logs).run_with_scores()) < len(expected_scores)
    assert resumed_job.write_logs(*logs).run_with_scores().equals(expected_scores)
    assert get_outcome(resumed_job.run()) == get_outcome(uninterrupted_job.run())


def test_partial_last_line_is_read_again_by_the_next_run(job, logs, baseline):
    path = job.write_logs(*logs).directory / "imp.tsv"
    text = path.read_text()
    split_offset = text.index("\n", len(text) // 2) - 3
    path.write_text(text[:split_offset])
    job.run()
    path.write_text(text)
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_last_line_without_a_newline_is_counted_once(job, logs, baseline, caplog):
    for stem, log in zip(LOG_FILE_STEMS, logs, strict=True):
        (job.directory / f"{stem}.0").write_text(select_minutes(log, 0, 10).write_csv().rstrip())
        job.append(f"{stem}.1", select_minutes(log, 10, 2000))
    job.run()
    assert get_outcome(job.run()) == get_outcome(baseline)
    assert "Replaying" not in caplog.text


def test_rerun_on_unchanged_logs_is_idempotent(job, logs, baseline):
    first_metadata = job.write_logs(*logs).run()
    assert job.run().version == first_metadata.version
    assert job.run().digest == baseline.digest


def test_resumed_run_reads_to_the_current_end_of_the_logs(job, logs, baseline, small_blocks):
    job.write_logs(*(select_minutes(log, 0, 40) for log in logs))
    stop_event = threading.Event()

    def stop_after_first_example(trainer):
        if trainer.learner.example_count:
            stop_event.set()

    assert not job.run(stop_event=stop_event, on_progress=stop_after_first_example).is_final
    job.write_logs(*logs)
    assert get_outcome(job.run(shard_count=2)) == get_outcome(baseline)


def test_sigkill_at_twenty_random_times_does_not_change_the_output(tmp_path):
    settings = {"publish": {"every": 1, "checkpoint_every": 0}, "join": {"window": 120, "keep_negatives": 0.5}}
    pipeline_file = write_traffic(Traffic(1_000_000, hours=6, seed=5), tmp_path, "csv", **settings)
    with (tmp_path / "impressions.csv").open("a") as file:
        file.write("a,short,row\n")
    state = StateDirectory(tmp_path / "state")
    scores_path = tmp_path / "scores.csv"
    arguments = ["run", pipeline_file, "--json", "--scores", scores_path]
    generator = random.Random(0)

    def finish_run_and_delete_state():
        metadata = json.loads(run_cli(*arguments, check=True).stdout)
        file_contents = [scores_path.read_bytes(), state.rejected_rows.read_bytes()]
        shutil.rmtree(state.path)
        return [metadata[key] for key in ("digest", "impressions", "clicks", "metrics")], file_contents

    def start_and_kill_run():
        """Kill a run within a second of its first checkpoint, and return whether it was still running."""
        start_ns = time.time_ns()
        with subprocess.Popen([*CLI_COMMAND, *arguments, "--shards", str(generator.randint(1, 3))]) as process:
            wait_until(lambda: state.checkpoint.exists() and state.checkpoint.stat().st_mtime_ns > start_ns)
            time.sleep(generator.uniform(0, 1))
            was_running = process.poll() is None
            process.kill()
        return was_running

    expected_output = finish_run_and_delete_state()
    kill_count = 0
    while kill_count < 20:
        kill_count += sum(start_and_kill_run() for _ in range(5))
        assert finish_run_and_delete_state() == expected_output


def test_resuming_with_other_features_is_rejected(job, logs):
    job.write_logs(*logs).run()
    with pytest.raises(ClicktideError, match=r"Cannot resume.*features.numeric was \['price'\] and is now \[\]"):
        job.set(features=FEATURES | {"numeric": []}).run()


def test_second_concurrent_run_is_rejected(job, logs):
    with job.write_logs(*logs).run_in_background() as progress:
        wait_until(lambda: progress.ledger)
        result = run_cli("run", job.file)
    assert result.returncode == 1
    assert "Another clicktide is writing" in result.stderr
