"""The labeler on a stream of ten impressions and two clicks a second."""

import numpy as np

from clicktide.config.join import JoinConfig
from clicktide.config.objectives import Objective
from clicktide.core.ordering import sort_canonically
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.stream_batch import StreamBatch
from clicktide.join.log_join import LogJoin
from clicktide.labeling.labeler import Labeler

START = 1_000_000
DURATION = 400
WAIT = 5
WINDOW = 20
LATE_DELAY = 12
OBJECTIVE = Objective("click", "clicks", {}, JoinConfig(window=WINDOW, wait=WAIT, lateness=1))


def join_stream(is_click_logged=lambda seconds: seconds > 0, watermark=END_OF_TIME):
    """Join a stream in which each second's first impression is clicked at once, and its second one after `wait`."""
    numbers = np.arange(10 * DURATION)
    seconds = (START + numbers // 10).astype(np.uint32)
    keys = (numbers.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    zeros = np.zeros(len(keys), np.uint16)
    impressions = RecordBatch(second=seconds, milli=zeros, key=keys, fields=np.zeros((len(keys), 1), np.uint32))
    click_seconds = seconds + np.where(numbers % 10 == 1, LATE_DELAY, 0).astype(np.uint32)
    clicks = RecordBatch(second=click_seconds, milli=zeros, key=keys, kind=zeros.astype(np.uint8), objectives=zeros + 1)
    clicks = clicks.filter((numbers % 10 < 2) & is_click_logged(click_seconds))
    join = LogJoin([OBJECTIVE], ["impressions", "clicks"], ["click"])
    for log_name, rows in {"impressions": impressions, "clicks": clicks}.items():
        join.aligner.add_batch(
            log_name, StreamBatch(END_OF_TIME, {log_name: sort_canonically(rows)}).split(watermark)[0]
        )
    return join.join_ready_rows()


def get_unknown_offsets(rows, delay):
    return np.unique(rows["second"][~rows["is_known"]] - delay - START).tolist()


def test_every_label_is_known_without_an_outage():
    labels = Labeler(OBJECTIVE).label(join_stream())
    assert labels.first_labels["is_known"].sum() == 10 * DURATION
    assert np.count_nonzero(labels.first_labels["clicked"]) == DURATION
    assert (labels.corrections["second"] - labels.corrections["impression_second"]).tolist() == [LATE_DELAY] * DURATION
    assert np.count_nonzero(labels.select_final_labels()["clicked"]) == 2 * DURATION
    assert len(labels.select_clicked(["second", "key"])) == 2 * DURATION


def test_labels_whose_wait_overlaps_an_outage_are_unknown():
    joined = join_stream(lambda seconds: (seconds < START + 100) | (seconds >= START + 200))
    labels = Labeler(OBJECTIVE).label(joined)
    expected_offsets = list(range(100 - WAIT, 200))
    assert get_unknown_offsets(labels.first_labels, WAIT) == expected_offsets
    assert get_unknown_offsets(labels.closed_windows, WINDOW) == expected_offsets
    assert get_unknown_offsets(labels.join_counts, WINDOW) == expected_offsets
    assert not np.isin(labels.corrections["impression_second"] - START, expected_offsets).any()


def test_excluded_range_hides_its_impressions_and_its_clicks():
    labels = Labeler(OBJECTIVE, excluded_ranges=[(START + 100, START + 150)]).label(join_stream())
    assert get_unknown_offsets(labels.first_labels, WAIT) == list(range(100 - WAIT, 150))
    assert get_unknown_offsets(labels.closed_windows, WINDOW) == list(range(100 - WINDOW, 150))
    corrected_offsets = (labels.corrections["impression_second"] - START).tolist()
    assert corrected_offsets == [*range(100 - LATE_DELAY), *range(150, DURATION)]


def test_rows_after_the_last_click_are_buffered():
    labels = Labeler(OBJECTIVE).label(join_stream(lambda seconds: seconds < START + 100, watermark=START + 110))
    assert labels.watermark == START + 100
    assert labels.first_labels["second"].max() == START + 99


def test_replayed_rows_are_not_labeled_again():
    interrupted = Labeler(OBJECTIVE)
    earlier = interrupted.label(join_stream(watermark=START + 100))
    later = Labeler(OBJECTIVE, interrupted.outages).label(join_stream())
    keys = np.concatenate([earlier.first_labels["key"], later.first_labels["key"]])
    assert len(earlier.first_labels) == 10 * (100 - WAIT)
    assert len(keys) == len(np.unique(keys)) == 10 * DURATION
