"""The kernel that hashes and scores all rows of an encoded request in one call."""

from math import sqrt

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import get_bytes_address, u64
from clicktide.core.jit import gil_kernel, inlined
from clicktide.features.layout import SOURCES_PER_TERM, combine_hashes, compute_item_index, compute_single_index
from clicktide.features.request_encoder import RequestEncoder
from clicktide.features.request_hashing import LIST_STRIDE, hash_request_values, reset_hashes
from clicktide.models.factorization_machine import sum_pair_interactions
from clicktide.models.linear import LinearModel, calibrate_logit

# A row of the term table has the term's row of `FeatureLayout.sources`, its seed, and its list's index or -1.
_SEED = SOURCES_PER_TERM
_LIST_INDEX = SOURCES_PER_TERM + 1
# The workspace starts with these settings. Each term's contribution follows, and then the `lists` of `request_hashing`.
_KEEP_NEGATIVES, _COVERAGE, _RETURNS_LOGITS, _SHIFT, _FACTOR_COUNT, _SINGLE_TERM_COUNT, _CONTRIBUTIONS = range(7)


class TextScorer:
    """One weight table, with the other arrays that `score_text` needs for it.

    Threads may use the same instance, because the kernel does not release the GIL.

    Args:
        encoder: The encoder of the requests, for the features that `model` was trained on.
        model: The model whose `weights` to use.
        returns_logits: Whether the scores are uncalibrated logits instead of probabilities.

    Attributes:
        kernel_arguments: The last four arguments of `score_text`.

    >>> from clicktide.config.features import FeatureConfig
    >>> encoder = RequestEncoder(FeatureConfig(categorical=["ad"], bits=8))
    >>> scorer = TextScorer(encoder, LinearModel(np.full(257, 0.5, np.float32), 1.0, 1.0), returns_logits=True)
    >>> logits = np.empty(1)
    >>> score_text(*encoder.encode([{"ad": 17}], {}), logits, *scorer.kernel_arguments)
    True
    >>> logits.tolist(), scorer.get_last_contributions().tolist()
    ([1.0], [0.5])
    """

    def __init__(self, encoder: RequestEncoder, model: LinearModel, returns_logits: bool = False) -> None:
        layout = encoder.layout
        list_indices = [-1] * layout.single_term_count
        list_indices += [encoder.list_names.index(name) for name in layout.list_columns]
        term_table = np.column_stack([layout.sources, layout.seeds.view(np.int64), np.array(list_indices, np.int64)])
        # `values` has the value of each source, and then the weight index of each single-valued term.
        values = np.zeros((layout.source_count + layout.single_term_count, 1), np.uint32)
        workspace = np.zeros(_CONTRIBUTIONS + len(term_table) + len(encoder.list_names) * LIST_STRIDE)
        workspace[_KEEP_NEGATIVES] = model.keep_negatives
        workspace[_COVERAGE] = model.coverage
        workspace[_RETURNS_LOGITS] = returns_logits
        workspace[_SHIFT] = layout.shift
        workspace[_FACTOR_COUNT] = model.factor_count
        workspace[_SINGLE_TERM_COUNT] = layout.single_term_count
        self.kernel_arguments = (term_table, model.weights, values, workspace)
        self._contributions = workspace[_CONTRIBUTIONS : _CONTRIBUTIONS + len(term_table)]

    def get_last_contributions(self) -> Array:
        """Return what each term added to the logit of the row that was scored last, by any thread."""
        return self._contributions.copy()


@gil_kernel
def score_text(
    text: bytes,
    numbers: Array,
    codes: Array,
    scores: Array,
    term_table: Array,
    weights: Array,
    values: Array,
    workspace: Array,
) -> bool:
    """Fill `scores` with the score of each row of an encoded request. A column that has no code is missing.

    `text`, `numbers` and `codes` are the result of `RequestEncoder.encode`. The last four parameters are
    `TextScorer.kernel_arguments`. Returns False, and invalid scores, if a value contains the separator.
    """
    lists = workspace[_CONTRIBUTIONS + len(term_table) :].view(np.uint64)
    text_address = get_bytes_address(text)
    context_codes = codes[1 : 1 + codes[0]]
    row_codes = codes[1 + codes[0] :]
    reset_hashes(values, lists)
    text_offset, number_index = hash_request_values(text_address, 1, numbers, 0, context_codes, values, lists)
    for row in range(len(scores)):
        text_offset, number_index = hash_request_values(
            text_address, text_offset, numbers, number_index, row_codes, values, lists
        )
        bias = weights[len(weights) - 1]
        logit = _sum_terms(term_table, weights, values, lists, workspace) + bias
        if workspace[_RETURNS_LOGITS]:
            scores[row] = logit
        else:
            scores[row] = calibrate_logit(logit, workspace[_KEEP_NEGATIVES], workspace[_COVERAGE])
    return text_offset == len(text)


@inlined
def _sum_terms(term_table: Array, weights: Array, values: Array, lists: Array, workspace: Array) -> float:
    """Return the logit, without the bias, of the row in `values` and `lists`, and store each term's contribution."""
    shift = u64(workspace[_SHIFT])
    fields = values[len(values) - np.int64(workspace[_SINGLE_TERM_COUNT]) :, 0]
    total = 0.0
    for term in range(len(term_table)):
        seed = u64(term_table[term, _SEED])
        sources = term_table[term]
        list_index = term_table[term, _LIST_INDEX]
        if list_index >= 0:
            state = combine_hashes(seed, sources, values, 0)
            list_start = list_index * LIST_STRIDE
            item_count = lists[list_start]
            contribution = 0.0
            for item in range(np.int64(item_count)):
                contribution += weights[compute_item_index(state, lists[list_start + 1 + item], shift)]
            contribution /= sqrt(item_count)
        else:
            has_one_source = sources[1] < 0
            if has_one_source:
                fields[term] = compute_single_index(seed, values[sources[0], 0], shift)
            else:
                fields[term] = combine_hashes(seed, sources, values, 0) >> shift
            contribution = weights[fields[term]]
        workspace[_CONTRIBUTIONS + term] = contribution
        total += contribution
    return total + sum_pair_interactions(weights, int(workspace[_FACTOR_COUNT]), fields)
