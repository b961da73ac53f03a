"""`sparse submit` to a real Nimbus, with two workers."""

import random
import shutil
import time
import zipfile

import polars as pl

from clicktide.simulation.files import write_traffic
from clicktide.simulation.traffic import Traffic
from storm_jobs import wait_for_control, wait_for_final_model, wait_for_watermark
from support import (
    FEATURES,
    START_SECOND,
    Job,
    add_objectives,
    create_example_job,
    generate_all_models_input,
    get_latest_metadata,
    get_outcome,
    requires_public_data,
    run_cli,
    select_minutes,
    wait_until,
)


def kill_component(storm, topology, class_name):
    processes = wait_until(lambda: [process for name, process in storm.list_processes(topology) if name == class_name])
    processes[-1].kill()


@requires_public_data
def test_kuairand_gives_the_digest_of_clicktide_run(storm, project, tmp_path):
    local_job, job = (create_example_job("kuairand", tmp_path / name) for name in ("local", "storm"))
    with project.submit_topology("kuairand", job.set(storm={"shards": 3}).file, build=True):
        assert get_outcome(wait_for_final_model(job)) == get_outcome(local_job.run())
        class_names = [class_name for class_name, _ in storm.list_processes("kuairand")]
        assert class_names.count("Worker") == 2
        assert class_names.count("LogJoinBolt") == 3
        assert "| kuair" in project.run_sparse("list").stdout  # its table wraps names
    wait_until(lambda: not storm.list_processes("kuairand"))


def test_resubmitting_resumes_and_another_pipeline_trains_alongside(
    storm, project, kafka, create_topics, tmp_path, logs, baseline
):
    job = Job(tmp_path / "first").write_logs(*(select_minutes(log, 0, 30) for log in logs))
    changed, reference = (
        Job(tmp_path / name, features=FEATURES | {"numeric": []}) for name in ("changed", "reference")
    )
    with (
        project.submit_topology("first", job.set(storm={"shards": 1}).file),
        project.submit_topology("changed", changed.write_logs(*logs).file),
    ):
        assert wait_for_final_model(job).ledger["impressions"]["read"] == len(select_minutes(logs[0], 0, 30))
        assert get_outcome(wait_for_final_model(changed)) == get_outcome(reference.write_logs(*logs).run())

    # The rest comes from Kafka, with a password that only the supervisor has.
    kafka_settings = (
        create_topics(4)
        .send_logs(*(select_minutes(log, 30, 2000) for log in logs))
        .build_settings(**kafka.build_sasl_settings("${KAFKA_PASSWORD}"))
    )
    job.set(**kafka_settings, follow=False, storm={"shards": 3, "impression_spouts": 2, "click_spouts": 2})
    with project.submit_topology("resumed", job.file):
        wait_until(lambda: "Finished." in storm.read_worker_logs("resumed"), 120)
    assert get_outcome(get_latest_metadata(job)) == get_outcome(baseline)
    assert kafka.PASSWORD not in storm.read_worker_logs("resumed") + (storm.home / "logs" / "nimbus.out").read_text()


def test_objectives_with_separate_logs_give_the_same_model(storm, project, tmp_path, logs):
    local_job, job = (add_objectives(Job(tmp_path / name), *logs) for name in ("local", "storm"))
    with project.submit_topology("objectives", job.set(storm={"click_spouts": 2}).file):
        assert get_outcome(wait_for_final_model(job)) == get_outcome(local_job.run())


def test_sigkill_of_each_process_type_does_not_change_the_model(storm, project, tmp_path):
    write_traffic(Traffic(5_000_000, hours=4, seed=7), tmp_path / "logs", "parquet")
    settings = {log: {"path": f"../logs/{log}.parquet"} for log in ("impressions", "clicks")}
    settings |= {"features": {"categorical": ["campaign", "site", "user", "page", "network", "segment", "slot"]}}
    local_job, job = (Job(tmp_path / name, **settings, publish={"checkpoint_every": 1}) for name in ("local", "storm"))
    generator = random.Random(0)
    epoch = 0
    with project.submit_topology("killed", job.file):
        for class_name in ("LearnerBolt", "ImpressionSpout", "LogJoinBolt", "Worker"):
            wait_for_watermark(job, 600, after_epoch=epoch)
            time.sleep(generator.uniform(0, 0.5))
            epoch = wait_for_control(job).epoch
            kill_component(storm, "killed", class_name)
        assert get_outcome(wait_for_final_model(job)) == get_outcome(local_job.run())


def test_all_models_give_one_digest_across_a_kill(storm, project, tmp_path):
    settings, logs = generate_all_models_input()
    local_job, job = (Job(tmp_path / name, **settings).write_logs(*logs) for name in ("local", "storm"))
    with project.submit_topology("all", job.set(storm={"shards": 3}, publish={"checkpoint_every": 0}).file):
        wait_for_control(job, lambda control: control.input_watermark > START_SECOND + 300 or control.is_finished)
        kill_component(storm, "all", "LearnerBolt")
        assert get_outcome(wait_for_final_model(job)) == get_outcome(local_job.run())


def test_live_stream_survives_partition_changes_a_kill_a_pause_and_a_rewind(
    storm, project, create_topics, job, logs, baseline
):
    """One partition stays empty, one becomes idle and one is added."""
    log_topics = create_topics(3)

    def send_period(start_minute, end_minute, partitions):
        log_topics.active_partitions = partitions
        for second in range(
            60 * start_minute, 60 * end_minute, 10
        ):  # steps shorter than `lateness`, as in a real stream
            log_topics.send_logs(*(select_minutes(log, second / 60, (second + 10) / 60) for log in logs))
        wait_for_watermark(job, 60 * end_minute - 60, timeout_seconds=90)

    job.set(**log_topics.build_settings(), storm={"impression_spouts": 2}, publish={"checkpoint_every": 1})
    with project.submit_topology("live", job.file):
        send_period(0, 10, [0, 1])
        send_period(10, 20, [0])
        log_topics.add_partitions(4)
        send_period(20, 25, [0, 3])
        kill_component(storm, "live", "LearnerBolt")
        send_period(25, 30, [0, 3])

        log_topics.active_partitions = [3]
        log_topics.producer.produce(log_topics.names["impressions"], b"not JSON", partition=0)
        log_topics.send_logs(select_minutes(logs[0], 30, 2000), None)
        wait_until(lambda: "Learning is paused: the click log has been silent" in storm.read_worker_logs("live"))
        assert wait_for_control(job).input_watermark <= START_SECOND + 30 * 60
        status = wait_until(
            lambda: (result := run_cli("status", job.file)) and "is paused:" in result.stdout and result
        )
        assert status.returncode == 1
        assert "clicktide_paused 1" in run_cli("metrics", job.file).stdout
        log_topics.send_logs(None, select_minutes(logs[1], 30, 2000))
        wait_for_watermark(job, 3500)
        assert "partition 0, offset" in storm.read_worker_logs("live")

        epoch = wait_for_control(job).epoch
        assert "running job" in run_cli("rewind", job.file, "--to", START_SECOND + 600).stdout
        wait_for_watermark(job, 3500, after_epoch=epoch)
    wait_until(lambda: not storm.list_processes("live"))
    metadata = job.set(follow=False).run()
    changed_counts = {"read": len(logs[0]) + 1, "rejected": 1}
    assert metadata.ledger == baseline.ledger | {"impressions": baseline.ledger["impressions"] | changed_counts}
    assert metadata.digest == baseline.digest


def test_worker_reports_a_missing_mount_and_a_wrong_build(storm, project, job, logs, baseline):
    job.write_logs(*logs)
    with (
        project.submit_topology("unmounted", job.file),
        project.submit_topology("other", job.file, "-o", "clicktide.build=v0.0.1"),
    ):
        shutil.rmtree(job.state)
        wait_until(lambda: f"cannot find the state directory {job.state}" in storm.read_worker_logs("unmounted"))
        wait_until(lambda: "but version v0.0.1 was submitted" in storm.read_worker_logs("other"))
        job.state.mkdir()
        assert get_outcome(wait_for_final_model(job)) == get_outcome(baseline)


def test_jar_contains_the_source_and_no_caches(project):
    names = pl.Series(zipfile.ZipFile(project.jar).namelist())
    assert {"resources/bolts/learner.py", "resources/clicktide/join/log_join.py"} <= set(names)
    assert not names.str.contains("__pycache__").any()
