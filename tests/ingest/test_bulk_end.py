"""The end of the bulk of a log's timestamps, and the stable time that follows from it."""

import pytest

from clicktide.ingest.bulk_end import compute_bulk_end_ms, compute_log_ends_ms, merge_top_times
from clicktide.ingest.offsets import PartitionOffsets, compute_stable_time_ms
from clicktide.ingest.timestamp_validation import DAY_MS

LATENESS_MS = 30_000
NOW_MS = 100 * DAY_MS
BULK_TIMES = list(range(1, 100_001, 100))
BULK_END_MS = BULK_TIMES[-1]


def compute_end(times, lateness_ms=LATENESS_MS, now_ms=NOW_MS):
    return compute_bulk_end_ms(merge_top_times([], times), lateness_ms, now_ms)


@pytest.mark.parametrize("outliers", [[], [DAY_MS], [DAY_MS, 2 * DAY_MS], range(DAY_MS, DAY_MS + 100)])
def test_few_trailing_times_after_a_gap_are_dropped(outliers):
    assert compute_end([*BULK_TIMES, *outliers]) == BULK_END_MS


@pytest.mark.parametrize(
    ("times", "options"),
    [
        pytest.param([*BULK_TIMES, *range(DAY_MS, DAY_MS + 101)], {}, id="many times after the gap"),
        pytest.param([*range(1, 18), DAY_MS, DAY_MS + 1], {}, id="over a tenth of a small log"),
        pytest.param([*BULK_TIMES, BULK_END_MS + 60_000], {}, id="gap of a minute"),
        pytest.param([*BULK_TIMES, DAY_MS], {"lateness_ms": DAY_MS}, id="gap within lateness"),
        pytest.param([*range(1, DAY_MS, DAY_MS // 50), DAY_MS + DAY_MS // 2], {}, id="sparse log"),
        pytest.param([*BULK_TIMES, DAY_MS, DAY_MS + 600_000], {"now_ms": DAY_MS + 605_000}, id="near the wall clock"),
    ],
)
def test_plausible_times_are_kept(times, options):
    assert compute_end(times, **options) == times[-1]


def test_outliers_in_both_logs_do_not_confirm_each_other():
    top_times = {"impressions": [*BULK_TIMES[-200:], DAY_MS], "clicks": [*BULK_TIMES[:200], DAY_MS]}
    expected = {"impressions": BULK_END_MS, "clicks": BULK_TIMES[199]}
    assert compute_log_ends_ms(top_times, LATENESS_MS, NOW_MS) == expected


@pytest.mark.parametrize(
    "time_ranges", [[(1, DAY_MS)], [(1, BULK_END_MS + 1), (DAY_MS, DAY_MS + 1)]], ids=["appended", "own file"]
)
def test_stable_time_ignores_outliers(time_ranges):
    partitions = [PartitionOffsets("log", 0, 1, first_ms, last_ms) for first_ms, last_ms in time_ranges]
    assert compute_stable_time_ms(partitions, LATENESS_MS, BULK_END_MS) == BULK_END_MS
