"""Each process's peak memory with a slow Learner and with an idle click log, relative to a healthy run."""

import re
import time
from pathlib import Path

import polars as pl

from testbed import LOG_SECONDS, START_SECOND

JOIN_SETTINGS = {"window": "5m"}  # so that the click log is idle for ten windows of the hour
STRESS_SECONDS = 40
SLOWDOWN = 10


def read_peak_megabytes(job):
    peaks = {}
    for class_name, process in job.list_processes():
        peak_kilobytes = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        peaks[class_name] = max(peaks.get(class_name, 0), peak_kilobytes / 1000)
    return peaks


def throttle_learner(job, max_rate):
    """Suspend the Learner whenever it has advanced by more than `max_rate` seconds of log for each second."""
    start_watermark = job.wait_for_watermark(START_SECOND + 600).input_watermark
    learner = dict(job.list_processes())["LearnerBolt"]
    start_time = time.monotonic()
    while (elapsed_seconds := time.monotonic() - start_time) < STRESS_SECONDS:
        if job.wait_for_control().input_watermark - start_watermark > elapsed_seconds * max_rate:
            learner.suspend()
        else:
            learner.resume()
        time.sleep(0.02)
    learner.resume()


def run_benchmark(testbed):
    with testbed.run_job(join=JOIN_SETTINGS) as job:
        job.wait_for_watermark(START_SECOND)
        start_time = time.monotonic()
        job.wait_for_digest()
        healthy_rate = LOG_SECONDS / (time.monotonic() - start_time)
        healthy_peaks = read_peak_megabytes(job)

    with testbed.run_job(join=JOIN_SETTINGS) as job:
        throttle_learner(job, healthy_rate / SLOWDOWN)
        slow_peaks = read_peak_megabytes(job)

    early_clicks = testbed.work_directory / "early-clicks.csv"
    testbed.scan_log("clicks").filter(pl.col("time") < 1000 * (START_SECOND + 600)).sink_csv(early_clicks)
    with testbed.run_job(join=JOIN_SETTINGS, follow=True, clicks={"path": str(early_clicks)}) as job:
        job.wait_for_watermark(START_SECOND + 500)
        time.sleep(STRESS_SECONDS)
        idle_peaks = read_peak_megabytes(job)

    print(f"{'Peak memory':16}{'healthy, MB':>12}{'slow Learner':>14}{'idle clicks':>15}")
    for name, peak in sorted(healthy_peaks.items()):
        print(f"{name:16}{peak:12,.0f}{slow_peaks[name] / peak:13.2f}×{idle_peaks[name] / peak:14.2f}×")
