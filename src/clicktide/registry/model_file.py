"""The schema of a model file: a snapshot of all weights, or a delta with those that differ from the previous file's."""

import numpy as np
from msgspec import Struct, field, structs

from clicktide.config.features import FeatureConfig
from clicktide.config.objectives import CLICK
from clicktide.core.arrays import Array
from clicktide.core.sparse_array import SparseArray
from clicktide.models.bundle import ModelBundle
from clicktide.models.factorization_machine import count_parameters
from clicktide.models.linear import LinearModel
from clicktide.models.nmf import NmfModel
from clicktide.models.ranker import RankerModel
from clicktide.registry.metadata import ModelMetadata
from clicktide.storage.container import ContainerFormat

MODEL_FORMAT = ContainerFormat("model", 1)
_CHECKSUM_BYTES_IN_NAME = 4


class LogLayout(Struct):
    """The format settings of the impression log, with which `clicktide predict` reads a file of the same format."""

    columns: list[str] | None = field(name="columns")
    separator: str | None = field(name="separator")
    encoding: str = field(name="encoding")
    decimal: str | None = field(name="decimal", default=None)


class StoredObjective(Struct):
    """One objective's negative sampling rate and weight tables. `amount_weights` is None if it has no amount."""

    keep_negatives: float = field(name="keep_negatives")
    weights: SparseArray = field(name="weights")
    amount_weights: SparseArray | None = field(name="amounts")


class ModelFileHeader(Struct):
    """The part of a model file that describes it. `base_files` must be applied first, and is empty for a snapshot."""

    metadata: ModelMetadata = field(name="summary")
    base_files: list[str] = field(name="after")


class ModelFile(ModelFileHeader):
    """A complete model file. In a delta, each weight table has only the entries that changed.

    Attributes:
        features: The features of the objectives' models, or None if the version was fitted to a file.
        layout: The format of the impression log.
        keep_negatives: The click's negative sampling rate.
        weights: The click's weights.
        ranker: The ranker, without its weights.
        ranker_weights: The ranker's weights.
        nmf: The NMF. A delta omits it if it is unchanged.
        objectives: The objectives other than the click.

    >>> metadata = ModelMetadata(digest="", is_final=True, published="", learned_until="", example_count=0)
    >>> file = ModelFile.from_bundle(metadata, ModelBundle(ranker=RankerModel(np.array([0, 2], np.float32))))
    >>> file.apply_to(ModelBundle(), overwrite_base=False).ranker.weights.tolist()
    [0.0, 2.0]
    """

    features: FeatureConfig | None = field(name="features", default=None)
    layout: LogLayout | None = field(name="layout", default=None)
    keep_negatives: float = field(name="keep_negatives", default=1)
    weights: SparseArray | None = field(name="weights", default=None)
    ranker: RankerModel | None = field(name="ranker", default=None)
    ranker_weights: SparseArray | None = field(name="ranker_weights", default=None)
    nmf: NmfModel | None = field(name="factors", default=None)
    objectives: dict[str, StoredObjective] = field(name="objectives", default_factory=dict)

    @classmethod
    def from_bundle(
        cls,
        metadata: ModelMetadata,
        bundle: ModelBundle,
        base_files: list[str] | None = None,
        base: ModelBundle | None = None,
    ) -> ModelFile:
        """Return a snapshot of `bundle` with `metadata` or, given the `base` that `base_files` store, a delta."""
        base = base or ModelBundle()
        file = cls(metadata, base_files or [])
        for name, model in bundle.objectives.items():
            file.objectives[name] = _compute_objective_delta(model, base.objectives.get(name))
        if click := file.objectives.pop(CLICK, None):
            file.keep_negatives = click.keep_negatives
            file.weights = click.weights
        if bundle.ranker:
            file.ranker = structs.replace(bundle.ranker, weights=bundle.ranker.weights[:0])
            file.ranker_weights = _compute_delta(bundle.ranker.weights, base.ranker.weights if base.ranker else None)
        file.nmf = None if bundle.nmf is base.nmf else bundle.nmf
        return file

    @property
    def all_objectives(self) -> dict[str, StoredObjective]:
        """The tables of every objective. The format stores those of the click at the top level."""
        if not (self.weights and self.features):
            return self.objectives
        return {CLICK: StoredObjective(self.keep_negatives, self.weights, None), **self.objectives}

    def apply_to(self, base: ModelBundle, overwrite_base: bool) -> ModelBundle:
        """Return the result of applying this file to `base`, which is modified if `overwrite_base`."""
        ranker = None
        if self.ranker and self.ranker_weights:
            base_weights = base.ranker.weights if base.ranker else None
            ranker = structs.replace(
                self.ranker, weights=_apply_delta(self.ranker_weights, base_weights, overwrite_base)
            )
        objectives = {
            name: self._build_objective_model(name, stored, base.objectives.get(name), overwrite_base)
            for name, stored in self.all_objectives.items()
        }
        return ModelBundle(objectives, ranker, self.nmf or base.nmf)

    def has_valid_sizes(self) -> bool:
        """Return whether each table has the size that its features imply, and each objective has metadata.

        The kernels do not check bounds, so a file that fails this must not be used.
        """
        linear_features = self.features and structs.replace(self.features, factors=0)
        tables = [(self.ranker and self.ranker.features, self.ranker_weights)]
        for objective in self.all_objectives.values():
            tables += [(self.features, objective.weights), (linear_features, objective.amount_weights)]
        for features, table in tables:
            if features and table and table.size != count_parameters(features.bits, features.factors):
                return False
        return self.objectives.keys() == self.metadata.objectives.keys()

    def encode(self) -> tuple[str, bytes]:
        """Return the file's name and content. The name includes part of the checksum, so it identifies the content."""
        data = b"".join(MODEL_FORMAT.encode(self))
        checksum = data[-_CHECKSUM_BYTES_IN_NAME:].hex()
        extension = "delta" if self.base_files else "model"
        return f"{self.metadata.version:08d}-{checksum}.{extension}", data

    def _build_objective_model(
        self, name: str, stored: StoredObjective, base: LinearModel | None, overwrite_base: bool
    ) -> LinearModel:
        weights = _apply_delta(stored.weights, base.weights if base else None, overwrite_base)
        amount_weights = None
        if stored.amount_weights:
            amount_weights = _apply_delta(stored.amount_weights, base.amount_weights if base else None, overwrite_base)
        return LinearModel(
            weights=weights,
            keep_negatives=stored.keep_negatives,
            coverage=self.metadata.objectives.get(name, self.metadata).coverage,
            factor_count=self.features.factors if self.features else 0,
            amount_weights=amount_weights,
        )


def _compute_objective_delta(model: LinearModel, base: LinearModel | None) -> StoredObjective:
    weights = _compute_delta(model.weights, base.weights if base else None)
    amount_weights = None
    if model.amount_weights is not None:
        amount_weights = _compute_delta(model.amount_weights, base.amount_weights if base else None)
    return StoredObjective(model.keep_negatives, weights, amount_weights)


def _compute_delta(weights: Array, base_weights: Array | None) -> SparseArray:
    """Return the entries of `weights` whose bits differ from those of `base_weights`, or from zero if that is None."""
    base_bits = 0 if base_weights is None else base_weights.view(np.uint32)
    return SparseArray.from_dense(weights, weights.view(np.uint32) != base_bits)


def _apply_delta(delta: SparseArray, base_weights: Array | None, overwrite_base: bool) -> Array:
    if base_weights is not None and not overwrite_base:
        base_weights = base_weights.copy()
    return delta.to_dense(base_weights)
