"""A reference implementation of the hash in docs/formats.md."""

import re

TRIMMED_BYTES = bytes(range(33))


def mix_bits(word):
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def compute_reference_hash(text):
    data = re.sub(rb"^(-?\d*)\.0$", rb"\1", text.encode().strip(TRIMMED_BYTES)) if text.strip() != ".0" else b".0"
    if data.lower() in (b"", b"null", b"none", b"nan") or data == rb"\N":
        return 0
    data = data.lower() if data.lower() in (b"true", b"false") else data
    state = mix_bits(int.from_bytes(data[:8], "little") ^ len(data) * 0x9E3779B97F4A7C15 % 2**64)
    for start in range(8, len(data), 8):
        state = mix_bits(state ^ int.from_bytes(data[min(start, len(data) - 8) :][:8], "little"))
    return state
