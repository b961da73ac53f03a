"""A bundle's digest against bytes that are built without the models' encoders."""

import hashlib
import struct

import numpy as np

from clicktide.models.bundle import ModelBundle
from clicktide.models.linear import LinearModel
from clicktide.models.nmf import NmfModel
from clicktide.models.ranker import RankerModel

WEIGHTS = np.array([0.5, -1.25, 2.0], np.float32)
CLICK_MODEL = LinearModel(WEIGHTS, keep_negatives=0.25, coverage=0.8)
# From docs/formats.md: the weights as float32, then `keep_negatives` and `capture` as float64, all little-endian.
CLICK_BYTES = struct.pack("<3f2d", 0.5, -1.25, 2.0, 0.25, 0.8)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def pack_string(text):
    return bytes([0xA0 + len(text)]) + text.encode()


def pack_binary(layout, *values):
    data = struct.pack(layout, *values)
    return bytes([0xC4, len(data)]) + data


def pack_map(**packed_values):
    entries = [pack_string(key) + value for key, value in packed_values.items()]
    return bytes([0x80 + len(entries)]) + b"".join(entries)


def test_digest_of_a_click_model_is_the_documented_hash():
    assert ModelBundle({"click": CLICK_MODEL}).compute_digest() == compute_sha256(CLICK_BYTES)


def test_digest_covers_the_ranker_the_nmf_and_other_objectives():
    watch_model = LinearModel(WEIGHTS, keep_negatives=0.25, coverage=0.8, amount_weights=np.array([3], np.float32))
    nmf = NmfModel(
        user_keys=np.array([7], np.uint64),
        user_factors=np.array([[1]], np.float32),
        item_names=["tea"],
        item_factors=np.array([[2]], np.float32),
        user_starts=np.array([0, 1], np.int64),
        item_indices=np.array([0], np.uint32),
    )
    bundle = ModelBundle({"click": CLICK_MODEL, "watch": watch_model, "like": CLICK_MODEL}, RankerModel(WEIGHTS), nmf)

    # The prefixes of msgpack's nil, and of its arrays of 0, 1 and 2 elements, are C0, 90, 91 and 92.
    ranker_bytes = pack_map(
        weights=pack_binary("<3f", 0.5, -1.25, 2.0), features=b"\xc0", position_bias=b"\x90", trees=b"\xc0"
    )
    nmf_bytes = pack_map(
        user_keys=pack_binary("<Q", 7),
        users=pack_binary("<f", 1),
        item_names=b"\x91" + pack_string("tea"),
        items=pack_binary("<f", 2),
        starts=pack_binary("<2q", 0, 1),
        taken=pack_binary("<I", 0),
    )
    expected_parts = [
        compute_sha256(CLICK_BYTES).encode(),
        b"\x92" + ranker_bytes + nmf_bytes,
        f"like {compute_sha256(CLICK_BYTES)}".encode(),
        f"watch {compute_sha256(CLICK_BYTES + struct.pack('<f', 3))}".encode(),
    ]
    assert bundle.compute_digest() == compute_sha256(b"".join(expected_parts))
