"""Write simulated traffic as log files, with a pipeline file that reads them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
import pyarrow.parquet as pq
import yaml

from clicktide.simulation.traffic import FEATURES, Traffic


def write_log(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    r"""Write `frames`, which have the same columns, to `path`. Its suffix is .tsv, .csv, .jsonl or .parquet.

    >>> write_log(Path("log.csv"), [pl.DataFrame({"id": [1]}), pl.DataFrame({"id": [2]})])
    >>> Path("log.csv").read_text()
    'id\n1\n2\n'
    """
    with path.open("wb") as file:
        if path.suffix == ".parquet":
            _write_parquet(file, frames)
        elif path.suffix == ".jsonl":
            for frame in frames:
                frame.write_ndjson(file)
        else:
            separator = "\t" if path.suffix == ".tsv" else ","
            for index, frame in enumerate(frames):
                frame.write_csv(file, include_header=index == 0, separator=separator)


def write_pipeline_file(directory: Path, settings: dict[str, Any]) -> Path:
    """Write `settings` to `pipeline.yaml` in `directory`, and return that file's path."""
    path = directory / "pipeline.yaml"
    path.write_text(yaml.safe_dump(settings, sort_keys=False, default_flow_style=None))
    return path


def write_traffic(traffic: Traffic, directory: Path, suffix: str = "tsv", **settings: Any) -> Path:
    """Write the logs of `traffic` and a pipeline file that reads them, and return that file's path.

    Args:
        traffic: The traffic to generate. Its impressions are written one chunk at a time.
        directory: The output directory. It is created if necessary.
        suffix: The format of the logs: "tsv", "csv", "jsonl" or "parquet".
        settings: Top-level keys of the pipeline file. They replace the defaults.

    >>> pipeline_path = write_traffic(Traffic(1000, hours=1), Path("demo"))
    >>> sorted(path.name for path in pipeline_path.parent.iterdir())
    ['clicks.tsv', 'impressions.tsv', 'pipeline.yaml']
    """
    directory.mkdir(parents=True, exist_ok=True)
    click_chunks = []

    def generate_impressions() -> Iterator[pl.DataFrame]:
        for impressions, clicks in traffic.generate_chunks():
            click_chunks.append(clicks)
            yield impressions.select("id", "time", *FEATURES)

    write_log(directory / f"impressions.{suffix}", generate_impressions())
    write_log(directory / f"clicks.{suffix}", [pl.concat(click_chunks).sort("time", "id")])
    default_settings = {
        "impressions": {"path": f"impressions.{suffix}"},
        "clicks": {"path": f"clicks.{suffix}"},
        "features": {"categorical": FEATURES},
        "models": "models",
    }
    return write_pipeline_file(directory, default_settings | settings)


def _write_parquet(file: BinaryIO, frames: Iterable[pl.DataFrame]) -> None:
    writer = None
    for frame in frames:
        table = frame.to_arrow()
        if writer is None:
            writer = pq.ParquetWriter(file, table.schema)
        writer.write_table(table)
    if writer is not None:
        writer.close()
