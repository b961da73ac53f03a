"""Sum the impressions, events and spend of each user in each arm."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clicktide.config.objectives import CLICK, Objective
from clicktide.core.arrays import Array
from clicktide.core.errors import ConfigError
from clicktide.core.record_batch import RecordBatch
from clicktide.evaluation.groups import map_hashes_to_names
from clicktide.evaluation.replay import Replay
from clicktide.features.hashing import MISSING_HASH
from clicktide.features.table_hashing import hash_table_column
from clicktide.formats.raw_table import RawTable
from clicktide.labeling.labeled_batch import LabeledBatch

MAX_ARMS = 1000
_MIN_COMPACTION_ROWS = 500_000


@dataclass
class ArmColumns:
    """The impression log's columns that an A/B test reads, and the `RowEncoder` that reads them.

    Attributes:
        arm: The column that names the arm.
        user: The column that identifies the user.
        request: The column that identifies the request. With None, each impression is one request.
        click_price: The column of spend per click, if any.
        impression_price: The column of spend per impression, if any.
        columns: All of the above that are set.
        arm_names: The name of each arm hash that has been encoded so far.

    >>> ArmColumns("bucket", "user", click_price="bid").columns
    ['bucket', 'user', 'bid']
    """

    arm: str
    user: str
    request: str | None = None
    click_price: str | None = None
    impression_price: str | None = None

    def __post_init__(self) -> None:
        column_names = (self.arm, self.user, self.request, self.click_price, self.impression_price)
        self.columns = [name for name in column_names if name]
        self.arm_names: dict[int, str] = {}

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        """Return the encoded rows of `table`, and the error of each row with an invalid price, by row index.

        Raises:
            ConfigError: The `arm` column has more than `MAX_ARMS` distinct values.
        """
        rows = RecordBatch(arm=hash_table_column(table, self.arm), unit=hash_table_column(table, self.user))
        self.arm_names.update(map_hashes_to_names(table, self.arm, rows["arm"]))
        if len(self.arm_names) > MAX_ARMS:
            raise ConfigError(
                f"--arm: the column {self.arm!r} has more than {MAX_ARMS:,} distinct values, so it does not name arms."
            )
        if self.request:
            rows = rows.assign(slate=hash_table_column(table, self.request))
        row_errors: dict[int, str] = {}
        for key, column_name in {"click_price": self.click_price, "impression_price": self.impression_price}.items():
            if column_name:
                prices, price_errors = table.parse_numbers(column_name)
                row_errors |= price_errors
                rows = rows.assign(**{key: np.nan_to_num(prices)})
        return rows, row_errors


class _TotalsAccumulator:
    """Sums one objective's labels by arm and user, for the impressions in [`start_second`, `end_second`)."""

    def __init__(self, objective: Objective, start_second: int, end_second: int) -> None:
        self.first_second: int | None = None
        self._objective = objective
        self._start_second = start_second
        self._end_second = end_second
        self._partial_totals: list[pl.DataFrame] = []
        self._previous_request_keys = pl.Series(dtype=pl.UInt64)

    def add_labels(self, labels: LabeledBatch) -> None:
        known_labels = labels.first_labels.filter(labels.first_labels["is_known"])
        self._add_rows(known_labels, is_first_label=True)
        self._add_rows(labels.corrections, is_first_label=False)
        self._compact_if_due()

    def compute_totals(self) -> pl.DataFrame | None:
        if not self._partial_totals:
            return None
        return _sum_by_user(self._partial_totals).sort("arm", "unit")

    def _add_rows(self, rows: RecordBatch, is_first_label: bool) -> None:
        rows = self._select_test_rows(rows)
        if len(rows):
            self.first_second = self.first_second or int(rows["impression_second"][0])
            self._partial_totals.append(_sum_by_user([self._build_count_frame(rows, is_first_label)]))

    def _compact_if_due(self) -> None:
        """Merge the partial totals once the later ones outgrow the first, so that memory follows the user count."""
        if not self._partial_totals:
            return
        compacted, *pending = self._partial_totals
        if sum(map(len, pending)) > max(len(compacted), _MIN_COMPACTION_ROWS):
            self._partial_totals = [_sum_by_user(self._partial_totals)]

    def _select_test_rows(self, rows: RecordBatch) -> RecordBatch:
        if not len(rows):
            return rows
        seconds = rows["impression_second"]
        is_in_period = (seconds >= self._start_second) & (seconds < self._end_second)
        return rows.filter(is_in_period & (rows["arm"] != MISSING_HASH) & (rows["unit"] != MISSING_HASH))

    def _build_count_frame(self, rows: RecordBatch, is_first_label: bool) -> pl.DataFrame:
        """Return what each row adds to its user's totals. A correction adds an event, but no impression or request."""
        events = rows["clicked"] != 0 if is_first_label else np.ones(len(rows), bool)
        counts = {
            "impressions": np.full(len(rows), is_first_label),
            "events": events,
            "amount": events * rows.columns.get("amount", 0),
        }
        if self._objective.name == CLICK:
            counts["requests"] = self._mark_new_requests(rows) if is_first_label else np.zeros(len(rows), bool)
            click_spend = events * rows.columns.get("click_price", 0)
            impression_spend = is_first_label * rows.columns.get("impression_price", 0)
            counts["spend"] = counts["amount"] + click_spend + impression_spend
        float_counts = {name: column.astype(float) for name, column in counts.items()}
        return pl.DataFrame({"arm": rows["arm"], "unit": rows["unit"]} | float_counts)

    def _mark_new_requests(self, rows: RecordBatch) -> Array:
        """Return a mask of the first impression of each request."""
        if "slate" not in rows.columns:
            return np.ones(len(rows), bool)
        request_keys = pl.Series(rows["slate"] ^ (rows["unit"] >> 1))
        is_new = request_keys.is_first_distinct() & ~request_keys.is_in(self._previous_request_keys.implode())
        self._previous_request_keys = request_keys  # a request's impressions may span two batches
        return is_new.to_numpy() | (rows["slate"] == MISSING_HASH)


def _sum_by_user(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames).group_by("arm", "unit").sum()


def compute_user_totals(
    replay: Replay, objectives: list[Objective], start_second: int, end_second: int
) -> tuple[dict[str, pl.DataFrame], int]:
    """Sum the labels of `objectives` in `replay`, for the impressions in [`start_second`, `end_second`).

    Returns:
        The totals by objective name, and the second of the test's first impression, or 0 if there is none. An objective
        with no impression in the test is omitted. Each frame has one row per `arm` and user (`unit`), with the columns
        `impressions`, `events` and `amount`. The click's frame also has `requests` and `spend`.
    """
    accumulators = {objective.name: _TotalsAccumulator(objective, start_second, end_second) for objective in objectives}
    for labels in replay.iter_labels():
        for name, accumulator in accumulators.items():
            accumulator.add_labels(labels[name])
    totals = {
        name: frame for name, accumulator in accumulators.items() if (frame := accumulator.compute_totals()) is not None
    }
    return totals, accumulators[CLICK].first_second or 0
