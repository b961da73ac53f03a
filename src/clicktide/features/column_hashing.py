"""Hash entire columns directly from Arrow's string views, without copying the text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.intrinsics import get_word_pointer, load_word, u64
from clicktide.core.jit import inlined, kernel
from clicktide.features.hashing import (
    COMBINING_MARKS,
    MAX_LIST_ITEMS,
    SPACE,
    WORD_BYTES,
    hash_list_items,
    hash_text,
    hash_word,
)
from clicktide.formats.text import cast_to_text

# An Arrow string view starts with a 32-bit size. The text follows if it has at most `_MAX_INLINE_BYTES`. Otherwise,
# the view's second word has a 32-bit buffer index and a 32-bit offset into that buffer.
_VIEW_BYTES = 16
_INLINE_TEXT_OFFSET = 4
_MAX_INLINE_BYTES = 12

_POINT_ZERO = u64(int.from_bytes(b".0", "little"))
_NON_ASCII_BITS = u64(0x8080808080808080)

# The columns of `_ChunkTable.chunks`. `_FIRST_BUFFER` is an index into `_ChunkTable.buffer_addresses`.
_CHUNK_COLUMN_COUNT = 5
_OUTPUT_INDEX, _FIRST_ROW, _ROW_COUNT, _VIEWS_ADDRESS, _FIRST_BUFFER = range(_CHUNK_COLUMN_COUNT)


class _ChunkTable(NamedTuple):
    """The memory addresses of some text columns. They are valid only while `arrow_arrays` is referenced."""

    chunks: Array
    buffer_addresses: Array
    arrow_arrays: Sequence[object]


def hash_values(column: pl.Series) -> Array:
    """Return the 64-bit hash of each value in `column`. A value of any type has the hash of its text.

    >>> len({*hash_values(pl.Series(["7", " 7", "7.0"])), *hash_values(pl.Series([7]))})
    1
    """
    output = np.empty((1, len(column)), np.uint64)
    hash_columns({0: column}, output)
    return output[0]


def hash_columns(columns: dict[int, pl.Series], output: Array) -> None:
    """For each index in `columns`, fill that row of `output` with the column's hashes, truncated to its dtype.

    One kernel call hashes all columns, because each return from a kernel waits for the GIL.
    """
    texts = {index: _cast_to_non_null_text(column) for index, column in columns.items()}
    has_non_ascii = np.zeros(len(output), bool)
    table = _build_chunk_table(texts)
    _hash_chunks(table.chunks, table.buffer_addresses, output, has_non_ascii)

    normalized_texts = {}
    for index in np.flatnonzero(has_non_ascii).tolist():
        normalized = _normalize_column(texts[index])
        if normalized is not texts[index]:
            normalized_texts[index] = normalized
    if normalized_texts:
        table = _build_chunk_table(normalized_texts)
        _hash_chunks(table.chunks, table.buffer_addresses, output, has_non_ascii)


def hash_lists(column: pl.Series) -> RaggedArray:
    """Return the hashes of the comma-separated items in each row of `column`, as `hash_list_items` defines them.

    >>> hash_lists(pl.Series(["a,b", "['a', null, 'c', 'd']", None])).lengths.tolist()
    [2, 3, 1]
    """
    text = _normalize_column(_cast_to_non_null_text(column))
    max_item_counts = (text.str.count_matches(",", literal=True) + 1).clip(upper_bound=MAX_LIST_ITEMS)
    starts = np.zeros(len(text) + 1, np.int64)
    hashes = np.empty(int(max_item_counts.sum()), np.uint64)
    table = _build_chunk_table({0: text})
    _hash_list_chunks(table.chunks, table.buffer_addresses, starts, hashes)
    return RaggedArray(starts, hashes[: starts[-1]])


def _cast_to_non_null_text(column: pl.Series) -> pl.Series:
    text = cast_to_text(column)
    return text.fill_null("") if text.has_nulls() else text


def _normalize_column(text: pl.Series) -> pl.Series:
    """Apply `hashing.normalize_unicode` to each value. Return `text` itself if no value has a combining mark."""
    has_marks = text.str.contains(COMBINING_MARKS)
    if not has_marks.any():
        return text
    return text.zip_with(~has_marks, text.str.normalize("NFC"))


def _build_chunk_table(texts: dict[int, pl.Series]) -> _ChunkTable:
    arrow_arrays = [pa.chunked_array(text) for text in texts.values()]  # does not copy
    chunks = []
    buffer_addresses: list[int] = []
    for output_index, arrow_array in zip(texts, arrow_arrays, strict=True):
        first_row = 0
        for chunk in arrow_array.chunks:
            if row_count := len(chunk):
                _, views, *buffers = chunk.buffers()
                views_address = views.address + _VIEW_BYTES * chunk.offset
                chunks.append((output_index, first_row, row_count, views_address, len(buffer_addresses)))
                buffer_addresses += [buffer.address if buffer else 0 for buffer in buffers]
                first_row += row_count
    chunk_rows = np.array(chunks, np.int64).reshape(-1, _CHUNK_COLUMN_COUNT)
    return _ChunkTable(chunk_rows, np.array(buffer_addresses, np.int64), arrow_arrays)


@inlined
def _get_text_address(view_address: Any, size: Any, buffer_addresses: Array) -> Any:
    if size <= _MAX_INLINE_BYTES:
        return view_address + _INLINE_TEXT_OFFSET
    index_and_offset = load_word(view_address + WORD_BYTES)
    return buffer_addresses[np.uint32(index_and_offset)] + np.int64(index_and_offset >> u64(32))


@inlined
def _read_first_word(view_words: Any, row: int) -> tuple[Any, Any, Any]:
    """Return a value's size, its first eight bytes padded with zeros, and whether those are its entire trimmed text."""
    low_word = view_words[2 * row]
    high_word = view_words[2 * row + 1]
    size = np.int64(np.uint32(low_word))
    word = (low_word >> u64(32)) | (high_word << u64(32))
    last_two_bytes = (word << u64((64 - 8 * size) & 63)) >> u64(48)
    first_byte = word & u64(0xFF)
    last_byte = last_two_bytes >> u64(8)
    is_trimmed = (first_byte > SPACE) & (last_byte > SPACE) & (last_two_bytes != _POINT_ZERO)
    return size, word, (size == 0) | ((size <= WORD_BYTES) & is_trimmed)


@kernel
def _hash_chunks(chunks: Array, buffer_addresses: Array, output: Array, has_non_ascii: Array) -> None:
    for chunk in chunks:
        output_index = chunk[_OUTPUT_INDEX]
        first_row = chunk[_FIRST_ROW]
        chunk_output = output[output_index][first_row : first_row + chunk[_ROW_COUNT]]
        chunk_buffers = buffer_addresses[chunk[_FIRST_BUFFER] :]
        has_non_ascii[output_index] |= _hash_chunk(chunk[_VIEWS_ADDRESS], chunk_buffers, chunk_output)


@kernel
def _hash_chunk(views_address: Any, buffer_addresses: Array, output: Array) -> bool:
    """Fill `output` with the hashes of a chunk's values, and return whether any value has a non-ASCII byte."""
    view_words = get_word_pointer(views_address)
    incomplete_count = 0
    seen_bits = u64(0)
    for row in range(len(output)):  # a vectorized pass, which is final for the values that fit in one word
        size, word, is_complete = _read_first_word(view_words, row)
        output[row] = hash_word(word, size)
        incomplete_count += not is_complete
        seen_bits |= word if size <= _MAX_INLINE_BYTES else u64(0)
    if incomplete_count:
        for row in range(len(output)):
            size, _, is_complete = _read_first_word(view_words, row)
            if is_complete:
                continue
            address = _get_text_address(views_address + _VIEW_BYTES * row, size, buffer_addresses)
            output[row] = hash_text(address, size)
            if size > WORD_BYTES:
                for offset in range(0, size, WORD_BYTES):
                    seen_bits |= load_word(address + min(offset, size - WORD_BYTES))
    return (seen_bits & _NON_ASCII_BITS) != 0


@kernel
def _hash_list_chunks(chunks: Array, buffer_addresses: Array, starts: Array, hashes: Array) -> None:
    for chunk in chunks:
        first_row = chunk[_FIRST_ROW]
        chunk_buffers = buffer_addresses[chunk[_FIRST_BUFFER] :]
        for row in range(first_row, first_row + chunk[_ROW_COUNT]):
            view_address = chunk[_VIEWS_ADDRESS] + _VIEW_BYTES * (row - first_row)
            size = np.int64(np.uint32(load_word(view_address)))
            address = _get_text_address(view_address, size, chunk_buffers)
            starts[row + 1] = starts[row] + hash_list_items(address, size, hashes[starts[row] :])
