"""The time from a click to the first published model that has learned it, on a live Kafka stream."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from topics import LogTopics

IMPRESSIONS_PER_SECOND = 50_000
DURATION_SECONDS = 80
WARM_UP_SECONDS = 10
COOL_DOWN_SECONDS = 15
SEND_INTERVAL_MS = 50
WAIT_SECONDS = 1


def build_live_logs(testbed):
    """Return the logs' first rows at the live rate, timed from zero. Clicks arrive within five seconds."""
    impressions = testbed.scan_log("impressions").head(IMPRESSIONS_PER_SECOND * DURATION_SECONDS).collect()
    impressions = impressions.with_columns(time=pl.int_range(pl.len()) * 1000 // IMPRESSIONS_PER_SECOND)
    clicks = testbed.scan_log("clicks").collect().join(impressions.select("id", impression_time="time"), on="id")
    return impressions, clicks.with_columns(time=pl.col("impression_time") + pl.col("time") % 5000).sort("time")


def send_in_real_time(topics, logs, start_ms):
    for offset_ms in range(0, DURATION_SECONDS * 1000, SEND_INTERVAL_MS):
        end_ms = offset_ms + SEND_INTERVAL_MS
        time.sleep(max((start_ms + end_ms) / 1000 - time.time(), 0))
        due_rows = (log[log["time"].search_sorted(offset_ms) : log["time"].search_sorted(end_ms)] for log in logs)
        topics.send_logs(*(rows.with_columns(pl.col("time") + start_ms) for rows in due_rows), flush=False)


def run_benchmark(testbed):
    impressions, clicks = build_live_logs(testbed)
    logs = (impressions, clicks.drop("impression_time"))
    topics = LogTopics.create(testbed.kafka, 4, is_delimited=True)
    settings = topics.send_logs(*(log.clear() for log in logs)).build_settings()
    versions = {}  # for each version: when it was first seen, and the second up to which it had learned
    with testbed.run_job(**settings, join={"wait": WAIT_SECONDS, "lateness": 1}, publish={"every": 1}) as job:
        job.wait_for_control()
        start_second = int(time.time() + 1)
        with ThreadPoolExecutor(1) as pool:
            producer = pool.submit(send_in_real_time, topics, logs, 1000 * start_second)
            while not producer.done():
                if published := job.registry.list_metadata():
                    latest = published[0]
                    versions.setdefault(latest.version, (time.time(), latest.learned_until_timestamp))
                time.sleep(0.02)
            producer.result()

    publication_times, learned_until = np.array(list(versions.values())).T - start_second
    measured_ms = (1000 * WARM_UP_SECONDS, 1000 * (DURATION_SECONDS - COOL_DOWN_SECONDS))
    clicks = clicks.filter(pl.col("time").is_between(*measured_ms))
    label_seconds = np.maximum(clicks["time"] // 1000, clicks["impression_time"] // 1000 + WAIT_SECONDS)
    first_versions = learned_until.searchsorted(label_seconds, "right")
    delays = np.append(publication_times, np.inf)[first_versions] - clicks["time"].to_numpy() / 1000
    median, p99 = np.percentile(delays, [50, 99])
    late_counts = [counts["late"] for counts in latest.ledger.values()]
    print(
        f"{len(delays):,} clicks at {IMPRESSIONS_PER_SECOND:,} impressions/s: "
        f"in a model after {median:.1f} s, p99 {p99:.1f} s; late rows: {late_counts}"
    )
