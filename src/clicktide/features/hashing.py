"""The 64-bit hash of IDs and feature values, which does not depend on the file format. docs/formats.md specifies it."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import load_byte, load_word, mix_bits, u64
from clicktide.core.jit import inlined, kernel

MISSING_HASH = u64(0)
MAX_LIST_ITEMS = 256
COMBINING_MARKS = "[\u0300-\u036f\u1161-\u11c2\u3099\u309a]"  # accents, and parts of Korean and Japanese syllables
HASH_MULTIPLIER = u64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
WORD_BYTES = 8
SPACE = ord(" ")

_COMMA = ord(",")
_DOT = ord(".")
_MINUS = ord("-")
_ZERO = ord("0")
_NINE = ord("9")
_QUOTES_AND_BRACKETS = tuple(b"\"'[]")  # around the items of a JSON or Python list that was saved as text

_NULL = u64(int.from_bytes(b"null", "little"))
_NONE = u64(int.from_bytes(b"none", "little"))
_NAN = u64(int.from_bytes(b"nan", "little"))
_SQL_NULL = u64(int.from_bytes(b"\\N", "little"))
_TRUE = u64(int.from_bytes(b"true", "little"))
_FALSE = u64(int.from_bytes(b"false", "little"))
_MAX_KEYWORD_BYTES = len("false")
_LOWERCASE_BITS = u64(0x2020202020202020)


def hash_value(text: str) -> int:
    """Return the hash of the ID or feature value `text`, which is `MISSING_HASH` for a missing value.

    >>> hash_value("7") == hash_value(" 7.0")
    True
    >>> hash_value("NULL")
    0
    """
    return hash_name(normalize_unicode(text))


def hash_name(name: str) -> int:
    """Return the hash of the column or term `name`. Unlike `hash_value`, this does not normalize Unicode."""
    encoded = np.frombuffer(name.encode(errors="replace"), np.uint8)
    return int(hash_text(encoded.ctypes.data, len(encoded)))


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, the form that most systems write, if it has a character in `COMBINING_MARKS`.

    >>> len(normalize_unicode("e\\u0301"))
    1
    """
    if not text.isascii() and re.search(COMBINING_MARKS, text):
        return normalize("NFC", text)
    return text


@inlined
def hash_word(word: Any, size: Any) -> Any:
    """Return the hash of `word`, the first eight bytes of a trimmed value of `size` bytes, padded with zeros.

    It compiles without branches, so that a loop over it is vectorized.
    """
    lowercase = word | (_LOWERCASE_BITS >> u64((64 - 8 * size) & 63))
    is_short = size <= _MAX_KEYWORD_BYTES
    is_missing = (size == 0) | (lowercase == _NULL) | (lowercase == _NONE) | (lowercase == _NAN) | (word == _SQL_NULL)
    is_boolean = (lowercase == _TRUE) | (lowercase == _FALSE)
    word = lowercase if is_short & is_boolean else word
    return MISSING_HASH if is_short & is_missing else mix_bits(word ^ (u64(size) * HASH_MULTIPLIER))


@kernel
def hash_text(address: Any, size: Any) -> Any:
    """Return the hash of the `size` bytes of UTF-8 at `address`, after trimming whitespace and an integer's `.0`."""
    while size and load_byte(address) <= SPACE:
        address += 1
        size -= 1
    while size and load_byte(address + size - 1) <= SPACE:
        size -= 1
    if _is_integer_with_point_zero(address, size):  # pandas writes 7 as 7.0 in a column that has missing values
        size -= 2
    if size < WORD_BYTES:
        word = u64(0)
        for offset in range(size):
            word |= u64(load_byte(address + offset)) << u64(8 * offset)
        return hash_word(word, size)
    state = hash_word(load_word(address), size)
    for offset in range(WORD_BYTES, size, WORD_BYTES):
        state = mix_bits(state ^ load_word(address + min(offset, size - WORD_BYTES)))
    return state


@kernel
def hash_list_items(address: Any, size: Any, hashes: Array) -> int:
    """Write the hashes of the comma-separated items in the `size` bytes at `address` to `hashes`; return their count.

    Missing items and those after the first `MAX_LIST_ITEMS` are skipped. An empty list has one item, `MISSING_HASH`.
    """
    list_end = address + size
    item_start = address
    item_count = 0
    hashes[0] = MISSING_HASH
    while item_start < list_end and item_count < MAX_LIST_ITEMS:
        comma_address = item_start
        while comma_address < list_end and load_byte(comma_address) != _COMMA:
            comma_address += 1
        item_end = comma_address
        while item_start < item_end and _is_item_padding(load_byte(item_start)):
            item_start += 1
        while item_start < item_end and _is_item_padding(load_byte(item_end - 1)):
            item_end -= 1
        item_hash = hash_text(item_start, item_end - item_start)
        if item_hash != MISSING_HASH:
            hashes[item_count] = item_hash
            item_count += 1
        item_start = comma_address + 1
    return max(item_count, 1)


@inlined
def _is_integer_with_point_zero(address: int, size: int) -> bool:
    if size < 3 or load_byte(address + size - 2) != _DOT or load_byte(address + size - 1) != _ZERO:
        return False
    sign_bytes = 1 if load_byte(address) == _MINUS else 0
    for offset in range(sign_bytes, size - 2):  # noqa: SIM110 (Numba cannot compile a generator expression)
        if not _ZERO <= load_byte(address + offset) <= _NINE:
            return False
    return True


@inlined
def _is_item_padding(byte: int) -> bool:
    return byte <= SPACE or byte in _QUOTES_AND_BRACKETS
