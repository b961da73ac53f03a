"""The checkpointed state of the online ranker. It is separate so that a job without a ranker loads no ranking code."""

from msgspec import Struct, field

from clicktide.core.record_batch import RecordBatch
from clicktide.core.sparse_array import SparseArray


class TreeRefitState(Struct):
    """The checkpointed state of a `TreeRefitter`. The defaults are those of an untrained one.

    Attributes:
        recent_rows: The buffered training rows, in batches with the columns of `TreeRefitter.add_rows`.
        new_row_count: The number of rows that were added since the last refit started.
        next_refit_second: The event time at which the running refit takes effect, and the next may start.
        refit_rows: The training rows of the running refit, so that a restart fits the same trees again.
        trees: The trees that are in effect, in LightGBM's text format.
    """

    recent_rows: list[RecordBatch] = field(name="recent", default_factory=list)
    new_row_count: int = field(name="new_rows", default=0)
    next_refit_second: int = field(name="due", default=0)
    refit_rows: RecordBatch = field(name="under_way", default_factory=RecordBatch)
    trees: str | None = field(name="trees", default=None)


class RankerState(Struct):
    """The checkpointed state of an `OnlineRanker`. The defaults are those of an untrained one.

    Attributes:
        parameters: The linear ranker's parameter table.
        pending_rows: The rows of slates that are not yet complete.
        refits: The state of the tree refits.
    """

    parameters: SparseArray | None = field(name="cells", default=None)
    pending_rows: RecordBatch = field(name="waiting", default_factory=RecordBatch)
    refits: TreeRefitState = field(name="refits", default_factory=TreeRefitState)
