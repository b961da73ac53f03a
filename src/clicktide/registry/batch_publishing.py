"""Publish a ranker or an NMF that was fitted to a file.

A ranker and an NMF may be in the same registry. Neither may be published to a pipeline's registry, because the new
version would take the CTR model out of service.
"""

import time
from dataclasses import replace
from pathlib import Path

from clicktide.config.pipeline import PublishConfig
from clicktide.core.errors import ConfigError
from clicktide.core.time_format import format_time
from clicktide.models.bundle import ModelBundle
from clicktide.models.nmf import NmfModel
from clicktide.models.ranker import RankerModel
from clicktide.registry.loader import load_serving_version
from clicktide.registry.metadata import ModelMetadata
from clicktide.registry.model_file import ModelFile
from clicktide.registry.model_registry import ModelRegistry
from clicktide.storage.locks import lock_directory


def check_batch_registry(path: Path) -> None:
    """Check, from the manifest alone, that a fitted model may be published to the directory `path`.

    Raises:
        ConfigError: The version in service, or the newest one if none is servable, was published by a pipeline.
        FormatVersionError: A newer release wrote the manifest.

    >>> check_batch_registry(Path("new-models"))
    >>> check_batch_registry(Path("models"))
    Traceback (most recent call last):
    clicktide.core.errors.ConfigError: models holds a pipeline's models. Pass another directory as --models.
    """
    manifest = ModelRegistry(path).load_manifest()
    versions = manifest.list_servable_versions() or manifest.versions
    if versions and _is_from_pipeline(versions[0].metadata):
        raise _create_pipeline_registry_error(path)


def load_batch_models(path: Path) -> ModelBundle:
    """Return the models in service in the directory `path`, or an empty bundle if it has no versions.

    Raises:
        ConfigError: A pipeline published them.
        ModelNotFoundError: No version is servable.
        StorageError: No servable version can be loaded.
    """
    registry = ModelRegistry(path)
    manifest = registry.load_manifest()
    if not manifest.versions:
        return ModelBundle()
    loaded, _ = load_serving_version(registry, manifest)
    if loaded.bundle.objectives:
        raise _create_pipeline_registry_error(path)
    return loaded.bundle


def publish_batch_model(
    path: Path, example_count: int, ranker: RankerModel | None = None, nmf: NmfModel | None = None
) -> ModelMetadata:
    """Publish a new version to the directory `path`, and return its metadata.

    Args:
        path: The model directory. It is created if it does not exist.
        example_count: The number of examples that the model was fitted to.
        ranker: The new ranker, or None to keep the one in service.
        nmf: The new NMF, or None to keep the one in service.

    Raises:
        ConfigError: `path` is a pipeline's registry or a mirror.
        StorageError: `path` is locked by another process, or cannot be read or written.

    >>> import numpy as np
    >>> publish_batch_model(Path("new-models"), 100, RankerModel(np.ones(3, np.float32))).version
    1
    """
    with lock_directory(path):
        current = load_batch_models(path)
        bundle = replace(current, ranker=ranker or current.ranker, nmf=nmf or current.nmf)
        now = format_time(time.time())
        metadata = ModelMetadata(
            digest=bundle.compute_digest(), is_final=True, published=now, learned_until=now, example_count=example_count
        )
        ModelRegistry(path).publish_version(ModelFile.from_bundle(metadata, bundle), PublishConfig().keep)
    return metadata


def _is_from_pipeline(metadata: ModelMetadata) -> bool:
    """Return whether `metadata` has a ledger or metrics, neither of which `publish_batch_model` writes."""
    return bool(metadata.ledger or metadata.metrics)


def _create_pipeline_registry_error(path: Path) -> ConfigError:
    return ConfigError(f"{path} holds a pipeline's models. Pass another directory as --models.")
