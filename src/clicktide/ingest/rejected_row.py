"""The record of an invalid row, as it is written to `rejected.jsonl`."""

from msgspec import Struct, field


class RejectedRow(Struct, omit_defaults=True, kw_only=True):
    """An invalid row, located either by `file` and `line`, or by Kafka's `topic`, `partition` and `offset`.

    Attributes:
        reason: Why the row is invalid, as a clause without a final period.
        row: The text of the row, truncated if it is long.

    >>> print(RejectedRow(file="clicks.tsv", line=7, reason="the ID is empty", row=",1767225600"))
    clicks.tsv, line 7: the ID is empty.
    """

    file: str | None = field(name="file", default=None)
    line: int | None = field(name="line", default=None)
    topic: str | None = field(name="topic", default=None)
    partition: int | None = field(name="partition", default=None)
    offset: int | None = field(name="offset", default=None)
    reason: str = field(name="reason")
    row: str = field(name="row")

    def __str__(self) -> str:
        if self.topic:
            return f"Topic {self.topic}, partition {self.partition}, offset {self.offset}: {self.reason}."
        return f"{self.file}, line {self.line}: {self.reason}."
