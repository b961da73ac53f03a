"""The exception classes that the methods of `Scorer` document."""

import numpy as np
import pytest

from clicktide import InvalidRequestError, ModelNotFoundError, Scorer
from clicktide.models.ranker import RankerModel
from clicktide.registry.batch_publishing import publish_batch_model
from fake_publisher import ROWS
from support import extract_released_job


@pytest.fixture(scope="module")
def job_directory(tmp_path_factory):
    """A job with every model, and with a running A/B test."""
    return extract_released_job("0.2.0", tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def scorer(job_directory):
    return Scorer(job_directory / "models", refresh=None)


@pytest.mark.parametrize(
    ("method_name", "arguments", "expected_message"),
    [
        ("predict", [None], "`rows` must be a list of dicts"),
        ("predict", [ROWS, 3], "`context` a dict"),
        ("predict", [ROWS, None, 3], "`objective` must be text, not int"),
        ("predict", [ROWS, None, ["click"]], "`objective` must be text, not list"),
        ("predict_with_version", [[{"price": "x"}], None, "watch"], r"rows\[0\]: price is 'x'"),
        ("predict_file", ["impressions.tsv", None], "`objective` must be text"),
        ("rank", [{"ad": 1}], "`candidates` must be a list of dicts"),
        ("rank", [ROWS], r"candidates\[0\]: bid is missing"),
        ("rank", [ROWS, None, ["bid"]], "`bid` must be a key or None"),
        ("rank", [ROWS, {"user": {}}, None], "its user text or a number"),
        ("arm", [{}], "`user` must be text or a number"),
        ("relevance", [None], "`candidates` must be a list of dicts"),
        ("relevance", [[{"ad": 1}, {"ad": {}}]], r"candidates\[1\]: ad must be text"),
        ("recommend", [1, -1], "`top` must be an integer of at least 0, not -1"),
        ("similar", [37, "2"], "`top` must be an integer"),
        ("topics", [1.5], "`top` must be an integer"),
        ("explain", [[]], "`row` must be a dict"),
        ("explain", [{"price": "x"}], "price is 'x'"),
        ("read_row", ["impressions.tsv", 0], "`number` must be an integer of at least 1"),
        ("read_row", ["impressions.tsv", 11_001], "has 11000 rows"),
    ],
)
def test_invalid_argument_raises_invalid_request_error(
    scorer, job_directory, monkeypatch, method_name, arguments, expected_message
):
    monkeypatch.chdir(job_directory)
    with pytest.raises(InvalidRequestError, match=expected_message):
        getattr(scorer, method_name)(*arguments)


@pytest.mark.parametrize("refresh", [-1, float("nan"), float("inf"), "1"])
def test_invalid_refresh_interval_is_rejected(job_directory, refresh):
    with pytest.raises(InvalidRequestError, match="`refresh` must be"):
        Scorer(job_directory / "models", refresh)


def test_models_argument_must_be_a_path_or_uri():
    with pytest.raises(InvalidRequestError, match="`models` must be"):
        Scorer(None)


def test_registry_without_a_servable_version_raises_model_not_found_error(fake_publisher):
    with pytest.raises(ModelNotFoundError, match="holds no model yet"):
        Scorer(fake_publisher.path)
    fake_publisher.publish(bias=np.nan)
    with pytest.raises(ModelNotFoundError, match="has no servable version"):
        Scorer(fake_publisher.path)


@pytest.mark.parametrize(
    ("method_name", "arguments", "expected_message"),
    [
        ("predict", [ROWS, None, "like"], "has no objective 'like'"),
        ("predict_file", ["impressions.tsv", "like"], "has no objective 'like'"),
        ("relevance", [ROWS], "has no ranker"),
        ("affinity", [1, 2], "has no NMF"),
        ("recommend", [1], "has no NMF"),
        ("similar", [1], "has no NMF"),
        ("topics", [], "has no NMF"),
    ],
)
def test_click_only_version_raises_model_not_found_error(fake_publisher, method_name, arguments, expected_message):
    fake_publisher.publish()
    with pytest.raises(ModelNotFoundError, match=expected_message):
        getattr(Scorer(fake_publisher.path, refresh=None), method_name)(*arguments)


@pytest.mark.parametrize(
    ("method_name", "arguments", "expected_message"),
    [
        ("predict", [ROWS], "has no CTR model"),
        ("rank", [ROWS], "has no CTR model"),
        ("explain", [ROWS[0]], "has no CTR model"),
        ("predict_file", ["impressions.tsv"], "has no CTR model"),
        ("read_row", ["impressions.tsv", 1], "has no CTR model"),
        ("relevance", [ROWS], "numbered features"),
    ],
)
def test_version_fitted_to_a_file_raises_model_not_found_error(tmp_path, method_name, arguments, expected_message):
    publish_batch_model(tmp_path, 10, RankerModel(np.ones(3, np.float32)))
    with pytest.raises(ModelNotFoundError, match=expected_message):
        getattr(Scorer(tmp_path, refresh=None), method_name)(*arguments)
