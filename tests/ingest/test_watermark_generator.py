"""The watermark of a log, for given partition times and skips."""

import pytest

from clicktide.core.record_batch import END_OF_TIME
from clicktide.ingest.progress import ReaderHints
from clicktide.ingest.watermark_generator import TailStatus, WatermarkGenerator

LATENESS = 30
NO_HINTS = ReaderHints()


def create_tail(second, is_behind=False, is_active=False):
    return TailStatus(1000 * second, is_behind, is_active)


@pytest.fixture
def generator():
    return WatermarkGenerator(start_second=0, lateness=LATENESS, follow=True)


def test_finite_log_ends_after_its_last_planned_range():
    generator = WatermarkGenerator(start_second=0, lateness=LATENESS, follow=False)
    generator.advance_watermark(500_999, [], NO_HINTS)
    assert generator.watermark == 500 - LATENESS - 1
    generator.advance_watermark(None, [], NO_HINTS)
    assert generator.watermark == END_OF_TIME


@pytest.mark.parametrize(
    ("earliest_tail", "expected_second"),
    [(create_tail(100, is_behind=True), 100), (create_tail(100, is_active=True), 100), (create_tail(100), 200)],
    ids=["behind", "active", "idle"],
)
def test_earliest_tail_limits_the_watermark_unless_it_is_idle(generator, earliest_tail, expected_second):
    generator.advance_watermark(500_000, [earliest_tail, create_tail(200, is_active=True)], NO_HINTS)
    assert generator.watermark == expected_second - LATENESS


def test_watermark_follows_the_latest_tail_when_all_are_idle(generator):
    generator.advance_watermark(None, [create_tail(100), create_tail(200)], NO_HINTS)
    assert generator.watermark == 200 - LATENESS


def test_idle_task_follows_other_tasks_up_to_the_other_log(generator):
    generator.advance_watermark(None, [create_tail(100)], ReaderHints(this_log_ms=900_000, other_log_ms=400_000))
    assert generator.watermark == 400 - LATENESS


def test_watermark_never_decreases(generator):
    generator.advance_watermark(None, [create_tail(200)], NO_HINTS)
    generator.advance_watermark(None, [create_tail(100, is_behind=True)], NO_HINTS)
    assert generator.watermark == 200 - LATENESS


def test_skip_is_applied_once_after_the_available_rows(generator):
    hints = ReaderHints(skips=(300,))
    assert generator.advance_watermark(50_000, [], hints) == []
    assert generator.advance_watermark(None, [create_tail(100, is_behind=True)], hints) == []
    assert generator.watermark == 100 - LATENESS
    assert generator.advance_watermark(None, [create_tail(100)], hints) == [300]
    assert generator.watermark == 300
    assert generator.latest_skip_ms == 300_000
    assert generator.advance_watermark(None, [create_tail(100)], hints) == []


def test_only_a_skip_passes_the_end_of_the_log(generator):
    generator.advance_watermark(None, [create_tail(90_000)], NO_HINTS, log_end_ms=200_000)
    assert generator.watermark == 200 - LATENESS
    generator.advance_watermark(None, [create_tail(90_000)], ReaderHints(skips=(300,)), log_end_ms=200_000)
    assert generator.watermark == 300


def test_skip_before_the_watermark_is_ignored():
    generator = WatermarkGenerator(start_second=500, lateness=LATENESS, follow=True)
    assert generator.advance_watermark(None, [], ReaderHints(skips=(300,))) == []
    assert generator.watermark == 500
