"""The stored form of a parameter table of which only some rows are set or have changed."""

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array

_BITS_PER_INDEX = 32


class SparseArray(Struct):
    """A subset of the rows of an array.

    Attributes:
        size: The number of rows of the dense array.
        row_selector: The rows that are stored, in the smaller of two encodings: uint32 indices, or a uint8 bitmap
            with one bit for each row, lowest bit first.
        values: The stored rows, in order of index.

    >>> SparseArray.from_dense(np.array([4, 5, 6]), np.array([False, True, False])).to_dense().tolist()
    [0, 5, 0]
    """

    size: int = field(name="size")
    row_selector: Array = field(name="present")
    values: Array = field(name="values")

    @classmethod
    def from_dense(cls, table: Array, mask: Array) -> SparseArray:
        """Return a copy of the rows of `table` for which the boolean array `mask` is true."""
        row_indices = np.flatnonzero(mask)
        row_selector: Array
        if _BITS_PER_INDEX * len(row_indices) < len(table):
            row_selector = row_indices.astype(np.uint32)
        else:
            row_selector = np.packbits(mask, bitorder="little")
        return cls(len(table), row_selector, table.take(row_indices, axis=0))

    def to_dense(self, base: Array | None = None) -> Array:
        """Write the stored rows into `base`, in place, and return it. Without `base`, the other rows are zero."""
        table = np.zeros((self.size, *self.values.shape[1:]), self.values.dtype) if base is None else base
        table[self._decode_row_indices()] = self.values
        return table

    def _decode_row_indices(self) -> Array:
        if self.row_selector.dtype == np.uint8:
            return np.flatnonzero(np.unpackbits(self.row_selector, bitorder="little").view(bool))
        return self.row_selector
