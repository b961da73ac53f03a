"""Structs, arrays and record batches as plain msgpack. Decoding builds only data, and never executes code."""

from functools import cache
from typing import Any

import msgspec
import numpy as np

from clicktide.config.duration import Seconds
from clicktide.core.arrays import RaggedArray
from clicktide.core.record_batch import RecordBatch


def encode_msgpack(value: object) -> bytes:
    """Return `value` as msgpack. An array becomes a map with the keys `dtype`, `shape` and `data`.

    Raises:
        NotImplementedError: `value` contains a type that neither msgspec nor this module supports.
    """
    return msgspec.msgpack.encode(value, enc_hook=_encode_custom_type)


def decode_msgpack[T](data: bytes | memoryview, schema: type[T]) -> T:
    """Return the msgpack `data` as `schema`. Arrays are copied, so they are writable and do not reference `data`.

    Raises:
        msgspec.DecodeError: `data` is not msgpack, or does not match `schema`.

    >>> decode_msgpack(encode_msgpack(RecordBatch(second=np.arange(3))), RecordBatch)["second"].tolist()
    [0, 1, 2]
    """
    return _get_decoder(schema).decode(data)  # type: ignore[arg-type]


@cache
def _get_decoder(schema: Any) -> msgspec.msgpack.Decoder:
    return msgspec.msgpack.Decoder(schema, dec_hook=_decode_custom_type)


def _encode_custom_type(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "shape": value.shape, "data": np.ravel(value).view(np.uint8).data}
    if isinstance(value, RaggedArray):
        return {"starts": value.starts, "values": value.values}
    if isinstance(value, RecordBatch):
        return value.columns
    if isinstance(value, Seconds):
        return int(value)
    raise NotImplementedError(f"Cannot encode a value of type {type(value).__name__} as msgpack.")


def _decode_custom_type(expected_type: type, encoded: Any) -> Any:
    if expected_type is Seconds:
        return Seconds(encoded)
    if expected_type is RecordBatch:
        return RecordBatch(**{name: _decode_array(column) for name, column in encoded.items()})
    return _decode_array(encoded)


def _decode_array(encoded: dict[str, Any]) -> Any:
    if "starts" in encoded:
        return RaggedArray(_decode_array(encoded["starts"]), _decode_array(encoded["values"]))
    return np.frombuffer(encoded["data"], encoded["dtype"]).reshape(encoded["shape"]).copy()
