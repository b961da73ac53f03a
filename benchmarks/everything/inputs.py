"""Simulated inputs of one size, for every command."""

import numpy as np
import polars as pl
import yaml

from clicktide import Study
from clicktide.simulation.files import write_log
from clicktide.simulation.interactions import generate_interactions
from clicktide.simulation.traffic import FEATURES, Traffic
from vowpal_wabbit import format_vw_examples

# The sizes at scale 1.
IMPRESSIONS = 30_000
STUDY_RESULTS = 2
CANDIDATES = 10

# The events of each other type for one click, as in KuaiRand.
EVENT_RATES = {"long_view": 0.7, "like": 0.04, "comment": 0.005, "follow": 0.003, "forward": 0.002}
BOUNDS = {f"x{axis}": (0, 1) for axis in range(5)}
RANKING_FEATURE_COUNT = 46


def write_inputs(directory, scale):
    directory.mkdir(parents=True)
    row_count = IMPRESSIONS * scale
    random = np.random.default_rng(scale)
    write_logs(directory, Traffic(row_count, hours=3, seed=scale, ctr=0.05))
    write_config_files(directory)
    generate_interactions(row_count, row_count // 10, 1000, 10).write_csv(directory / "interactions.csv")
    write_slates(directory / "slates.txt", row_count // 10, random)
    write_study_results(directory / "results.csv", STUDY_RESULTS * scale, random)


def write_logs(directory, traffic):
    impressions, clicks = traffic.generate_frames()
    arm = pl.when(pl.col("user").hash() % 2 == 0).then(pl.lit("control")).otherwise(pl.lit("b"))
    impressions = impressions.select("id", "time", *FEATURES, arm=arm, request=pl.int_range(pl.len()) // 10)
    write_log(directory / "impressions.tsv", [impressions])
    write_log(directory / "clicks.tsv", [clicks])
    events = [
        clicks.sample(fraction=rate, seed=0).with_columns(event=pl.lit(name))
        for name, rate in ({"click": 1} | EVENT_RATES).items()
    ]
    write_log(directory / "feedback.tsv", [pl.concat(events).sort("time")])
    label = pl.when(pl.col("id").is_in(clicks["id"].implode())).then(pl.lit("1")).otherwise(pl.lit("-1"))
    (directory / "joined.vw").write_text(format_vw_examples(impressions, label))


def write_config_files(directory):
    defaults = {
        "impressions": {"path": "impressions.tsv"},
        "clicks": {"path": "clicks.tsv"},
        "features": {"categorical": FEATURES},
    }
    overrides = {
        "plain": {},
        "one": {"clicks": {"path": "feedback.tsv", "where": {"event": "click"}}},
        "six": {"clicks": {"path": "feedback.tsv"}, "objectives": list(EVENT_RATES)},
        "all": {"ranker": {"request": "request"}, "nmf": {"user": "user", "item": "campaign"}},
    }
    for name, settings in overrides.items():
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(defaults | settings | {"models": f"out/{name}/models"}))
    blend = {"exponents": {"like": 0.5, "long_view": 1}, "user": "user", "salt": "s", "arms": {"b": {"share": 0.5}}}
    (directory / "blend.yaml").write_text(yaml.safe_dump(blend))


def write_slates(path, row_count, random):
    values = random.random((row_count, RANKING_FEATURE_COUNT)).round(4)
    label = (pl.nth(0) + pl.nth(1)).round().cast(int)
    query_id = pl.format("qid:{}", pl.int_range(pl.len()) // 20)
    features = [pl.format("{}:{}", pl.lit(index + 1), pl.nth(index)) for index in range(RANKING_FEATURE_COUNT)]
    lines = pl.DataFrame(values).select(pl.concat_str(label, query_id, *features, separator=" "))
    lines.write_csv(path, include_header=False)


def write_study_results(path, result_count, random):
    points = random.random((result_count, len(BOUNDS)))
    rewards = random.normal(-((points - 0.3) ** 2).sum(axis=1), 0.1)
    pl.DataFrame(points, list(BOUNDS)).with_columns(stderr=0.1, reward=rewards).write_csv(path)


def create_multi_metric_study(directory):
    """Return a study with the same results as six metrics, one of which has a guardrail."""
    weights = dict.fromkeys(["ctr", *EVENT_RATES], 1)
    study = Study.create(directory / "out" / "metrics.json", BOUNDS, weights=weights, guardrails={"ctr": 1})
    for row in pl.read_csv(directory / "results.csv").to_dicts():
        lifts = {name: (row["reward"] + row[f"x{index % len(BOUNDS)}"], 0.1) for index, name in enumerate(weights)}
        study.record({name: row[name] for name in BOUNDS}, metrics=lifts)
    return study
