"""The files of a log. A file is identified by its first row, so it may be renamed, copied or compressed."""

import glob
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clicktide.config.base import normalize_column_name
from clicktide.config.sources import SourceConfig
from clicktide.core.errors import ClicktideError, InputError
from clicktide.formats.columns import locate_columns
from clicktide.sources.base import KAFKA_SCHEME, FileRotatedError, IncompleteFileError, Partition
from clicktide.sources.file_reading import LogFile, open_log_file, read_column_names
from clicktide.sources.text_file import TextFile

_MIN_COPY_AGE_SECONDS = 5  # a newer copy of a file may be a rotation in progress
_WRITER_TIMEOUT_SECONDS = 3600  # a file that is unmodified for longer is assumed to have no writer
_SUCCESS_MARKER = "_SUCCESS"
_logger = logging.getLogger(__name__)


def read_log_column_names(config: SourceConfig) -> list[str]:
    """Return the normalized column names of the first file of the log `config`, or [] if it has no files.

    Raises:
        InputError: A pattern matches nothing, or the file is not in a supported format.

    >>> read_log_column_names(SourceConfig(path="order*"))
    ['id', 'time', 'total']
    """
    paths = FileSource(config, (), follow=False).list_paths()
    if not paths:
        return []
    column_names = read_column_names(paths[0], config, hints=[config.id, config.time])
    return [normalize_column_name(name) for name in column_names]


def is_abandoned(path: str | Path) -> bool:
    """Return whether the file at `path` has been unmodified for an hour. Raises `OSError` if it does not exist."""
    return _get_age_seconds(Path(path)) > _WRITER_TIMEOUT_SECONDS


class _CachedFile(NamedTuple):
    """An opened `file`, with the inode, size and modification time that its path had when it was last listed."""

    stat_signature: tuple[int, int, int]
    file: LogFile


class FileSource:
    """A `Source` with one partition for each file that matches a log's patterns and has a row.

    A partition's ID is FINGERPRINT.NUMBER, where the number distinguishes files that have the same first row.

    If a directory has a `_SUCCESS` marker, the directories that sort after it are listed only once they have one too.

    Args:
        config: The log's section of the pipeline file.
        required_columns: The columns that will be read.
        follow: Whether the log is still being written. Files that are missing or incomplete are then not an error.

    >>> source = FileSource(SourceConfig(path="orders*"), ["id", "time"], follow=False)
    >>> (partition_id,) = source.list_partitions({})
    >>> _ = Path("orders.tsv").rename("orders.tsv.1")
    >>> source.list_partitions({})[partition_id].uri
    'orders.tsv.1'
    """

    def __init__(self, config: SourceConfig, required_columns: Sequence[str], follow: bool) -> None:
        self._config = config
        self._required_columns = required_columns
        self._follow = follow
        self._cache: dict[Path, _CachedFile] = {}
        self._awaited_directories: set[Path] = set()

    def list_partitions(self, known_uris: dict[str, str]) -> dict[str, Partition]:
        """Return the files by ID, with those in `known_uris` that rotation renamed. See `Source.list_partitions`."""
        paths = self.list_paths()
        partitions: dict[str, Partition] = {}
        copy_counts: Counter[str] = Counter()
        self._update_awaited_directories(paths, set(known_uris.values()))
        for path in paths:
            file = None if path.parent in self._awaited_directories else self._open_file(path)
            if not file or not file.fingerprint:
                continue
            copy_index = copy_counts[file.fingerprint]
            if copy_index > 0 and self._follow and _get_age_seconds(path) < _MIN_COPY_AGE_SECONDS:
                continue
            partitions[f"{file.fingerprint}.{copy_index}"] = file
            copy_counts[file.fingerprint] += 1

        for partition_id in known_uris.keys() - partitions.keys():
            uri = known_uris[partition_id]
            if uri.startswith(KAFKA_SCHEME):
                continue
            if rotated_file := self._find_rotated_file(partition_id, Path(uri), set(paths)):
                partitions[partition_id] = rotated_file
        self._cache = {path: entry for path, entry in self._cache.items() if path.exists()}
        return partitions

    def check_columns(self) -> None:
        """Raise `InputError` if the listed files are all text, and a required column is in none of them.

        A JSON row may omit a key, but a key that is in the first rows of no file is a configuration error.
        """
        files = [entry.file for entry in self._cache.values()]
        text_formats = [file.text_format for file in files if isinstance(file, TextFile) and file.text_format]
        if not text_formats or len(text_formats) < len(files):
            return
        distinct_names = {
            name.casefold().strip(): name for text_format in text_formats for name in text_format.column_names
        }
        locate_columns(files[0].uri, list(distinct_names.values()), self._required_columns)

    def list_locations(self) -> list[str]:
        """Return the result of `list_paths` as strings, for messages."""
        return [str(path) for path in self.list_paths()]

    def close(self) -> None:
        """Do nothing, because files need no connection."""

    def list_paths(self) -> list[Path]:
        """Return the sorted paths of the files that match the log's patterns, or are in a directory that does.

        Raises:
            InputError: A pattern matches nothing, and `follow` is false.
        """
        paths: set[Path] = set()
        for pattern in self._config.patterns:
            matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207 (it is absolute)
            if not matches and not self._follow:
                raise InputError(f"No file matches {pattern}.")
            for match in matches:
                paths.update(_walk_data_files(match) if match.is_dir() else [match])
        return sorted(paths)

    def _update_awaited_directories(self, paths: list[Path], known_uris: set[str]) -> None:
        """Find the directories whose marker is missing, unless the job knows a file there or all are abandoned."""
        paths_by_directory = defaultdict(list)
        for path in paths:
            paths_by_directory[path.parent].append(path)
        marked_directory = None
        awaited_directories = set()
        for directory, files in sorted(paths_by_directory.items()):
            if (directory / _SUCCESS_MARKER).exists():
                marked_directory = directory
            elif marked_directory and not directory.is_relative_to(marked_directory):
                with suppress(FileNotFoundError):
                    if known_uris.isdisjoint(map(str, files)) and not all(map(is_abandoned, files)):
                        awaited_directories.add(directory)
        for directory in sorted(awaited_directories - self._awaited_directories):
            _logger.warning("Waiting for %s, because earlier directories have one.", directory / _SUCCESS_MARKER)
        self._awaited_directories = awaited_directories

    def _open_file(self, path: Path) -> LogFile | None:
        """Return the file at `path`, from the cache if possible, or None if it has moved or is still incomplete."""
        try:
            status = path.stat()
            stat_signature = (status.st_ino, status.st_size, status.st_mtime_ns)
            file = self._get_cached_file(path, stat_signature)
            if file is None:
                finished = not self._follow or is_abandoned(path)
                file = open_log_file(path, self._config, self._required_columns, finished)
        except FileNotFoundError, FileRotatedError:
            return None
        except IncompleteFileError:
            if self._follow and not is_abandoned(path):
                return None
            raise
        self._cache[path] = _CachedFile(stat_signature, file)
        return file

    def _get_cached_file(self, path: Path, stat_signature: tuple[int, int, int]) -> LogFile | None:
        """Return the cached file for `path` if it is unmodified, or is text that still has the same first row."""
        entry = self._cache.get(path)
        if entry is None:
            return None
        if entry.stat_signature == stat_signature or (isinstance(entry.file, TextFile) and entry.file.is_same_file()):
            return entry.file
        return None

    def _find_rotated_file(self, partition_id: str, old_path: Path, matched_paths: set[Path]) -> LogFile | None:
        """Search the directory of `old_path` for the file, whose name after rotation may not match any pattern."""
        name_prefix = old_path.name.split(".")[0]
        candidates = set(old_path.parent.glob(glob.escape(name_prefix) + "*")) - matched_paths
        for path in sorted(candidates):
            try:
                file = self._open_file(path) if path.is_file() else None
            except ClicktideError, OSError:
                continue  # an unrelated file
            if file and partition_id.startswith(f"{file.fingerprint}."):
                return file
        return None


def _get_age_seconds(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _walk_data_files(directory: Path) -> Iterator[Path]:
    for path in directory.rglob("*"):
        # Spark and rsync give markers and unfinished files names that start with an underscore or a dot.
        is_hidden = any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
        if path.is_file() and not is_hidden:
            yield path
