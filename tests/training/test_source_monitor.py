"""When an idle click log counts as a pause."""

import pytest

from clicktide.config.loader import load_pipeline
from clicktide.ingest.offsets import LogOffsets
from clicktide.ingest.progress import ReadProgress
from clicktide.ingest.timestamp_validation import DAY_MS
from clicktide.training.source_monitor import SourceMonitor
from fake_clock import FakeClock

EARLY_TIMES = list(range(1000, 1200))
LATER_TIMES = list(range(600_000, 600_200))


@pytest.mark.parametrize(
    ("impression_times", "click_times", "is_awaiting_rows", "is_paused"),
    [
        pytest.param(LATER_TIMES, EARLY_TIMES, False, True, id="clicks lag"),
        pytest.param(LATER_TIMES, [*EARLY_TIMES, DAY_MS], False, True, id="click outlier"),
        pytest.param([*EARLY_TIMES, DAY_MS], EARLY_TIMES, False, False, id="impression outlier"),
        pytest.param(LATER_TIMES, [*EARLY_TIMES, 601_000], False, False, id="heartbeat"),
        pytest.param(LATER_TIMES, EARLY_TIMES, True, False, id="open transaction"),
    ],
)
def test_idle_state_follows_the_bulk_of_the_rows(job, impression_times, click_times, is_awaiting_rows, is_paused):
    clock = FakeClock()
    top_times = {"impressions": impression_times, "clicks": click_times}
    offsets = {log_name: LogOffsets(top_times_ms=times) for log_name, times in top_times.items()}
    monitor = SourceMonitor(load_pipeline(job.file), offsets, clock=clock)
    for log_name, times in top_times.items():
        monitor.record_progress(
            ReadProgress(log_name, latest_ms=times[-1], is_drained=True, is_awaiting_rows=is_awaiting_rows)
        )
    monitor.update_pause_state()
    assert not monitor.is_paused
    clock.advance(60)
    monitor.update_pause_state()
    assert monitor.is_paused == is_paused
