"""The metadata of a model version, which is stored in its model file and in the manifest."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field

from clicktide.config.objectives import CLICK
from clicktide.metrics.types import Ledger, MetricSummary


class ObjectiveMetadata(Struct):
    """The training statistics of an objective other than the click. `ModelMetadata` describes the attributes."""

    learned_until: str = field(name="learned_until")
    example_count: int = field(name="examples")
    coverage: float = field(name="capture")
    ledger: Ledger = field(name="ledger")
    metrics: MetricSummary = field(name="metrics")


class ModelMetadata(Struct, kw_only=True):
    """The description of one version. The training statistics at the top level are those of the click.

    Attributes:
        version: The version number, or 0 before the registry has assigned one.
        digest: The SHA-256 of the learned parameters, in hexadecimal.
        is_final: Whether this is the last version of a run.
        rejection_reason: Why the version must not be served, or None if it may be.
        published: The wall-clock time of publication, in ISO 8601.
        learned_until: The event time up to which the model is trained, in ISO 8601.
        example_count: The number of examples learned.
        coverage: The fraction of clicks that arrive inside the window.
        is_coverage_provisional: Whether `coverage` is an estimate from too short a period to be final.
        ledger: The row counts of each log. Empty for a model that was fitted to a file.
        metrics: The quality of the served scores. Empty for a model that was fitted to a file.
        objectives: The statistics of each objective other than the click.

    >>> time = "1970-01-01T00:01:00Z"
    >>> metadata = ModelMetadata(digest="", is_final=True, published=time, learned_until=time, example_count=9)
    >>> metadata.learned_until_timestamp, metadata.to_json_object()["examples"]
    (60.0, 9)
    """

    version: int = field(name="version", default=0)
    digest: str = field(name="digest")
    is_final: bool = field(name="final")
    rejection_reason: str | None = field(name="held", default=None)
    published: str = field(name="published")
    learned_until: str = field(name="learned_until")
    example_count: int = field(name="examples")
    coverage: float = field(name="capture", default=1)
    is_coverage_provisional: bool = field(name="capture_provisional", default=False)
    ledger: Ledger = field(name="ledger", default_factory=dict)
    metrics: MetricSummary = field(name="metrics", default_factory=dict)
    objectives: dict[str, ObjectiveMetadata] = field(name="objectives", default_factory=dict)

    @property
    def published_timestamp(self) -> float:
        """`published` in Unix seconds."""
        return datetime.fromisoformat(self.published).timestamp()

    @property
    def learned_until_timestamp(self) -> float:
        """`learned_until` in Unix seconds."""
        return self.get_learned_until_timestamp(CLICK)

    def get_learned_until_timestamp(self, objective: str) -> float:
        """Return the `learned_until` of `objective` in Unix seconds, or the click's if it is not in `objectives`."""
        return datetime.fromisoformat(self.objectives.get(objective, self).learned_until).timestamp()

    def to_json_object(self) -> dict[str, Any]:
        """Return the object that `--json` prints: the stored keys, with each `ledger` merged into its parent."""
        json_object = msgspec.to_builtins(self)
        for objective_object in [json_object, *json_object["objectives"].values()]:
            objective_object |= objective_object.pop("ledger")
        return json_object
