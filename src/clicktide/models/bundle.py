"""All the models of one published version."""

import hashlib
from collections.abc import Buffer, Iterable
from dataclasses import dataclass, field

from clicktide.config.objectives import CLICK
from clicktide.models.base import Model
from clicktide.models.linear import LinearModel
from clicktide.models.nmf import NmfModel
from clicktide.models.ranker import RankerModel

_MSGPACK_PAIR = b"\x92"
_MSGPACK_NIL = b"\xc0"


@dataclass(frozen=True)
class ModelBundle:
    """The models that are published, validated and swapped together.

    Attributes:
        objectives: The model of each objective, the click's first. Empty if the version was fitted to a file.
        ranker: The ranker, if there is one.
        nmf: The factorization of users × items, if there is one.

    >>> import numpy as np
    >>> ModelBundle({"click": LinearModel(np.full(257, np.nan, np.float32), 1.0, 1.0)}).is_finite()
    False
    """

    objectives: dict[str, LinearModel] = field(default_factory=dict)
    ranker: RankerModel | None = None
    nmf: NmfModel | None = None

    def is_finite(self) -> bool:
        """Return whether every parameter of every model is finite."""
        models: list[Model | None] = [*self.objectives.values(), self.ranker, self.nmf]
        return all(model.is_finite() for model in models if model)

    def compute_digest(self) -> str:
        """Return the version's digest, in hexadecimal, as docs/formats.md defines it."""
        objective_digests = {name: _hash_parts(model.encode_for_digest()) for name, model in self.objectives.items()}
        click_digest = objective_digests.pop(CLICK, "")
        if click_digest and not (objective_digests or self.ranker or self.nmf):
            return click_digest
        parts: list[Buffer] = [click_digest.encode(), _MSGPACK_PAIR]
        for model in (self.ranker, self.nmf):
            parts += model.encode_for_digest() if model else [_MSGPACK_NIL]
        parts += [f"{name} {digest}".encode() for name, digest in sorted(objective_digests.items())]
        return _hash_parts(parts)


def _hash_parts(parts: Iterable[Buffer]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
