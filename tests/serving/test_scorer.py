"""The results of `Scorer`, compared with those of training, the batch encoder and the command line."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clicktide import InvalidRequestError, Scorer
from clicktide.config.features import FeatureConfig
from clicktide.features.batch_encoder import BatchEncoder
from clicktide.features.request_encoder import RequestEncoder
from clicktide.formats.raw_table import RawTable
from clicktide.models.linear import LinearModel
from clicktide.serving.request_scorer import RequestScorer
from clicktide.serving.scoring_kernel import TextScorer
from clicktide.simulation.files import write_log
from support import Job, run_cli

MIXED_FEATURES = FeatureConfig(
    categorical=["a", "b"], numeric=["n"], lists=["l"], crosses=[["a", "n"], ["b", "c", "l"]], bits=10
)
CATEGORICAL_VALUES = st.text("ab0.,\0 é'", max_size=12) | st.none() | st.integers(-9, 99) | st.booleans()
LIST_VALUES = CATEGORICAL_VALUES | st.lists(st.text("xy", max_size=2), max_size=3)
NUMERIC_VALUES = st.floats(-1e30, 1e30) | st.none() | st.integers(-9, 10**6).map(str) | st.just("n/a")
ROWS_WITH_ANY_KEYS = st.fixed_dictionaries(
    {"a": CATEGORICAL_VALUES},
    optional={
        "b": CATEGORICAL_VALUES,
        "c": CATEGORICAL_VALUES,
        "other": CATEGORICAL_VALUES,
        "l": LIST_VALUES,
        "n": NUMERIC_VALUES,
    },
)
ROWS_WITH_FIXED_KEYS = st.fixed_dictionaries({"b": CATEGORICAL_VALUES, "n": NUMERIC_VALUES})


@pytest.fixture(scope="module")
def trained_job(logs, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("trained"), join={"keep_negatives": 0.5, "capture": 0.9})
    job.write_logs(*logs).run()
    return job


@pytest.fixture
def impressions(logs):
    return logs[0]


def format_log_value(value):
    if isinstance(value, list):
        return ",".join(value)
    return None if value is None else str(value)


def test_predictions_equal_the_served_scores_of_training(job, logs):
    """Impressions that are an hour after all other rows are scored by the model that was trained on those rows."""
    impressions, clicks = logs
    job.set(join={"keep_negatives": 0.5, "capture": 0.9}).write_logs(impressions, clicks).run()
    probes = impressions.head(50).with_columns(id="probe" + pl.col("id"), time=clicks["time"].max() + 3_600_000)
    expected = Scorer(job.models).predict(probes.to_dicts())
    job.append("imp.tsv", probes)
    served_scores = probes.join(job.run_with_scores(), on="id", maintain_order="left")["probability"]
    np.testing.assert_allclose(served_scores, expected, atol=1e-6)
    assert np.ptp(expected) > 0.05


@pytest.mark.parametrize("suffix", ["tsv", "csv", "jsonl", "parquet"])
def test_predict_command_equals_the_scorer(trained_job, impressions, tmp_path, suffix):
    rows = impressions.head(200).drop("id", "time")
    path = tmp_path / f"rows.{suffix}"
    write_log(path, [rows])
    output_lines = run_cli("predict", trained_job.models, path, check=True).stdout.split()
    expected = Scorer(trained_job.models).predict(rows.to_dicts())
    np.testing.assert_allclose(np.array(output_lines, float), expected, atol=1e-9)


def test_equivalent_representations_have_the_same_prediction(trained_job, impressions):
    scorer = Scorer(trained_job.models)
    row = impressions.row(0, named=True)
    equivalent_rows = [row, row | {"tags": row["tags"].split(",")}, row | {"price": str(row["price"])}]
    assert len(set(scorer.predict(equivalent_rows))) == 1
    assert scorer.predict([{key.upper(): value for key, value in row.items()}]) == scorer.predict([row])

    rows_without_price = [row | {"price": missing_value} for missing_value in (None, "", float("nan"))]
    rows_without_price.append({key: value for key, value in row.items() if key != "price"})
    assert len(set(scorer.predict(rows_without_price))) == 1
    assert scorer.predict(rows_without_price[:1]) != scorer.predict([row])
    assert len(scorer.predict([])) == 0


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ({"site": "s"}, "list of dicts"),
        ([["site"]], "list of dicts"),
        ([{"site": "s"}, {"site": {"a": 1}}], r"rows\[1\]: site must be text"),
        ([{"price": 1e300}], "price is '1e.300'"),
        ([{"colour": "red"}], "none of the model's features"),
        ([{"price": 1}, {"price": "dear"}], r"rows\[1\]: price is 'dear'"),
        ([{"price": ((1,),)}], r"rows\[0\]: price is"),
        ([{"price": 1}, {"tags": {((1,),)}}], r"rows\[1\]: tags must be text"),
    ],
)
def test_invalid_rows_are_rejected(trained_job, rows, expected_message):
    with pytest.raises(InvalidRequestError, match=expected_message):
        Scorer(trained_job.models).predict(rows)


def test_predict_command_reports_an_invalid_line(trained_job, tmp_path):
    (tmp_path / "rows.csv").write_text("campaign,site,price,tags\na,b,1,c\na,b\n")
    result = run_cli("predict", trained_job.models, tmp_path / "rows.csv")
    assert result.returncode == 1
    assert "rows.csv, line 3: 2 values where 4" in result.stderr


@given(ROWS_WITH_ANY_KEYS, st.lists(ROWS_WITH_ANY_KEYS, max_size=4) | st.lists(ROWS_WITH_FIXED_KEYS, max_size=4))
def test_request_encoder_and_batch_encoder_give_the_same_predictions(context, rows):
    model = LinearModel(np.random.default_rng(0).normal(0, 0.5, 1025).astype(np.float32), 0.3, 0.9)
    columns = {name: [format_log_value((context | row).get(name)) for row in rows] for name in MIXED_FEATURES.columns}
    table = RawTable.from_frame(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))
    encoded_rows, _ = BatchEncoder(MIXED_FEATURES)(table)

    encoder = RequestEncoder(MIXED_FEATURES)
    predictions = RequestScorer(encoder, TextScorer(encoder, model)).score_rows(rows, context)
    np.testing.assert_allclose(predictions, model.predict(encoded_rows), atol=1e-9)


def test_rank_orders_by_probability_times_bid(trained_job, impressions):
    scorer = Scorer(trained_job.models)
    context = {"site": impressions["site"][0]}
    rows = impressions.head(30).drop("site").to_dicts()
    candidates = [row | {"bid": 1 + index % 3} for index, row in enumerate(rows)]
    expected_scores = scorer.predict([context | row for row in candidates]) * [row["bid"] for row in candidates]
    expected_order = sorted(range(30), key=lambda index: -expected_scores[index])
    assert scorer.rank(candidates, context).order.tolist() == expected_order
    for invalid_bid in (None, -1, "dear", float("nan"), [1]):
        with pytest.raises(InvalidRequestError, match=r"candidates\[2\]: bid"):
            scorer.rank([*candidates[:2], candidates[2] | {"bid": invalid_bid}], context)


def test_contributions_sum_to_the_prediction(trained_job, impressions):
    row = impressions.row(2, named=True)
    result = run_cli("explain", trained_job.models, trained_job.directory / "imp.tsv", "--row", 3, "--json")
    explanation = json.loads(result.stdout)
    assert set(explanation["shares"]) == {"campaign", "site", "price", "tags", "campaign*tags"}
    logit = explanation["base"] + sum(explanation["shares"].values())
    probability = 1 / (1 + np.exp(-logit)) / explanation["capture"]
    assert probability == pytest.approx(explanation["probability"])
    assert explanation["probability"] == pytest.approx(Scorer(trained_job.models).predict([row])[0])
    assert f"{probability:.4%}" in run_cli("explain", trained_job.models, json.dumps(row), check=True).stdout


def test_scorer_imports_no_training_dependencies(trained_job):
    code = f"import sys, clicktide; clicktide.Scorer({str(trained_job.models)!r}).predict([{{}}]); print(*sys.modules)"
    modules = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "numba" in modules
    assert not modules & {"streamparse", "confluent_kafka", "matplotlib", "polars", "pyarrow"}
