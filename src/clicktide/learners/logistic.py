"""Online logistic regression that scores each impression as it would have been served, and then learns from it."""

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array
from clicktide.core.sparse_array import SparseArray
from clicktide.labeling.examples import Examples, TrainingSegment
from clicktide.learners.logistic_kernel import apply_bias_shift, train_on_examples
from clicktide.learners.optimizers.base import Optimizer
from clicktide.learners.parameter_layout import STATE_1, UPDATE_MINUTE, WEIGHT
from clicktide.learners.parameter_table import (
    COUNTER_COUNT,
    EXAMPLE_COUNT,
    PENDING_COLUMN_COUNT,
    PENDING_COUNT,
    KernelState,
)
from clicktide.models.factorization_machine import count_parameters


class LogisticState(Struct):
    """The checkpointed state of a `LogisticRegression`: the arrays of `KernelState`, without their unused rows."""

    parameters: SparseArray = field(name="cells")
    pending_updates: Array = field(name="journal")
    counters: Array = field(name="clock")


class LogisticRegression:
    """Logistic regression over hashed features, with an optional factorization machine term.

    Args:
        optimizer: The update rule, with the number of factors.
        bits: The weight table has 2**`bits` entries.
        wait: The seconds between an impression and its first label.
        state: The state to resume from, or None for an untrained model.

    >>> from clicktide.config.optimizer import OptimizerConfig
    >>> from clicktide.core.record_batch import RecordBatch
    >>> from clicktide.learners.optimizers.base import create_optimizer
    >>> model = LogisticRegression(create_optimizer(OptimizerConfig(), term_count=1), bits=8, wait=0)
    >>> rows = RecordBatch(second=np.array([0, 60], np.uint32), fields=np.array([[7], [7]], np.uint32))
    >>> clicks = Examples.from_rows(rows, np.ones(2, bool), np.ones(2, bool))
    >>> no_corrections = Examples.from_rows(RecordBatch(), np.ones(0, bool), np.ones(0, bool))
    >>> (model.learn_many(clicks, no_corrections) > 0).tolist()  # the first impression had no model to be served by
    [False, True]
    """

    def __init__(self, optimizer: Optimizer, bits: int, wait: int, state: LogisticState | None = None) -> None:
        self._optimizer = optimizer
        self._wait = wait
        shape = (count_parameters(bits, optimizer.factor_count), STATE_1 + optimizer.STATE_SIZE)
        self._parameters = state.parameters.to_dense() if state else np.zeros(shape, np.float32)
        self._pending_updates = (
            state.pending_updates.copy() if state else np.empty((0, PENDING_COLUMN_COUNT), np.uint32)
        )
        self._counters = state.counters.copy() if state else np.zeros(COUNTER_COUNT, np.int64)

    @property
    def example_count(self) -> int:
        """The number of examples learned so far. Negatives that were not sampled do not count."""
        return int(self._counters[EXAMPLE_COUNT])

    def get_weights(self) -> Array:
        """Return a copy of the current weights, in the layout of `count_parameters`."""
        return self._parameters[:, WEIGHT].copy()

    def get_state(self) -> LogisticState:
        """Return a copy of the state, from which a new instance continues identically."""
        is_updated = self._parameters.view(np.uint32)[:, UPDATE_MINUTE] != 0
        pending_updates = self._pending_updates[: self._counters[PENDING_COUNT]].copy()
        return LogisticState(
            SparseArray.from_dense(self._parameters, is_updated), pending_updates, self._counters.copy()
        )

    def learn_segment(self, segment: TrainingSegment) -> Array:
        """Follow any change of the delay curve before `segment`, and return `learn_many` of its examples."""
        self._optimizer = self._optimizer._replace(memory_minutes=segment.memory_seconds / 60)
        if update := segment.curve_update:
            apply_bias_shift(self._optimizer, self._create_kernel_state(1), update.second, update.logit_shift)
        return self.learn_many(segment.first_examples, segment.delayed_examples)

    def learn_many(self, first_labels: Examples, delayed: Examples) -> Array:
        """Learn both sets of examples in order of time, which must not precede that of earlier calls.

        Returns:
            The logit of each row of `first_labels`, followed by those of `delayed`, from the model that was served
            `wait` before the row's second. It is NaN if there was no model yet.
        """
        updates_per_field = 1 + self._optimizer.factor_count
        max_update_count = sum(
            examples.fields.size * updates_per_field + len(examples.items) + len(examples.seconds)
            for examples in (first_labels, delayed)
        )
        state = self._create_kernel_state(max_update_count)
        served_logits = np.empty(len(first_labels.seconds) + len(delayed.seconds), np.float32)
        train_on_examples(self._optimizer, state, first_labels, delayed, self._wait, served_logits)
        return served_logits

    def _create_kernel_state(self, max_update_count: int) -> KernelState:
        """Return the arrays for a kernel that updates at most `max_update_count` weights."""
        self._reserve_pending_updates(max_update_count)
        return KernelState(
            parameters=self._parameters,
            parameter_bits=self._parameters.view(np.uint32),
            pending_updates=self._pending_updates.view(np.float32),
            pending_update_bits=self._pending_updates,
            counters=self._counters,
            factor_sums=np.zeros(self._optimizer.factor_count, np.float32),
        )

    def _reserve_pending_updates(self, additional_count: int) -> None:
        pending_count = self._counters[PENDING_COUNT]
        if pending_count + additional_count > len(self._pending_updates):
            # Only the pages that are written use memory, so the worst case can be reserved.
            resized = np.empty((2 * (pending_count + additional_count), PENDING_COLUMN_COUNT), np.uint32)
            resized[:pending_count] = self._pending_updates[:pending_count]
            self._pending_updates = resized
