"""The LogJoin stage: one shard of the join for all objectives, and the partitioning of rows among shards."""

from collections.abc import Hashable, Iterable, Sequence

from clicktide.config.objectives import CLICK, Objective
from clicktide.config.sources import IMPRESSIONS
from clicktide.core.record_batch import EventKind, RecordBatch
from clicktide.core.stream_batch import StreamBatch
from clicktide.core.watermarks import WatermarkAligner
from clicktide.join.objective_join import ObjectiveJoin

_CLICK_ONLY_COLUMNS = ("request", "position", "user", "item", "item_name", "id")


def partition_by_shard(batch: StreamBatch, shard_count: int) -> list[StreamBatch]:
    """Split `batch` into `shard_count` batches with its watermark. Each shard gets one range of the ID hash.

    >>> import numpy as np
    >>> batch = StreamBatch(60, {"clicks": RecordBatch(key=np.array([1, 2, 2**63], np.uint64))})
    >>> [len(shard_batch) for shard_batch in partition_by_shard(batch, 2)]
    [2, 1]
    """
    if shard_count == 1:
        return [batch]
    row_shards = {name: ((rows["key"] >> 32) * shard_count) >> 32 for name, rows in batch.tables.items()}
    shard_batches = []
    for shard in range(shard_count):
        tables = {name: rows.filter(row_shards[name] == shard) for name, rows in batch.tables.items()}
        shard_batches.append(StreamBatch(batch.watermark, tables))
    return shard_batches


def select_objective_tables(objective_name: str, joined: StreamBatch) -> StreamBatch:
    """Return the tables that are named `objective_name`/TABLE in the join's output `joined`, each as TABLE."""
    prefix = f"{objective_name}/"
    tables = {name.removeprefix(prefix): rows for name, rows in joined.tables.items() if name.startswith(prefix)}
    return StreamBatch(joined.watermark, tables)


class LogJoin:
    """One shard of the join. It has an `ObjectiveJoin` for each objective.

    Args:
        objectives: The objectives, in the order that their logs' `EventEncoder`s have.
        senders: An ID for each reader that sends batches to this shard.
        final_labels: The names of the objectives whose impressions are emitted again when their windows close.

    Attributes:
        aligner: The input buffer. Put each sender's batches into it.

    >>> import numpy as np
    >>> from clicktide.config.join import JoinConfig
    >>> from clicktide.join.objective_join import FIRST_LABELS
    >>> join = LogJoin([Objective(CLICK, "clicks", {}, JoinConfig(window=600, wait=60))], [IMPRESSIONS, "clicks"])
    >>> impressions = RecordBatch(second=np.uint32([100]), milli=np.uint16([0]), key=np.uint64([42]))
    >>> join.aligner.add_batch(IMPRESSIONS, StreamBatch(200, {IMPRESSIONS: impressions}))
    >>> join.aligner.add_batch("clicks", StreamBatch(200))
    >>> labels = select_objective_tables(CLICK, join.join_ready_rows())[FIRST_LABELS]
    >>> labels["second"].tolist(), labels["clicked"].tolist()
    ([160], [0])
    """

    def __init__(
        self, objectives: Sequence[Objective], senders: Iterable[Hashable], final_labels: Sequence[str] = ()
    ) -> None:
        self.aligner = WatermarkAligner(senders)
        self._objectives = objectives
        self._joins = [ObjectiveJoin(objective, objective.name in final_labels) for objective in objectives]
        self._output_watermark = 0

    def join_ready_rows(self) -> StreamBatch:
        """Join the seconds that all senders have now delivered, and return tables that are named OBJECTIVE/TABLE."""
        batch = self.aligner.pop_complete_rows()
        start_second = self._output_watermark
        if batch.watermark <= start_second:
            return StreamBatch(start_second)
        self._output_watermark = batch.watermark
        tables: dict[str, RecordBatch] = {}
        for objective, join in zip(self._objectives, self._joins, strict=True):
            impressions = batch[IMPRESSIONS]
            if objective.name != CLICK:
                impressions = impressions.drop(*_CLICK_ONLY_COLUMNS)
            feedback = self._select_feedback(objective, batch[objective.log_name])
            joined = join.join_rows(impressions, feedback, start_second, batch.watermark)
            tables |= {f"{objective.name}/{name}": rows for name, rows in joined.items()}
        return StreamBatch(batch.watermark, tables)

    def _select_feedback(self, objective: Objective, log_rows: RecordBatch) -> RecordBatch:
        """Return the events of `objective` in `log_rows`, and the control rows, which apply to all objectives."""
        names_in_log = [other.name for other in self._objectives if other.log_name == objective.log_name]
        index = names_in_log.index(objective.name)
        if objective.amount and len(log_rows):
            log_rows = log_rows.assign(amount=log_rows["amounts"][:, index])
        is_event = log_rows["objectives"] >> index & 1 == 1
        is_control_row = log_rows["kind"] != EventKind.ROW
        return log_rows.drop("objectives", "amounts").filter(is_event | is_control_row)
