"""Every supported timestamp format parses to the same epoch time."""

import polars as pl
import pytest

from clicktide.formats.timestamps import parse_timestamps

EXPECTED_TIME_MS = 1_700_000_000_000


@pytest.mark.parametrize(
    ("text", "time_format", "timezone"),
    [
        ("1700000000", None, "UTC"),
        ("1700000000.000", None, "UTC"),
        ("1700000000000000", None, "UTC"),
        ("1700000000000000000", None, "UTC"),
        ("2023-11-15T07:13:20+09:00", None, "UTC"),
        ("2023-11-15 07:13:20", None, "Asia/Tokyo"),
        ("2023-11-14 22:13:20 UTC", None, "Asia/Tokyo"),
        ("14/Nov/2023:22:13:20 +0000", None, "UTC"),
        ("2023年11月14日 22:13:20", None, "UTC"),
        ("Tue, 14 Nov 2023 22:13:20 GMT", None, "UTC"),
        ("２０２３/１１/１４ ２２:１３:２０", None, "UTC"),
        ("45245,3009259259", "excel", "Asia/Tokyo"),
        ("11/14/2023 10:13:20 PM", "%m/%d/%Y %I:%M:%S %p", "UTC"),
        ("20231114221320000", "yyyyMMddHHmmssSSS", "UTC"),
        ("20231114221320000", "%Y%m%d%H%M%S%f", "UTC"),
    ],
)
def test_timestamp_is_parsed_to_epoch_milliseconds(text, time_format, timezone):
    assert parse_timestamps(pl.Series([text]), time_format, timezone).tolist() == [EXPECTED_TIME_MS]
