"""Apply the failures of real click logs to simulated ones. A log has `id` and `time`. Hours count from `START_MS`."""

import polars as pl

from clicktide.simulation.traffic import START_MS

_HOUR_MS = 3_600_000


def is_in_hours(start_hour: float, end_hour: float) -> pl.Expr:
    """Return the condition that `time` is in [`start_hour`, `end_hour`)."""
    return ((pl.col("time") - START_MS) / _HOUR_MS).is_between(start_hour, end_hour, closed="left")


def corrupt_ids(clicks: pl.DataFrame, start_hour: float, end_hour: float, fraction: float = 1) -> pl.DataFrame:
    """Return `clicks` with `fraction` of the IDs from `start_hour` to `end_hour` changed, so that they match nothing.

    >>> corrupt_ids(pl.DataFrame({"id": ["a"], "time": [START_MS]}), 0, 1)["id"].to_list()
    ['a!']
    """
    is_corrupt = is_in_hours(start_hour, end_hour) & _select_fraction(fraction)
    return clicks.with_columns(pl.when(is_corrupt).then(pl.col("id") + "!").otherwise("id"))


def drop_clicks(clicks: pl.DataFrame, start_hour: float, end_hour: float, fraction: float = 1) -> pl.DataFrame:
    """Return `clicks` without `fraction` of those from `start_hour` to `end_hour`."""
    return clicks.filter(~(is_in_hours(start_hour, end_hour) & _select_fraction(fraction)))


def add_probes(clicks: pl.DataFrame, end_hour: float, interval_seconds: int = 10) -> pl.DataFrame:
    """Return `clicks` with a monitor's click, which has no impression, every `interval_seconds` up to `end_hour`."""
    times = pl.int_range(START_MS, START_MS + int(end_hour * _HOUR_MS), 1000 * interval_seconds, eager=True)
    return pl.concat([clicks, pl.DataFrame({"id": "probe" + times.cast(pl.String), "time": times})]).sort("time")


def add_click_flood(
    clicks: pl.DataFrame, impressions: pl.DataFrame, start_hour: float, end_hour: float, fraction: float
) -> pl.DataFrame:
    """Return `clicks` with a bot's click on `fraction` of the `impressions` from `start_hour` to `end_hour`."""
    bot_clicks = impressions.filter(is_in_hours(start_hour, end_hour) & _select_fraction(fraction)).select("id", "time")
    return pl.concat([clicks, bot_clicks]).sort("time")


def split_among_servers(clicks: pl.DataFrame, server_count: int) -> list[pl.DataFrame]:
    """Return the rows of `clicks` that each of `server_count` servers behind a load balancer logs."""
    return [clicks.filter(pl.col("id").hash(seed=1) % server_count == server) for server in range(server_count)]


def _select_fraction(fraction: float) -> pl.Expr:
    return pl.col("id").hash() / 2**64 <= fraction
