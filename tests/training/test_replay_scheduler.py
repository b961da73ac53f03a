"""Which late rows cause a replay, when it starts, and how long new files wait for their siblings."""

import pytest

from clicktide.core.time_format import DAY, HOUR
from clicktide.ingest.offsets import LogOffsets, PartitionOffsets
from clicktide.ingest.progress import LateRows
from clicktide.ingest.row_counts import RowCounts
from clicktide.ingest.time_spans import HOUR_MS, TimeSpan
from clicktide.ingest.timestamp_validation import TimeRange
from clicktide.training.replay_scheduler import ReplayRequest, ReplayScheduler
from clicktide.training.sibling_delay import SiblingDelay
from fake_clock import FakeClock

WATERMARK = 10 * HOUR
REQUEST = ReplayRequest("clicks", "clicks.tsv has late rows", 100, 200)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def scheduler(clock):
    return ReplayScheduler(follow=True, clock=clock)


def record_rows(scheduler, row_count, second, is_planned, rows_per_hour=10_000, skip_end=0, reread_end=0):
    """Report `row_count` late rows in a range of 1,000."""
    counts = RowCounts(read=10 * rows_per_hour)
    partition = PartitionOffsets("clicks.tsv", 0, 1, 1, 10 * HOUR_MS + 1, counts=counts, reread_end=reread_end)
    late_rows = LateRows("a.0", 0, [TimeSpan(row_count, 1000 * second, 1000 * second)], 1000, WATERMARK, is_planned)
    scheduler.record_late_rows("clicks", late_rows, LogOffsets({"a.0": partition}), skip_end)


@pytest.mark.parametrize(
    ("row_count", "second", "options", "is_replayed"),
    [
        pytest.param(10, HOUR, {}, True, id="one percent"),
        pytest.param(9, HOUR, {}, False, id="few old rows"),
        pytest.param(1, WATERMARK - HOUR, {}, True, id="recent row"),
        pytest.param(1, WATERMARK - HOUR, {"reread_end": 80}, False, id="reread by a replay"),
        pytest.param(1000, HOUR, {"skip_end": HOUR + 1}, False, id="before a skip"),
    ],
)
def test_late_rows_of_a_planned_range(scheduler, row_count, second, options, is_replayed):
    record_rows(scheduler, row_count, second, is_planned=True, **options)
    assert bool(scheduler.requests) == is_replayed


@pytest.mark.parametrize(("rows_per_hour", "threshold"), [(10_000, 50), (100, 10)])
def test_stragglers_accumulate_by_hour(scheduler, rows_per_hour, threshold):
    for second in (HOUR, 2 * HOUR):
        record_rows(scheduler, threshold - 1, second, False, rows_per_hour)
    assert not scheduler.requests
    record_rows(scheduler, 1, 2 * HOUR + 5, False, rows_per_hour)
    assert [(request.first_second, request.last_second) for request in scheduler.requests] == [(2 * HOUR, 2 * HOUR + 5)]


def test_live_job_coalesces_requests_for_a_bounded_time(scheduler, clock):
    for _ in range(29):
        scheduler.add_request(REQUEST)
        clock.advance(1)
        assert not scheduler.is_due
    scheduler.add_request(REQUEST)
    clock.advance(1)
    assert scheduler.is_due


def test_next_replay_waits_for_twice_the_duration_of_the_last(scheduler, clock):
    scheduler.add_request(REQUEST)
    clock.advance(2)
    assert scheduler.is_due
    assert scheduler.resolve_requests(replay_watermark=0) == []
    clock.advance(50)
    scheduler.record_replay_progress()
    scheduler.add_request(REQUEST)
    clock.advance(99)
    assert not scheduler.is_due
    clock.advance(1)
    assert scheduler.is_due


def test_unrecoverable_cause_is_reported_once(scheduler):
    for expected in ([REQUEST], []):
        scheduler.add_request(REQUEST)
        assert scheduler.resolve_requests(replay_watermark=None) == expected
        assert not scheduler.requests


@pytest.mark.parametrize(
    ("second_range", "gap_seconds", "is_late", "expected_seconds"),
    [
        pytest.param(TimeRange(10, 1000), 10, True, 15, id="late sibling"),
        pytest.param(TimeRange(10, 1000), 100, True, 120, id="capped"),
        pytest.param(TimeRange(10, 1000), HOUR, True, 0, id="backfill"),
        pytest.param(TimeRange(10, 1000), 10, False, 0, id="on time"),
        pytest.param(TimeRange(990, 2000), 10, True, 0, id="next period"),
    ],
)
def test_sibling_delay_follows_the_arrival_gap_for_a_day(clock, second_range, gap_seconds, is_late, expected_seconds):
    delay = SiblingDelay(clock)
    delay.record_file(TimeRange(1, 1000), is_late=False)
    clock.advance(gap_seconds)
    delay.record_file(second_range, is_late)
    assert delay.seconds == expected_seconds
    clock.advance(DAY)
    assert delay.seconds == 0
