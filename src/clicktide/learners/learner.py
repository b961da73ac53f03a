"""The Learner stage: label the join's output, and train every model of the pipeline on it."""

from collections.abc import Mapping
from functools import partial

from msgspec import Struct, field

from clicktide.config.objectives import CLICK
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.stream_batch import StreamBatch
from clicktide.core.threads import run_ordered
from clicktide.core.watermarks import ResumePoint
from clicktide.labeling.labeler import Labeler
from clicktide.labeling.outages import Outage, OutageState
from clicktide.learners.base import OnlineLearner
from clicktide.learners.nmf.state import NmfState
from clicktide.learners.objective import ObjectiveLearner, ObjectiveState
from clicktide.learners.ranking.state import RankerState
lazy from clicktide.learners.nmf.online import OnlineNmf
lazy from clicktide.learners.ranking.online import OnlineRanker


class LearnerState(Struct, kw_only=True):
    """The checkpointed state of a `Learner`. The defaults are those of an untrained one.

    Attributes:
        outages: The labeling state of each objective.
        objectives: The training state of each objective.
        ranker: The ranker's state.
        nmf: The NMF's state.
        excluded_ranges: Ranges [start, end) of seconds that operators excluded from training.
    """

    outages: dict[str, OutageState] = field(name="outages", default_factory=dict)
    objectives: dict[str, ObjectiveState] = field(name="objectives", default_factory=dict)
    ranker: RankerState = field(name="ranker", default_factory=RankerState)
    nmf: NmfState = field(name="nmf", default_factory=NmfState)
    excluded_ranges: list[tuple[int, int]] = field(name="excluded", default_factory=list)

    @property
    def resume_point(self) -> ResumePoint:
        """How far the objectives had been labeled."""
        return ResumePoint.from_watermarks([outages.label_watermark for outages in self.outages.values()] or [0])


class Learner:
    """Applies whole seconds of the join's output, in order. Each objective advances as far as its labels are decided.

    Args:
        pipeline: The pipeline's settings.
        state: The state to resume from.
        feedback_starts: The `feedback_start` of `Labeler`, by log name. It is 0 for a log without an entry.

    Attributes:
        objectives: The learner of each objective, the click's first.
        ranker: The ranker, if the pipeline has one. It learns from clicks.
        nmf: The NMF, if the pipeline has one. It learns from clicks.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.training.checkpoint import load_checkpoint
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> learner = Learner(pipeline, load_checkpoint(Path("state/checkpoint"), pipeline).learner)
    >>> list(learner.objectives)
    ['click', 'buy', 'like', 'watch']
    >>> learner.example_count > 0
    True
    >>> Learner(pipeline, learner.get_state()).resume_point == learner.resume_point
    True
    """

    def __init__(
        self, pipeline: PipelineConfig, state: LearnerState, feedback_starts: Mapping[str, int] | None = None
    ) -> None:
        self._excluded_ranges = state.excluded_ranges
        self._labelers: dict[str, Labeler] = {}
        self.objectives: dict[str, ObjectiveLearner] = {}
        for objective in pipeline.resolved_objectives:
            name = objective.name
            feedback_start = (feedback_starts or {}).get(objective.log_name, 0)
            self._labelers[name] = Labeler(objective, state.outages.get(name), state.excluded_ranges, feedback_start)
            objective_state = state.objectives.get(name) or ObjectiveState()
            self.objectives[name] = ObjectiveLearner(objective, pipeline.features, pipeline.learner, objective_state)
        self.ranker = OnlineRanker(pipeline.ranker, pipeline.features, state.ranker) if pipeline.ranker else None
        self.nmf = OnlineNmf(pipeline.nmf, state.nmf) if pipeline.nmf else None
        self._learners: dict[str, list[OnlineLearner]] = {name: [learner] for name, learner in self.objectives.items()}
        self._learners[CLICK] += [learner for learner in (self.ranker, self.nmf) if learner]

    @property
    def resume_point(self) -> ResumePoint:
        """How far the objectives have been labeled."""
        return ResumePoint.from_watermarks([labeler.outages.label_watermark for labeler in self._labelers.values()])

    @property
    def watermark(self) -> int:
        """The label watermark of the objective that has advanced furthest."""
        return self.resume_point.max_watermark

    @property
    def example_count(self) -> int:
        """The number of examples that the click model has learned."""
        return self.objectives[CLICK].example_count

    def is_testing_for_outage(self, objective_name: str) -> bool:
        """Return whether the objective `objective_name` waits for a test of a partial outage to be decided."""
        return self._labelers[objective_name].outages.partial.is_undecided

    def get_open_outage(self, objective_name: str) -> Outage | None:
        """Return the outage of the objective `objective_name` that has not ended, or None."""
        return self._labelers[objective_name].outages.get_open_outage()

    def apply(self, joined: StreamBatch) -> None:
        """Label and learn the join's next output, each objective on its own thread. Repeated seconds are skipped."""
        tasks = [partial(self._train_objective, name, joined) for name in self.objectives]
        if len(tasks) > 1 and len(joined):
            list(run_ordered(tasks))
        else:
            for task in tasks:
                task()

    def get_state(self) -> LearnerState:
        """Return what a checkpoint must store. It shares memory with the learner, so encode it before training on."""
        if not self.watermark:  # avoids a scan of the empty parameter tables
            return LearnerState(excluded_ranges=self._excluded_ranges)
        return LearnerState(
            outages={name: labeler.outages for name, labeler in self._labelers.items()},
            objectives={name: learner.get_state() for name, learner in self.objectives.items()},
            ranker=self.ranker.get_state() if self.ranker else RankerState(),
            nmf=self.nmf.get_state() if self.nmf else NmfState(),
            excluded_ranges=self._excluded_ranges,
        )

    def _train_objective(self, name: str, joined: StreamBatch) -> None:
        labels = self._labelers[name].label(joined)
        for learner in self._learners[name]:
            learner.learn_many(labels)
