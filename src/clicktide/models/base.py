"""The interface of a published model."""

from collections.abc import Buffer
from typing import Protocol


class Model(Protocol):
    """A trained model, as data. It holds all that inference needs, and no training state."""

    def is_finite(self) -> bool:
        """Return whether every parameter is a finite number."""

    def encode_for_digest(self) -> list[Buffer]:
        """Return the bytes that identify the model, in parts. They are fixed by the model format."""
