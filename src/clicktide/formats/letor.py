"""Read LETOR files, and SVMlight files whose slate sizes are in a `.query` file in the same directory.

Each line is one item: `LABEL [qid:ID] FEATURE:VALUE ... [# comment]`.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.errors import InputError
from clicktide.core.slates import Slates
from clicktide.core.threads import run_ordered
from clicktide.formats.lines import LineIndex
from clicktide.formats.number_syntax import MAX_EXCERPT_LENGTH

MAX_FEATURE_INDEX = 2**24 - 1  # indices are parsed as float32, which is exact up to 2**24
MAX_LABEL = 30
MAX_SLATE_SIZE = 10_000
BLOCK_BYTES = 8 << 20

_MIN_LABEL = -1  # a negative label is read as 0
_MAX_RUNS_PER_QID = 1.5
_DELIMITERS_TO_NEWLINES = bytes.maketrans(b": ", b"\n\n")
_NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def read_letor(path: Path) -> Slates:
    """Return the slates of the file at `path`, with the items in the file's order.

    Raises:
        InputError: The file has no rows or an invalid line. Or the slates are not defined, not contiguous, or
            larger than `MAX_SLATE_SIZE`.
        OSError: The file cannot be read.

    >>> _ = Path("train.txt").write_text("2 qid:a 1:0.5\\n0 qid:a 2:1\\n1 qid:b 1:3\\n")
    >>> slates = read_letor(Path("train.txt"))
    >>> slates.slate_starts.tolist(), slates.labels.tolist()
    ([0, 2, 3], [2.0, 0.0, 1.0])
    """
    items, feature_pairs = _parse_file(path)
    return _build_slates(items, feature_pairs, _read_slate_sizes(path, items))


def read_letor_for_scoring(path: Path) -> tuple[Slates, bool]:
    """Read the file at `path`, whose items need not be grouped into slates. It is parsed once.

    Returns:
        The file's slates and True. If `read_letor` would reject its slate structure, one slate of all items and False.

    Raises:
        InputError: The file has no rows or an invalid line.
        OSError: The file cannot be read.

    >>> _ = Path("items.txt").write_text("0 1:0.5\\n0 2:1\\n")
    >>> slates, has_slates = read_letor_for_scoring(Path("items.txt"))
    >>> slates.slate_starts.tolist(), has_slates
    ([0, 2], False)
    """
    items, feature_pairs = _parse_file(path)
    try:
        slate_sizes = _read_slate_sizes(path, items)
    except InputError:
        return _build_slates(items, feature_pairs, np.array([len(items)])), False
    return _build_slates(items, feature_pairs, slate_sizes), True


def _build_slates(items: pl.DataFrame, feature_pairs: Array, slate_sizes: Array) -> Slates:
    return Slates(
        slate_starts=RaggedArray.from_lengths(slate_sizes, feature_pairs).starts,
        labels=items["label"].to_numpy(writable=True),
        item_starts=RaggedArray.from_lengths(items["feature_count"].to_numpy(), feature_pairs).starts,
        feature_indices=feature_pairs[:, 0].astype(np.uint32),
        values=feature_pairs[:, 1].copy(),
    )


def _parse_file(path: Path) -> tuple[pl.DataFrame, Array]:
    """Return the concatenated results of `_parse_block` for the file at `path`."""
    tasks = (partial(_parse_block, path, data, first_line) for data, first_line in _read_blocks(path))
    item_frames, pair_arrays = zip(*run_ordered(tasks), strict=True)
    if not sum(map(len, item_frames)):
        raise InputError(f"{path} has no rows.")
    return pl.concat(item_frames), np.concatenate(pair_arrays)


def _read_blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """Yield blocks of complete lines, each with the number of its first line."""
    partial_line = b""
    line_number = 1
    with pa.input_stream(str(path)) as file:
        while data := file.read(BLOCK_BYTES):
            complete_lines, _, partial_line = (partial_line + data).rpartition(b"\n")
            if len(partial_line) > BLOCK_BYTES:
                raise InputError(f"{path}, line {line_number}: longer than the limit of {BLOCK_BYTES >> 20} MB.")
            if complete_lines:
                yield complete_lines, line_number
                line_number += complete_lines.count(b"\n") + 1
    yield partial_line, line_number


def _parse_block(path: Path, data: bytes, first_line: int) -> tuple[pl.DataFrame, Array]:
    """Return each item's `line`, `label`, `qid` and `feature_count`, and the (index, value) pairs of all items."""
    items = _split_items(data, first_line)
    feature_text = (items["features"] + "\n").str.join("").cast(pl.Binary).item()
    items = items.with_columns(feature_count=LineIndex(feature_text, ":").separator_counts)
    numbers = _parse_feature_numbers(feature_text)
    has_valid_labels = items["label"].is_between(_MIN_LABEL, MAX_LABEL).fill_null(False).all()
    if not has_valid_labels or not _has_valid_pairs(numbers, pair_count=int(items["feature_count"].sum())):
        raise InputError(f"{path}, {_describe_first_error(items)}.")
    return items.select("line", pl.col("label").clip(0), "qid", "feature_count"), numbers.reshape(-1, 2)


def _split_items(data: bytes, first_line: int) -> pl.DataFrame:
    """Return the `line` number, `label`, `qid` and `features` text of each line that is not blank or a comment."""
    lines = pl.Series(data.decode("utf-8-sig", "replace").replace("\t", " ").split("\n"))
    if b"#" in data:
        lines = lines.str.splitn("#", 2).struct[0]
    items = pl.DataFrame({"text": lines.str.strip_chars()}).with_row_index("line", first_line)
    items = items.filter(pl.col("text") != "")

    label, after_label = items["text"].str.splitn(" ", 2).struct.unnest().get_columns()
    after_label = after_label.fill_null("").str.strip_chars_start()
    qid, after_qid = after_label.str.splitn(" ", 2).struct.unnest().get_columns()
    has_qid = qid.str.starts_with("qid:")
    return items.with_columns(
        label=label.cast(pl.Float32, strict=False),
        qid=qid.set(~has_qid, None),
        features=after_qid.fill_null("").zip_with(has_qid, after_label),
    )


def _parse_feature_numbers(feature_text: bytes) -> Array:
    """Return the alternating indices and values in `feature_text`, without the tokens that are not numbers."""
    # With one token per line, Polars parses all of them as one column. The dummy first row prevents empty input.
    frame = pl.read_csv(
        b"0\n" + feature_text.translate(_DELIMITERS_TO_NEWLINES),
        has_header=False,
        schema={"number": pl.Float32},
        quote_char=None,
        ignore_errors=True,
        separator=":",
    )
    return frame["number"].drop_nulls().to_numpy()[1:]


def _has_valid_pairs(numbers: Array, pair_count: int) -> bool:
    if len(numbers) != 2 * pair_count or not np.isfinite(numbers).all():
        return False
    feature_indices = numbers[::2]
    return np.array_equal(feature_indices, feature_indices.clip(0, MAX_FEATURE_INDEX).round())


def _describe_first_error(items: pl.DataFrame) -> str:
    """Return the line number and the cause of the first invalid label or feature in `items`."""
    token = pl.col("token")
    token_parts = token.str.splitn(":", 2).struct
    is_valid_pair = (
        token.str.contains(rf"^\d+:{_NUMBER_PATTERN}$")
        & token_parts[1].cast(pl.Float32, strict=False).is_finite()
        & (token_parts[0].cast(pl.Float64, strict=False) <= MAX_FEATURE_INDEX)
    )
    has_valid_label = pl.col("label").is_between(_MIN_LABEL, MAX_LABEL).fill_null(False)

    tokens = items.select("line", "label", token=pl.col("features").str.extract_all(r"\S+")).explode("token")
    tokens = tokens.with_columns(has_valid_label=has_valid_label)
    first_error = tokens.filter(~has_valid_label | (~is_valid_pair & token.is_not_null())).row(0, named=True)
    if not first_error["has_valid_label"]:
        return f"line {first_error['line']}: it does not start with a label from 0 to {MAX_LABEL}"
    expected = f"FEATURE:VALUE, with a finite value and a feature index up to {MAX_FEATURE_INDEX}"
    return f"line {first_error['line']}: {first_error['token'][:MAX_EXCERPT_LENGTH]!r} is not {expected}"


def _read_slate_sizes(path: Path, items: pl.DataFrame) -> Array:
    """Return the size of each slate, from the qids of `items` or else from the `.query` file of `path`."""
    has_qids = items["qid"].null_count() < len(items)
    slate_sizes = _measure_qid_runs(path, items) if has_qids else _read_query_file(path, len(items))
    if slate_sizes.max() > MAX_SLATE_SIZE:
        raise InputError(f"{path}: a slate has {slate_sizes.max():,} items, and the limit is {MAX_SLATE_SIZE:,}.")
    return slate_sizes


def _read_query_file(path: Path, item_count: int) -> Array:
    query_path = Path(f"{path}.query")
    if not query_path.exists():
        raise InputError(f"{path}: its lines have no qid, and there is no {query_path.name} in the same directory.")
    tokens = query_path.read_text("utf-8-sig", "replace").split()
    if not all(token.isdecimal() for token in tokens) or sum(map(int, tokens)) != item_count:
        raise InputError(f"{query_path} must list slate sizes that add up to the {item_count:,} rows of {path.name}.")
    return np.array([size for size in map(int, tokens) if size])


def _measure_qid_runs(path: Path, items: pl.DataFrame) -> Array:
    """Return the length of each run of equal qids. Concatenated files repeat their qids, so only a run is a slate."""
    lines_without_qid = items.filter(pl.col("qid").is_null())["line"]
    if len(lines_without_qid):
        raise InputError(f"{path}, line {lines_without_qid[0]}: it has no qid, though other lines do.")
    run_lengths = items["qid"].rle().struct["len"].to_numpy()
    has_short_runs = len(run_lengths) > len(items) / 2
    if has_short_runs and len(run_lengths) > _MAX_RUNS_PER_QID * items["qid"].n_unique():
        raise InputError(f"{path}: the lines of a qid are not together. Sort the file by qid.")
    return run_lengths
