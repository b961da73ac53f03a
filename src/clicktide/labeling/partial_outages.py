"""Detect the loss of a part of the clicks: some click partitions stop, or some IDs stop matching.

A fall in the joined click rate alone is real, and must be learned. It is an outage only together with a symptom that
explains it: fewer partitions cover that time, the missing clicks appear as orphans, or so few remain that they can be
those of a monitor. A symptom starts a sequential probability ratio test of the earlier click rate against the rate
that the symptom predicts.
"""

from math import expm1, log, sqrt
from typing import Literal

import numpy as np
from msgspec import Struct, field, structs

from clicktide.core.record_batch import RecordBatch
from clicktide.labeling.silences import MIN_BLOCK_CLICKS

PartialOutageCause = Literal["partitions", "orphans", "collapse"]

MAX_PROMPT_DELAY_SECONDS = 600

_MIN_BASELINE_CLICKS = 300
_BASELINE_DECAY = 0.9  # for each block
_MIN_LOST_PARTITIONS = 0.5
_MAX_COLLAPSE_RATIO = 0.1  # of the usual clicks, both per impression and per second
_MAX_INITIAL_COLLAPSE_RATIO = 0.3  # starts a test, because one block is too noisy for that limit
_MIN_ORPHAN_STANDARD_ERRORS = 4
_MAX_SYMPTOM_RATIO = 0.92  # a symptom that predicts more than this fraction of the clicks is ignored
_MIN_EXPLAINED_FRACTION = 1 / 3  # of the logarithm of the fall
_MAX_TESTED_RATIO = 0.85  # a smaller fall cannot be told from ordinary variation
_MIN_TESTED_RATIO = 0.3  # a larger fall also passes the test for this one
_DECISIVE_LOG_LIKELIHOOD_RATIO = 6.0
_FINAL_LOG_LIKELIHOOD_RATIO = 3.0  # decides a test that the end of the logs interrupts
_MIN_DECISION_BLOCKS = 3  # to start an outage, and to end one by the absence of its symptom
_MAX_TEST_BLOCKS = 50  # bounds the rows that are buffered


class BlockCounts(Struct):
    """The counts of one or more blocks of event time.

    Attributes:
        impressions: The impressions.
        clicks: The joined clicks.
        orphans: The clicks that found no impression.
        partition_sum: The sum over the joined clicks of the number of click partitions that cover their time.
        seconds: The duration.
        slow_clicks: The joined clicks whose delay exceeds `MAX_PROMPT_DELAY_SECONDS`.
        slow_delay_sum: The sum of their delays.
        matured_impressions: The impressions whose slow clicks are due. `PartialOutageTest` sets it.
    """

    impressions: float = field(name="impressions", default=0.0)
    clicks: float = field(name="clicks", default=0.0)
    orphans: float = field(name="orphans", default=0.0)
    partition_sum: float = field(name="partition_sum", default=0.0)
    seconds: float = field(name="seconds", default=0.0)
    slow_clicks: float = field(name="slow_clicks", default=0.0)
    slow_delay_sum: float = field(name="slow_delay_sum", default=0.0)
    matured_impressions: float = field(name="matured", default=0.0)

    def predict_clicks(self, block: BlockCounts) -> float:
        """Return the joined clicks of `block` at the rates of these counts."""
        prompt_clicks = (self.clicks - self.slow_clicks) * block.impressions / self.impressions
        return prompt_clicks + self.slow_clicks * block.matured_impressions / (self.matured_impressions or 1)

    def add_block(self, block: BlockCounts, decay: float = 1) -> BlockCounts:
        """Return these counts times `decay`, plus those of `block`."""
        pairs = zip(structs.astuple(self), structs.astuple(block), strict=True)
        return BlockCounts(*(decay * total + count for total, count in pairs))


class PartialOutageTest(Struct):
    """The state of the test. Its methods replace attributes and never modify them, so a shallow copy is a snapshot.

    Attributes:
        baseline: The decayed counts of the blocks without a symptom.
        tested: The counts since the symptom appeared.
        tested_block_count: The number of blocks in `tested`, or 0.
        has_deficit: Whether the test has started in the current block, before any symptom could be measured.
        updated_baseline: The baseline with the blocks since the test started, for when it ends without an outage.
        start_second: The second after the deficit, or after the first block with the symptom. 0 if there is no test.
        log_likelihood_ratio: The evidence for the lower click rate.
        cause: The latest symptom.
        pending_impressions: The impressions whose slow clicks are not due yet.
        normal_block_count: During an outage, the number of consecutive blocks without a symptom.
        boundaries: The start and end seconds of the outages, alternating. With an odd length, the last one is open.

    Of four partitions one stops, and a quarter of the clicks with it:

    >>> test = PartialOutageTest()
    >>> for second in range(20):
    ...     partition_count = 4 if second < 10 else 3
    ...     block = BlockCounts(4000 / partition_count, 100, 0, 100 * partition_count, seconds=1)
    ...     test.add_block(block, end_second=second + 1)
    >>> test.boundaries, test.cause
    ([11], 'partitions')
    """

    baseline: BlockCounts = field(name="baseline", default_factory=BlockCounts)
    tested: BlockCounts = field(name="tested", default_factory=BlockCounts)
    tested_block_count: int = field(name="tested_blocks", default=0)
    has_deficit: bool = field(name="has_deficit", default=False)
    updated_baseline: BlockCounts = field(name="updated_baseline", default_factory=BlockCounts)
    start_second: int = field(name="start", default=0)
    log_likelihood_ratio: float = field(name="log_likelihood_ratio", default=0.0)
    cause: PartialOutageCause = field(name="cause", default="partitions")
    pending_impressions: float = field(name="pending", default=0.0)
    normal_block_count: int = field(name="normal_blocks", default=0)
    boundaries: list[int] = field(name="edges", default_factory=list)

    @property
    def is_in_outage(self) -> bool:
        """Whether the last outage is still open."""
        return len(self.boundaries) % 2 == 1

    @property
    def is_undecided(self) -> bool:
        """Whether the seconds from `start_second` on may still turn out to be an outage."""
        return self.start_second > 0 and not self.is_in_outage

    def record_deficit(self, end_second: int) -> None:
        """Start a test, because the current block lacks clicks before `end_second`. Nothing later is learned yet."""
        if not self.start_second and self.baseline.clicks >= _MIN_BASELINE_CLICKS:
            self.start_second = end_second
            self.has_deficit = True

    def add_block(self, block: BlockCounts, end_second: int) -> None:
        """Test the next `block`, which ends before `end_second`."""
        block = structs.replace(block, matured_impressions=self._mature_impressions(block))
        previous_baseline = self.baseline if self.is_in_outage else self.updated_baseline
        self.updated_baseline = previous_baseline.add_block(block, _BASELINE_DECAY)
        if self.has_deficit:  # a loss may have begun anywhere in the block, so it shows neither state
            self.has_deficit = False
            return
        ratios = self._predict_click_ratios(block)
        cause = next(iter(ratios), None)
        if cause:
            self.cause = cause
            self._test_click_rate(block, ratios[cause], end_second)
            return
        self.normal_block_count += 1
        if not self.is_in_outage or self.normal_block_count >= _MIN_DECISION_BLOCKS:
            self.end_test(end_second, self.updated_baseline)

    def end_test(self, second: int, baseline: BlockCounts) -> None:
        """End any test, and any outage at `second`. Later blocks are compared with `baseline`."""
        if self.is_in_outage:
            self.boundaries = [*self.boundaries, second]
        self.baseline = baseline
        self.updated_baseline = baseline
        self.tested = BlockCounts()
        self.tested_block_count = 0
        self.has_deficit = False
        self.start_second = 0
        self.log_likelihood_ratio = 0.0

    def decide_at_end_of_logs(self) -> None:
        """Decide an undecided test on the evidence so far."""
        has_evidence = self.tested_block_count > 1 and self.log_likelihood_ratio >= _FINAL_LOG_LIKELIHOOD_RATIO
        if self.is_undecided and has_evidence:
            self.boundaries = [*self.boundaries, self.start_second]
        elif self.is_undecided:
            self.end_test(self.start_second, self.baseline)

    def _mature_impressions(self, block: BlockCounts) -> float:
        """Return the impressions whose slow clicks fall due in `block`, if their delays are exponential."""
        delay_sum = self.baseline.slow_delay_sum + block.slow_delay_sum + MAX_PROMPT_DELAY_SECONDS
        mean_delay = delay_sum / (self.baseline.slow_clicks + block.slow_clicks + 1)
        relative_duration = block.seconds / mean_delay
        due_fraction = -expm1(-relative_duration)
        matured = self.pending_impressions * due_fraction + block.impressions * (1 - due_fraction / relative_duration)
        self.pending_impressions += block.impressions - matured
        return matured

    def _predict_click_ratios(self, block: BlockCounts) -> dict[PartialOutageCause, float]:
        """Return, for each symptom of `block`, the fraction of the usual joined clicks that it predicts."""
        ratios: dict[PartialOutageCause, float] = {}
        baseline = self.baseline
        if baseline.clicks < _MIN_BASELINE_CLICKS or not baseline.impressions or not block.impressions:
            return ratios
        usual_partition_count = float(round(baseline.partition_sum / baseline.clicks))
        if block.clicks < MIN_BLOCK_CLICKS:  # with few clicks, a partition's first and last are further from the ends
            usual_partition_count *= 1 - 2 * usual_partition_count / block.clicks
        partition_count = block.partition_sum / block.clicks
        if usual_partition_count - partition_count >= _MIN_LOST_PARTITIONS:
            ratios["partitions"] = partition_count / usual_partition_count

        # Orphans must have risen against the impressions, which a real fall does not cause, and against the joined
        # clicks, which a lull in traffic with slow feedback does not cause.
        relative_traffic = block.impressions / baseline.impressions
        expected_orphans = max(baseline.orphans, 0) * max(relative_traffic, block.clicks / baseline.clicks)
        excess_orphans = block.orphans - expected_orphans
        if excess_orphans > _MIN_ORPHAN_STANDARD_ERRORS * sqrt(expected_orphans + 1):
            ratios["orphans"] = 1 - excess_orphans / (baseline.clicks * relative_traffic)

        # A symptom that is far too small for the fall is noise that happens to coincide with it.
        observed_ratio = block.clicks / (baseline.predict_clicks(block) or 1)
        max_ratio = min(_MAX_SYMPTOM_RATIO, observed_ratio**_MIN_EXPLAINED_FRACTION)
        ratios = {cause: ratio for cause, ratio in ratios.items() if ratio <= max_ratio}

        tested = self.tested.add_block(block, _BASELINE_DECAY)
        relative_volume = min(tested.impressions / baseline.impressions, tested.seconds / baseline.seconds)
        click_ratio = tested.clicks / (baseline.clicks * relative_volume)
        is_deciding = self.tested_block_count + 1 >= _MIN_DECISION_BLOCKS
        if click_ratio < (_MAX_COLLAPSE_RATIO if is_deciding else _MAX_INITIAL_COLLAPSE_RATIO):
            ratios["collapse"] = click_ratio
        return ratios

    def _test_click_rate(self, block: BlockCounts, predicted_ratio: float, end_second: int) -> None:
        self.start_second = self.start_second or end_second
        self.tested = self.tested.add_block(block, _BASELINE_DECAY)
        self.tested_block_count += 1
        self.normal_block_count = 0

        ratio = min(max(predicted_ratio, _MIN_TESTED_RATIO), _MAX_TESTED_RATIO)
        expected_clicks = self.baseline.predict_clicks(block)
        evidence = self.log_likelihood_ratio + block.clicks * log(ratio) + expected_clicks * (1 - ratio)
        self.log_likelihood_ratio = min(evidence, _DECISIVE_LOG_LIKELIHOOD_RATIO)  # so that a recovery is seen soon
        is_lower = evidence >= _DECISIVE_LOG_LIKELIHOOD_RATIO and self.tested_block_count >= _MIN_DECISION_BLOCKS
        has_timed_out = self.is_undecided and self.tested_block_count >= _MAX_TEST_BLOCKS
        if is_lower and self.is_undecided:
            self.boundaries = [*self.boundaries, self.start_second]
        elif evidence <= -_DECISIVE_LOG_LIKELIHOOD_RATIO or has_timed_out:  # the symptom is the new normal
            self.end_test(end_second, self.tested)


def count_covering_partitions(clicks: RecordBatch) -> float:
    """Return the number of partitions that cover at least a quarter of `clicks` at once. They are in time order.

    A partition, which `source` identifies, covers the seconds from its first click to its last. Files that succeed
    each other therefore count as one.

    >>> count_covering_partitions(RecordBatch(second=np.arange(6), source=np.array([7, 7, 7, 8, 8, 8])))
    1.0
    >>> count_covering_partitions(RecordBatch(second=np.arange(6), source=np.array([7, 8, 7, 8, 7, 8])))
    2.0
    """
    seconds = clicks["second"]
    _, first_rows = np.unique(clicks["source"], return_index=True)
    _, last_rows_from_end = np.unique(clicks["source"][::-1], return_index=True)
    started_counts = np.sort(seconds[first_rows]).searchsorted(seconds, "right")
    ended_counts = np.sort(seconds[::-1][last_rows_from_end]).searchsorted(seconds)
    return float(np.sort(started_counts - ended_counts)[3 * len(seconds) // 4])
