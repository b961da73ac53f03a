"""Files stored by an earlier release open completely, serve the same scores, and resume.

Each archive in tests/released was written by the release in its name, from simulated slates. `job-0.2.0.tar.xz` is a
finite run that was stopped midway. It has every model (objectives, amounts, factors, the ranker with trees, the NMF),
deltas, a blend with arms, a pin, a study, an excluded time range, and late and rejected rows. Its `expected.json` has
the results of that release, before and after it resumed the run.
"""

import json

import numpy as np
import pytest

from clicktide import Scorer, Study
from clicktide.config.loader import load_pipeline
from clicktide.learners.learner import Learner
from clicktide.models.bundle import ModelBundle
from clicktide.training.checkpoint import load_checkpoint
from support import extract_released_job, run_cli

OBJECTIVES = ("click", "like", "watch", "buy")
RELATIVE_TOLERANCE = 1e-4  # vectorized sums round differently on different CPUs
RESUMED_TOLERANCE = 0.03  # that release estimated coverage in other bins, and gave a late click curvature


@pytest.fixture
def job_directory(tmp_path):
    return extract_released_job("0.2.0", tmp_path)


@pytest.fixture
def expected(job_directory):
    return json.loads((job_directory / "expected.json").read_text())


def run_json_command(*arguments):
    return json.loads(run_cli(*arguments, "--json", check=True).stdout)


def assert_same_scores(models_directory, rows, expected, tolerance=RELATIVE_TOLERANCE):
    scorer = Scorer(models_directory, refresh=None)
    assert scorer.problem is None
    assert scorer.version == expected["version"]
    for objective in OBJECTIVES:
        predictions = scorer.predict(rows, objective=objective)
        np.testing.assert_allclose(predictions, expected["predictions"][objective], rtol=tolerance)
    np.testing.assert_allclose(scorer.relevance(rows), expected["relevance"], rtol=RELATIVE_TOLERANCE)
    affinities = [scorer.affinity(user, 3) for user in range(20)]
    np.testing.assert_allclose(affinities, expected["affinity"], atol=1e-3)
    candidates = [row | {"bid": 1 + index / 10} for index, row in enumerate(rows)]
    for user, arm in expected["arms"].items():
        ranking = scorer.rank(candidates, {"user": user})
        assert ranking.arm == arm
        np.testing.assert_allclose(ranking.scores, expected["scores"][user], rtol=tolerance)


def test_stored_models_serve_the_same_scores(job_directory, expected):
    assert_same_scores(job_directory / "models", expected["rows"], expected["stored"])
    assert run_json_command("models", job_directory / "models") == expected["models"]


def test_manifest_is_rebuilt_with_the_stored_pin_and_blend(job_directory, expected):
    (job_directory / "models" / "index.json").unlink()
    assert_same_scores(job_directory / "models", expected["rows"], expected["stored"])


def test_stored_job_resumes_to_the_same_result(job_directory, expected):
    run_cli("unpin", job_directory / "models", check=True)
    summary = run_json_command("run", job_directory / "pipeline.yaml")
    for name in OBJECTIVES:
        result = summary["objectives"].get(name, summary)
        expected_result = expected["summary"]["objectives"].get(name, expected["summary"])
        for key in ("impressions", "clicks", "examples", "learned_until"):
            assert result[key] == expected_result[key], (name, key)
        assert result["capture"] == pytest.approx(expected_result["capture"], rel=RESUMED_TOLERANCE)
        assert result["metrics"] == pytest.approx(expected_result["metrics"], rel=RELATIVE_TOLERANCE)
    assert_same_scores(job_directory / "models", expected["rows"], expected["resumed"], RESUMED_TOLERANCE)


def test_stored_rewind_request_restores_a_stored_history_checkpoint(job_directory, expected):
    (job_directory / "rewind.json").rename(job_directory / "state" / "rewind.json")
    summary = run_json_command("run", job_directory / "pipeline.yaml")
    ledger = summary["impressions"]
    expected_ledger = expected["summary"]["impressions"]
    assert ledger["read"] == expected_ledger["read"]
    assert ledger["open"] == 0
    assert ledger["unlabelled"] > expected_ledger["unlabelled"] + 200  # the request excludes 30 more seconds


def test_stored_status_is_reported(job_directory):
    report = json.loads(run_cli("status", job_directory / "pipeline.yaml", "--json").stdout)
    stored = json.loads((job_directory / "state" / "status.json").read_text())
    objectives = {
        name: objective | {"baseline": {}, "testing_for_outage": False}
        for name, objective in stored["objectives"].items()
    }
    assert report["job"] == stored | {"objectives": objectives, "data_problems": []}


def test_stored_study_recommends_the_same_blend_and_continues(job_directory, expected):
    study = Study(job_directory / "study.json")
    assert study.best() == pytest.approx(expected["best"], abs=0.1)
    stored_arms = json.loads((job_directory / "study.json").read_text())["arms"]
    study.suggest(1)
    *earlier_arms, new_arm = json.loads((job_directory / "study.json").read_text())["arms"]
    assert earlier_arms == stored_arms
    assert new_arm["name"] == "arm7"


def test_checkpoint_of_first_release_opens(tmp_path):
    directory = extract_released_job("0.1.0", tmp_path)
    pipeline = load_pipeline(directory / "pipeline.yaml")
    learner = Learner(pipeline, load_checkpoint(directory / "state" / "checkpoint", pipeline).learner)
    bundle = ModelBundle({"click": learner.objectives["click"].export_model()})
    assert bundle.compute_digest()[:16] == "8ee51bdbcbb5da4e"
    assert learner.example_count == 1113
    assert len(learner.nmf.export_model().item_names) == 7
    assert learner.ranker.export_model().weights.any()


def test_model_of_first_release_serves(tmp_path):
    scorer = Scorer(extract_released_job("0.1.0", tmp_path) / "models")
    rows = [{"ad": 7, "brand": 0, "format": 1, "position": 2}]
    assert scorer.predict(rows) == pytest.approx([0.00314474], abs=1e-7)
    assert scorer.relevance(rows) == pytest.approx([-0.32376527], abs=1e-7)
    assert scorer.topics()[0]["items"][0]["item"] == "25"
