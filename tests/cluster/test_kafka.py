"""Kafka under `clicktide run`."""

import json
import re

import polars as pl
import pytest
from confluent_kafka import TopicPartition

from clicktide.core.errors import ClicktideError
from clicktide.core.time_format import format_time
from clicktide.ingest import tail
from clicktide.sources import kafka_client, kafka_topic
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, Checkpoint
from support import (
    DATA_DIRECTORY,
    START_SECOND,
    Job,
    add_objectives,
    create_example_job,
    get_outcome,
    requires_public_data,
    run_cli,
    select_minutes,
    wait_until,
)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(kafka_topic, "BLOCK_MESSAGES", 1500)


def select_period(logs, start_minute, end_minute):
    return [select_minutes(log, start_minute, end_minute) for log in logs]


@pytest.mark.parametrize("is_delimited", [False, True])
@pytest.mark.parametrize("partitions", [1, 4])
def test_topics_give_the_same_model_as_files(
    job, logs, baseline, create_topics, partitions, is_delimited, small_blocks
):
    job.set(**create_topics(partitions, is_delimited).send_logs(*logs).build_settings(), follow=False)
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_objectives_and_replays_from_topics_equal_those_from_files(tmp_path, logs, create_topics):
    file_job, job = (add_objectives(Job(tmp_path / name), *logs) for name in ("files", "kafka"))
    feedback = pl.read_csv(job.directory / "clk.tsv", separator="\t", infer_schema=False)
    job.set(**create_topics(4).send_logs(logs[0], feedback).build_settings())
    for arguments in (["delays", "--objective", "like"], ["backtest", "--batch-rows", 0]):
        outputs = [run_cli(*arguments, source.file, "--json", check=True).stdout for source in (job, file_job)]
        assert json.loads(outputs[0], parse_float=lambda text: pytest.approx(float(text))) == json.loads(outputs[1])
    assert get_outcome(job.set(follow=False).run()) == get_outcome(file_job.run())


@requires_public_data
@pytest.mark.parametrize(("partitions", "has_archive"), [(1, False), (4, False), (4, True)])
def test_kuairand_from_topics_and_archives_gives_the_same_model(tmp_path, create_topics, partitions, has_archive):
    public_logs = [
        pl.read_csv(DATA_DIRECTORY / "kuairand" / name, infer_schema=False)
        for name in ("impressions.csv", "feedback.csv")
    ]
    file_job = create_example_job("kuairand", tmp_path)
    job = Job(tmp_path / "kafka", features=file_job.settings["features"])
    is_archived = pl.lit(False)
    where = {"where": file_job.settings["clicks"]["where"]}
    if has_archive:
        is_archived = pl.col("time") < public_logs[0]["time"][len(public_logs[0]) // 2]
        job.write_logs(*(log.filter(is_archived) for log in public_logs)).set(clicks={"path": "clk*"} | where).run()
    settings = create_topics(partitions).send_logs(*(log.filter(~is_archived) for log in public_logs)).build_settings()
    job.set(impressions=settings["impressions"], clicks=settings["clicks"] | where, follow=False)
    assert get_outcome(job.run()) == get_outcome(file_job.run())


def test_job_continues_from_files_at_the_configured_start(job, logs, baseline, create_topics, small_blocks):
    job.write_logs(*select_period(logs, 0, 30)).run()
    log_topics = create_topics(2).send_logs(*select_period(logs, 20, 2000))
    job.set(**log_topics.build_settings(start=format_time(START_SECOND + 1800)), follow=False)
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_unordered_messages_give_the_same_model(job, logs, baseline, create_topics, small_blocks):
    shuffled = (log.sample(fraction=1, shuffle=True, seed=0) for log in logs)
    job.set(**create_topics(2).send_logs(*shuffled).build_settings(), follow=False)
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_aborted_transactions_are_not_read(job, logs, baseline, kafka, create_topics, small_blocks):
    log_topics = create_topics(2)
    log_topics.producer = kafka.create_producer(**{"transactional.id": log_topics.names["clicks"]})
    log_topics.producer.init_transactions()
    for start_minute, end_minute in [(0, 10), (10, 40), (40, 2000)]:
        for end_transaction in (log_topics.producer.commit_transaction, log_topics.producer.abort_transaction):
            log_topics.producer.begin_transaction()
            log_topics.send_logs(*select_period(logs, start_minute, end_minute))
            end_transaction()
    assert get_outcome(job.set(**log_topics.build_settings(), follow=False).run()) == get_outcome(baseline)


def delete_messages(kafka, topic, partition, end_offset):
    for deletion in kafka.admin.delete_records([TopicPartition(topic, partition, end_offset)]).values():
        deletion.result()


def test_writers_that_commit_at_different_times_lose_no_click(
    job, logs, baseline, kafka, create_topics, monkeypatch, caplog
):
    monkeypatch.setattr(tail, "_IDLE_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(tail, "_TRANSACTION_TIMEOUT_SECONDS", 1)
    impressions, clicks = logs
    log_topics = create_topics(2)
    writers = [kafka.create_producer(**{"transactional.id": f"{log_topics.names['clicks']}-{name}"}) for name in "ab"]
    log_topics.active_partitions = [0]
    log_topics.send_logs(impressions, None)
    for index, writer in enumerate(writers):
        writer.init_transactions()
        writer.begin_transaction()
        log_topics.producer = writer
        log_topics.active_partitions = [index]
        log_topics.send_logs(None, clicks.gather_every(2, index))
    writers[0].commit_transaction()
    with job.set(**log_topics.build_settings()).run_in_background() as progress:
        wait_until(lambda: "/1 has an open transaction" in caplog.text)
        assert progress.watermark == 0
        writers[1].commit_transaction()
        progress.wait_until_read(*map(len, logs))
    assert get_outcome(job.set(follow=False).run()) == get_outcome(baseline)
    assert "Replaying" not in caplog.text
    assert "silent" not in caplog.text


@pytest.mark.parametrize("is_retained", [True, False])
def test_stragglers_are_replayed_if_the_topic_retains_the_rows(
    job, logs, baseline, kafka, create_topics, caplog, is_retained
):
    impressions, clicks = logs
    stragglers = select_minutes(clicks, 10, 20)
    log_topics = create_topics().send_logs(
        impressions, clicks.filter(~pl.col("time").is_in(stragglers["time"].implode()))
    )
    with job.set(**log_topics.build_settings()).run_in_background() as progress:
        progress.wait_until_read(len(impressions), len(clicks) - len(stragglers))
        wait_until(lambda: progress.watermark > START_SECOND + 3500)
        if not is_retained:
            delete_messages(kafka, log_topics.names["impressions"], 0, 100)
        log_topics.send_logs(None, stragglers)
        wait_until(lambda: ("Replaying" if is_retained else "cannot be replayed") in caplog.text)
        expected_late_count = 0 if is_retained else len(stragglers)
        wait_until(lambda: progress.ledger["clicks"]["late"] == expected_late_count)
        progress.wait_until_read(*map(len, logs))
    assert ("Replaying" in caplog.text) == is_retained
    if is_retained:
        assert get_outcome(job.set(follow=False).run()) == get_outcome(baseline)


@pytest.mark.parametrize("start_minute", [None, 30])
def test_time_before_a_click_partition_is_retained_is_an_outage(job, logs, kafka, create_topics, start_minute):
    log_topics = create_topics(2).send_logs(*logs)
    delete_messages(kafka, log_topics.names["clicks"], 1, 100)
    start = {"start": format_time(START_SECOND + 60 * start_minute)} if start_minute else {}
    ledger = job.set(**log_topics.build_settings(**start), follow=False).run().ledger
    offsets = CHECKPOINT_FORMAT.read(job.state / "checkpoint", Checkpoint).offsets
    assert offsets["impressions"].complete_from_ms == 0
    assert offsets["clicks"].complete_from_ms == (0 if start_minute else logs[1]["time"][201])
    incomplete_count = (logs[0]["time"] < offsets["clicks"].complete_from_ms).sum()
    expected_count = incomplete_count - (0 if start_minute else 100)  # the other partition's clicks still join
    assert ledger["impressions"]["unlabelled"] == pytest.approx(expected_count, rel=0.05)


@pytest.mark.parametrize("is_delimited", [False, True])
def test_bad_messages_are_rejected(job, logs, baseline, create_topics, is_delimited):
    log_topics = create_topics(2, is_delimited).send_logs(*select_period(logs, 0, 30))
    bad_messages = [
        b"\xff\xfe\x00",
        b'{"id": "x", "time"',
        b"",
        None,
        b"[1]",
        b'"\n',
        b"x" * (3 << 20),
        b'{"a":' * 9999,
    ]
    for message in bad_messages:
        log_topics.producer.produce(log_topics.names["impressions"], message, partition=1)
    metadata = job.set(**log_topics.send_logs(*select_period(logs, 30, 2000)).build_settings(), follow=False).run()
    assert metadata.digest == baseline.digest
    assert metadata.ledger["impressions"]["rejected"] == len(bad_messages)
    first_offset = len(select_minutes(logs[0], 0, 30)) // 2
    locations = [(row["topic"], row["partition"], row["offset"]) for row in job.read_rejected_rows()]
    assert locations == [
        (log_topics.names["impressions"], 1, first_offset + number) for number in range(len(bad_messages))
    ]
    assert "limit of 1 MB" in job.read_rejected_rows()[6]["reason"]


def test_secrets_are_read_from_the_environment(job, logs, baseline, kafka, create_topics, monkeypatch):
    monkeypatch.setattr(kafka_client, "REQUEST_TIMEOUT_SECONDS", 2)
    job.set(**create_topics().send_logs(*logs).build_settings(**kafka.build_sasl_settings("${SECRET}")), follow=False)
    with pytest.raises(ClicktideError, match="needs the environment variable SECRET"):
        job.run()
    monkeypatch.setenv("SECRET", "not-the-one")
    with pytest.raises(ClicktideError, match="Invalid username or password") as error:
        job.run()
    assert "not-the-one" not in str(error.value)
    monkeypatch.setenv("SECRET", kafka.PASSWORD)
    assert job.run().digest == baseline.digest


@pytest.mark.parametrize(
    ("invalid_settings", "message"),
    [
        ({"topic": "absent"}, "topic absent .*Unknown topic"),
        ({"client": {"no.such": 1}}, "no.such"),
        ({"start": "x"}, "start"),
    ],
)
def test_invalid_settings_are_rejected(job, create_topics, invalid_settings, message):
    with pytest.raises(ClicktideError, match=message):
        job.set(**create_topics().build_settings(**invalid_settings)).run()


def test_missing_json_key_is_an_error(job, logs, create_topics):
    with pytest.raises(ClicktideError, match="no column 'site'"):
        job.set(**create_topics().send_logs(logs[0].drop("site"), logs[1]).build_settings()).run()


def test_empty_idle_and_added_partitions_do_not_block_the_watermark(job, logs, baseline, create_topics):
    log_topics = create_topics(3)
    job.set(**log_topics.build_settings())
    for start_minute, end_minute, partitions in [(0, 15, [0, 1]), (15, 30, [0]), (30, 45, [0, 3]), (45, 2000, [3])]:
        if start_minute == 30:
            log_topics.add_partitions(4)
        log_topics.active_partitions = partitions
        log_topics.send_logs(*select_period(logs, start_minute, end_minute))
        with job.run_in_background() as progress:
            progress.wait_until_read(*map(len, select_period(logs, 0, end_minute)))
            wait_until(
                lambda progress=progress, end_minute=end_minute: (
                    progress.watermark > START_SECOND + 60 * min(end_minute, 60) - 60
                )
            )
    assert get_outcome(job.set(follow=False).run()) == get_outcome(baseline)


def test_unreachable_broker_pauses_the_job(job, logs, baseline, kafka, create_topics, monkeypatch, caplog):
    monkeypatch.setattr(kafka_client, "REQUEST_TIMEOUT_SECONDS", 2)
    log_topics = create_topics().send_logs(*select_period(logs, 0, 30))
    with job.set(**log_topics.build_settings()).run_in_background() as progress:
        progress.wait_until_read(*map(len, select_period(logs, 0, 30)))
        kafka.stop()
        try:
            wait_until(lambda: progress.is_paused)
        finally:
            kafka.start()
        log_topics.send_logs(*select_period(logs, 30, 2000))
        progress.wait_until_read(*map(len, logs))
    assert "Learning is paused. Cannot read the Kafka topic" in caplog.text
    assert get_outcome(job.set(follow=False).run()) == get_outcome(baseline)


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize("deleted_from", ["clicks", "impressions"])
def test_deleted_offsets_pause_until_they_are_skipped(job, logs, kafka, create_topics, caplog, follow, deleted_from):
    log_topics = create_topics(2).send_logs(*select_period(logs, 0, 15))
    job.set(**log_topics.build_settings(), follow=False, join={"window": 120}).run()
    log_topics.send_logs(*select_period(logs, 15, 2000))
    log = logs[deleted_from == "clicks"]
    delete_messages(kafka, log_topics.names[deleted_from], 0, len(select_minutes(log, 0, 35)) // 2)

    with job.run_in_background(follow) as progress:
        wait_until(lambda: progress.is_paused)
        assert progress.watermark <= START_SECOND + 15 * 60
        command = re.search(r"Retention has deleted .* clicktide (skip .*)", caplog.text)[1]
        run_cli(*command.split(), check=True)
        wait_until(lambda: progress.watermark > START_SECOND + 3500)
    counts = job.run().ledger["impressions"]
    # Half of the clicks of twenty minutes were deleted. The other half must not make those minutes count as labeled.
    expected_count = len(select_minutes(logs[0], 15, 35)) * (deleted_from == "clicks")
    assert counts["unlabelled"] == pytest.approx(expected_count, rel=0.15)
