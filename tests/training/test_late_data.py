"""Late, backfilled and rewritten files give the model that they would have given on time."""

import gzip
import random
import shlex
import shutil
import threading

import polars as pl
import pytest

from clicktide.config.loader import load_pipeline
from clicktide.core.time_format import HOUR
from clicktide.ingest import reader
from clicktide.monitoring.health import check_health
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.files import write_log
from clicktide.simulation.traffic import Traffic
from clicktide.sources import text_file
from clicktide.training import replay_scheduler
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, load_checkpoint
from clicktide.training.rewind import RewindRequest, request_rewind
from clicktide.training.skips import record_skip
from clicktide.training.state_directory import StateDirectory
from support import START_SECOND, Job, get_outcome, run_cli, select_minutes, wait_until

HOUR_COUNT = 4
FEATURES = {"categorical": ["campaign", "site"], "bits": 12}
LATE_FILE = "clk.2b"


@pytest.fixture(scope="module")
def files():
    """The rows of each file, by name. Each hour has one file of impressions and two of clicks."""
    impressions, clicks = Traffic(12_000, hours=HOUR_COUNT, seed=4, ctr=0.2).generate_frames()
    logs = {
        "imp.{}": impressions.select("id", "time", "campaign", "site"),
        "clk.{}a": clicks.gather_every(2),
        "clk.{}b": clicks.gather_every(2, 1),
    }
    return {
        name.format(hour): select_minutes(log, 60 * hour, 60 * hour + 60)
        for hour in range(HOUR_COUNT)
        for name, log in logs.items()
    }


@pytest.fixture(scope="module")
def expected(files, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("on_time"), features=FEATURES)
    deliver_files(job, files)
    return get_outcome(job.run())


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_scheduler, "_QUIET_SECONDS", 0.1)
    return Job(tmp_path, features=FEATURES, publish={"gate": False})


def deliver_files(job, files, suffix="tsv"):
    """Create or replace each file atomically."""
    for name, rows in files.items():
        temporary_path = job.directory / f"temporary.{suffix}"
        write_log(temporary_path, [rows])
        temporary_path.rename(job.directory / name)


def omit_files(files, *names):
    return {name: rows for name, rows in files.items() if name not in names}


def run_hourly(job, files, suffix="tsv"):
    for hour in range(HOUR_COUNT):
        deliver_files(job, {name: rows for name, rows in files.items() if f".{hour}" in name}, suffix)
        job.run()


def count_rows(files):
    return [sum(len(rows) for name, rows in files.items() if name.startswith(stem)) for stem in ("imp", "clk")]


def wait_until_learned(progress, files):
    """Wait until a live job has read exactly the rows of `files`, none of them late, and is near their end."""

    def is_learned():
        counts = [(counts["read"], counts["late"]) for counts in (progress.ledger or {}).values()]
        is_near_end = progress.watermark > START_SECOND + HOUR_COUNT * HOUR - 300
        return progress.error or (is_near_end and counts == [(row_count, 0) for row_count in count_rows(files)])

    wait_until(is_learned)


def run_until_batch(job, batch_count):
    stop_event = threading.Event()
    watermarks = []

    def stop_when_reached(trainer):
        watermarks.append(trainer.learner.watermark)
        if len(watermarks) >= batch_count:
            stop_event.set()

    return job.run(stop_event=stop_event, on_progress=stop_when_reached)


@pytest.mark.parametrize("late_name", [LATE_FILE, "clk.0a", "imp.1"])
def test_late_file_is_replayed(job, files, expected, late_name, caplog):
    run_hourly(job, omit_files(files, late_name))
    deliver_files(job, {late_name: files[late_name]})
    assert get_outcome(job.run()) == expected
    assert caplog.text.count("Replaying") == 1
    assert not any(metadata.rejection_reason for metadata in ModelRegistry(job.models).list_metadata())


def test_one_late_file_an_hour_replays_only_that_hour(job, files, expected, caplog):
    for hour in range(HOUR_COUNT):
        deliver_files(job, {name: files[name] for name in (f"imp.{hour}", f"clk.{hour}a")})
        job.run()
        deliver_files(job, {f"clk.{hour}b": files[f"clk.{hour}b"]})
    assert get_outcome(job.run()) == expected
    expected_origins = ["the start", "T00:5", "T01:5", "T02:5"]
    messages = [message for message in caplog.messages if message.startswith("Replaying")]
    assert all(origin in message for origin, message in zip(expected_origins, messages, strict=True))


def test_replay_refills_the_history(job, files):
    deliver_files(job, omit_files(files, LATE_FILE))
    job.run()
    state = StateDirectory(job.state)
    assert len(state.list_history_watermarks()) == 2
    deliver_files(job, {LATE_FILE: files[LATE_FILE]})
    job.run()
    hours = [(watermark - 1 - START_SECOND) // HOUR for watermark in state.list_history_watermarks()[1:]]
    assert hours == list(range(HOUR_COUNT))


def select_first_version(rows, variant):
    """Return an earlier version of a file that has `rows`."""
    return {
        "same first row": rows.gather_every(2),
        "other first row": rows.gather_every(2, 1),
        "longer": pl.concat([rows, rows.tail(20).with_columns(id=pl.lit("wrong"))]),
    }[variant]


@pytest.mark.parametrize("variant", ["same first row", "other first row", "longer"])
@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
def test_rewritten_file_is_replayed(job, files, expected, variant, suffix, caplog):
    run_hourly(job, files | {LATE_FILE: select_first_version(files[LATE_FILE], variant)}, suffix)
    assert "Replaying" not in caplog.text
    deliver_files(job, {LATE_FILE: files[LATE_FILE]}, suffix)
    assert get_outcome(job.run()) == expected


@pytest.mark.parametrize("variant", ["missing", "same first row", "other first row", "longer"])
def test_live_job_replays_a_late_or_rewritten_file(job, files, expected, variant):
    first_files = omit_files(files, LATE_FILE)
    if variant != "missing":
        first_files[LATE_FILE] = select_first_version(files[LATE_FILE], variant)
    deliver_files(job, first_files)
    with job.run_in_background() as progress:
        wait_until_learned(progress, first_files)
        deliver_files(job, {LATE_FILE: files[LATE_FILE]})
        wait_until_learned(progress, files)
    assert get_outcome(job.run()) == expected


def test_live_job_replays_a_file_that_is_replaced_ahead_of_the_watermark(job, files, expected):
    first_files = omit_files(files, "imp.3") | {"clk.3b": files["clk.3b"].gather_every(2, 1)}
    deliver_files(job, first_files)
    with job.run_in_background() as progress:
        progress.wait_until_read(*count_rows(first_files))
        deliver_files(job, {"clk.3b": files["clk.3b"]})
        progress.wait_until_read(*count_rows(omit_files(files, "imp.3")))
        deliver_files(job, {"imp.3": files["imp.3"]})
        wait_until_learned(progress, files)
    assert get_outcome(job.run()) == expected


def test_live_job_replays_many_stragglers_and_finds_a_rotated_file(job, files, expected):
    job.set(impressions={"path": "imp.?"})
    first_files = omit_files(files, LATE_FILE)
    with job.run_in_background() as progress:
        wait_until(lambda: progress.ledger)
        deliver_files(job, first_files)
        wait_until_learned(progress, first_files)
        (job.directory / "imp.1").rename(job.directory / "imp.1.rotated")
        job.append("clk.3a", files[LATE_FILE])
        wait_until_learned(progress, files)
    assert get_outcome(job.run()) == expected


def test_compacted_files_replace_their_parts_and_compressed_ones_need_no_replay(job, files, expected, caplog):
    run_hourly(job, files)
    path = job.directory / "imp.1"
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert get_outcome(job.run()) == expected
    assert "Replaying" not in caplog.text
    parts = ("clk.1a", "clk.1b", "clk.2a")
    deliver_files(job, {"clk.compacted": pl.concat(files[name] for name in parts).sort("time")})
    for name in parts:
        (job.directory / name).unlink()
    assert get_outcome(job.run()) == expected


@pytest.mark.parametrize("seed", range(4))
def test_arrival_order_and_interruptions_do_not_change_the_model(job, files, expected, seed, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr(text_file, "SAMPLE_BYTES", 1000)
    monkeypatch.setattr(reader, "BATCH_ROWS", 1000)
    generator = random.Random(seed)
    names = generator.sample(sorted(files), len(files))
    for index, name in enumerate(names):
        deliver_files(job, {name: files[name]})
        if len({name[:3] for name in names[: index + 1]}) == 2:
            run_until_batch(job, generator.choice([1, 3, 1000]))
    assert get_outcome(job.run()) == expected


def test_interrupted_replay_publishes_nothing(job, files, expected, monkeypatch):
    deliver_files(job, omit_files(files, LATE_FILE))
    served_version = job.run().version
    deliver_files(job, {LATE_FILE: files[LATE_FILE]})
    monkeypatch.setattr(reader, "BATCH_ROWS", 500)
    assert not run_until_batch(job, 4).is_final
    assert ModelRegistry(job.models).list_metadata()[0].version == served_version
    assert get_outcome(job.run()) == expected


def test_late_file_is_found_again_if_the_job_stops_before_the_replay(job, files, expected, monkeypatch):
    monkeypatch.setattr(replay_scheduler, "_QUIET_SECONDS", 1000)
    first_files = omit_files(files, LATE_FILE)
    deliver_files(job, first_files)
    with job.set(publish={"checkpoint_every": 0}).run_in_background() as progress:
        wait_until_learned(progress, first_files)
        deliver_files(job, {LATE_FILE: files[LATE_FILE]})
        progress.wait_until_read(*count_rows(files))
    assert get_outcome(job.run()) == expected


def test_replay_keeps_the_excluded_ranges(tmp_path, job, files):
    reference = Job(tmp_path / "reference", features=FEATURES)
    for target, first_files in [(job, omit_files(files, "clk.0b")), (reference, files)]:
        run_hourly(target, first_files)
        excluded_range = (START_SECOND + 2 * HOUR, START_SECOND + 3 * HOUR)
        request_rewind(load_pipeline(target.file), RewindRequest(excluded_range[0], [excluded_range]))
    deliver_files(job, files)
    assert get_outcome(job.run()) == get_outcome(reference.run())


def test_replay_does_not_need_files_that_were_deleted_before_its_checkpoint(job, files, expected):
    run_hourly(job, omit_files(files, LATE_FILE))
    for path in job.directory.glob("*.0*"):
        path.unlink()
    deliver_files(job, {LATE_FILE: files[LATE_FILE]})
    assert get_outcome(job.run()) == expected


@pytest.mark.parametrize("deletion_record", ["recorded", "earlier release", "live"])
def test_rows_stay_late_if_a_replay_would_need_a_deleted_file(job, files, deletion_record, caplog):
    first_files = omit_files(files, "clk.0b")
    run_hourly(job, first_files)
    expected_digest = job.run().digest
    if deletion_record == "live":
        with job.run_in_background() as progress:
            wait_until_learned(progress, first_files)
            (job.directory / "imp.1").unlink()
            deliver_files(job, {"clk.0b": files["clk.0b"]})
            wait_until(lambda: "cannot be replayed" in caplog.text)
    else:
        (job.directory / "imp.1").unlink()
        job.run()
        if deletion_record == "earlier release":
            checkpoint = load_checkpoint(job.state / "checkpoint", load_pipeline(job.file))
            checkpoint.offsets["impressions"].deleted_until_ms = None
            CHECKPOINT_FORMAT.write(job.state / "checkpoint", checkpoint)
        deliver_files(job, {"clk.0b": files["clk.0b"]})
        job.run()
    metadata = job.run()
    assert metadata.digest == expected_digest
    assert metadata.ledger["clicks"]["late"] == len(files["clk.0b"])
    assert caplog.text.count("clk.0b has late rows, but the logs cannot be replayed from 2026-01-01T00:0") == 1


def test_straggler_does_not_make_a_new_file_the_replacement_of_a_deleted_one(job, files, expected):
    deliver_files(job, omit_files(files, "imp.3", "clk.3a", "clk.3b"))
    job.run()
    (job.directory / "imp.0").unlink()
    straggler = files["imp.0"].head(1).with_columns(id=pl.lit("late"))
    deliver_files(job, omit_files(files, "imp.0") | {"imp.3": pl.concat([straggler, files["imp.3"]])})
    metadata = job.run()
    assert metadata.digest == expected[0]
    assert metadata.ledger["impressions"]["late"] == 1
    assert metadata.ledger["impressions"]["open"] == 0


def test_rows_before_a_skip_stay_late_and_are_no_problem(job, files):
    run_hourly(job, omit_files(files, LATE_FILE))
    record_skip(StateDirectory(job.state), "clicks", START_SECOND + 3 * HOUR)
    deliver_files(job, {LATE_FILE: files[LATE_FILE]})
    assert job.run().ledger["clicks"]["late"] == len(files[LATE_FILE])
    assert check_health(load_pipeline(job.file)).problems == []


def test_late_rows_that_cannot_be_replayed_are_a_problem_until_they_are_skipped(job, files):
    run_hourly(job, omit_files(files, LATE_FILE))
    shutil.rmtree(job.state / "history")
    deliver_files(job, {LATE_FILE: files[LATE_FILE]})
    job.run()
    (problem,) = check_health(load_pipeline(job.file)).problems
    assert problem.startswith("100% of the recent rows of `clicks` are late.")
    run_cli(*shlex.split(problem.partition("run: clicktide ")[2]), check=True)
    assert check_health(load_pipeline(job.file)).problems == []


@pytest.mark.parametrize("has_own_file", [False, True])
def test_rows_a_day_ahead_in_both_logs_cause_no_replay(job, files, has_own_file, caplog):
    files = dict(files)
    for name in ("imp.0", "clk.0a"):
        outliers = files[name].head(2).with_columns(pl.col("time") + 86_400_000)
        files |= {f"{name}x": outliers} if has_own_file else {name: pl.concat([files[name], outliers])}
    run_hourly(job, files)
    ledger = job.run().ledger
    assert [(counts["read"], counts["late"]) for counts in ledger.values()] == [
        (count, 0) for count in count_rows(files)
    ]
    assert "Replaying" not in caplog.text
