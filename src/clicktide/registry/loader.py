"""Load and verify model versions from any `BlobStore`, reading only the files that are not yet applied."""

from dataclasses import dataclass

from clicktide.config.features import FeatureConfig
from clicktide.core.errors import ClicktideError, CorruptFileError, ModelNotFoundError, StorageError, require_objectives
from clicktide.models.bundle import ModelBundle
from clicktide.models.linear import LinearModel
from clicktide.models.nmf import NmfModel
from clicktide.models.ranker import RankerModel
from clicktide.registry.manifest import MANIFEST_FILE_NAME, Manifest, ModelVersion
from clicktide.registry.metadata import ModelMetadata
from clicktide.registry.model_file import MODEL_FORMAT, LogLayout, ModelFile, ModelFileHeader
from clicktide.storage.blob_store import BlobStore


@dataclass(frozen=True)
class LoadedVersion:
    """A version in memory.

    Attributes:
        metadata: Its number, digest and training statistics.
        file_names: The snapshot and the deltas that it consists of.
        bundle: Its models.
        features: The features of the objectives' models, or None if the version was fitted to a file.
        layout: The format of the impression log.

    >>> from clicktide.storage.uris import open_blob_store
    >>> store = open_blob_store("models")
    >>> features, model = load_version(store, read_manifest(store).versions[0]).get_objective_model("like")
    >>> features.numeric, model.keep_negatives
    (['price'], 0.5)
    """

    metadata: ModelMetadata
    file_names: list[str]
    bundle: ModelBundle
    features: FeatureConfig | None = None
    layout: LogLayout | None = None

    @property
    def ranker(self) -> RankerModel:
        """The ranker. Raises `ModelNotFoundError` if the version has none."""
        if not self.bundle.ranker:
            raise ModelNotFoundError(
                f"Version {self.metadata.version} has no ranker. "
                "Add `ranker` to the pipeline, or use `clicktide rank fit`."
            )
        return self.bundle.ranker

    @property
    def nmf(self) -> NmfModel:
        """The NMF. Raises `ModelNotFoundError` if the version has none."""
        if not self.bundle.nmf:
            raise ModelNotFoundError(
                f"Version {self.metadata.version} has no NMF. Add `nmf` to the pipeline, or use `clicktide nmf fit`."
            )
        return self.bundle.nmf

    def get_objective_model(self, objective: str) -> tuple[FeatureConfig, LinearModel]:
        """Return the features and the model of `objective`. Raises `ModelNotFoundError` if the version lacks it."""
        version_name = f"Version {self.metadata.version}"
        if not (self.features and self.bundle.objectives):
            raise ModelNotFoundError(f"{version_name} has no CTR model. Train one with `clicktide run`.")
        require_objectives([objective], list(self.bundle.objectives), version_name, ModelNotFoundError)
        return self.features, self.bundle.objectives[objective]


def read_manifest(store: BlobStore) -> Manifest:
    """Return the manifest of `store`.

    Raises:
        ModelNotFoundError: `store` has no manifest.
        StorageError: The manifest cannot be read, is corrupt or has a newer format.
    """
    data = store.read(MANIFEST_FILE_NAME)
    if data is None:
        raise ModelNotFoundError(
            f"{store.name} holds no model yet: it has no {MANIFEST_FILE_NAME}. Pass the pipeline's `models` directory."
        )
    return Manifest.decode(data, f"{store.name}/{MANIFEST_FILE_NAME}")


def read_model_file[File: ModelFileHeader](store: BlobStore, name: str, schema: type[File]) -> tuple[File, bytes]:
    """Verify the checksum of the file `name` in `store`, and return it decoded as `schema` and as bytes.

    Raises:
        StorageError: The file is missing, cannot be read, is corrupt or has a newer format.
    """
    uri = f"{store.name}/{name}"
    data = store.read(name)
    if data is None:
        raise StorageError(f"{uri} is missing.")
    return MODEL_FORMAT.decode(data, schema, uri), data


def load_serving_version(
    store: BlobStore, manifest: Manifest, cached: LoadedVersion | None = None
) -> tuple[LoadedVersion, list[str]]:
    """Load the first servable version of `manifest` that is valid in `store`. `cached` is as in `load_version`.

    Returns:
        The version, and the error message of each version that was tried before it.

    Raises:
        ModelNotFoundError: No version is servable.
        StorageError: No servable version can be loaded. The error is that of the first.

    >>> from clicktide.storage.uris import open_blob_store
    >>> store = open_blob_store("models")
    >>> loaded, error_messages = load_serving_version(store, read_manifest(store))
    >>> loaded.metadata.version, error_messages
    (7, [])
    """
    # The exceptions are not retained, because their tracebacks reference partly loaded models.
    error_types: list[type[ClicktideError]] = []
    error_messages: list[str] = []
    for version in manifest.list_servable_versions():
        try:
            return load_version(store, version, cached), error_messages
        except ClicktideError as error:
            error_types.append(type(error))
            error_messages.append(str(error))
    if error_messages:
        raise error_types[0](error_messages[0])
    raise ModelNotFoundError(f"{store.name} has no servable version.")


def load_version(store: BlobStore, version: ModelVersion, cached: LoadedVersion | None = None) -> LoadedVersion:
    """Load `version` from `store`, and verify its digest.

    `cached` is a version that is already in memory, and is not modified. It is returned if it has the same files. If
    `version` extends it, only the additional deltas are read.

    Raises:
        StorageError: A file is missing, corrupt or of a newer format, or the parameters are not finite.
    """
    if cached and cached.file_names == version.file_names:
        return cached
    bundle = ModelBundle()
    first_index = 0
    if cached and cached.file_names == version.file_names[: len(cached.file_names)]:
        bundle = cached.bundle
        first_index = len(cached.file_names)

    for index, name in enumerate(version.file_names[first_index:], first_index):
        file, _ = read_model_file(store, name, ModelFile)
        if file.base_files != version.file_names[:index]:
            raise CorruptFileError(f"{store.name}/{name} has other base files than {MANIFEST_FILE_NAME} lists.")
        if not file.has_valid_sizes():
            raise CorruptFileError(f"{store.name}/{name} has weight tables that do not match its features or metadata.")
        # The first file is applied to a copy, because `bundle` may be that of `cached`.
        bundle = file.apply_to(bundle, overwrite_base=index > first_index)

    version_name = f"Version {version.metadata.version} in {store.name}"
    if bundle.compute_digest() != version.metadata.digest:
        raise CorruptFileError(f"{version_name} is corrupt: its digest does not match.")
    if not bundle.is_finite():
        raise CorruptFileError(f"{version_name} has parameters that are not finite.")
    return LoadedVersion(version.metadata, version.file_names, bundle, file.features, file.layout)
