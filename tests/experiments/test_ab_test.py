import json

import numpy as np
import polars as pl
import pytest

from clicktide.experiments.lifts import RatioEstimate
from clicktide.simulation.traffic import START_MS
from support import run_cli


@pytest.mark.parametrize(("user_count", "lognormal_sigma"), [(5000, 1.5), (500, 1.5), (5000, 2)])
def test_intervals_cover_zero_in_a_a_tests_with_heavy_users(user_count, lognormal_sigma):
    random = np.random.default_rng(user_count)
    covered_count = 0
    naive_covered_count = 0
    for _ in range(1000):
        impressions = np.ceil(random.lognormal(1.5, lognormal_sigma, (2, user_count))).astype(int)
        clicks = random.binomial(impressions, random.beta(2, 18, (2, user_count)))
        control = RatioEstimate.from_user_totals(clicks[0], impressions[0])
        treatment = RatioEstimate.from_user_totals(clicks[1], impressions[1])
        metric = treatment.compute_lift(control)
        covered_count += metric.low <= 0 <= metric.high
        # The interval in percent for independent impressions with a CTR of 0.1.
        naive_half_width = 196 * (0.9 / clicks.sum(axis=1)).sum() ** 0.5
        naive_covered_count += abs(metric.lift) < naive_half_width
    print(f"{covered_count} of 1,000 cover zero; {naive_covered_count} with the impression as the unit")
    assert 930 <= covered_count <= 970
    assert naive_covered_count < 600


@pytest.fixture
def ab_logs(job):
    """Write and return `job`'s logs. Half of the users are in the control, and the arm `<b>` has 30% higher rates."""
    random = np.random.default_rng(0)
    row_count = 60_000
    users = (3000 * random.random(row_count // 3) ** 2).astype(int).repeat(3)
    ids = np.arange(row_count)
    impressions = pl.DataFrame({"id": ids, "time": START_MS + 50 * ids, "user": users}).with_columns(
        bucket=pl.Series(["Control", "<b>", "Control", "c"]).gather(users % 4),
        request=pl.col("id") // 3,
        bid=random.uniform(1, 2, row_count),
    )
    rate_factors = 1 + 0.3 * (users % 4 == 1)
    feedback = pl.concat(
        impressions.filter(random.random(row_count) < rate * rate_factors).select("id", "time", event=pl.lit(name))
        for name, rate in [("click", 0.1), ("watch", 0.3)]
    )
    feedback = feedback.with_columns(
        time=feedback["time"] + random.integers(0, 500_000, len(feedback)), paid=random.integers(0, 9, len(feedback))
    )
    job.write_logs(impressions, feedback.sort("time"))
    job.set(features={"categorical": ["user"]}, objectives={"watch": {"amount": "paid"}})
    return impressions, feedback


def run_ab(job, *options):
    return run_cli("ab", job.file, "--arm", "bucket", "--user", "user", *options)


@pytest.mark.parametrize("price_column", ["bid", "paid"])
def test_every_metric_equals_that_of_a_reference_join(job, ab_logs, price_column):
    impressions, feedback = ab_logs
    start_ms = START_MS + 300_000
    options = ("--click-price", price_column, "--request", "request", "--shares", "Control=2,<b>=1,c=1", "--json")
    result = json.loads(run_ab(job, *options, "--from", start_ms).stdout)
    assert [arm["arm"] for arm in result["arms"]] == ["Control", "c", "<b>"]
    assert not result["warnings"]

    for arm in result["arms"]:
        arm_impressions = impressions.filter(pl.col("time") >= start_ms, bucket=arm["arm"])
        clicks = arm_impressions.join(feedback.filter(event="click"), on="id")
        watches = arm_impressions.join(feedback.filter(event="watch"), on="id")
        expected_values = {
            "ctr": len(clicks) / len(arm_impressions),
            "watch": watches["paid"].sum() / len(arm_impressions),
            "cpc": clicks[price_column].mean(),
            "revenue_per_request": clicks[price_column].sum() / arm_impressions["request"].n_unique(),
        }
        assert arm["users"] == arm_impressions["user"].n_unique()
        assert arm["impressions"] == len(arm_impressions)
        assert {name: metric["value"] for name, metric in arm["metrics"].items()} == pytest.approx(expected_values)

    unchanged_ctr, increased_ctr = (arm["metrics"]["ctr"] for arm in result["arms"][1:])
    assert unchanged_ctr["low"] < 0 < unchanged_ctr["high"]
    assert 15 < increased_ctr["low"] < 30 < increased_ctr["high"]
    assert not job.state.exists()


@pytest.mark.usefixtures("ab_logs")
def test_sample_ratio_mismatch_is_reported_and_not_recorded(job):
    result = run_ab(job, "--json")
    assert "The split of users is off" in result.stderr
    results_path = job.directory / "ab.json"
    results_path.write_text(result.stdout)
    study_path = job.directory / "study.json"
    run_cli("tune", "init", study_path, "--param", "watch=0..1", "--weight", "ctr=1")
    assert "--force" in run_cli("tune", "record", study_path, results_path).stderr


@pytest.mark.usefixtures("ab_logs")
@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--control", "base"], "The arms are '<b>', 'Control', 'c'"),
        (["--arm", "id"], "does not name arms"),
        (["--from", "2030-01-01"], "No impression in the analyzed period"),
        (["--click-price", "cost"], "no column 'cost'"),
    ],
)
def test_invalid_option_is_rejected(job, options, expected_message):
    assert expected_message in run_ab(job, *options).stderr
