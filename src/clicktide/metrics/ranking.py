"""Ranking metrics: NDCG, mean average precision (MAP) and mean reciprocal rank (MRR)."""

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.core.slates import Slates
from clicktide.metrics.types import MetricSummary


def compute_ranking_metrics(slates: Slates, scores: Array, k: int = 10) -> MetricSummary:
    """Return the mean metrics of the slates that have a relevant item, which is one with a label above 0.

    The order of items with equal scores has no effect. In NDCG, they all get the mean of their discounts. In MAP and
    MRR, they all get the last of their ranks.

    Args:
        slates: The slates. Only `slate_starts` and `labels` are used.
        scores: Each item's score. The highest ranks first.
        k: The number of top ranks that count in NDCG.

    Returns:
        `slates`, the number of slates that were included, then `ndcg@K`, `map` and `mrr`, which are None if it is 0.

    >>> slates = Slates(np.array([0, 2]), np.array([0, 1]), *[np.empty(0)] * 3)
    >>> compute_ranking_metrics(slates, np.array([0.9, 0.1]), k=1)
    {'slates': 1, 'ndcg@1': 0.0, 'map': 0.5, 'mrr': 0.5}
    """
    slate_sizes = np.diff(slates.slate_starts)
    slate_indices = np.repeat(np.arange(len(slate_sizes)), slate_sizes)
    items = pl.DataFrame({"slate": slate_indices, "label": slates.labels, "score": scores})
    label = pl.col("label").cast(pl.Float64)
    is_relevant = pl.col("label") > 0
    gain = 2**label - 1
    ideal_rank = label.rank("ordinal", descending=True).over("slate")

    items = items.filter(is_relevant.any().over("slate")).sort("slate", "score", descending=[False, True])
    items = items.with_columns(
        rank=pl.int_range(1, pl.len() + 1).over("slate"),
        relevant_count=is_relevant.cum_sum().over("slate"),
    )
    # A window over slate and score is a group of tied items.
    items = items.with_columns(
        ideal_gain=gain * _compute_discount(ideal_rank, k),
        discounted_gain=gain * _compute_discount(pl.col("rank"), k).mean().over("slate", "score"),
        rank=pl.col("rank").max().over("slate", "score"),
        relevant_count=pl.col("relevant_count").max().over("slate", "score"),
    )
    slate_metrics = (
        items.filter(is_relevant)
        .group_by("slate")
        .agg(
            (pl.col("discounted_gain").sum() / pl.col("ideal_gain").sum()).alias(f"ndcg@{k}"),
            map=(pl.col("relevant_count") / pl.col("rank")).mean(),
            mrr=1 / pl.col("rank").min(),
        )
    )
    # The groups have no fixed order, and floating-point sums depend on it.
    means = slate_metrics.sort("slate").drop("slate").mean()
    return {"slates": len(slate_metrics)} | means.row(0, named=True)


def _compute_discount(rank: pl.Expr, k: int) -> pl.Expr:
    return (rank <= k) / (rank + 1).log(2)
