"""Index the lines of a block. Polars silently pads a short row, so separators are counted before it parses them."""

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import count_bits, match_equal_bytes, match_greater_bytes, u64
from clicktide.core.jit import kernel
from clicktide.formats.parsed_block import MAX_ROW_BYTES, ROW_TOO_LONG

_NEWLINE = np.uint8(ord("\n"))
_QUOTE = np.uint8(ord('"'))
_MAX_ASCII = np.uint8(127)
_VECTOR_BYTES = 64  # the `match_*_bytes` intrinsics compare this many bytes, and return one bit for each
_ESTIMATED_LINE_BYTES = 16
_NOT_UTF8 = "not UTF-8; if the file has another encoding, name it with `encoding`"


class LineIndex:
    """The offset of each line of `data`, and the number of times that the ASCII character `separator` occurs in it.

    Attributes:
        data: The block, with a final newline added if it had none.
        starts: The offset of each line, followed by the length of `data`.
        separator_counts: The number of separators in each line, including those inside quotes.
        has_quotes: Whether the block contains a double quote.

    >>> lines = LineIndex(b"a,b\\nc\\n", ",")
    >>> lines.separator_counts.tolist(), lines.get_text(1)
    ([1, 0], 'c')
    """

    def __init__(self, data: bytes, separator: str = ",") -> None:
        self.data = data if data.endswith(b"\n") or not data else data + b"\n"
        body_size = len(self.data) // _VECTOR_BYTES * _VECTOR_BYTES
        body = np.frombuffer(self.data, np.uint8, body_size)
        padded_tail = np.frombuffer(self.data[body_size:].ljust(_VECTOR_BYTES, b"\0"), np.uint8)
        # Try an estimate of the line count first. The second count suffices even if every line is empty.
        for max_line_count in (len(data) // _ESTIMATED_LINE_BYTES, len(data)):
            capacity = max_line_count + 2 * _VECTOR_BYTES
            starts = np.empty(capacity, np.int64)
            cumulative_separators = np.empty(capacity, np.int64)
            line_count, self.has_quotes, self._is_ascii = _scan_lines(
                body, padded_tail, np.uint8(ord(separator)), starts, cumulative_separators
            )
            if line_count >= 0:
                break
        self.starts = starts[: line_count + 1].copy()
        self.separator_counts = np.diff(cumulative_separators[: line_count + 1])

    def __len__(self) -> int:
        return len(self.separator_counts)

    def get_bytes(self, start_line: int, end_line: int) -> bytes:
        """Return the lines from `start_line` up to but excluding `end_line`, with their line endings."""
        return self.data[self.starts[start_line] : self.starts[end_line]]

    def get_text(self, line: int) -> str:
        """Return the text at index `line` without its line ending. Bytes that are not UTF-8 are escaped."""
        return self.get_bytes(line, line + 1).decode(errors="backslashreplace").rstrip("\r\n")

    def find_unreadable_lines(self) -> dict[int, str]:
        """Return the reason, by line index, for each line that is too long or not UTF-8. No parser may get these."""
        long_lines = np.flatnonzero(np.diff(self.starts) > MAX_ROW_BYTES).tolist()
        line_errors = dict.fromkeys(long_lines, ROW_TOO_LONG)
        if not self._is_ascii and not _is_utf8(self.data):
            line_errors |= {
                line: _NOT_UTF8 for line in range(len(self)) if not _is_utf8(self.get_bytes(line, line + 1))
            }
        return line_errors

    def replace_lines(self, replacements: dict[int, bytes]) -> tuple[bytes, Array]:
        """Return the block with `replacements` applied by line index, and the indices of the lines that remain.

        A replacement includes its newline. An empty one deletes the line.
        """
        parts = []
        is_kept = np.ones(len(self), bool)
        next_line = 0
        for line in sorted(replacements):
            parts += [self.get_bytes(next_line, line), replacements[line]]
            is_kept[line] = bool(replacements[line])
            next_line = line + 1
        parts.append(self.get_bytes(next_line, len(self)))
        return b"".join(parts), np.flatnonzero(is_kept)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


@kernel
def _scan_lines(
    body: Array, padded_tail: Array, separator: np.uint8, starts: Array, cumulative_separators: Array
) -> tuple[int, bool, bool]:
    """Write the offset of each line to `starts`, and the number of separators before it to `cumulative_separators`.

    `body` is a whole number of vectors, and `padded_tail` is one more. Returns the line count, which is -1 if the
    output arrays are too small, whether there is a quote, and whether all bytes are ASCII.
    """
    line_count = 0
    separator_count = 0
    starts[0] = 0
    cumulative_separators[0] = 0
    quote_bits = u64(0)
    non_ascii_bits = u64(0)
    for offset in range(0, len(body) + 1, _VECTOR_BYTES):
        if line_count + _VECTOR_BYTES >= len(starts):
            return -1, False, False
        address = np.int64(body.ctypes.data) + offset if offset < len(body) else np.int64(padded_tail.ctypes.data)
        newline_bits = match_equal_bytes(address, _NEWLINE)
        separator_bits = match_equal_bytes(address, separator)
        quote_bits |= match_equal_bytes(address, _QUOTE)
        non_ascii_bits |= match_greater_bytes(address, _MAX_ASCII)
        while newline_bits:
            bits_before_newline = (newline_bits - u64(1)) & ~newline_bits
            line_count += 1
            starts[line_count] = offset + count_bits(bits_before_newline) + 1
            cumulative_separators[line_count] = separator_count + count_bits(separator_bits & bits_before_newline)
            newline_bits &= newline_bits - u64(1)
        separator_count += count_bits(separator_bits)
    return line_count, quote_bits != 0, non_ascii_bits == 0
