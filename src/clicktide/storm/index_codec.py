"""Compress weight indices for the wire. The number of bytes limits Storm's throughput.

In each column, a value is sent once, and after that as its rank in order of first appearance. Frequent values appear
early, so a rank is coded as its bit length followed by its bits, which is close to the entropy of a Zipf distribution.
"""

from typing import Any

import numpy as np
from msgspec import Struct

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import get_bit_length, load_word, u64
from clicktide.core.jit import inlined, kernel

_MAX_RANK = (1 << 15) - 1  # so that a length takes 4 bits, and with a new value of 28 bits fits one 32-bit word
_RANK_TABLE_SIZE = 1 << 16
_PADDING_WORDS = 2  # the decoder loads eight bytes at a time


class EncodedIndices(Struct):
    """A compressed matrix of weight indices below 2**28.

    Attributes:
        row_count: The number of rows.
        column_count: The number of columns.
        value_bits: The width of a value that is sent in full.
        words: The bit stream, column by column, in 32-bit words.

    >>> EncodedIndices.encode(np.array([[7, 900], [7, 3]], np.uint32)).decode().tolist()
    [[7, 900], [7, 3]]
    """

    row_count: int
    column_count: int
    value_bits: int
    words: Array

    @classmethod
    def encode(cls, indices: Array) -> EncodedIndices:
        """Return the compressed form of the uint32 matrix `indices`."""
        value_bits = int(indices.max(initial=0)).bit_length()
        words = np.empty(indices.size + 1 + _PADDING_WORDS, np.uint32)
        ranks = np.zeros(_RANK_TABLE_SIZE, np.uint16)
        word_count = _encode_columns(indices, u64(value_bits), ranks, _create_dictionary(), words)
        words[word_count : word_count + _PADDING_WORDS] = 0
        return cls(len(indices), indices.shape[1], value_bits, words[: word_count + _PADDING_WORDS])

    def decode(self) -> Array:
        """Return the original matrix."""
        indices = np.empty((self.row_count, self.column_count), np.uint32)
        _decode_columns(self.words, u64(self.value_bits), _create_dictionary(), indices)
        return indices


def _create_dictionary() -> Array:
    """Return the table of values by rank. Ranks count from 1, and one more entry takes values past the limit."""
    return np.zeros(_MAX_RANK + 2, np.uint32)


@inlined
def _get_low_bits(word: Any, bit_count: Any) -> Any:
    return word & ((u64(1) << bit_count) - u64(1))


@kernel
def _encode_columns(indices: Array, value_bits: Any, ranks: Array, dictionary: Array, words: Array) -> Any:
    """Fill `words`, and return how many were used. `ranks` maps the low bits of a value to its probable rank."""
    bit_buffer = u64(0)
    buffered_bits = u64(0)
    word_count = u64(0)
    for column in range(indices.shape[1]):
        dictionary_size = u64(0)
        for row in range(len(indices)):
            value = indices[row, column]
            rank_slot = value & (_RANK_TABLE_SIZE - 1)
            rank = u64(ranks[rank_slot])  # may be from an earlier column, or of a colliding value
            is_known = (rank - u64(1) < dictionary_size) & (dictionary[rank] == value)
            rank_length = get_bit_length(rank) if is_known else u64(0)
            length_bits = get_bit_length(get_bit_length(dictionary_size))
            payload_bits = rank_length - u64(1) if is_known else value_bits
            payload = _get_low_bits(rank if is_known else u64(value), payload_bits)
            bit_buffer |= (rank_length | payload << length_bits) << buffered_bits
            buffered_bits += length_bits + payload_bits

            words[word_count] = bit_buffer
            completed_words = buffered_bits >> u64(5)
            bit_buffer >>= u64(32) * completed_words
            buffered_bits &= u64(31)
            word_count += completed_words

            dictionary[dictionary_size + u64(1)] = value
            ranks[rank_slot] = rank if is_known else dictionary_size + u64(1)
            dictionary_size += u64((not is_known) & (dictionary_size < _MAX_RANK))
    words[word_count] = bit_buffer
    return np.int64(word_count) + 1


@kernel
def _decode_columns(words: Array, value_bits: Any, dictionary: Array, indices: Array) -> None:
    bit_offset = u64(0)
    for column in range(indices.shape[1]):
        dictionary_size = u64(0)
        for row in range(len(indices)):
            word = load_word(np.int64(words.ctypes.data) + np.int64(bit_offset >> u64(3))) >> (bit_offset & u64(7))
            length_bits = get_bit_length(get_bit_length(dictionary_size))
            rank_length = _get_low_bits(word, length_bits)
            payload_bits = rank_length - u64(1) if rank_length else value_bits
            payload = _get_low_bits(word >> length_bits, payload_bits)
            dictionary[dictionary_size + u64(1)] = payload
            rank = payload | u64(1) << payload_bits if rank_length else dictionary_size + u64(1)
            indices[row, column] = dictionary[rank]
            bit_offset += length_bits + payload_bits
            dictionary_size += u64((rank_length == 0) & (dictionary_size < _MAX_RANK))
