"""The commands that fit and query a non-negative factorization of the user-item interaction matrix."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clicktide.cli.app import HelpPanel, JsonOption, ModelsArgument, ModelsOutputOption, app
from clicktide.cli.options import parse_column_name
from clicktide.config.base import normalize_column_name
from clicktide.config.loader import convert_config
from clicktide.config.models import MAX_RANK
from clicktide.config.sources import SourceConfig
from clicktide.core.errors import ConfigError, escape_unprintable
lazy from clicktide.cli.tables import build_table, console
lazy from clicktide.core.arrays import RaggedArray
lazy from clicktide.learners.nmf.batch import factorize
lazy from clicktide.learners.nmf.interactions import read_interactions
lazy from clicktide.learners.nmf.rank_selection import compute_max_rank, select_rank
lazy from clicktide.models.nmf import NmfModel
lazy from clicktide.registry.batch_publishing import check_batch_registry, publish_batch_model
lazy from clicktide.serving.scorer import Scorer

nmf_app = typer.Typer(no_args_is_help=True, help="Factorize a table of user-item interactions.")
app.add_typer(nmf_app, name="nmf", rich_help_panel=HelpPanel.TRAINING)

TopOption = Annotated[int, Option(min=1, help="The number of items to list.")]


class Solver(StrEnum):
    """The values of `--solver`."""

    HALS = "hals"
    FROBENIUS = "frobenius"
    KL = "kl"


@nmf_app.command("fit")
def fit_factorization(
    table: Annotated[Path, Argument(help="A file in any log format, with one row per user-item interaction.")],
    models: ModelsOutputOption,
    user: Annotated[str, Option(help="The column that identifies the user.")],
    item: Annotated[str, Option(help="The column that identifies the item, such as a campaign.")],
    value: Annotated[str | None, Option(help="A column of amounts. By default, each row counts as 1.")] = None,
    rank: Annotated[
        int | None, Option(min=1, max=MAX_RANK, help="The number of factors. By default, chosen by held-out error.")
    ] = None,
    solver: Annotated[
        Solver, Option(help="The algorithm. `frobenius` and `kl` are Lee and Seung's multiplicative updates.")
    ] = Solver.HALS,
    iterations: Annotated[
        int, Option(min=1, help="The maximum number of iterations. Fitting stops earlier if the cost converges.")
    ] = 300,
    columns: Annotated[str | None, Option(help="Comma-separated column names, for a file without a header.")] = None,
    separator: Annotated[str | None, Option(help="The field separator, if it is not detected, such as '::'.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit and publish a non-negative matrix factorization, and print the cost of each iteration."""

    def print_progress(message: str) -> None:
        print(message, file=sys.stderr if as_json else sys.stdout)

    check_batch_registry(models)  # rejects an unsuitable directory before the fit
    source_settings = {"columns": columns.split(",") if columns else None, "separator": separator or None}
    source_config = convert_config(source_settings, SourceConfig, "--separator")
    interactions = read_interactions(
        table, source_config, normalize_column_name(user), normalize_column_name(item), parse_column_name(value)
    )
    matrix = interactions.matrix
    user_count, item_count = matrix.shape
    shape_text = f"{user_count:,} users × {item_count:,} items"
    if rank is None:
        rank = select_rank(matrix, lambda rank, error: print_progress(f"Rank {rank}: held-out error {error:.6g}"))
    elif rank > (max_rank := compute_max_rank(matrix)):
        raise ConfigError(f"--rank: {rank} is too high. {shape_text} allow {max_rank} at most.")

    factorization = factorize(
        matrix,
        rank,
        solver.value,
        iterations,
        on_iteration=lambda iteration, cost: print_progress(f"Iteration {iteration}: cost {cost:.7g}"),
    )
    items_by_user = RaggedArray(matrix.indptr.astype("int64"), matrix.indices)
    model = NmfModel.from_factors(
        interactions.user_keys,
        factorization.user_factors,
        interactions.item_names,
        factorization.item_factors,
        items_by_user,
    )
    metadata = publish_batch_model(models, matrix.nnz, nmf=model)
    print_progress(f"Rank {rank} for {shape_text}: version {metadata.version} in {models}")
    if as_json:
        result = {"version": metadata.version, "digest": metadata.digest, "rank": rank, "costs": factorization.costs}
        print(json.dumps(result))


@app.command("similar", rich_help_panel=HelpPanel.SERVING)
def list_similar_items(
    models: ModelsArgument,
    item: Annotated[str, Argument(help="The item to compare the others with.")],
    top: TopOption = 10,
    as_json: JsonOption = False,
) -> None:
    """List the items most similar to one item, with the number of users who interacted with both."""
    neighbors = Scorer(models, refresh=None).similar(item, top)
    if as_json:
        print(json.dumps(neighbors))
        return
    table = build_table(["Item", "Cosine", "Users in common"])
    for neighbor in neighbors:
        table.add_row(escape_unprintable(neighbor["item"]), f"{neighbor['score']:.3f}", f"{neighbor['together']:,}")
    console.print(table)


@app.command("topics", rich_help_panel=HelpPanel.SERVING)
def list_topics(models: ModelsArgument, top: TopOption = 8, as_json: JsonOption = False) -> None:
    """List each factor's top items, and its community: the items for which it is the largest factor."""
    topics = Scorer(models, refresh=None).topics(top)
    if as_json:
        print(json.dumps(topics))
        return
    for topic in topics:
        top_items = ", ".join(escape_unprintable(entry["item"]) for entry in topic["items"])
        print(f"Topic {topic['topic']} (a community of {len(topic['community']):,}): {top_items}")
