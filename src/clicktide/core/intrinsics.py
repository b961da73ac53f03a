"""Machine operations for Numba kernels: raw loads, prefetching, vector comparisons and bit counts.

These functions can be called only from compiled code, and none checks the bounds of an address. The first parameter of
an `@intrinsic` is Numba's typing context, which callers do not pass.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from clicktide.core.jit import inlined

u64: Any = np.uint64

_I1 = ir.IntType(1)
_I8 = ir.IntType(8)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_VECTOR_BYTES = 64

# The arguments of `llvm.prefetch` after the address.
_PREFETCH_FOR_WRITE = _I32(1)
_PREFETCH_MAX_LOCALITY = _I32(3)
_PREFETCH_DATA_CACHE = _I32(1)


@inlined
def mix_bits(word: Any) -> Any:
    """Return the SplitMix64 finalizer of `word`, which is a bijection on 64-bit integers."""
    word = (word ^ (word >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> u64(27))) * u64(0x94D049BB133111EB)
    return word ^ (word >> u64(31))


def _create_unaligned_load(value_type: Any) -> Any:
    @intrinsic
    def load_value(_: Any, address: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_value_type(value_type).as_pointer())
            return builder.load(pointer, align=1)

        return value_type(types.int64), generate_code

    return load_value


# Both take an address, which need not be aligned, and return the unsigned integer that is stored there.
load_byte = _create_unaligned_load(types.uint8)
load_word = _create_unaligned_load(types.uint64)


@intrinsic
def get_word_pointer(_: Any, address: Any) -> Any:
    """Return `address` as a pointer to uint64. A loop over it can be vectorized, unlike one over `load_word`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], _I64.as_pointer())

    return types.CPointer(types.uint64)(types.int64), generate_code


@intrinsic
def _prefetch_address(_: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _I8.as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", fnty=function_type)
        builder.call(function, [pointer, _PREFETCH_FOR_WRITE, _PREFETCH_MAX_LOCALITY, _PREFETCH_DATA_CACHE])
        return context.get_dummy_value()

    return types.void(types.int64), generate_code


@inlined
def prefetch_row(table: Any, row_index: Any) -> None:
    """Start loading the first cache line of `table[row_index]`. An index that is out of bounds is harmless."""
    _prefetch_address(np.int64(table.ctypes.data) + np.int64(row_index) * table.strides[0])


def _create_byte_comparison(operator: str) -> Any:
    @intrinsic
    def compare_bytes(_: Any, address: Any, byte: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector_type = ir.VectorType(_I8, _VECTOR_BYTES)
            loaded = builder.load(builder.inttoptr(arguments[0], vector_type.as_pointer()), align=1)
            first_lane = builder.insert_element(ir.Constant(vector_type, None), arguments[1], _I32(0))
            zero_indices = ir.Constant(ir.VectorType(_I32, _VECTOR_BYTES), None)
            broadcast = builder.shuffle_vector(first_lane, first_lane, zero_indices)
            return builder.bitcast(builder.icmp_unsigned(operator, loaded, broadcast), _I64)

        return types.uint64(types.int64, types.uint8), generate_code

    return compare_bytes


# Both take (address, byte), compare the 64 bytes at `address` with `byte`, and return a mask with one bit for each.
match_equal_bytes = _create_byte_comparison("==")
match_greater_bytes = _create_byte_comparison(">")


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """Return the number of set bits in the uint64 `word`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate_code


@inlined
def count_trailing_zeros(word: Any) -> Any:
    """Return the index of the lowest set bit of the uint64 `word`, or 64 if it is 0."""
    return u64(count_bits((word - u64(1)) & ~word))


@intrinsic
def get_bit_length(_: Any, word: Any) -> Any:
    """Return the number of bits that the uint64 `word` needs, like `int.bit_length`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_zero_undefined = _I1(0)
        return builder.sub(_I64(64), builder.ctlz(arguments[0], is_zero_undefined))

    return types.uint64(types.uint64), generate_code


@intrinsic
def get_bytes_address(_: Any, text: Any) -> Any:
    """Return the address of the first byte of `text`, which is a `bytes` object."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_helper(builder, text, arguments[0]).data, _I64)

    return types.int64(text), generate_code
