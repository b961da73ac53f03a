"""`clicktide demo`: simulate traffic, train on it, and score a request."""

import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from clicktide.cli.tables import build_table, console, print_training_summary
from clicktide.cli.training import train_with_progress
from clicktide.config.loader import load_pipeline
from clicktide.core.errors import ConfigError
from clicktide.serving.scorer import Scorer
from clicktide.simulation.files import write_traffic
from clicktide.simulation.traffic import DEMO_TRAFFIC, Traffic

_CANDIDATE_COUNT = 5


@contextmanager
def open_demo_directory(directory: Path | None) -> Iterator[Path]:
    """Yield `directory` or, if it is None, a temporary one. Raise `ConfigError` if `directory` is not empty.

    >>> with open_demo_directory(None) as temporary_directory:
    ...     temporary_directory.is_dir()
    True
    """
    if directory and directory.exists() and any(directory.iterdir()):
        raise ConfigError(f"{directory} is not empty. Choose a new directory for the demo.")
    with tempfile.TemporaryDirectory(prefix="clicktide-demo-") as temporary_directory:
        yield directory or Path(temporary_directory)


def run_demo(directory: Path | None, impression_count: int, seed: int) -> None:
    """Simulate `impression_count` impressions from `seed`, train on them, and print a summary and some predictions.

    The logs, the pipeline file and the models are kept in `directory`, or deleted if it is None.

    Raises:
        ConfigError: `directory` is not empty.
    """
    traffic = replace(DEMO_TRAFFIC, impression_count=impression_count, seed=seed)
    with open_demo_directory(directory) as output_directory:
        console.print(
            f"Simulating {impression_count:,} impressions in {traffic.hours} hours, with new campaigns and late clicks."
        )
        pipeline = load_pipeline(write_traffic(traffic, output_directory))
        console.print("Training. The first run also compiles kernels, which takes several seconds.")
        print_training_summary(train_with_progress(pipeline), pipeline.models)
        _print_predictions(traffic, pipeline.models)
    if not directory:
        console.print("To keep the logs, the pipeline file and the models: clicktide demo DIRECTORY")


def _print_predictions(traffic: Traffic, model_directory: str) -> None:
    """Print the predicted and the true CTR of the last impressions of `traffic`, highest prediction first."""
    last_impressions, _ = deque(traffic.generate_chunks(), maxlen=1).pop()
    candidates = last_impressions.tail(_CANDIDATE_COUNT).to_dicts()
    probabilities = Scorer(model_directory).predict(candidates)
    table = build_table(["Campaign", "Predicted CTR", "True CTR"])
    for probability, candidate in sorted(zip(probabilities, candidates, strict=True), key=lambda pair: -pair[0]):
        table.add_row(candidate["campaign"], f"{probability:.2%}", f"{candidate['true_ctr']:.2%}")
    console.print("\nScoring five candidates with the published model:", table)
