"""A log in any format that people and spreadsheets commonly save gives the same model as the clean file."""

import polars as pl
import pytest

from clicktide import Scorer
from clicktide.core.errors import InputError
from support import Job, get_outcome

FULL_WIDTH_OFFSET = 0xFEE0  # from an ASCII character's code point to that of its full-width form
DAY_MS = 86_400_000
EPOCH_SERIAL_DAYS = 25_569  # 1970-01-01 as a spreadsheet's day number


def create_header_serializer(rename_column):
    return lambda log: log.rename(rename_column).write_csv()


def create_time_serializer(time_format):
    return lambda log: log.with_columns(pl.from_epoch("time", "ms").dt.strftime(time_format)).write_csv()


def convert_to_full_width(text):
    return "".join(chr(ord(character) + FULL_WIDTH_OFFSET) for character in text)


def serialize_with_grouped_times(log):
    return log.with_columns(time=pl.Series([f"{time_ms:,}" for time_ms in log["time"]])).write_csv()


def write_logs_with_prices(job, logs, format_price, separator=","):
    """Write `logs` with integer prices of up to six digits, which `format_price` converts to text."""
    impressions, clicks = logs
    job.write_logs(impressions, clicks)
    prices = (1000 * impressions["price"]).cast(int) % 900_000
    impressions = impressions.with_columns(price=pl.Series(map(format_price, prices)))
    impressions.write_csv(job.directory / "imp.tsv", separator=separator)
    return job


SERIALIZERS = {
    "byte-order mark": lambda log: "\ufeff" + log.write_csv(),
    "CRLF": lambda log: log.write_csv(line_terminator="\r\n"),
    "CR alone": lambda log: log.write_csv(line_terminator="\r"),
    "full-width header": create_header_serializer(convert_to_full_width),
    "grouped times": serialize_with_grouped_times,
    "no last newline": lambda log: log.write_csv().rstrip(),
    "all quoted": lambda log: log.write_csv(quote_style="always"),
    "semicolons and decimal commas": lambda log: log.write_csv(separator=";", decimal_comma=True),
    "pipes": lambda log: log.write_csv(separator="|"),
    "uppercase header": create_header_serializer(str.upper),
    "spaces in the header": create_header_serializer(lambda name: f" {name} "),
    "blank rows": lambda log: log.write_csv().replace("0\n", "0\n\n,,,\n") + "\n\n",
    "a title": lambda log: "Export of 1 January, all sites\n\n" + log.write_csv(),
    "trailing separators": lambda log: log.write_csv().replace("\n", ",\n"),
    "other columns, in another order": lambda log: log[:, ::-1].with_columns(note=pl.lit('広告, "a"\nb')).write_csv(),
    "ISO times": create_time_serializer("%Y-%m-%dT%H:%M:%S%.3fZ"),
    "spreadsheet times": create_time_serializer("%Y/%m/%d %H:%M:%S%.3f"),
    "JSON with capitals and blank lines": lambda log: log.rename(str.title).write_ndjson().replace("\n", "\r\n\n"),
}


@pytest.mark.parametrize("serialize_log", SERIALIZERS.values(), ids=SERIALIZERS)
def test_format_variant_gives_the_baseline_model(job, logs, baseline, serialize_log):
    for file_name, log in zip(("imp", "clk"), logs, strict=True):
        (job.directory / file_name).write_bytes(serialize_log(log).encode())
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_configured_columns_and_encoding_give_the_baseline_model(job, logs, baseline):
    impressions, clicks = logs
    job.write_logs(impressions, clicks)
    (job.directory / "imp.tsv").write_text(impressions.write_csv(include_header=False), "utf-16")
    job.set(impressions={"path": "imp.tsv", "columns": impressions.columns, "encoding": "utf-16"})
    assert get_outcome(job.run()) == get_outcome(baseline)


@pytest.mark.parametrize(
    ("has_header", "has_columns"), [(True, False), (False, True), (True, True)], ids=["header", "columns", "both"]
)
def test_repeated_separator_gives_the_baseline_model(job, logs, baseline, has_header, has_columns):
    for log_name, log in zip(("impressions", "clicks"), logs, strict=True):
        text = log.write_csv(separator="\t", include_header=has_header).replace("\t", "::")
        (job.directory / f"{log_name}.dat").write_text(text)
        settings = {"path": f"{log_name}.dat", "separator": "::"}
        if has_columns:
            settings["columns"] = log.columns
        job.set(**{log_name: settings})
    assert get_outcome(job.run()) == get_outcome(baseline)


@pytest.mark.parametrize(
    ("format_price", "separator", "decimal"),
    [
        ("{:,}".format, ",", None),
        ("${:,.2f}".format, "\t", None),
        (lambda price: f"{price:,}".replace(",", "\xa0"), ";", None),
        (lambda price: f"{price:,.1f}".translate(str.maketrans(",.", ".,")), ";", None),
        (lambda price: f"{price:,}".replace(",", "."), ";", ","),
        ("{:,}".format, "\t", "."),
    ],
)
def test_thousands_separators_are_parsed_or_require_decimal(
    job, logs, tmp_path_factory, format_price, separator, decimal
):
    write_logs_with_prices(job, logs, format_price, separator)
    if decimal:
        with pytest.raises(InputError, match="price could be thousands or decimals"):
            job.run()
        job.set(impressions={"path": "imp.tsv", "decimal": decimal}, state="fresh")
    plain_job = write_logs_with_prices(Job(tmp_path_factory.mktemp("plain")), logs, str)
    assert get_outcome(job.run()) == get_outcome(plain_job.run())


@pytest.mark.parametrize("suffix", ["tsv", "jsonl", "parquet"])
def test_decomposed_characters_equal_composed_characters(job, logs, suffix):
    impressions, clicks = logs
    composed = impressions.with_columns(site="ガイド" + pl.col("site"), tags=pl.col("tags") + ",café")
    decomposed = composed.with_columns(pl.col(pl.String).str.normalize("NFD"))
    metadata = job.write_logs(decomposed, clicks, suffix).run()
    expected_metadata = Job(job.directory / "composed").write_logs(composed, clicks).run()
    assert get_outcome(metadata) == get_outcome(expected_metadata)

    composed_scores = Scorer(job.models).predict(composed.head(5).to_dicts())
    decomposed_scores = Scorer(job.models).predict(decomposed.head(5).to_dicts())
    assert composed_scores.tolist() == decomposed_scores.tolist()


@pytest.mark.parametrize(
    ("serialize_log", "expected_message"),
    [
        (lambda log: log.write_json(), "one JSON document"),
        (lambda log: "PK\x03\x04", "workbook"),
        (lambda log: log.with_columns(time=pl.col("time") / DAY_MS + EPOCH_SERIAL_DAYS).write_csv(), "count of days"),
        (lambda log: log.with_columns(id=pl.lit("1.23457E+15")).write_csv(), "rounded the codes in id"),
        (lambda log: log.with_columns(site=pl.lit("1.23457E+15")).write_csv(), "rounded the codes in site"),
    ],
)
def test_unreadable_file_is_rejected_with_its_cause(job, logs, serialize_log, expected_message):
    impressions, clicks = logs
    job.write_logs(impressions, clicks)
    (job.directory / "imp.tsv").write_text(serialize_log(impressions))
    with pytest.raises(InputError, match=expected_message):
        job.run()


def test_row_filter_excludes_and_counts_other_events(job, logs, baseline):
    impressions, clicks = logs
    click_events = clicks.with_columns(event=pl.lit("click"))
    view_events = impressions.select("id", "time", event=pl.lit("view"))
    job.write_logs(impressions, pl.concat([click_events, view_events]).sort("time"))
    metadata = job.set(clicks={"path": "clk.tsv", "where": {"event": "click"}}).run()
    assert metadata.digest == baseline.digest
    assert metadata.ledger["clicks"]["filtered"] == len(impressions)
