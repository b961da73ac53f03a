"""The wall clock as a parameter, so that timeouts can be tested without waiting."""

from typing import Protocol


class Clock(Protocol):
    """The part of the `time` module that ingestion uses. That module is the default implementation."""

    def monotonic(self) -> float:
        """Return seconds from an arbitrary origin. The value never decreases."""

    def time(self) -> float:
        """Return the Unix time in seconds."""
