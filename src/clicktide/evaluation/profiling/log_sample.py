"""Read the first rows of a log, and detect its header and its timestamp column."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import structs

from clicktide.config.base import normalize_column_name
from clicktide.config.sources import SourceConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import ConfigError, InputError
from clicktide.features.column_hashing import hash_values
from clicktide.features.hashing import MISSING_HASH
from clicktide.formats.columns import locate_columns
from clicktide.formats.text import cast_to_text
from clicktide.formats.timestamps import INVALID_TIME, parse_timestamps
from clicktide.sources.file_reading import read_column_names, read_file_blocks
from clicktide.sources.files import FileSource

_YEAR_MS = 365 * 86_400_000
_MIN_RECENT_TIME_MS = 30 * _YEAR_MS  # about the year 2000
_TIMESTAMP_PROBE_ROWS = 100
_MAX_INVALID_TIME_FRACTION = 0.5  # above it, the formats with a numeric day and month are tried
_MIN_FORMAT_MATCH_FRACTION = 0.99
_TIME_NAME_AFFIXES = ("time", "date", "ts", "_at", "日時", "時刻", "时间")
_DAY_MONTH_FORMATS = [
    f"{date_format.replace('/', separator)}{year_format} {time_format}"
    for date_format in ("%d/%m/", "%m/%d/")
    for separator in "/-"
    for year_format in ("%y", "%Y")
    for time_format in ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
]


@dataclass
class LogSample:
    """The first rows of a log.

    Attributes:
        config: The log's settings, which profiling updates as it detects them.
        path: The log's first file, for messages.
        columns: The sampled values, by normalized column name.
        number_formats: The number format that the parser detected for each column.

    >>> sample = sample_log(SourceConfig(path="impressions.tsv"), [], max_rows=100)
    >>> sample.detect_time_column(None)
    >>> sample.config.time, sample.get_text_values("ad")[0]
    ('time', '755')
    """

    config: SourceConfig
    path: Path
    columns: dict[str, pl.Series]
    number_formats: dict[str, str | None]
    _hashes: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    def get_hashes(self, name: str) -> Array:
        """Return the hash of each value of the column `name`. The result is cached."""
        if name not in self._hashes:
            self._hashes[name] = hash_values(self.columns[name])
        return self._hashes[name]

    def get_text_values(self, name: str) -> pl.Series:
        """Return the values of the column `name` as stripped text, without the missing ones."""
        return cast_to_text(self.columns[name]).filter(self.get_hashes(name) != MISSING_HASH).str.strip_chars()

    def has_timestamps(self, name: str) -> bool:
        """Return whether the first values of the column `name` are recent timestamps within a year of each other.

        Long numeric codes also parse as epoch times, but not as recent times in a narrow range.
        """
        times_ms = parse_timestamps(self.get_text_values(name).head(_TIMESTAMP_PROBE_ROWS), self.config.time_format)
        if not len(times_ms):
            return False
        low_ms, high_ms = np.quantile(times_ms, [0.05, 0.95])
        return bool(low_ms > _MIN_RECENT_TIME_MS and high_ms - low_ms < _YEAR_MS)

    def detect_time_column(self, specified_name: str | None) -> None:
        """Set `config.time` to `specified_name` or else to the likeliest column, and `config.time_format` if needed.

        Raises:
            InputError: There is no such column, or its format is unknown or ambiguous.
        """
        if specified_name:
            candidates = [specified_name]
        else:
            candidates = [name for name in self.columns if self.has_timestamps(name)]
            candidates = candidates or [name for name in self.columns if _is_time_name(name)]
        if not candidates:
            raise InputError(f"{self.path}: no timestamp column among {list(self.columns)}. Specify it with --time.")
        locate_columns(str(self.path), list(self.columns), candidates)

        def compute_priority(name: str) -> tuple[bool, bool, int]:
            values = self.get_text_values(name)
            return len(values) > 0, _is_time_name(name), values.n_unique()

        self.config.time = max(candidates, key=compute_priority)
        times_ms = parse_timestamps(self.columns[self.config.time], self.config.time_format)
        if (times_ms == INVALID_TIME).mean() > _MAX_INVALID_TIME_FRACTION:
            self.config.time_format = self._detect_day_month_format()

    def _detect_day_month_format(self) -> str:
        values = self.get_text_values(self.config.time)
        first_value = values.head(1)  # it excludes most formats at little cost
        formats = [
            time_format
            for time_format in _DAY_MONTH_FORMATS
            if (parse_timestamps(first_value, time_format) != INVALID_TIME).any()
            and (parse_timestamps(values, time_format) != INVALID_TIME).mean() > _MIN_FORMAT_MATCH_FRACTION
        ]
        if len(formats) == 1 and not self.config.time_format:
            return formats[0]
        cause = f"matches both {formats[0]!r} and {formats[-1]!r}" if len(formats) > 1 else "has an unknown format"
        example = "".join(first_value)[:40]
        raise InputError(f"{self.path}: the timestamp {example!r} {cause}. Specify its format with --time-format.")


def sample_log(config: SourceConfig, column_names: list[str], max_rows: int) -> LogSample:
    """Read up to `max_rows` rows of the log that `config` describes. Columns without a unique name are omitted.

    `column_names` are used if the log has no header. If they are empty too, the columns are numbered.

    Raises:
        InputError: The log has no readable rows.
        ConfigError: The log has no header, and a different number of columns than `column_names`.
    """
    paths = FileSource(config, (), follow=False).list_paths()
    header = read_column_names(paths[0], config) if paths else []
    if not header:
        raise InputError(f"{config.patterns[0]} has no rows.")
    is_data_row = (parse_timestamps(pl.Series(header)) > _MIN_RECENT_TIME_MS).any()  # a header has no timestamps
    if is_data_row:
        if column_names and len(column_names) != len(header):
            raise ConfigError(f"{paths[0]} has {len(header)} columns, but {len(column_names)} names were given.")
        header = column_names or [f"column_{index + 1}" for index in range(len(header))]
        config = structs.replace(config, columns=header)
    name_counts = Counter(map(normalize_column_name, header))
    unique_names = [name for name, count in name_counts.items() if name and count == 1]

    frames = []
    row_count = 0
    number_formats: dict[str, str | None] = {}
    for block, _ in (entry for path in paths for entry in read_file_blocks(path, config, unique_names)):
        frames.append(pl.DataFrame({name: block.table[name] for name in unique_names}))
        number_formats = dict(block.table.number_formats) | number_formats  # earlier blocks take precedence
        row_count += len(frames[-1])
        if row_count >= max_rows:
            break
    if not row_count:
        raise InputError(f"{paths[0]} has no rows that can be parsed. If it is not UTF-8, specify its --encoding.")
    frame = pl.concat(frames, how="vertical_relaxed").head(max_rows)
    return LogSample(config, paths[0], {column.name: column for column in frame}, number_formats)


def _is_time_name(name: str) -> bool:
    return name.startswith(_TIME_NAME_AFFIXES) or name.endswith(_TIME_NAME_AFFIXES)
