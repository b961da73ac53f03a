"""Export the joined examples, with their unhashed values and final labels, for use in other tools."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from clicktide.config.objectives import Objective
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import ConfigError, InputError
from clicktide.core.record_batch import RecordBatch
from clicktide.core.threads import prefetch_iterator
from clicktide.evaluation.export_columns import get_exported_name
from clicktide.evaluation.replay import Replay, replay_logs
from clicktide.evaluation.vowpal_wabbit import write_vowpal_wabbit
from clicktide.features.column_hashing import hash_values
from clicktide.features.hashing import MAX_LIST_ITEMS, MISSING_HASH
from clicktide.features.impression_encoder import ImpressionEncoder
from clicktide.formats.raw_table import RawTable
from clicktide.formats.text import cast_to_text
from clicktide.formats.timestamps import parse_timestamps
from clicktide.storage.atomic import open_atomic

_PARQUET_OPTIONS = {
    "use_dictionary": False,
    "write_statistics": ["time"],
    "compression": "zstd",
    "compression_level": 1,
}
_LABEL_COLUMN_INDEX = 2  # after `id` and `time`
# A row reference has the block's number in its high bits, and the row's index in that block in its low bits.
_ROW_INDEX_BITS = 32
_ROW_INDEX_MASK = (1 << _ROW_INDEX_BITS) - 1


class _BufferedBlock(NamedTuple):
    values: pl.DataFrame
    last_second: int


class _BufferingEncoder:
    """A `RowEncoder` that buffers each block's values while its rows, which have a reference `row`, are in the join."""

    def __init__(self, pipeline: PipelineConfig) -> None:
        self._impression_encoder = ImpressionEncoder(pipeline)
        self._source = pipeline.impressions
        self._features = pipeline.features
        self._block_numbers = count()
        self._blocks: dict[int, _BufferedBlock] = {}
        self.columns = self._impression_encoder.columns

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        rows, row_errors = self._impression_encoder(table)
        block_number = next(self._block_numbers)
        source = self._source
        times_ms = parse_timestamps(table[source.time], source.time_format, source.timezone)
        values = {"id": cast_to_text(table[source.id]), "time": pl.Series(times_ms).cast(pl.Datetime("ms", "UTC"))}
        values |= {get_exported_name(name): self._normalize_column(table, name) for name in self.columns}
        last_second = int(times_ms.max(initial=0)) // 1000
        self._blocks[block_number] = _BufferedBlock(pl.DataFrame(values).rechunk(), last_second)
        references = (block_number << _ROW_INDEX_BITS) + np.arange(table.row_count)
        return rows.assign(row=references), row_errors

    def gather_values(self, references: Array) -> pl.DataFrame:
        """Return the buffered values of the rows that `references` identify, in that order."""
        block_numbers, frame_indices = np.unique(references >> _ROW_INDEX_BITS, return_inverse=True)
        frames = [self._blocks[block_number].values for block_number in block_numbers.tolist()]
        frame_starts = np.cumsum([0, *map(len, frames)])
        return pl.concat(frames)[frame_starts[frame_indices] + (references & _ROW_INDEX_MASK)]

    def evict_blocks_before(self, second: int) -> None:
        """Drop the blocks whose rows are all before `second`."""
        for block_number, block in list(self._blocks.items()):  # a copy, because reader threads add blocks
            if block.last_second < second:
                del self._blocks[block_number]

    def _normalize_column(self, table: RawTable, name: str) -> pl.Series:
        """Return the column `name` as numbers, text or lists of text. A missing value is null, or an empty list."""
        if name in self._features.numeric:
            numbers, _ = table.parse_numbers(name)
            return pl.Series(numbers, nan_to_null=True)
        text = cast_to_text(table[name])
        missing_indices = np.flatnonzero(hash_values(text) == MISSING_HASH)
        if len(missing_indices):
            text = text.clone().scatter(missing_indices, None)
        if name not in self._features.lists:
            return text
        item = pl.element().str.strip_chars(" \"'[]")
        return text.fill_null("").str.split(",").list.eval(item.filter(item != "")).list.head(MAX_LIST_ITEMS)


def export_examples(pipeline: PipelineConfig, objective: Objective, path: Path) -> int:
    """Write the impressions of `pipeline` whose label for `objective` is known to `path`, and return their number.

    The suffix of `path` selects the format: `.parquet`, or `.vw` for Vowpal Wabbit. The file is replaced atomically.

    Raises:
        ConfigError: `path` has another suffix.
        InputError: No label is known. See also `replay_logs`.

    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> export_examples(pipeline, pipeline.get_objective("click"), Path("joined.parquet"))
    11000
    >>> pl.read_parquet("joined.parquet").columns[:3]
    ['id', 'time', 'label']
    """
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".vw"):
        raise ConfigError(f"{path}: the file name must end in .parquet, or in .vw for Vowpal Wabbit.")
    encoder = _BufferingEncoder(pipeline)

    def write_examples(replay: Replay) -> int:
        with open_atomic(path, create_parent=True) as file:
            examples = prefetch_iterator(_iter_examples(replay, objective, encoder))
            if suffix == ".vw":
                row_count = write_vowpal_wabbit(file, examples, pipeline.features)
            else:
                row_count = _write_parquet(file, examples)
            if not row_count:
                raise InputError(f"No impression has a known label: all are in outages of `{objective.log_name}`.")
            return row_count

    return replay_logs(pipeline, write_examples, encoder, [objective])


def _iter_examples(replay: Replay, objective: Objective, encoder: _BufferingEncoder) -> Iterator[pl.DataFrame]:
    for labels in replay.iter_labels(final_labels=True):
        rows = labels[objective.name].select_final_labels()
        if not len(rows):
            continue
        frame = encoder.gather_values(rows["row"])
        encoder.evict_blocks_before(int(rows["second"][-1]) - objective.join.window)
        frame = frame.insert_column(_LABEL_COLUMN_INDEX, pl.Series("label", (rows["clicked"] != 0).astype(np.int8)))
        if objective.amount:
            frame = frame.with_columns(amount=rows["amount"])
        yield frame


def _write_parquet(file: IO[bytes], examples: Iterable[pl.DataFrame]) -> int:
    row_count = 0
    writer = None  # created with the schema of the first frame
    with ExitStack() as stack:
        for frame in examples:
            table = frame.to_arrow()
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(file, table.schema, **_PARQUET_OPTIONS))
            writer.write_table(table)
            row_count += len(frame)
    return row_count
