"""The manifest of a registry: its versions, the files of each, and the choice of the version to serve."""

from math import inf
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from clicktide.config.blend import Blend
from clicktide.registry.metadata import ModelMetadata
from clicktide.storage.json_format import JsonFormat

MANIFEST_FILE_NAME = "index.json"
MANIFEST_FORMAT = JsonFormat("index", 1)
MODEL_FILE_PATTERN = r"^\d{8,}-[0-9a-f]{8}\.(model|delta)\Z"

# A manifest may come from the network, so a file name must not be able to express a path.
_ModelFileName = Annotated[str, Meta(pattern=MODEL_FILE_PATTERN)]


class ModelVersion(Struct):
    """One entry of the manifest. `file_names` has a snapshot, and then the deltas to apply to it in order."""

    metadata: ModelMetadata = field(name="summary")
    file_names: Annotated[list[_ModelFileName], Meta(min_length=1)] = field(name="files")


class Manifest(Struct):
    """The content of `index.json`.

    Attributes:
        format: The version of the file format.
        versions: The retained versions, newest first.
        pinned_version: The number of the version that an operator chose to serve, if any.
        is_mirror: Whether `ModelMirror` wrote this manifest.
        blend: How hosts combine the objectives to rank candidates.

    >>> from pathlib import Path
    >>> manifest = Manifest.decode(Path("models/index.json").read_bytes(), "models/index.json")
    >>> manifest.versions[0].metadata.version, manifest.pinned_version, manifest.get_serving_number()
    (8, 7, 7)
    """

    format: int = field(name="format", default=MANIFEST_FORMAT.version)
    versions: list[ModelVersion] = field(name="versions", default_factory=list)
    pinned_version: int | None = field(name="pinned", default=None)
    is_mirror: bool = field(name="is_mirror", default=False)
    blend: Blend = field(name="blend", default_factory=Blend)

    @classmethod
    def decode(cls, data: bytes, uri: str) -> Manifest:
        """Return the manifest in the JSON `data`. Raises `CorruptFileError` or `FormatVersionError`, naming `uri`."""
        return MANIFEST_FORMAT.decode(data, cls, uri)

    def encode(self) -> bytes:
        """Return the manifest as JSON."""
        return msgspec.json.encode(self)

    def list_servable_versions(self) -> list[ModelVersion]:
        """Return the version to serve, and then its fallbacks: the older versions that are not rejected."""
        return [version for version in self.versions if self._is_servable(version.metadata)]

    def get_serving_number(self) -> int | None:
        """Return the number of the version to serve, or None if no version is servable."""
        return next((version.metadata.version for version in self.list_servable_versions()), None)

    def find_version(self, number: int | None) -> ModelVersion | None:
        """Return the version with `number`, or None if there is none."""
        return next((version for version in self.versions if version.metadata.version == number), None)

    def list_file_names(self) -> set[str]:
        """Return the names of the files that any version needs."""
        return {name for version in self.versions for name in version.file_names}

    def _is_servable(self, metadata: ModelMetadata) -> bool:
        if metadata.version == self.pinned_version:
            return True
        return not metadata.rejection_reason and metadata.version < (self.pinned_version or inf)
