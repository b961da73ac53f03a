"""Throughput compared with an ordinary topology, with the CPU time and the bytes of each component."""

import shutil
import time
from collections import Counter
from pathlib import Path

from project import Project
from testbed import LOG_NAMES, LOG_SECONDS, START_SECOND, wait_until

BASELINE_SECONDS = 30
BASELINE_WARM_UP_ROWS = 20_000


def measure_ordinary_rate(testbed):
    storm = testbed.storm
    project = Project.copy_to(testbed.work_directory / "ordinary")
    (project.directory / "topologies" / "ctr.py").unlink()
    for name in ("src", "topologies"):
        shutil.copy(Path(__file__).with_name("ordinary.py"), project.directory / name)
    progress_file = testbed.work_directory / "progress"  # it grows by one byte for each row learned
    progress_file.touch()
    options = ("-o", f"logs={testbed.log_directory}", "-o", f"progress={progress_file}")
    with project.submit_topology("ordinary", None, *options):
        wait_until(lambda: progress_file.stat().st_size > BASELINE_WARM_UP_ROWS)
        start_count = progress_file.stat().st_size
        time.sleep(BASELINE_SECONDS)
        rate = (progress_file.stat().st_size - start_count) / BASELINE_SECONDS
    wait_until(lambda: not storm.list_processes("ordinary"))
    return rate


def read_resource_usage(job):
    """Return the CPU seconds and the output bytes so far, by class of process."""
    cpu_seconds = Counter()
    output_bytes = Counter()
    for class_name, process in job.list_processes():
        cpu_seconds[class_name] += sum(process.cpu_times()[:2])
        output_bytes[class_name] += process.io_counters().write_chars
    return cpu_seconds, output_bytes


def measure_clicktide_rate(testbed, name, **settings):
    """Time the job from the first rows at the Learner until the final model is published."""
    with testbed.run_job(**settings) as job:
        job.wait_for_watermark(START_SECOND)
        start_time = time.monotonic()
        start_cpu_seconds, _ = read_resource_usage(job)
        untimed_log_seconds = job.wait_for_control().input_watermark - START_SECOND
        digest = job.wait_for_digest()
        seconds = time.monotonic() - start_time
        cpu_seconds, output_bytes = read_resource_usage(job)
    timed_rows = testbed.row_count * (1 - untimed_log_seconds / LOG_SECONDS)
    print(f"{name}: {timed_rows / seconds:,.0f} rows/s, digest {digest[:12]}")
    timed_cpu_seconds = (cpu_seconds - start_cpu_seconds).most_common()
    print("  CPU ns/row:", ", ".join(f"{process} {cpu / timed_rows * 1e9:,.0f}" for process, cpu in timed_cpu_seconds))
    spout_bytes = (output_bytes["ImpressionSpout"] + output_bytes["ClickSpout"]) / testbed.row_count
    join_bytes = output_bytes["LogJoinBolt"] / testbed.row_count
    print(f"  Bytes/row as text: spouts to joins {spout_bytes:.1f}, joins to Learner {join_bytes:.1f}", flush=True)
    return timed_rows / seconds


def run_benchmark(testbed):
    baseline_rate = measure_ordinary_rate(testbed)
    print(f"Ordinary topology: {baseline_rate:,.0f} rows/s", flush=True)
    parquet_directory = testbed.log_directory.with_name("parquet")
    parquet_settings = {name: {"path": str(parquet_directory / f"{name}.parquet")} for name in LOG_NAMES}
    rates = {
        "TSV": measure_clicktide_rate(testbed, "TSV"),
        "Parquet": measure_clicktide_rate(testbed, "Parquet", **parquet_settings),
        "Kafka": measure_clicktide_rate(testbed, "Kafka", **testbed.kafka_settings),
    }
    print(
        "Times the ordinary topology:", ", ".join(f"{name} {rate / baseline_rate:.0f}" for name, rate in rates.items())
    )
