"""Replay the logs, and compare several models on the logits with which each would have served every impression."""

import dataclasses
from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec import Struct, field

from clicktide.config.objectives import CLICK, Objective
from clicktide.config.optimizer import OptimizerConfig
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import InputError
from clicktide.core.record_batch import RecordBatch
from clicktide.core.time_format import DAY, HOUR, format_duration, format_time
from clicktide.evaluation.auxiliary_models import NmfEvaluation, RankerEvaluation
from clicktide.evaluation.backtest_models import ComparedModel, OnlineBaseline, PeriodicBaseline
from clicktide.evaluation.comparison import ONLINE_MODEL_INDEX, ModelComparison, ModelResult
from clicktide.evaluation.group_calibration import GroupCalibration
from clicktide.evaluation.grouped_sums import GroupedSums, compute_row_statistics, get_loss, select_model_statistics
from clicktide.evaluation.groups import GroupEncoder
from clicktide.evaluation.replay import Replay, replay_logs
from clicktide.labeling.examples import ExampleBuilder, ExampleBuilderState, TrainingSegment
from clicktide.labeling.labeled_batch import LabeledBatch
lazy from clicktide.evaluation.batch_baselines import BASELINES, TrainingHistory

_TIME_STEP_COUNT = 48
_MIN_STEP_SECONDS = 60
_AGE_BUCKET_COUNT = 12
_DEFAULT_BATCH_INTERVALS = (DAY, 6 * HOUR, HOUR, 900, 300)  # in seconds, longest first
_MIN_INTERVALS_IN_LOGS = 1.5


@dataclass
class BacktestConfig:
    """The options of a backtest.

    Attributes:
        objective: The objective to predict.
        learner_variants: Learner settings by name. Each adds an online model.
        batch_every: The seconds between fits of the batch models. None selects a day, or less for short logs.
        batch_rows: The maximum number of training rows of a batch model. 0 omits the batch models.
        group_column: A column of the impression log by which to group the online model's sums.
        includes_auxiliary_models: Whether to evaluate the ranker and the NMF too, if the objective is the click.
    """

    objective: Objective
    learner_variants: dict[str, OptimizerConfig] = dataclasses.field(default_factory=dict)
    batch_every: int | None = None
    batch_rows: int = 500_000
    group_column: str | None = None
    includes_auxiliary_models: bool = False


class BacktestResult(Struct):
    """The result of a backtest, as `backtest --json` prints it.

    Attributes:
        impression_count: The number of impressions with a known final label.
        evaluated_count: The number of those that every model scored.
        evaluated_from: The time of the first evaluated impression.
        batch_every: The seconds between fits of the batch models.
        model_results: Each model's result. The online model is first.
        by_age: For the model published every `batch_every`, pairs of the seconds since publication and the percentage
            by which its loss exceeds the online model's.
    """

    impression_count: int = field(name="impressions")
    evaluated_count: int = field(name="judged")
    evaluated_from: str = field(name="judged_from")
    batch_every: int = field(name="batch_every")
    model_results: list[ModelResult] = field(name="standings")
    by_age: list[tuple[float, float]] = field(name="by_age")


class Backtest:
    """Scores each impression with every model, and evaluates the scores when its window closes.

    Args:
        pipeline: The pipeline whose features and learner settings are used.
        time_range: The range [start, end) of seconds that the impressions cover.
        config: The options.

    Attributes:
        models: The compared models: online, then stale, then batch. A model's index here is its index in the sums.
        sums_by_step: The sums for each `step_seconds` since `start_second`.
        sums_by_group: The online model's sums for each hash of `config.group_column`.
        group_calibration: With a `group_column`, after `run`, each group's served predictions and all of its clicks.
        ranker: The evaluation of the ranker, or None.
        nmf: The evaluation of the NMF, or None.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> backtest = Backtest(pipeline, (0, 7 * DAY), BacktestConfig(pipeline.get_objective(CLICK)))
    >>> [model.kind for model in backtest.models]
    ['online', 'stale', 'stale', 'batch', 'batch']
    """

    def __init__(self, pipeline: PipelineConfig, time_range: tuple[int, int], config: BacktestConfig) -> None:
        self.config = config
        self._plan_schedule(time_range)
        self._create_models(pipeline)
        self._create_auxiliary_evaluations(pipeline)
        self._create_accumulators()

    def _plan_schedule(self, time_range: tuple[int, int]) -> None:
        self.start_second, self.end_second = time_range
        duration = self.end_second - self.start_second
        window = self.config.objective.join.window
        self.batch_interval = self.config.batch_every or _choose_batch_interval(duration, window)
        self.step_seconds = max(duration // _TIME_STEP_COUNT, _MIN_STEP_SECONDS)
        self._schedule_start = self.start_second // 60 * 60  # publication intervals are counted from this minute
        self._next_step_second = self.start_second + self.step_seconds

    def _create_models(self, pipeline: PipelineConfig) -> None:
        join = self.config.objective.join
        self._example_builder = ExampleBuilder(join, ExampleBuilderState())
        self._online = OnlineBaseline(pipeline.learner, pipeline.features, join)
        self.models = [ComparedModel("online", "online", self._online)]
        for name, optimizer_config in self.config.learner_variants.items():
            variant = OnlineBaseline(optimizer_config, pipeline.features, join)
            self.models.append(ComparedModel(f"online, {name}", "online", variant))

        self.models += self._create_stale_models(self._online)
        self._stalest_model_index = len(self.models) - 1

        self._history: TrainingHistory | None = None
        if self.config.batch_rows:
            self._history = TrainingHistory(pipeline.features.bits, self.config.batch_rows)
            self.models += self._create_batch_models(self._history)

    def _create_stale_models(self, online: OnlineBaseline) -> list[ComparedModel]:
        # Keyed by text, so that an interval that is formatted as one hour replaces the hourly model.
        intervals = {
            format_duration(seconds): seconds for seconds in (min(HOUR, self.batch_interval), self.batch_interval)
        }
        models = []
        for interval_text, interval_seconds in intervals.items():
            scorer = PeriodicBaseline(interval_seconds, self._schedule_start, lambda _: online.export_model())
            models.append(ComparedModel(f"published every {interval_text}", "stale", scorer))
        return models

    def _create_batch_models(self, history: TrainingHistory) -> list[ComparedModel]:
        models = []
        for name in BASELINES:
            scorer = PeriodicBaseline(self.batch_interval, self._schedule_start, partial(history.fit_model, name))
            models.append(ComparedModel(f"batch {name}, every {format_duration(self.batch_interval)}", "batch", scorer))
        return models

    def _create_auxiliary_evaluations(self, pipeline: PipelineConfig) -> None:
        is_enabled = self.config.includes_auxiliary_models and self.config.objective.name == CLICK
        self.ranker = RankerEvaluation(pipeline.ranker, pipeline.features) if is_enabled and pipeline.ranker else None
        self.nmf = NmfEvaluation(pipeline.nmf) if is_enabled and pipeline.nmf else None

    def _create_accumulators(self) -> None:
        model_kinds = {model.name: model.kind for model in self.models}
        self._comparison = ModelComparison(model_kinds, self._schedule_start + self.batch_interval, self.end_second)
        self.sums_by_step = GroupedSums()
        self.sums_by_group = GroupedSums()
        self.group_calibration: GroupCalibration | None = None
        self._sums_by_age = GroupedSums()
        self._pending_scores: deque[RecordBatch] = deque()  # of the impressions whose windows are open
        self._impression_count = 0
        self._first_evaluated_second = 0

    def run(self, replay: Replay) -> None:
        """Train, score and evaluate all models on the logs of `replay`."""
        if self.config.group_column:
            self.group_calibration = GroupCalibration(replay, self.config.objective)
        for labels in replay.iter_labels(final_labels=True):
            self._process_labels(labels[self.config.objective.name])
        if self.nmf:
            self.nmf.record_error(self.end_second)

    def get_result(self) -> BacktestResult:
        """Return the result after `run`. Raise `InputError` if the logs have too few clicks for a comparison."""
        model_results = self._comparison.compute_results()
        if not model_results:
            raise InputError(
                f"The logs span {format_duration(self.end_second - self.start_second)} and have too few clicks to "
                f"compare models that are retrained every {format_duration(self.batch_interval)}. "
                "Use longer logs or a different --batch-every."
            )
        sums = self._sums_by_age.to_frame()
        age_seconds = (sums["key"] + 0.5) * self.batch_interval / _AGE_BUCKET_COUNT
        excess_percent = 100 * (get_loss(sums, self._stalest_model_index) / get_loss(sums, ONLINE_MODEL_INDEX) - 1)
        return BacktestResult(
            impression_count=self._impression_count,
            evaluated_count=self._comparison.evaluated_count,
            evaluated_from=format_time(self._first_evaluated_second),
            batch_every=self.batch_interval,
            model_results=model_results,
            by_age=list(zip(age_seconds, excess_percent, strict=True)),
        )

    def _process_labels(self, labels: LabeledBatch) -> None:
        """Process `labels` in segments that end at each publication and at each time step."""
        periodic_scorers = [model.scorer for model in self.models if isinstance(model.scorer, PeriodicBaseline)]
        while len(labels):
            for scorer in periodic_scorers:
                scorer.publish_if_due(labels.first_second, self.end_second - 1)
            if labels.first_second >= self._next_step_second:
                self._start_step(labels.first_second)
            next_publish_time = min(scorer.next_publish_time for scorer in periodic_scorers)
            segment, labels = labels.split(min(self._next_step_second, next_publish_time))
            self._example_builder.train_on_labels(segment, self._score_impressions)
            if self.nmf:
                self.nmf.learner.learn_many(segment)
            self._close_windows(segment)

    def _start_step(self, second: int) -> None:
        self._next_step_second = second + self.step_seconds - (second - self.start_second) % self.step_seconds
        if self.ranker:
            self.ranker.snapshot_model()
        if self.nmf and second < self.end_second:
            self.nmf.record_error(second)

    def _score_impressions(self, segment: TrainingSegment) -> Array:
        logits = np.column_stack([model.scorer.score_segment(segment) for model in self.models])
        served_seconds = segment.labels.first_labels["impression_second"].astype(np.int64)
        self._pending_scores.append(RecordBatch(served_second=served_seconds, logits=logits))
        if self.group_calibration:
            self.group_calibration.add_segment(segment, logits[:, ONLINE_MODEL_INDEX])
        return self._online.latest_logits

    def _close_windows(self, labels: LabeledBatch) -> None:
        # Windows close in the order in which their impressions were scored.
        closed = labels.closed_windows
        scores = _pop_rows(self._pending_scores, len(closed))
        rows = closed.drop("is_known").assign(**scores.columns).filter(closed["is_known"])
        if self._history:
            self._history.add(rows)
        if not len(rows):
            return
        self._impression_count += len(rows)
        online_logits = rows["logits"][:, ONLINE_MODEL_INDEX]
        if self.ranker:
            self.ranker.add(rows.assign(logit=online_logits).drop("logits"), labels.watermark)
        scored_rows = rows.filter(~np.isnan(online_logits))
        if len(scored_rows):
            self._accumulate_metrics(scored_rows)

    def _accumulate_metrics(self, rows: RecordBatch) -> None:
        seconds = rows["served_second"]
        logits = rows["logits"]
        clicked = (rows["clicked"] != 0).view(np.uint8)
        statistics = compute_row_statistics(logits, clicked)
        self.sums_by_step.add((seconds - self.start_second) // self.step_seconds, statistics)
        if self.config.group_column:
            self.sums_by_group.add(rows["group"], select_model_statistics(statistics, ONLINE_MODEL_INDEX))

        is_scored_by_all = ~np.isnan(logits).any(axis=1)
        evaluated_seconds = seconds[is_scored_by_all]
        self._comparison.add(evaluated_seconds, logits[is_scored_by_all], clicked[is_scored_by_all])
        age_seconds = (evaluated_seconds - self._schedule_start) % self.batch_interval
        age_buckets = age_seconds * _AGE_BUCKET_COUNT // self.batch_interval
        self._sums_by_age.add(age_buckets, statistics.filter(is_scored_by_all))
        if len(evaluated_seconds) and not self._first_evaluated_second:
            self._first_evaluated_second = int(evaluated_seconds[0])


def run_backtest(pipeline: PipelineConfig, config: BacktestConfig) -> tuple[Backtest, dict[int, str]]:
    """Run a backtest with the options `config` on the logs of `pipeline`. It raises the errors of `replay_logs`.

    Returns:
        The finished backtest, and the display name of each key of its `sums_by_group`.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> backtest, _ = run_backtest(pipeline, BacktestConfig(pipeline.get_objective(CLICK), batch_rows=0))
    >>> [result.model for result in backtest.get_result().model_results]
    ['online', 'published every 15m']
    """
    encoder = GroupEncoder(pipeline, config.group_column)

    def evaluate_models(replay: Replay) -> Backtest:
        backtest = Backtest(replay.pipeline, replay.get_time_range(), config)
        backtest.run(replay)
        return backtest

    return replay_logs(pipeline, evaluate_models, encoder, [config.objective]), encoder.group_names


def _choose_batch_interval(duration: int, window: int) -> int:
    """Return the longest default interval that leaves time to evaluate a fit in `duration`, or else the shortest."""
    for interval in _DEFAULT_BATCH_INTERVALS:
        if duration >= _MIN_INTERVALS_IN_LOGS * interval + window:
            return interval
    return _DEFAULT_BATCH_INTERVALS[-1]


def _pop_rows(queue: deque[RecordBatch], row_count: int) -> RecordBatch:
    """Remove the first `row_count` rows from the batches in `queue`, and return them."""
    batches = []
    while row_count:
        batch = queue.popleft()
        if len(batch) > row_count:
            queue.appendleft(batch.slice(row_count, len(batch)))
            batch = batch.slice(0, row_count)
        batches.append(batch)
        row_count -= len(batch)
    return RecordBatch.concat(batches)
