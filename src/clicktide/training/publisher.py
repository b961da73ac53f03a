"""Export the Learner's models periodically, validate them with the gate, and write them to the model directory."""

import logging
import time
from pathlib import Path

from msgspec import structs

from clicktide.config.objectives import CLICK
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import ClicktideError
from clicktide.core.time_format import DAY, format_time
from clicktide.learners.learner import Learner
from clicktide.metrics.types import Ledger
from clicktide.models.bundle import ModelBundle
from clicktide.registry.loader import LoadedVersion, load_serving_version
from clicktide.registry.manifest import Manifest
from clicktide.registry.metadata import ModelMetadata, ObjectiveMetadata
from clicktide.registry.model_file import LogLayout, ModelFile
from clicktide.registry.model_registry import ModelRegistry
from clicktide.training.gate import ValidationInput, validate_model

_MIN_PUBLISH_INTERVAL_SECONDS = 0.5  # a replay passes many `publish.every` intervals of event time in a moment
_WARNING_INTERVAL_SECONDS = 55
_logger = logging.getLogger(__name__)


class Publisher:
    """Publishes the models of `learner` as snapshots and deltas, in the model directory of `pipeline`.

    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.training.checkpoint import load_checkpoint
    >>> from clicktide.training.state_directory import StateDirectory
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> checkpoint = load_checkpoint(StateDirectory.from_pipeline(pipeline).checkpoint, pipeline)
    >>> learner = Learner(pipeline, checkpoint.learner)
    >>> metadata = Publisher(pipeline, learner).publish_version({name: {} for name in learner.objectives})
    >>> metadata.version, metadata.rejection_reason
    (9, None)
    """

    def __init__(self, pipeline: PipelineConfig, learner: Learner) -> None:
        self._pipeline = pipeline
        self._learner = learner
        self._registry = ModelRegistry(Path(pipeline.models))
        self._last_publish_time = time.monotonic()
        self._published_example_count = learner.example_count
        self._published_watermark = learner.watermark
        self._last_warning_time: float | None = None  # None unless the last version was rejected
        self._last_written_version: LoadedVersion | None = None
        self._served_version: LoadedVersion | None = None

    def is_due(self, is_live: bool) -> bool:
        """Return whether there are new examples and `publish.every` has passed.

        The interval is measured by the wall clock and, if `is_live` (the job keeps up with its logs), also by event
        time.
        """
        if self._learner.example_count <= self._published_example_count:
            return False
        interval = self._pipeline.publish.every
        elapsed_seconds = time.monotonic() - self._last_publish_time
        if elapsed_seconds >= interval:
            return True
        is_new_interval = self._learner.watermark // interval > self._published_watermark // interval
        return is_live and is_new_interval and elapsed_seconds >= _MIN_PUBLISH_INTERVAL_SECONDS

    def publish_version(self, ledgers: dict[str, Ledger], is_final: bool = False) -> ModelMetadata:
        """Write the current models as a new version. One that fails the gate is written with its rejection reason.

        Args:
            ledgers: The ledger of each objective, by name.
            is_final: Whether the logs have been learned to their end.

        Returns:
            The version's metadata. It is also returned when nothing is written, because no example has been learned
            or the newest version is identical.

        Raises:
            StorageError: The model directory cannot be read or written.
        """
        manifest = self._registry.load_manifest()
        delta_base = self._select_delta_base()
        bundle = self._export_bundle(delta_base, is_final)
        metadata = self._build_metadata(bundle, ledgers, is_final)
        self._reset_schedule()
        if self._is_already_published(metadata, manifest):
            return manifest.versions[0].metadata
        if self._learner.example_count:
            metadata.rejection_reason = self._run_gate(bundle, metadata, manifest)
            self._write_version(bundle, metadata, delta_base)
            self._log_gate_result(metadata, manifest)
        return metadata

    def _select_delta_base(self) -> LoadedVersion | None:
        """Return the version on which the next delta is based, or None if the next version must be a snapshot."""
        version = self._last_written_version
        if version is None or len(version.file_names) >= self._pipeline.publish.snapshot_every:
            return None
        return version if self._registry.verify_files(version.file_names) else None

    def _export_bundle(self, delta_base: LoadedVersion | None, is_final: bool) -> ModelBundle:
        learner = self._learner
        nmf = delta_base.bundle.nmf if delta_base else None
        if learner.nmf and (is_final or not delta_base):  # the user factors are too large to include in every delta
            nmf = learner.nmf.export_model()
        models = {name: objective_learner.export_model() for name, objective_learner in learner.objectives.items()}
        ranker = learner.ranker.export_model() if learner.ranker else None
        return ModelBundle(models, ranker, nmf)

    def _build_metadata(self, bundle: ModelBundle, ledgers: dict[str, Ledger], is_final: bool) -> ModelMetadata:
        objectives = {
            name: ObjectiveMetadata(
                learned_until=format_time(objective_learner.learned_until),
                example_count=objective_learner.example_count,
                coverage=bundle.objectives[name].coverage,
                ledger=ledgers[name],
                metrics=objective_learner.summarize_metrics(),
            )
            for name, objective_learner in self._learner.objectives.items()
        }
        click_metadata = objectives.pop(CLICK)
        click_learner = self._learner.objectives[CLICK]
        is_provisional = click_learner.coverage_estimator.is_provisional(click_learner.learned_until)
        return ModelMetadata(
            **structs.asdict(click_metadata),
            digest=bundle.compute_digest(),
            is_final=is_final,
            published=format_time(time.time()),
            is_coverage_provisional=is_provisional,
            objectives=objectives,
        )

    def _reset_schedule(self) -> None:
        self._last_publish_time = time.monotonic()
        self._published_example_count = self._learner.example_count
        self._published_watermark = self._learner.watermark

    def _is_already_published(self, metadata: ModelMetadata, manifest: Manifest) -> bool:
        """Return whether the newest version of `manifest` matches `metadata`, passed the gate, and has valid files."""
        if not manifest.versions:
            return False
        newest = manifest.versions[0]
        return (
            newest.metadata.digest == metadata.digest
            and newest.metadata.is_final == metadata.is_final
            and newest.metadata.ledger == metadata.ledger
            and newest.metadata.rejection_reason is None
            and self._registry.verify_files(newest.file_names)
        )

    def _run_gate(self, bundle: ModelBundle, metadata: ModelMetadata, manifest: Manifest) -> str | None:
        served_version = self._load_served_version(manifest) if self._pipeline.publish.gate else None
        return validate_model(bundle, metadata, served_version, self._collect_validation_inputs())

    def _load_served_version(self, manifest: Manifest) -> LoadedVersion | None:
        """Return the version that hosts serve, or None if there is none that the gate can evaluate.

        It cannot evaluate a version with other features, because the validation sample is hashed for this pipeline's.
        """
        cached_version = self._served_version
        if self._last_written_version and self._last_written_version.metadata.version == manifest.get_serving_number():
            cached_version = self._last_written_version
        try:
            self._served_version, _ = load_serving_version(self._registry, manifest, cached_version)
        except ClicktideError:
            return None
        return self._served_version if self._served_version.features == self._pipeline.features else None

    def _collect_validation_inputs(self) -> dict[str, ValidationInput]:
        inputs = {}
        for name, learner in self._learner.objectives.items():
            estimator = learner.coverage_estimator
            is_young = estimator.get_age(learner.learned_until) < learner.objective.join.window + DAY
            inputs[name] = ValidationInput(
                learner.validation_sample,
                estimator.correction,
                learner.tail_fraction,
                is_warming_up=is_young and name != CLICK,
            )
        return inputs

    def _write_version(self, bundle: ModelBundle, metadata: ModelMetadata, delta_base: LoadedVersion | None) -> None:
        """Write `bundle` as a delta from `delta_base`, or as a snapshot. The registry sets `metadata.version`."""
        if delta_base:
            model_file = ModelFile.from_bundle(metadata, bundle, delta_base.file_names, delta_base.bundle)
        else:
            model_file = ModelFile.from_bundle(metadata, bundle)
        source = self._pipeline.impressions
        model_file.features = self._pipeline.features
        model_file.layout = LogLayout(source.columns, source.separator, source.encoding, source.decimal)
        file_names = self._registry.publish_version(model_file, self._pipeline.publish.keep)
        self._last_written_version = LoadedVersion(metadata, file_names, bundle, self._pipeline.features)

    def _log_gate_result(self, metadata: ModelMetadata, manifest: Manifest) -> None:
        """Warn about once a minute while versions are rejected, and once when a version passes again."""
        if not metadata.rejection_reason:
            if self._last_warning_time is not None:
                _logger.warning("Version %d has passed the gate.", metadata.version)
            self._last_warning_time = None
            return
        now = time.monotonic()
        is_warning_due = self._last_warning_time is None or now - self._last_warning_time > _WARNING_INTERVAL_SECONDS
        if metadata.is_final or is_warning_due:
            self._last_warning_time = now
            if served := manifest.find_version(manifest.get_serving_number()):
                effect = f"Hosts keep version {served.metadata.version}, learned until {served.metadata.learned_until}."
            else:
                effect = "Hosts have no version to serve."
            _logger.warning("Version %d is held back: %s. %s", metadata.version, metadata.rejection_reason, effect)
