"""`clicktide rank`: fit and apply a ranker on LETOR and SVMlight files."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
lazy import polars as pl

from clicktide.cli.app import HelpPanel, JsonOption, ModelsArgument, ModelsOutputOption, app
from clicktide.core.errors import InputError, ModelNotFoundError
lazy from clicktide.formats.letor import read_letor, read_letor_for_scoring
lazy from clicktide.learners.ranking.batch import fit_ranker, score_slates
lazy from clicktide.metrics.ranking import compute_ranking_metrics
lazy from clicktide.registry.batch_publishing import check_batch_registry, publish_batch_model
lazy from clicktide.serving.poller import ModelPoller

rank_app = typer.Typer(no_args_is_help=True, help="Learn to rank from LETOR and SVMlight files.")
app.add_typer(rank_app, name="rank", rich_help_panel=HelpPanel.TRAINING)

SlateFileArgument = Annotated[
    Path, Argument(help="A LETOR file, or an SVMlight file with FILE.query in the same directory.", show_default=False)
]
CutoffOption = Annotated[int, Option("--k", min=1, help="The cutoff k of NDCG@k.")]


class Loss(StrEnum):
    """The values of `--loss`."""

    POINTWISE = "pointwise"
    PAIRWISE = "pairwise"
    LISTWISE = "listwise"
    LAMBDARANK = "lambdarank"
    TREES = "trees"


@rank_app.command("fit")
def train_ranker(
    train: SlateFileArgument,
    models: ModelsOutputOption,
    loss: Annotated[
        Loss, Option(help="`trees` is LightGBM's lambdarank. The others train online models.")
    ] = Loss.LAMBDARANK,
    validation_path: Annotated[
        Path | None, Option("--validate", help="The file to compute metrics on. By default, the training file.")
    ] = None,
    cutoff: CutoffOption = 10,
    as_json: JsonOption = False,
) -> None:
    """Fit a ranker, and publish it."""
    check_batch_registry(models)  # rejects an unsuitable directory before the fit
    training_slates = read_letor(train)
    labels = training_slates.labels
    if labels.min() == labels.max():
        raise InputError(f"{train}: every label is {labels[0]:g}, so there is no order to learn.")
    validation_slates = read_letor(validation_path) if validation_path else training_slates
    ranker = fit_ranker(training_slates, loss.value)
    metadata = publish_batch_model(models, len(labels), ranker)
    metrics = compute_ranking_metrics(validation_slates, score_slates(ranker, validation_slates), cutoff)
    if as_json:
        print(json.dumps({"version": metadata.version, "digest": metadata.digest} | metrics))
    else:
        print(f"On {validation_path or 'the training file'}: {_format_metrics(metrics)}")
        print(f"Version {metadata.version} is in {models}")


@rank_app.command("score")
def score_file(models: ModelsArgument, file: SlateFileArgument, cutoff: CutoffOption = 10) -> None:
    """Print one score per line. If the file has slates and labels, print ranking metrics to standard error."""
    ranker = ModelPoller(models, None).served_version.loaded.ranker
    if ranker.features:
        raise ModelNotFoundError(f"The ranker in {models} requires named features. Use `Scorer.relevance`.")
    slates, has_slates = read_letor_for_scoring(file)
    scores = score_slates(ranker, slates)
    sys.stdout.write(pl.DataFrame([scores]).write_csv(include_header=False))
    if has_slates and slates.labels.any():
        print(_format_metrics(compute_ranking_metrics(slates, scores, cutoff)), file=sys.stderr)


def _format_metrics(metrics: dict[str, Any]) -> str:
    parts = [f"{name.upper()} {value:.4f}" for name, value in metrics.items() if isinstance(value, float)]
    return f"{'   '.join(parts)}   ({metrics['slates']:,} slates with a relevant item)"
