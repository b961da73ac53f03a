"""The interface of everything that learns from the labeled stream."""

from typing import Protocol

from msgspec import Struct

from clicktide.labeling.labeled_batch import LabeledBatch
from clicktide.models.base import Model


class OnlineLearner(Protocol):
    """A learner whose model depends only on its labels: not on batch boundaries, the clock or restarts.

    Its constructor takes its settings and a state that `get_state` returned.
    """

    def learn_many(self, labels: LabeledBatch) -> None:
        """Learn from `labels`, which follow those of the previous call in event time."""

    def export_model(self) -> Model:
        """Return the current model. Later training does not change it."""

    def get_state(self) -> Struct:
        """Return what a checkpoint must store. It may share the learner's memory, so encode it before training on."""
