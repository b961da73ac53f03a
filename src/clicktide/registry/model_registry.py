"""The local model directory that the Learner publishes to, and that an operator pins versions and sets blends in.

A model file is completely written before the manifest lists it, and is deleted only after the manifest has dropped it.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from clicktide.config.blend import Blend
from clicktide.config.objectives import CLICK
from clicktide.core.errors import (
    ClicktideError,
    ConfigError,
    CorruptFileError,
    FormatVersionError,
    ModelNotFoundError,
    require_objectives,
)
from clicktide.registry.loader import load_version, read_manifest, read_model_file
from clicktide.registry.manifest import MANIFEST_FILE_NAME, MODEL_FILE_PATTERN, Manifest, ModelVersion
from clicktide.registry.metadata import ModelMetadata
from clicktide.registry.model_file import ModelFile, ModelFileHeader
from clicktide.storage.blob_store import BlobStore
from clicktide.storage.json_format import JsonFormat
from clicktide.storage.local_store import LocalStore
from clicktide.storage.locks import acquire_file_lock
from clicktide.storage.uris import open_blob_store

# Version 1 is written without a `format` key, because readers of release 0.2.0 reject one.
BLEND_FORMAT = JsonFormat("blend", 1)
# The pin and the blend are also stored in these files, so that a corrupt manifest can be rebuilt with them.
_PIN_FILE_NAME = "pinned"
_BLEND_FILE_NAME = "blend.json"
_logger = logging.getLogger(__name__)


class _StatSignature(NamedTuple):
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


class ModelRegistry(LocalStore):
    """The registry in the directory `path`. Several processes may modify it, because each update takes a file lock.

    Every method that modifies it raises `ConfigError` if it is a mirror, and `StorageError` if it cannot be written.

    >>> registry = ModelRegistry(Path("models"))
    >>> registry.pin_version(None), registry.roll_back()
    (8, 7)
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._verified_signatures: dict[str, _StatSignature] = {}

    def load_manifest(self) -> Manifest:
        """Return the manifest. If it is missing or corrupt, rebuild it in memory from the model files, if any.

        Raises:
            FormatVersionError: A newer release wrote the manifest.
        """
        try:
            return read_manifest(self)
        except FormatVersionError:
            raise
        except ClicktideError as error:
            file_names = self._list_model_files()
            if file_names:
                _logger.warning("%s Rebuilding the list of versions from the model files.", error)
        return self._rebuild_manifest(file_names)

    def list_metadata(self) -> list[ModelMetadata]:
        """Return the metadata of each version, newest first. Raises the errors of `load_manifest`."""
        return [version.metadata for version in self.load_manifest().versions]

    def verify_files(self, file_names: list[str]) -> bool:
        """Return whether each file in `file_names` exists and has a valid checksum. Logs a warning if one does not.

        A file that the previous call verified is read again only if its inode, size, mtime or ctime has changed. So
        corruption that bypasses the file system is not detected here; a host detects it when it loads the file. Only
        the signatures of the latest `file_names` are retained.
        """
        previous_signatures = self._verified_signatures
        self._verified_signatures = {}
        for name in file_names:
            signature = self._get_stat_signature(name)  # before the read, so that a concurrent write changes it later
            if signature is None or signature != previous_signatures.get(name):
                try:
                    read_model_file(self, name, ModelFileHeader)
                except ClicktideError as error:
                    _logger.warning("%s The next version will be a full snapshot.", error)
                    return False
            if signature is not None:
                self._verified_signatures[name] = signature
        return True

    def publish_version(self, file: ModelFile, retained_count: int) -> list[str]:
        """Add `file` as the newest version, and return that version's file names.

        This assigns the next version number to `file.metadata`. Only the newest `retained_count` versions are
        retained, and those that are in service or that a rollback or unpinning would serve.
        """
        with self._update_manifest() as manifest:
            existing_names = self._list_model_files() | manifest.list_file_names()
            latest_number = max((int(name.partition("-")[0]) for name in existing_names), default=0)
            file.metadata.version = latest_number + 1
            name, data = file.encode()
            self.write(name, data)
            file_names = [*file.base_files, name]
            manifest.versions.insert(0, ModelVersion(file.metadata, file_names))
            manifest.versions = _select_retained_versions(manifest, retained_count)
        return file_names

    def pin_version(self, number: int | None) -> int | None:
        """Serve version `number` until the pin is changed, and clear its rejection. None removes the pin.

        Returns:
            The number of the version that is now in service, or None if no version is servable.

        Raises:
            ConfigError: There is no version `number`.
            ModelNotFoundError: The directory has no manifest.
            StorageError: The version cannot be loaded, or its parameters are not finite.
        """
        with self._update_manifest(must_exist=True) as manifest:
            if number is not None:
                version = manifest.find_version(number)
                if not version:
                    available = ", ".join(str(version.metadata.version) for version in manifest.versions)
                    raise ConfigError(f"{self.name} has no version {number}. Its versions are {available}.")
                load_version(self, version)
                version.metadata.rejection_reason = None
            manifest.pinned_version = number
            self.write(_PIN_FILE_NAME, str(number or "").encode())
        return manifest.get_serving_number()

    def roll_back(self) -> int | None:
        """Pin the servable version before the one in service, and return its number.

        Raises:
            ModelNotFoundError: There is no such version.
            StorageError: That version cannot be loaded.
        """
        fallback_versions = self.load_manifest().list_servable_versions()[1:]
        if not fallback_versions:
            raise ModelNotFoundError(f"{self.name} has no servable version before the one in service.")
        return self.pin_version(fallback_versions[0].metadata.version)

    def set_blend(self, blend: Blend) -> Blend:
        """Publish `blend` to the hosts, and return it.

        Raises:
            ConfigError: An arm has an exponent for an objective that its version lacks.
            ModelNotFoundError: This registry, or that of an arm, has no servable version.
        """
        with self._update_manifest(must_exist=True) as manifest:
            for arm_name in blend.user_fractions:
                self._require_servable_arm(blend, arm_name, manifest)
            manifest.blend = blend
            self.write(_BLEND_FILE_NAME, msgspec.json.encode(blend))
        return blend

    def withdraw_versions_after(self, second: int, reason: str) -> None:
        """Reject, with `reason`, the versions that learned from events at or after the Unix time `second`.

        If that would reject every remaining version, the oldest of them is exempt.
        """
        with self._update_manifest() as manifest:
            accepted = [version.metadata for version in manifest.versions if not version.metadata.rejection_reason]
            affected = [metadata for metadata in accepted if metadata.learned_until_timestamp > second]
            if len(affected) == len(accepted):
                affected = affected[:-1]
            for metadata in affected:
                metadata.rejection_reason = reason

    @contextmanager
    def _update_manifest(self, must_exist: bool = False) -> Iterator[Manifest]:
        """Lock the manifest and yield it. Then store it, and delete the model files that it no longer lists."""
        if must_exist:
            read_manifest(self)
        with acquire_file_lock(self.path / MANIFEST_FILE_NAME):
            manifest = self.load_manifest()
            if manifest.is_mirror:
                raise ConfigError(f"{self.name} is a mirror, which the next sync would overwrite. Use its source.")
            yield manifest
            self.write(MANIFEST_FILE_NAME, manifest.encode())
            for name in self._list_model_files() - manifest.list_file_names():
                self.delete(name)

    def _rebuild_manifest(self, file_names: set[str]) -> Manifest:
        manifest = Manifest()
        stored_pin = self.read(_PIN_FILE_NAME) or b""
        if stored_pin.isdigit():
            manifest.pinned_version = int(stored_pin)
        with suppress(CorruptFileError):
            stored_blend = self.read(_BLEND_FILE_NAME) or b""
            manifest.blend = BLEND_FORMAT.decode(stored_blend, Blend, f"{self.name}/{_BLEND_FILE_NAME}")
        for name in sorted(file_names, reverse=True):
            with suppress(ClicktideError):
                header, _ = read_model_file(self, name, ModelFileHeader)
                manifest.versions.append(ModelVersion(header.metadata, [*header.base_files, name]))
        return manifest

    def _require_servable_arm(self, blend: Blend, arm_name: str, manifest: Manifest) -> None:
        arm_uri = blend.arms[arm_name].models if arm_name in blend.arms else None
        arm_manifest = load_manifest(open_blob_store(arm_uri)) if arm_uri else manifest
        registry_name = arm_uri or self.name
        servable_versions = arm_manifest.list_servable_versions()
        if not servable_versions:
            raise ModelNotFoundError(f"{registry_name} has no servable version.")
        available_objectives = [CLICK, *servable_versions[0].metadata.objectives]
        require_objectives(blend.get_exponents(arm_name), available_objectives, registry_name, ConfigError)

    def _list_model_files(self) -> set[str]:
        return {path.name for path in self.path.glob("[0-9]*") if re.match(MODEL_FILE_PATTERN, path.name)}

    def _get_stat_signature(self, name: str) -> _StatSignature | None:
        try:
            stat = (self.path / name).stat()
        except FileNotFoundError, NotADirectoryError:
            return None
        return _StatSignature(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def load_manifest(store: BlobStore) -> Manifest:
    """Return the manifest of `store`. In a local directory, a corrupt one is rebuilt from the model files.

    Raises the errors of `read_manifest`.

    >>> load_manifest(open_blob_store("models")).get_serving_number()
    7
    """
    if isinstance(store, LocalStore):
        manifest = ModelRegistry(store.path).load_manifest()
        if manifest.versions:
            return manifest
    return read_manifest(store)


def open_registry(path: str | Path) -> ModelRegistry:
    """Return the registry in the directory `path`. Raises `ConfigError` if `path` is a URI."""
    if "://" in str(path):
        raise ConfigError(
            "Pass the local directory that the Learner publishes to, not a URI. `clicktide sync` propagates the change."
        )
    return ModelRegistry(Path(path))


def _select_retained_versions(manifest: Manifest, retained_count: int) -> list[ModelVersion]:
    """Return the newest `retained_count` versions, and those that must be retained however many newer ones exist.

    These are the version in service, the one that a rollback would serve, and the one that unpinning would serve.
    """
    unpinned_manifest = Manifest(versions=manifest.versions)
    retained_versions = [
        *manifest.versions[:retained_count],
        *manifest.list_servable_versions()[:2],
        *unpinned_manifest.list_servable_versions()[:1],
    ]
    return [version for version in manifest.versions if any(version is retained for retained in retained_versions)]
