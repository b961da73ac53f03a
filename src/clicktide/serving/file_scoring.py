"""Score files that have the format of the impression log. This is the only part of serving that needs Polars."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import structs

from clicktide.config.objectives import CLICK
from clicktide.config.sources import SourceConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import InvalidRequestError
from clicktide.core.record_batch import RecordBatch
from clicktide.features.batch_encoder import BatchEncoder
from clicktide.formats.raw_table import RawTable
from clicktide.registry.loader import LoadedVersion
from clicktide.sources.file_reading import read_file_blocks


def predict_file(loaded: LoadedVersion, path: str | os.PathLike[str], objective: str) -> Iterator[Array]:
    """Return an iterator over the predictions of `objective` that `loaded` makes for each block of the file `path`.

    `Scorer.predict_file` lists the errors, and has an example.
    """
    _, model = loaded.get_objective_model(objective)
    return (model.predict(rows) for _, rows in _read_encoded_blocks(loaded, Path(path)))


def read_row(loaded: LoadedVersion, path: str | os.PathLike[str], row_number: int) -> dict[str, Any]:
    """Return the values of the features of `loaded` in row `row_number` of the file `path`, counting from 1.

    `Scorer.read_row` lists the errors, and has an example.
    """
    features, _ = loaded.get_objective_model(CLICK)
    skipped_count = 0
    for table, _ in _read_encoded_blocks(loaded, Path(path)):
        index = row_number - skipped_count - 1
        if index < table.row_count:
            raw_values = {name: table[name][index : index + 1].to_list()[0] for name in table.columns}
            numbers = {name: table.parse_numbers(name)[0][index] for name in features.numeric}
            return raw_values | numbers
        skipped_count += table.row_count
    raise InvalidRequestError(f"{path} has {skipped_count} rows, so there is no row {row_number}.")


def _read_encoded_blocks(loaded: LoadedVersion, path: Path) -> Iterator[tuple[RawTable, RecordBatch]]:
    features, _ = loaded.get_objective_model(CLICK)
    encoder = BatchEncoder(features)
    source_config = SourceConfig(**structs.asdict(loaded.layout)) if loaded.layout else SourceConfig()
    for block, first_line in read_file_blocks(path, source_config, encoder.columns):
        rows, row_errors = encoder(block.table)
        block.raise_on_error(path, first_line, row_errors)
        yield block.table, rows
