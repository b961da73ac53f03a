"""After SIGKILL with a full window, and after a broker restart: the time to recover, and whether the digest holds."""

import random
import time

from clicktide.config.join import JoinConfig
from clicktide.storm.control import ControlChannel
from testbed import LOG_SECONDS, START_SECOND

CLASS_NAMES = ["ImpressionSpout", "LogJoinBolt", "LearnerBolt", "Worker"]


def measure_kill(job, class_name, kill_second):
    """Return three durations in seconds: until rows flow, from then until learning resumes, and of log replayed."""
    before = job.wait_for_watermark(kill_second)
    random.choice([process for name, process in job.list_processes() if name == class_name]).kill()
    kill_time = time.monotonic()
    after = job.wait_for_watermark(START_SECOND, after_epoch=before.epoch)
    flow_time = time.monotonic()
    checkpoint_second = ControlChannel(job.state, after.topology_id).read_plan(after.epoch).resume_point.max_watermark
    resume_second = max(before.input_watermark, checkpoint_second)
    job.wait_for_watermark(resume_second)
    replay_start = max(checkpoint_second - JoinConfig().replay_seconds, START_SECOND)
    return flow_time - kill_time, time.monotonic() - flow_time, resume_second - replay_start


def run_benchmark(testbed):
    with testbed.run_job() as job:
        start_watermark = job.wait_for_watermark(START_SECOND).input_watermark
        start_time = time.monotonic()
        expected_digest = job.wait_for_digest()
        log_seconds_per_second = (START_SECOND + LOG_SECONDS - start_watermark) / (time.monotonic() - start_time)

    kill_seconds = sorted(START_SECOND + random.uniform(1300, 3000) for _ in CLASS_NAMES)
    with testbed.run_job() as job:
        for class_name, kill_second in zip(random.sample(CLASS_NAMES, len(CLASS_NAMES)), kill_seconds, strict=True):
            flow_seconds, resume_seconds, replayed_seconds = measure_kill(job, class_name, kill_second)
            print(
                f"{class_name:16} rows flow after {flow_seconds:4.1f} s;"
                f" {replayed_seconds * testbed.row_count / LOG_SECONDS / 1e6:.1f}M rows rewound;"
                f" learning after a further {resume_seconds:4.1f} s"
                f" (bound {1.5 * replayed_seconds / log_seconds_per_second:.1f} s)",
                flush=True,
            )
        print("Digest unchanged:", job.wait_for_digest() == expected_digest)

    with testbed.run_job(**testbed.kafka_settings) as job:
        job.wait_for_watermark(START_SECOND + random.uniform(1300, 2000))
        testbed.kafka.stop()
        stop_time = time.monotonic()
        testbed.kafka.start()
        job.wait_for_watermark(job.wait_for_control().input_watermark + 200)  # past all rows that were read ahead
        resume_seconds = time.monotonic() - stop_time
        is_unchanged = job.wait_for_digest() == expected_digest
        print(f"Broker restart: learning after {resume_seconds:.1f} s; digest unchanged: {is_unchanged}")
