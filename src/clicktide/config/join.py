"""The `join` section of the pipeline file."""

from clicktide.config.base import ConfigSection, Fraction
from clicktide.config.duration import Seconds
from clicktide.core.time_format import MINUTE

_UNSET = Seconds(-1)  # users cannot write a negative duration
_DEFAULT_WAIT = MINUTE


class JoinConfig(ConfigSection):
    """How clicks are attributed to impressions, and when an impression is learned.

    Attributes:
        window: The longest delay from an impression to a click that still joins it. Default: 10m.
        wait: The delay after which an impression is first learned. A later click inside `window` corrects the label.
            Default: 60s, or `window` if that is shorter.
        lateness: How far out of order the rows of a live log may be, and how far a click's timestamp may precede its
            impression's. Default: 30s.
        keep_negatives: The fraction of unclicked impressions to train on. Default: 1.
        capture: A fixed value for coverage, the fraction of clicks that arrive inside `window`. Default: estimated.

    Raises:
        ValueError: `window` is 0, or is shorter than `wait`.

    >>> JoinConfig().wait, JoinConfig(window=Seconds(20)).wait
    (60, 20)
    """

    window: Seconds = Seconds(10 * MINUTE)
    wait: Seconds = _UNSET
    lateness: Seconds = Seconds(30)
    keep_negatives: Fraction = 1.0
    capture: Fraction | None = None

    def __post_init__(self) -> None:
        if self.wait < 0:
            self.wait = Seconds(min(_DEFAULT_WAIT, self.window))
        if self.window < 1:
            raise ValueError(f"`window` is {self.window}s, and must be at least 1s")
        if self.wait > self.window:
            raise ValueError(f"`wait` ({self.wait}s) must not be longer than `window` ({self.window}s)")

    @property
    def replay_seconds(self) -> int:
        """The duration of log that rebuilds the window. It spans two, as a row may duplicate one a window earlier."""
        return 2 * (self.window + self.lateness + 1)
