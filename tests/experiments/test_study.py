import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from clicktide import ConfigError, InvalidRequestError, Study
from clicktide.experiments.gaussian_process import GaussianProcess
from clicktide.reports.study_page import write_study_page
from support import run_cli

BOUNDS = {"like": (0, 2), "watch": (-10, 10)}
VALID_PARAMS = {"like": 1, "watch": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.json"


def create_trade_off_study(path, **options):
    """Return a study with ten results, in which a higher `like` exponent lowers CTR and raises likes and CPC."""
    study = Study.create(path, {"like": (0, 2)}, control={"like": 0}, **options)
    for exponent in np.linspace(0.2, 2, 10):
        metrics = {"CTR": (-3 * exponent, 0.1), "like": (10 * exponent, 0.3), "cpc": (4 * exponent, 0.1)}
        study.record({"like": exponent}, metrics=metrics)
    return study


@pytest.mark.parametrize("acquisition", ["nei", "ucb"])
def test_distinct_arms_find_the_maximum_of_a_noisy_quadratic(path, acquisition):
    study = Study.create(path, BOUNDS, seed=1, acquisition=acquisition)
    random = np.random.default_rng(0)
    for _ in range(5):
        arms = study.suggest(3) + Study(path).suggest(2)  # the second call must avoid the three running arms
        scaled_points = [[arm["like"] / 2, arm["watch"] / 20] for arm in arms]
        assert pdist(scaled_points, "chebyshev").min() > 0.019
        for arm in arms:
            true_reward = -500 - 40 * (arm["like"] - 1.5) ** 2 - (arm["watch"] + 4) ** 2
            study.record(arm, reward=true_reward + random.normal(0, 2), stderr=np.float32(2))
    best = study.best()
    assert best["like"] == pytest.approx(1.5, abs=0.2)
    assert best["watch"] == pytest.approx(-4, abs=1)
    assert not study.read().running_arms
    assert best == Study(path).best()


def test_outlier_with_a_large_standard_error_is_not_recommended(path):
    study = Study.create(path, {"x": (0, 1)})
    for x in np.linspace(0, 1, 9):
        study.record({"x": x}, reward=-10 * (x - 0.25) ** 2, stderr=0.05)
    study.record({"x": 0.9}, reward=9, stderr=10)
    assert study.best()["x"] == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("options", "min_exponent", "max_exponent"),
    [
        ({}, 1.9, 2),
        ({"guardrails": {"ctr": 3}}, 0.9, 1),
        ({"guardrails": {"ctr": -3}}, 0.9, 1),
        ({"ceilings": {"cpc": 2}}, 0.4, 0.5),
    ],
)
def test_recommendation_satisfies_the_guardrails(path, options, min_exponent, max_exponent):
    study = create_trade_off_study(path, weights={"ctr": 1, "like": 1}, **options)
    assert min_exponent <= study.best()["like"] <= max_exponent


def test_default_loss_weight_can_favor_the_control(tmp_path):
    weights = {"ctr": 1, "like": 0.4}
    recommendation = create_trade_off_study(tmp_path / "double.json", weights=weights).advise()
    assert recommendation.keep_control is True
    assert recommendation.params == {"like": 0}
    assert create_trade_off_study(tmp_path / "single.json", weights=weights, loss_weight=1).best()["like"] > 1.5


def test_suggestions_stay_near_the_guardrail_boundary(path):
    study = create_trade_off_study(path, weights={"like": 1}, guardrails={"ctr": 3})
    assert study.suggest(1)[0]["like"] < 1.1


def test_report_fits_each_metric_once_and_shows_the_recommendation(path):
    study = create_trade_off_study(path, weights={"like": 1}, guardrails={"ctr": 3})
    page_path = path.with_suffix(".html")
    with patch("clicktide.experiments.surrogate.GaussianProcess", wraps=GaussianProcess) as process_type:
        write_study_page(study, page_path)
    assert process_type.call_count == len(study.read().metrics)
    assert f"Recommended: like = {study.best()['like']:g}." in page_path.read_text()


def test_concurrent_writes_of_the_same_parameters_are_all_kept(path):
    Study.create(path, BOUNDS)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda reward: Study(path).record(VALID_PARAMS, reward=reward), range(24)))
    assert sorted(arm.results["reward"].value for arm in Study(path).read().arms) == list(range(24))
    assert len(Study(path).suggest(2)) == 2


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda path: Study.create(path, BOUNDS), "already exists"),
        (lambda path: Study.create(path.with_name("new"), {"x": (1, 1)}), r"must be \(low, high\)"),
        (lambda path: Study(path.with_name("absent")), "There is no study"),
    ],
)
def test_invalid_setting_is_rejected_and_changes_nothing(path, invalid_call, expected_message):
    Study.create(path, BOUNDS)
    original_bytes = path.read_bytes()
    with pytest.raises(ConfigError, match=expected_message):
        invalid_call(path)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda study: study.record({"like": 1}, reward=1), "no value for 'watch'"),
        (lambda study: study.record(VALID_PARAMS | {"lik": 1}, reward=1), "Did you mean 'like'"),
        (lambda study: study.record({"like": 100, "watch": 0}, reward=1), "far outside"),
        (lambda study: study.record(VALID_PARAMS, reward=float("nan")), "value"),
        (lambda study: study.record(VALID_PARAMS, reward=1, stderr=-1), "stderr"),
        (lambda study: study.record(VALID_PARAMS, reward=[1, 2]), "must be numbers"),
        (lambda study: study.record(VALID_PARAMS), "exactly one of"),
        (lambda study: study.record(VALID_PARAMS, metrics={"ctr": 1}), "no result for 'reward'"),
        (lambda study: study.record(VALID_PARAMS, metrics={"reward": ()}), "must map names to a lift"),
        (lambda study: study.record("arm9", reward=1), "no arm 'arm9'"),
        (lambda study: study.record(9, reward=1), "must map names to numbers"),
        (lambda study: study.suggest(10**6), "from 0 to 50"),
        (lambda study: study.suggest(1.5), "must be an integer"),
        (lambda study: study.drop("arm9"), "no arm 'arm9'"),
        (lambda study: study.drop(9), "no arm 9"),
        (lambda study: study.best(), "no result yet"),
    ],
)
def test_invalid_request_is_rejected_and_changes_nothing(path, invalid_call, expected_message):
    study = Study.create(path, BOUNDS)
    original_bytes = path.read_bytes()
    with pytest.raises(InvalidRequestError, match=expected_message):
        invalid_call(study)
    assert path.read_bytes() == original_bytes


def test_format_1_file_is_readable():
    study_file = Study(Path(__file__).with_name("format-1.json")).read()
    assert study_file.bounds == {"like": (0, 2)}
    assert study_file.guardrails == {"ctr": 3}
    assert study_file.control == {"like": 0}
    assert study_file.finished_arms[0].results["ctr"].control_stderr == 0.2
    assert len(study_file.finished_arms) == 2
    assert len(study_file.running_arms) == 1


def test_tuning_demo_publishes_a_blend_near_the_optimum(tmp_path):
    outcome = json.loads(run_cli("tune", "demo", tmp_path, "--json", check=True).stdout)
    assert outcome["keeps_guardrails"]
    assert outcome["reward"] >= 0.9 * outcome["best_reward"]
    published_blend = json.loads(run_cli("blend", tmp_path / "models", "--json").stdout)
    assert published_blend["exponents"] == outcome["params"]
