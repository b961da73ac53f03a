"""The file that `clicktide run --scores` writes: the ID and the served probability of each impression."""

from pathlib import Path

import polars as pl

from clicktide.core.record_batch import RecordBatch
from clicktide.storage.append_only_file import AppendOnlyFile

_HEADER = b"id,probability\n"
_SPREADSHEET_FORMULA_PATTERN = r"^([=@]|[-+].*[(!|])"


class ScoresFile(AppendOnlyFile):
    """A CSV file with the columns `id` and `probability`.

    Args:
        path: Where to write it.
        checkpoint_length: Its length in bytes at the checkpoint, to which it is truncated. If that is 0 or the file
            is shorter, it starts again with only the header.

    Raises:
        StorageError: `path` cannot be written.

    >>> from contextlib import closing
    >>> import numpy as np
    >>> scores = RecordBatch(id=np.array([b"a1", b"=1+1"]), probability=np.array([0.25, 0.5]))
    >>> with closing(ScoresFile(Path("scores.csv"), checkpoint_length=0)) as scores_file:
    ...     scores_file.append_scores(scores)
    >>> print(Path("scores.csv").read_text(), end="")
    id,probability
    a1,0.25
    '=1+1,0.5
    """

    def __init__(self, path: Path, checkpoint_length: int) -> None:
        super().__init__(path, checkpoint_length, _HEADER)

    def append_scores(self, scores: RecordBatch) -> None:
        """Append the `id` and `probability` of each row of `scores`. Raises `StorageError` if the write fails."""
        if not len(scores):
            return
        ids = pl.Series(scores["id"]).cast(pl.String).str.strip_chars()
        # A leading apostrophe stops a spreadsheet from evaluating an ID that looks like a formula.
        escaped_ids = ids.str.replace(_SPREADSHEET_FORMULA_PATTERN, "'$1")
        table = pl.DataFrame({"id": escaped_ids, "probability": scores["probability"]})
        self.append(table.cast({"probability": pl.Float32}).write_csv(include_header=False).encode())
