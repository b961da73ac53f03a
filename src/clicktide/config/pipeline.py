"""The top level of the pipeline file, and the validation that spans sections. See also docs/pipeline.md."""

from typing import Annotated

from msgspec import Meta, field, structs

from clicktide.config.base import ConfigSection
from clicktide.config.duration import Seconds
from clicktide.config.features import FeatureConfig
from clicktide.config.join import JoinConfig
from clicktide.config.models import NmfConfig, RankerConfig
from clicktide.config.objectives import CLICK, MAX_OBJECTIVES, Objective, ObjectiveConfig, ObjectiveName
from clicktide.config.optimizer import OPTIMIZERS, OptimizerConfig
from clicktide.config.sources import CLICKS, IMPRESSIONS, SourceConfig
from clicktide.core.errors import ConfigError, require_objectives
from clicktide.core.time_format import MINUTE

_RESERVED_OBJECTIVE_NAMES = (CLICK, CLICKS, IMPRESSIONS)
_EVENT_COLUMN = "event"  # by default, it tells the objectives in the click log apart

type TaskCount = Annotated[int, Meta(ge=1, le=256)]


class PublishConfig(ConfigSection):
    """The `publish` section: how often model versions and checkpoints are written.

    Attributes:
        every: The interval between versions. Default: 60s.
        keep: The number of versions to retain, at least 2. Default: 10.
        snapshot_every: One version in this many is a full snapshot, and the others are deltas. Default: 10.
        gate: Whether each version is compared with the one in service before hosts may serve it. Default: true.
        checkpoint_every: The wall-clock interval between checkpoints. Default: 60s.

    Raises:
        ValueError: `every` is 0.
    """

    every: Seconds = Seconds(MINUTE)
    keep: Annotated[int, Meta(ge=2)] = 10
    snapshot_every: Annotated[int, Meta(ge=1, le=1000)] = 10
    gate: bool = True
    checkpoint_every: Seconds = Seconds(MINUTE)

    def __post_init__(self) -> None:
        if self.every < 1:
            raise ValueError(f"`every` is {self.every}s, and must be at least 1s")


class StormConfig(ConfigSection):
    """The `storm` section: the parallelism of the topology.

    Attributes:
        impression_spouts: The number of tasks that divide the impression log's partitions or files. Default: 1.
        click_spouts: The same for the click log and the objectives' separate logs. Default: 1.
        shards: The number of LogJoin tasks that divide the window. Default: 2.
    """

    impression_spouts: TaskCount = 1
    click_spouts: TaskCount = 1
    shards: TaskCount = 2


class PipelineConfig(ConfigSection):
    """A pipeline file, which describes one job.

    Attributes:
        impressions: The impression log. Required.
        clicks: The click log. Required.
        features: The features of the models. Required.
        models: The model directory, to which versions are published. Required.
        state: The state directory, for checkpoints and rejected rows. Default, which `load_pipeline` fills in: a
            sibling of the model directory, `state` if that is named `models` and otherwise `NAME-state`.
        join: The click's join settings. Default: those of `JoinConfig`.
        learner: The optimizer. Default: that of `OptimizerConfig`.
        publish: The schedule of versions and checkpoints. Default: that of `PublishConfig`.
        objectives: Up to 15 other events or amounts to predict, sorted by name. Default: none.
        ranker: Enables learning to rank. Default: no ranker.
        nmf: Enables matrix factorization. Default: no factorization.
        storm: The numbers of Storm tasks. Default: those of `StormConfig`.
        follow: Whether to keep reading as the logs grow. Default: true if any log uses Kafka.
        file: The path of the pipeline file, for the commands that messages suggest. `load_pipeline` sets it.

    Raises:
        ValueError: A log has no source, or sections contradict each other.

    >>> pipeline = PipelineConfig(
    ...     impressions=SourceConfig(path="impressions.tsv"),
    ...     clicks=SourceConfig(path="feedback.tsv"),
    ...     features=FeatureConfig(categorical=["ad"]),
    ...     models="models",
    ...     objectives={"like": ObjectiveConfig()},
    ... )
    >>> [(objective.name, objective.where) for objective in pipeline.resolved_objectives]
    [('click', {'event': 'click'}), ('like', {'event': 'like'})]
    """

    impressions: SourceConfig
    clicks: SourceConfig
    features: FeatureConfig
    models: str
    state: str = ""
    join: JoinConfig = field(default_factory=JoinConfig)
    learner: OptimizerConfig = field(default_factory=OptimizerConfig)
    publish: PublishConfig = field(default_factory=PublishConfig)
    objectives: Annotated[dict[ObjectiveName, ObjectiveConfig], Meta(max_length=MAX_OBJECTIVES - 1)] = {}
    ranker: RankerConfig | None = None
    nmf: NmfConfig | None = None
    storm: StormConfig = field(default_factory=StormConfig)
    follow: bool | None = None
    file: str = "PIPELINE"

    def __post_init__(self) -> None:
        self.objectives = dict(sorted(self.objectives.items()))
        self._validate_objectives()
        self._apply_default_event_filters()
        self._validate_sources()
        self._validate_factors()
        self._validate_ranker()
        if self.follow is None:
            self.follow = any(self.get_source(name).kafka for name in self.log_names)

    @property
    def impression_columns(self) -> list[str]:
        """The sorted names of the impression log's columns that the features, the ranker and the NMF use."""
        model_columns: list[str | None] = []
        if self.ranker:
            model_columns += [self.ranker.request, self.ranker.position]
        if self.nmf:
            model_columns += [self.nmf.user, self.nmf.item]
        return sorted({*self.features.columns, *filter(None, model_columns)})

    @property
    def final_label_objectives(self) -> tuple[str, ...]:
        """The objectives for which the join must emit each impression again when its window closes, for the ranker."""
        return (CLICK,) if self.ranker else ()

    @property
    def log_names(self) -> list[str]:
        """The logs to read: impressions, clicks, and each objective that has a separate log."""
        separate_logs = [name for name, objective in self.objectives.items() if objective.has_separate_log]
        return [IMPRESSIONS, CLICKS, *separate_logs]

    @property
    def resolved_objectives(self) -> list[Objective]:
        """All objectives with their defaults applied: the click, and then the others by name."""
        click = Objective(name=CLICK, log_name=CLICKS, where=self.clicks.where, join=self.join)
        return [click, *(objective.resolve_defaults(name, self.join) for name, objective in self.objectives.items())]

    def get_source(self, log_name: str) -> SourceConfig:
        """Return the section of the log or objective `log_name`. Raises `KeyError` if there is none."""
        return {IMPRESSIONS: self.impressions, CLICKS: self.clicks, **self.objectives}[log_name]

    def get_objective(self, name: str) -> Objective:
        """Return the objective `name` with its defaults applied. Raises `ConfigError` if there is none."""
        require_objectives([name], [CLICK, *self.objectives], self.file, ConfigError)
        return next(objective for objective in self.resolved_objectives if objective.name == name)

    def _validate_objectives(self) -> None:
        source_defaults = structs.asdict(SourceConfig())
        for name, objective in self.objectives.items():
            if name in _RESERVED_OBJECTIVE_NAMES:
                raise ValueError(
                    f"`objectives` cannot contain {name!r}, which is reserved. "
                    "The click is always an objective, and `clicks` configures it"
                )
            if objective.has_separate_log:
                continue
            for key, default in source_defaults.items():
                if key != "where" and getattr(objective, key) != default:
                    raise ValueError(f"`objectives.{name}` is read from the click log, so set `{key}` there")
        for name, objective in self.objectives.items():
            objective.resolve_defaults(name, self.join)  # raises if its join settings are invalid

    def _apply_default_event_filters(self) -> None:
        for name, objective in self.objectives.items():
            if objective.has_separate_log:
                continue
            if not objective.where:
                objective.where = {_EVENT_COLUMN: name}
            if _EVENT_COLUMN in objective.where:
                self.clicks.where.setdefault(_EVENT_COLUMN, CLICK)  # otherwise every event would count as a click

    def _validate_sources(self) -> None:
        for name in self.log_names:
            source = self.get_source(name)
            if not source.path and not source.kafka:
                raise ValueError(f"`{name}` needs a `path` or a `kafka` section")
            if source.kafka and source.kafka.format == "delimited" and not source.columns:
                raise ValueError(f"`{name}` needs `columns`, because delimited Kafka messages have no header")

    def _validate_factors(self) -> None:
        if self.features.factors and not self.learner.supports_factors:
            choices = " or ".join(name for name, entry in OPTIMIZERS.items() if entry.supports_factors)
            raise ValueError(f"`features.factors` needs `learner.optimizer: {choices}`, not {self.learner.optimizer!r}")

    def _validate_ranker(self) -> None:
        if not self.ranker:
            return
        position = self.ranker.position
        list_columns = set(self.features.lists)
        is_crossed_with_list = any(position in cross and list_columns & set(cross) for cross in self.features.crosses)
        if position in list_columns or is_crossed_with_list:
            raise ValueError(f"`ranker.position` ({position!r}) must not be a list column, or be crossed with one")
        try:
            self.features.exclude_column(position)
        except ValueError:
            raise ValueError(f"`ranker` needs a feature that does not use `ranker.position` ({position!r})") from None
