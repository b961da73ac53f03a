"""Rows that retention deleted before they were read. Reading pauses until an operator accepts the loss."""

from collections.abc import Sequence

from clicktide.core.errors import SourceUnavailableError


class DataLossError(SourceUnavailableError):
    """Required rows of the partition at `uri` were deleted. A skip until the second `skip_until` accepts the loss."""

    def __init__(self, uri: str, skip_until: int) -> None:
        super().__init__(f"Retention has deleted rows of {uri} that are still needed.")
        self.skip_until = skip_until


def require_skip(uri: str, resume_second: int, watermark: int, latest_second: int, skips: Sequence[int]) -> int:
    """Return the second at which a loss ends, provided that an operator has accepted it.

    Args:
        uri: The partition that lost rows.
        resume_second: The time of its first remaining row, or 0 if it has none.
        watermark: The reader's watermark, where the loss starts.
        latest_second: The latest event time in any log.
        skips: The end of each skip that operators recorded for the log.

    Raises:
        DataLossError: No skip covers the loss.

    >>> require_skip("kafka://clicks/0", 500, 100, 900, skips=[600])
    501
    """
    required_until = (resume_second or watermark) + 1
    covering_skips = [until for until in skips if until >= required_until]
    if not covering_skips:
        raise DataLossError(uri, required_until if resume_second else max(required_until, latest_second + 1))
    return required_until if resume_second else min(covering_skips)
