"""The terms of a model, and the functions that map a term's value to a weight index, for batches and requests."""

from typing import Any

import numpy as np

from clicktide.config.features import FeatureConfig
from clicktide.core.arrays import Array
from clicktide.core.intrinsics import mix_bits, u64
from clicktide.core.jit import inlined
from clicktide.features.hashing import HASH_MULTIPLIER, hash_name

MAX_POSITION = 100  # greater positions and unknown ones have the same position bias
# A numeric feature has two terms, with these numbers of mantissa bits in their buckets. The coarse term learns fast,
# and the fine term adds detail where there is enough data.
COARSE_BITS = 0
FINE_BITS = 3
SOURCES_PER_TERM = 5  # the four columns of the largest cross, and a terminating -1
_FLOAT32_MANTISSA_BITS = 23


class FeatureLayout:
    """The terms that `features` defines, in the order of a model's inputs.

    A source is one 32-bit value per row: a column's hash or, for a numeric column, its coarse or its fine bucket.
    A term combines up to four sources and at most one list column. Single-valued terms, which have no list, are first.

    Attributes:
        scalar_columns: The columns that are not lists. The index of each is the index of its source.
        fine_source_indices: For each numeric column, the index of the source that has its fine bucket.
        source_count: The number of sources.
        term_names: The name of each term, from which its seed is hashed.
        term_feature_names: The configured feature of each term. Both terms of a numeric column have the same one.
        single_term_count: The number of single-valued terms.
        list_columns: The list column of each term after the single-valued ones.
        seeds: The hash seed of each term.
        sources: The source indices of each term, as one row that is terminated by -1.
        shift: The right shift that turns a 64-bit hash into a weight index.

    >>> layout = FeatureLayout(FeatureConfig(numeric=["age"], lists=["tags"], crosses=[["ad", "age"]]))
    >>> layout.term_names
    ['age', 'age fine', 'ad*age', 'tags']
    >>> layout.term_feature_names
    ['age', 'age', 'ad*age', 'tags']
    """

    def __init__(self, features: FeatureConfig) -> None:
        self.scalar_columns = [name for name in features.columns if name not in features.lists]
        self.fine_source_indices = {
            name: index for index, name in enumerate(features.numeric, len(self.scalar_columns))
        }
        columns_by_fine_name = {f"{name} fine": name for name in features.numeric}
        source_names = [*self.scalar_columns, *columns_by_fine_name]
        self.source_count = len(source_names)

        uncrossed_names = [*features.categorical, *features.numeric, *columns_by_fine_name, *features.lists]
        terms = [[name] for name in uncrossed_names] + features.crosses
        terms.sort(key=lambda term: any(name in features.lists for name in term))
        self.term_names = ["*".join(term) for term in terms]
        self.term_feature_names = [columns_by_fine_name.get(name, name) for name in self.term_names]
        self.list_columns = [name for term in terms for name in term if name in features.lists]
        self.single_term_count = len(terms) - len(self.list_columns)

        self.seeds = np.array([hash_name(f"<{name}>") for name in self.term_names], np.uint64)
        self.sources = np.full((len(terms), SOURCES_PER_TERM), -1, np.int64)
        for term_sources, term in zip(self.sources, terms, strict=True):
            source_indices = [source_names.index(name) for name in term if name in source_names]
            term_sources[: len(source_indices)] = source_indices
        self.shift = u64(64 - features.bits)


@inlined
def compute_bucket(number: float, mantissa_bits: int) -> Any:
    """Return the bucket of `number`: its sign, its exponent and its first `mantissa_bits` bits. NaN has bucket 0.

    There are 2**`mantissa_bits` buckets for each power of two.
    """
    bits = np.float32(number + 0.0).view(np.uint32)  # adding zero turns -0.0 into 0.0
    return 0 if np.isnan(number) else (bits >> (_FLOAT32_MANTISSA_BITS - mantissa_bits)) + 1


@inlined
def compute_single_index(seed: Any, value: Any, shift: Any) -> Any:
    """Return the weight index of a term with `seed` whose only source has `value`. `shift` is the layout's.

    `value` is already a hash, so one multiplication mixes it enough.
    """
    return ((seed ^ value) * HASH_MULTIPLIER) >> shift


@inlined
def combine_hashes(state: Any, sources: Array, values: Array, row: int) -> Any:
    """Mix `values[source, row]` into the hash `state` for each index in `sources` before -1, and return the result."""
    for source in sources:
        if source < 0:
            break
        state = mix_bits(state ^ values[source, row])
    return state


@inlined
def compute_item_index(state: Any, item_hash: Any, shift: Any) -> Any:
    """Return the weight index of the list item `item_hash`, in a term whose seed and sources combine to `state`."""
    return mix_bits(state ^ item_hash) >> shift
