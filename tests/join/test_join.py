"""Compare the join with a brute-force reference. An event is a pair of an ID and a time in milliseconds."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clicktide.config.join import JoinConfig
from clicktide.config.objectives import Objective
from clicktide.core.ordering import sort_canonically
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.stream_batch import StreamBatch
from clicktide.core.watermarks import WatermarkAligner
from clicktide.ingest.row_counts import RowCounts
from clicktide.join.counts import sum_shard_counts
from clicktide.join.log_join import LogJoin, partition_by_shard, select_objective_tables
from clicktide.join.objective_join import CORRECTIONS, FIRST_LABELS, JOIN_COUNTS
from clicktide.metrics.ledger import JoinTotals, build_ledger
from support import DATA_DIRECTORY, create_example_job, requires_public_data

START_MS = 1_700_000_000_000
WINDOW = 10
WAIT = 4
LATENESS = 2
OBJECTIVE = Objective("click", "clicks", {}, JoinConfig(window=WINDOW, wait=WAIT, lateness=LATENESS))
LOG_NAMES = ("impressions", "clicks")
IPINYOU_COLUMN_COUNT = 24


def group_times_by_id(events):
    times_by_id = defaultdict(list)
    for event_id, time_ms in sorted(events):
        times_by_id[event_id].append(time_ms)
    return times_by_id


def drop_duplicates(sorted_times, window_ms):
    return [
        time_ms
        for index, time_ms in enumerate(sorted_times)
        if not any(time_ms - earlier_ms <= window_ms for earlier_ms in sorted_times[:index])
    ]


def get_max_truncation_ms(click_ms, window_ms):
    resolutions_ms = [1000 * seconds for seconds in (1, 10, 60, 300, 600, 900, 1800, 3600, 86_400)]
    return max(size - 1 for size in [1, *resolutions_ms] if size <= window_ms and click_ms % size == 0)


def run_reference_join(impressions, clicks, window_ms=1000 * WINDOW, lateness_ms=1000 * LATENESS):
    """Return the nonzero counts, and for each distinct impression the time of its click or None."""
    impressions_by_id = group_times_by_id(impressions)
    clicks_by_id = group_times_by_id(clicks)
    counts = Counter()
    click_times = {}
    for event_id in impressions_by_id.keys() | clicks_by_id.keys():
        distinct_impressions = drop_duplicates(impressions_by_id[event_id], window_ms)
        distinct_clicks = drop_duplicates(clicks_by_id[event_id], window_ms)
        counts["duplicate impressions"] += len(impressions_by_id[event_id]) - len(distinct_impressions)
        counts["duplicate clicks"] += len(clicks_by_id[event_id]) - len(distinct_clicks)
        click_times |= {(event_id, time_ms): None for time_ms in distinct_impressions}
        for click_ms in distinct_clicks:
            max_lead_ms = lateness_ms + get_max_truncation_ms(click_ms, window_ms)
            matches = [time_ms for time_ms in distinct_impressions if -max_lead_ms <= click_ms - time_ms <= window_ms]
            if not matches:
                counts["orphan"] += 1
            elif click_times[event_id, matches[0]]:
                counts["duplicate clicks"] += 1
            else:
                click_times[event_id, matches[0]] = click_ms
                counts["joined"] += 1
    counts["unclicked"] = len(click_times) - counts["joined"]
    return +counts, click_times


def extract_counts(ledger):
    """Return the nonzero counts of `ledger` in the form of `run_reference_join`."""
    for log_name in LOG_NAMES:
        assert ledger[log_name]["open"] == 0
        assert ledger[log_name]["late"] == 0
    impression_counts = ledger["impressions"]
    click_counts = ledger["clicks"]
    return +Counter(
        {
            "duplicate impressions": impression_counts["duplicate"],
            "duplicate clicks": click_counts["duplicate"],
            "joined": click_counts["joined"],
            "orphan": click_counts["orphan"],
            "unclicked": impression_counts["unclicked"] + impression_counts["unlabelled"],
        }
    )


def hash_id(event_id):
    return (event_id + 1) * 0x9E3779B97F4A7C15 % 2**64


def build_rows(events, **columns):
    times = np.array([time_ms for _, time_ms in events], np.int64)
    keys = np.array([hash_id(event_id) for event_id, _ in events], np.uint64)
    seconds = (times // 1000).astype(np.uint32)
    milliseconds = (times % 1000).astype(np.uint16)
    return sort_canonically(RecordBatch(second=seconds, milli=milliseconds, key=keys, **columns))


def list_rows(table, *column_names):
    return list(zip(*(table[name] for name in column_names), strict=True))


def run_join(impressions, clicks, shard_count=1, split_offsets=()):
    """Return the counts and the output tables. Batches end `split_offsets` seconds after `START_MS`."""
    impression_rows = build_rows(impressions, fields=np.zeros((len(impressions), 1), np.uint32))
    click_rows = build_rows(clicks, kind=np.zeros(len(clicks), np.uint8), objectives=np.ones(len(clicks), np.uint16))
    remaining = {
        "impressions": StreamBatch(END_OF_TIME, {"impressions": impression_rows}),
        "clicks": StreamBatch(END_OF_TIME, {"clicks": click_rows}),
    }
    shards = [LogJoin([OBJECTIVE], LOG_NAMES) for _ in range(shard_count)]
    output_aligner = WatermarkAligner(shards)
    watermarks = sorted(START_MS // 1000 + offset for offset in split_offsets)
    for watermark in [*watermarks, END_OF_TIME]:
        for log_name in LOG_NAMES:
            batch, remaining[log_name] = remaining[log_name].split(watermark)
            for shard, shard_batch in zip(shards, partition_by_shard(batch, shard_count), strict=True):
                shard.aligner.add_batch(log_name, shard_batch)
        for shard in shards:
            output_aligner.add_batch(shard, shard.join_ready_rows())

    output = select_objective_tables("click", output_aligner.pop_complete_rows())
    read_counts = {"impressions": RowCounts(read=len(impressions)), "clicks": RowCounts(read=len(clicks))}
    _, counts_by_second = sum_shard_counts(output[JOIN_COUNTS])
    ledger = build_ledger(read_counts, JoinTotals(counts_by_second.sum(axis=0).tolist()), OBJECTIVE)
    return extract_counts(ledger), output


@pytest.mark.parametrize(
    ("delay_ms", "expected"),
    [(-2001, "orphan"), (-2000, "joined"), (0, "joined"), (10_000, "joined"), (10_001, "orphan")],
)
@pytest.mark.parametrize("millisecond", [0, 2, 999])
def test_window_bounds_are_inclusive_to_the_millisecond(delay_ms, expected, millisecond):
    impression_ms = START_MS + millisecond
    counts, _ = run_join([(0, impression_ms)], [(0, impression_ms + delay_ms)])
    assert counts[expected] == 1


@pytest.mark.parametrize(
    ("click_ms", "impression_ms", "expected"),
    [(0, 11_999, "joined"), (0, 12_000, "orphan"), (1000, 3999, "joined"), (1000, 4000, "orphan")],
)
def test_click_with_a_truncated_time_joins_an_impression_in_that_interval(click_ms, impression_ms, expected):
    counts, _ = run_join([(0, START_MS + impression_ms)], [(0, START_MS + click_ms)])
    assert counts[expected] == 1


def test_early_click_joins_a_reused_id_after_a_duplicate():
    impressions = [(0, START_MS), (0, START_MS + 5000), (0, START_MS + 15_500)]
    counts, _ = run_join(impressions, [(0, START_MS + 14_500)])
    assert counts == {"duplicate impressions": 1, "joined": 1, "unclicked": 1}


def create_event(event_id, step, jitter_ms):
    return event_id, START_MS + 2000 * step + jitter_ms


# Multiples of 2 s, plus or minus a millisecond, often fall on the bounds of `WINDOW`, `WAIT` and `LATENESS`.
EVENT_LISTS = st.lists(
    st.builds(create_event, st.integers(0, 3), st.integers(0, 25), st.sampled_from([0, 1, -1, 500])), max_size=25
)


@given(EVENT_LISTS, EVENT_LISTS, st.integers(1, 3), st.sets(st.integers(0, 70), max_size=10))
def test_counts_and_examples_equal_the_reference(impressions, clicks, shard_count, split_offsets):
    counts, output = run_join(impressions, clicks, shard_count, split_offsets)
    expected_counts, click_times = run_reference_join(impressions, clicks)
    assert counts == expected_counts

    expected_labels = []
    expected_corrections = []
    for (event_id, impression_ms), click_ms in click_times.items():
        key = hash_id(event_id)
        label_second = impression_ms // 1000 + WAIT
        is_clicked_by_wait = click_ms is not None and click_ms // 1000 <= label_second
        expected_labels.append((label_second, key, is_clicked_by_wait))
        if click_ms is not None and not is_clicked_by_wait:
            expected_corrections.append((click_ms // 1000, key, impression_ms // 1000))
    assert list_rows(output[FIRST_LABELS], "second", "key", "clicked") == sorted(expected_labels)
    assert list_rows(output[CORRECTIONS], "second", "key", "impression_second") == sorted(expected_corrections)


def test_counts_equal_the_reference_while_the_index_grows_and_expires():
    random = np.random.default_rng(0)

    def generate_events(event_count):
        event_ids = random.integers(0, 3000, event_count)
        times = START_MS + random.integers(0, 200_000, event_count)
        return list(zip(event_ids.tolist(), times.tolist(), strict=True))

    impressions = generate_events(40_000)
    clicks = generate_events(20_000)
    counts, _ = run_join(impressions, clicks, split_offsets=range(0, 200, 3))
    expected_counts, _ = run_reference_join(impressions, clicks)
    assert counts == expected_counts


def read_ipinyou_events(file_prefix):
    """Return the events of the complete lines, and the number of incomplete lines."""
    rows = [
        line.split("\t")
        for path in DATA_DIRECTORY.glob(f"ipinyou/{file_prefix}.*.txt")
        for line in path.read_text().splitlines()
    ]
    complete_rows = [row for row in rows if len(row) == IPINYOU_COLUMN_COUNT]
    event_ids = [row[0] for row in complete_rows]
    times = pl.Series([row[1] for row in complete_rows]).str.to_datetime("%Y%m%d%H%M%S%3f").dt.epoch("ms")
    return list(zip(event_ids, times, strict=True)), len(rows) - len(complete_rows)


@requires_public_data
@pytest.mark.parametrize(("impression_prefix", "click_prefix"), [("imp", "clk"), ("clk", "conv")])
def test_ipinyou_counts_equal_the_reference(tmp_path, impression_prefix, click_prefix):
    job = create_example_job("ipinyou", tmp_path)
    source_settings = job.settings["impressions"]
    job.set(
        impressions=source_settings | {"path": f"data/ipinyou/{impression_prefix}.*"},
        clicks=source_settings | {"path": f"data/ipinyou/{click_prefix}.*"},
    )
    ledger = job.run(shard_count=3).ledger
    impressions, _ = read_ipinyou_events(impression_prefix)
    clicks, incomplete_click_count = read_ipinyou_events(click_prefix)
    expected_counts, _ = run_reference_join(impressions, clicks, window_ms=600_000, lateness_ms=30_000)
    assert extract_counts(ledger) == expected_counts
    assert ledger["impressions"]["rejected"] == 0
    assert ledger["clicks"]["rejected"] == incomplete_click_count
