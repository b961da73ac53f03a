"""Copy a registry to another store: first the verified model files, and then the manifest that lists them."""

import re
from contextlib import suppress

from msgspec import structs

from clicktide.core.errors import ClicktideError, ConfigError, FormatVersionError, ModelNotFoundError
from clicktide.registry.loader import read_manifest, read_model_file
from clicktide.registry.manifest import MANIFEST_FILE_NAME, MODEL_FILE_PATTERN, Manifest
from clicktide.registry.model_file import ModelFileHeader
from clicktide.storage.blob_store import BlobStore


class ModelMirror:
    """Keeps the store `target` a copy of the registry in `source`.

    Attributes:
        errors: The error message of each file that the last `sync` could not read from `source`.

    >>> from clicktide.storage.uris import open_blob_store
    >>> mirror = ModelMirror(open_blob_store("models"), open_blob_store("copy"))
    >>> mirror.sync().get_serving_number(), mirror.errors
    (7, [])
    """

    def __init__(self, source: BlobStore, target: BlobStore) -> None:
        self.errors: list[str] = []
        self._source = source
        self._target = target
        self._verified_sizes: dict[str, int] = {}  # of the files that are known to be complete in the target
        self._first_error_type: type[ClicktideError] | None = None

    def sync(self) -> Manifest:
        """Copy the new files, delete the obsolete ones, and return the target's manifest.

        A version with a missing or corrupt file in the source is omitted, and `errors` gives the reason.

        Raises:
            ConfigError: The target is a registry that is not a mirror.
            ModelNotFoundError: The source has no servable version.
            StorageError: A store cannot be read or written, or no servable version could be copied.
        """
        source_manifest = read_manifest(self._source)
        target_sizes = self._target.list_sizes()
        stored_manifest = self._target.read(MANIFEST_FILE_NAME)
        if stored_manifest is not None:
            self._require_mirror(stored_manifest)

        required_names = source_manifest.list_file_names()
        self._copy_files(required_names, target_sizes)
        complete_versions = [
            version for version in source_manifest.versions if self._verified_sizes.keys() >= set(version.file_names)
        ]
        manifest = structs.replace(source_manifest, versions=complete_versions, is_mirror=True)
        if not manifest.list_servable_versions():
            if self._first_error_type:
                raise self._first_error_type(self.errors[0])
            raise ModelNotFoundError(f"{self._source.name} has no servable version.")

        encoded_manifest = manifest.encode()
        if encoded_manifest != stored_manifest:
            self._target.write(MANIFEST_FILE_NAME, encoded_manifest)
        for name in target_sizes.keys() - required_names:
            if re.match(MODEL_FILE_PATTERN, name):
                self._target.delete(name)
        return manifest

    def _require_mirror(self, stored_manifest: bytes) -> None:
        try:
            manifest = Manifest.decode(stored_manifest, f"{self._target.name}/{MANIFEST_FILE_NAME}")
        except FormatVersionError:
            raise
        except ClicktideError:  # a corrupt manifest may be replaced
            return
        if not manifest.is_mirror:
            raise ConfigError(f"{self._target.name} cannot be the target: a Learner publishes its models there.")

    def _copy_files(self, required_names: set[str], target_sizes: dict[str, int]) -> None:
        self._verified_sizes = {
            name: size for name, size in self._verified_sizes.items() if target_sizes.get(name) == size
        }
        self.errors = []
        self._first_error_type = None
        for name in sorted(required_names - self._verified_sizes.keys()):
            self._copy_file(name, exists_in_target=name in target_sizes)

    def _copy_file(self, name: str, exists_in_target: bool) -> None:
        if exists_in_target:
            with suppress(ClicktideError):
                _, data = read_model_file(self._target, name, ModelFileHeader)
                self._verified_sizes[name] = len(data)
                return
        try:
            _, data = read_model_file(self._source, name, ModelFileHeader)
        except ClicktideError as error:
            self.errors.append(str(error))
            self._first_error_type = self._first_error_type or type(error)
            return
        self._target.write(name, data)
        self._verified_sizes[name] = len(data)
