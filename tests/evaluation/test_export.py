import polars as pl

from clicktide.config.loader import load_pipeline
from clicktide.evaluation.export import export_examples
from clicktide.ingest import reader
from clicktide.sources import text_file
from support import add_objectives, run_cli

WINDOW_MS = 600_000


def test_parquet_export_of_an_unsorted_log_equals_a_reference_join(job, logs, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(reader, "BATCH_ROWS", 1000)
    impressions, clicks = logs
    unsorted_impressions = pl.concat([impressions[:9000], impressions[:1], impressions[9000:]])
    pipeline = load_pipeline(job.write_logs(unsorted_impressions, clicks).file)
    output_path = job.directory / "out.parquet"
    assert export_examples(pipeline, pipeline.resolved_objectives[0], output_path) == len(impressions)

    expected = impressions.join(clicks, on="id", how="left", suffix="_click").with_columns(
        label=(pl.col("time_click") - pl.col("time") <= WINDOW_MS).fill_null(False).cast(pl.Int8),
        time=pl.col("time").cast(pl.Datetime("ms", "UTC")),
        tags=pl.col("tags").str.split(","),
    )
    exported = pl.read_parquet(output_path)
    assert exported.sort("id").equals(expected.select(exported.columns).sort("id"))
    assert exported.width == 7


def test_vowpal_wabbit_export_escapes_special_characters(job, logs):
    impressions, _ = logs
    impressions = impressions.head(2).with_columns(
        id=pl.Series(["one", "t|o"]),
        site=pl.lit("a b|c:1\n%"),
        campaign=pl.Series(["x", None]),
        tags=pl.lit("p,q"),
        price=pl.Series([1.5, None]),
    )
    clicks = impressions.tail(1).select("id", "time")
    output_path = job.directory / "out.vw"
    run_cli("export", job.write_logs(impressions, clicks, "parquet").file, output_path, check=True)
    assert sorted(output_path.read_text().splitlines()) == [
        "-1 'one | campaign=x site=a%20b%7Cc%3A1%0A%25 tags=p tags=q campaign*tags=x*p campaign*tags=x*q price:1.5",
        "1 't%7Co | campaign= site=a%20b%7Cc%3A1%0A%25 tags=p tags=q campaign*tags=*p campaign*tags=*q",
    ]


def test_export_of_another_objective_includes_its_amounts(job, logs):
    output_path = job.directory / "out.parquet"
    run_cli("export", add_objectives(job, *logs).file, output_path, "--objective", "buy", check=True)
    purchases = pl.read_parquet(output_path).filter(label=1).select("id", "amount")
    expected = pl.read_csv(job.directory / "orders.csv").select(
        id="impression", amount=pl.col("total").cast(pl.Float32)
    )
    assert purchases.sort("id").equals(expected.sort("id"))


def test_unknown_output_suffix_is_rejected(job, logs):
    assert ".parquet" in run_cli("export", add_objectives(job, *logs).file, job.directory / "out.csv").stderr
