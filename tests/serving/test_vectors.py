"""Check `Scorer`, and a reference scorer that is written only from docs/formats.md, against the test vectors."""

import hashlib
import json
import math
import struct

import msgspec
import numpy as np
import pytest

from clicktide import Scorer
from reference_hash import compute_reference_hash, mix_bits
from support import ROOT

VECTORS_DIRECTORY = ROOT / "docs" / "vectors"
EXPECTED = json.loads((VECTORS_DIRECTORY / "expected.json").read_text())
CHECKSUM_BYTES = 32
HASH_MULTIPLIER = 0x9E3779B97F4A7C15


def load_reference_model():
    """Return the content of the newest version's last file, and the version's weights by index."""
    manifest = json.loads((VECTORS_DIRECTORY / "index.json").read_text())
    weights = {}
    for name in manifest["versions"][0]["files"]:
        data = (VECTORS_DIRECTORY / name).read_bytes()
        content = data[:-CHECKSUM_BYTES]
        assert hashlib.sha256(content).digest() == data[-CHECKSUM_BYTES:]
        model = msgspec.msgpack.decode(content.removeprefix(b"clicktide model 1\n"))
        weights |= decode_sparse_array(model["weights"])
    return model, weights


def decode_sparse_array(sparse_array):
    present = np.frombuffer(sparse_array["present"]["data"], sparse_array["present"]["dtype"])
    values = np.frombuffer(sparse_array["values"]["data"], sparse_array["values"]["dtype"])
    is_bitmap = present.itemsize == 1
    if is_bitmap:
        indices = [index for index in range(sparse_array["size"]) if (present[index // 8] >> (index % 8)) & 1]
    else:
        indices = present.tolist()
    return dict(zip(indices, values.tolist(), strict=True))


def compute_source_value(features, row, name):
    """Return the 32-bit hash or bucket of the column `name`, which ends in " fine" for a fine bucket."""
    column = name.removesuffix(" fine")
    if column not in features["numeric"]:
        return compute_reference_hash(row[name]) % 2**32
    if row[column] is None:
        return 0
    mantissa_bits = 3 if name.endswith(" fine") else 0
    (float_bits,) = struct.unpack("<I", struct.pack("<f", row[column]))
    return (float_bits >> (23 - mantissa_bits)) + 1


def compute_term_contribution(features, weights, row, term):
    def get_weight(term_hash):
        return weights.get(term_hash >> (64 - features["bits"]), 0)

    state = compute_reference_hash(f"<{'*'.join(term)}>")
    list_columns = [name for name in term if name in features["lists"]]
    if len(term) == 1 and not list_columns:
        return get_weight((state ^ compute_source_value(features, row, term[0])) * HASH_MULTIPLIER % 2**64)
    for name in term:
        if name not in list_columns:
            state = mix_bits(state ^ compute_source_value(features, row, name))
    if not list_columns:
        return get_weight(state)
    all_hashes = [compute_reference_hash(item.strip(" \"'[]")) for item in row[list_columns[0]].split(",")]
    item_hashes = [item_hash for item_hash in all_hashes if item_hash] or [0]
    return sum(get_weight(mix_bits(state ^ item_hash)) for item_hash in item_hashes) / math.sqrt(len(item_hashes))


def compute_reference_probability(model, weights, row):
    features = model["features"]
    numeric_names = [name + suffix for name in features["numeric"] for suffix in ("", " fine")]
    terms = [[name] for name in features["categorical"] + features["lists"] + numeric_names] + features["crosses"]
    bias = weights[2 ** features["bits"]]
    logit = bias + sum(compute_term_contribution(features, weights, row, term) for term in terms)
    return 1 / (1 + math.exp(-logit) / model["keep_negatives"]) / model["summary"]["capture"]


def test_documented_format_reproduces_the_vectors():
    assert {text: f"{compute_reference_hash(text):016x}" for text in EXPECTED["hashes"]} == EXPECTED["hashes"]
    model, weights = load_reference_model()
    probabilities = [compute_reference_probability(model, weights, row) for row in EXPECTED["rows"]]
    assert probabilities == pytest.approx(EXPECTED["probabilities"], abs=1e-9)


def test_scorer_reproduces_the_vectors_from_a_format_1_model():
    assert Scorer(VECTORS_DIRECTORY).predict(EXPECTED["rows"]) == pytest.approx(EXPECTED["probabilities"], abs=1e-9)
