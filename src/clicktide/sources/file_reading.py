"""Open a single file in any supported format, and read its column names or its rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from clicktide.config.sources import SourceConfig
from clicktide.core.threads import run_ordered
from clicktide.formats.columns import locate_columns
from clicktide.formats.parquet import PARQUET_MAGIC
from clicktide.formats.parsed_block import ParsedBlock
from clicktide.sources.parquet_file import ParquetFile
from clicktide.sources.text_file import TextFile

type LogFile = TextFile | ParquetFile

_MAGIC_BYTES = 4


def open_log_file(path: Path, config: SourceConfig, required_columns: Sequence[str], finished: bool = True) -> LogFile:
    """Return the file at `path` as a partition. Its format is detected from its content.

    Args:
        path: The file.
        config: The settings that describe its format.
        required_columns: The columns that will be read.
        finished: Whether the writer has finished, so that a last line without a newline is a row.

    Raises:
        InputError: The file is not in a supported format, or is corrupt.
        OSError: The file cannot be read.
    """
    magic = _read_magic(path)
    if magic == PARQUET_MAGIC:
        return ParquetFile(path, required_columns)
    return TextFile(path, magic, config, required_columns, finished)


def read_file_blocks(
    path: Path, config: SourceConfig, required_columns: Sequence[str]
) -> Iterator[tuple[ParsedBlock, int]]:
    """Yield `required_columns` of each block of the finished file at `path`, with the number of its first line.

    `config` describes the file's format. Raises the errors of `open_log_file`, and `InputError` for a missing column.

    >>> for block, first_line in read_file_blocks(Path("orders.tsv"), SourceConfig(), ["total"]):
    ...     print(first_line, block.table["total"][0])
    2 14.3
    """
    file = open_log_file(path, config, required_columns)
    if isinstance(file, TextFile) and file.text_format:
        locate_columns(file.uri, file.text_format.column_names, required_columns)
    if not file.fingerprint:
        return

    def generate_parse_tasks(offset: int) -> Iterator[Callable[[], ParsedBlock]]:
        while block := file.fetch(offset, finished=True):
            yield partial(block.parse, required_columns)
            offset = block.end

    start, first_line = file.get_start()
    for parsed_block in run_ordered(generate_parse_tasks(start), depth=1):
        yield parsed_block, first_line
        first_line += parsed_block.line_count


def read_column_names(path: Path, config: SourceConfig, hints: Sequence[str] = ()) -> list[str]:
    """Return the column names of the file at `path`, whose format `config` describes.

    `hints` are names that the file may have, which distinguish its header from title lines. Raises the errors of
    `open_log_file`.

    >>> read_column_names(Path("orders.tsv"), SourceConfig())
    ['id', 'time', 'total']
    """
    magic = _read_magic(path)
    if magic == PARQUET_MAGIC:
        return ParquetFile(path, required_columns=()).column_names
    return TextFile(path, magic, config, hints, finished=True).column_names


def _read_magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAGIC_BYTES)
