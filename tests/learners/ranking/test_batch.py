"""`clicktide rank fit` and `rank score`, and the files that they read. docs/benchmarks.md quotes the printed NDCG."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from clicktide.core.errors import ClicktideError
from clicktide.formats import letor
from clicktide.formats.letor import read_letor
from clicktide.metrics.ranking import compute_ranking_metrics
from support import DATA_DIRECTORY, requires_public_data, run_cli

VALID_LETOR = "2 qid:a 1:0.5 3:-1e2\n0 qid:a 2:1\n1 qid:b\n0 qid:b 1:.25\n"


@requires_public_data
@pytest.mark.parametrize(
    ("train_file", "test_file", "loss_options", "lightgbm_ndcg"),
    [
        ("mq2008/train.txt", "mq2008/vali.txt", [], 0.705),
        ("lambdarank/rank.train", "lambdarank/rank.test", [], 0.736),
        ("lambdarank/rank.train", "lambdarank/rank.test", ["--loss", "trees"], 0.736),
    ],
)
def test_ndcg_is_at_least_that_of_default_lightgbm(tmp_path, train_file, test_file, loss_options, lightgbm_ndcg):
    train_path = DATA_DIRECTORY / train_file
    test_path = DATA_DIRECTORY / test_file
    fit_options = ("--models", tmp_path, *loss_options, "--validate", test_path, "--json")
    fit_result = run_cli("rank", "fit", train_path, *fit_options)
    score_result = run_cli("rank", "score", tmp_path, test_path, check=True)
    metrics = compute_ranking_metrics(read_letor(test_path), np.array(score_result.stdout.split(), float))
    print(test_file, loss_options, metrics)
    assert metrics["ndcg@10"] == pytest.approx(json.loads(fit_result.stdout)["ndcg@10"])
    assert metrics["ndcg@10"] >= lightgbm_ndcg
    assert f"MRR {metrics['mrr']:.4f}" in score_result.stderr


@requires_public_data
def test_letor_reader_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(letor, "BLOCK_BYTES", 100_000)
    path = DATA_DIRECTORY / "mq2008" / "vali.txt"
    slates = read_letor(path)
    matrix, labels, query_ids = load_svmlight_file(path, query_id=True, zero_based=True, dtype="f4")
    assert np.array_equal(slates.values, matrix.data)
    assert np.array_equal(slates.feature_indices, matrix.indices)
    assert np.array_equal(slates.labels, labels)
    assert np.array_equal(slates.slate_starts[1:-1], np.flatnonzero(np.diff(query_ids)) + 1)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + VALID_LETOR.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param("# title\n\n" + VALID_LETOR.replace("\n", " # doc: 7\n"), id="comments"),
        pytest.param(VALID_LETOR.replace(" ", " \t")[:-1], id="tabs and no final newline"),
    ],
)
def test_common_letor_variants_are_read(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    slates = read_letor(tmp_path / "file")
    assert slates.slate_starts.tolist() == [0, 2, 4]
    assert slates.labels.tolist() == [2, 0, 1, 0]
    assert slates.item_starts.tolist() == [0, 2, 3, 3, 4]
    assert slates.feature_indices.tolist() == [1, 3, 2, 1]
    assert slates.values.tolist() == [0.5, -100, 1, 0.25]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no rows"),
        (VALID_LETOR + "x qid:b 1:1", "line 5: it does not start with a label"),
        (VALID_LETOR + "1 qid:b 1:nan", "line 5: '1:nan'"),
        (VALID_LETOR + "1 qid:b 1:1,5", "line 5: '1:1,5'"),
        (VALID_LETOR + "1 qid:b 1: 2 3", "line 5: '1:'"),
        (VALID_LETOR + "1 qid:b 99999999:1", "line 5: '99999999:1'"),
        (VALID_LETOR + "1 1:1", "line 5: it has no qid"),
        ("1 1:1\n0 1:2\n", "no file.query"),
        ("1 qid:1\n1 qid:2\n0 qid:1\n0 qid:2\n", "not together"),
    ],
)
def test_invalid_letor_file_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(ClicktideError, match=expected_message):
        read_letor(tmp_path / "file")


def test_fit_refuses_to_replace_the_models_of_a_pipeline(fake_publisher, tmp_path):
    fake_publisher.publish()
    (tmp_path / "file").write_text(VALID_LETOR)
    result = run_cli("rank", "fit", tmp_path / "file", "--models", fake_publisher.path)
    assert "holds a pipeline's models" in result.stderr
