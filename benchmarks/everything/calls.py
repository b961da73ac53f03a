"""Time every Python call, and a request over HTTP. They use the models that `time_commands` left in `out`."""

import http.client
import json
import subprocess
import sys
import timeit
from itertools import batched, cycle
from pathlib import Path

import polars as pl

from clicktide import Scorer, Study
from clicktide.simulation.traffic import FEATURES
from inputs import BOUNDS, CANDIDATES, create_multi_metric_study
from measurement import Timing
from tuners import create_bayesian_optimization
from vowpal_wabbit import time_vw_scoring

VOWPAL_WABBIT = "Vowpal Wabbit"


def time_call(function):
    """Return the seconds for one call, from the best of up to three timed loops."""
    call_count, seconds = timeit.Timer(function).autorange()
    repeated_seconds = timeit.repeat(function, number=call_count, repeat=2 if seconds < 2 else 0)
    return min([seconds, *repeated_seconds]) / call_count


def time_calls(scale):
    rows = pl.read_csv("impressions.tsv", separator="\t", infer_schema=False, n_rows=30_000).select(FEATURES).to_dicts()
    slates = [list(slate) for slate in batched(rows, CANDIDATES * scale, strict=False)]
    yield from time_scorer_calls(slates)
    yield time_http_request(json.dumps({"rows": slates[0]}).encode())
    yield from time_study_calls()


def time_scorer_calls(slates):
    def load_scorer(name="plain"):
        return Scorer(f"out/{name}/models", refresh=None)

    click_only = load_scorer()
    six_objectives = load_scorer("six")
    all_models = load_scorer("all")
    requests = cycle(slates)
    row = slates[0][0]
    item = all_models.topics()[0]["items"][0]["item"]
    vw_load_seconds, vw_seconds = time_vw_scoring("out/vw", [(slate, {}) for slate in slates])

    yield Timing("Scorer()", time_call(load_scorer), VOWPAL_WABBIT, vw_load_seconds)
    yield Timing(".predict", time_call(lambda: click_only.predict(next(requests))), VOWPAL_WABBIT, vw_seconds)
    yield Timing(".rank", time_call(lambda: click_only.rank(next(requests), bid=None)), VOWPAL_WABBIT, vw_seconds)
    blend_seconds = time_call(lambda: six_objectives.rank(next(requests), row, None))
    yield Timing(".rank, three objectives", blend_seconds, VOWPAL_WABBIT, 3 * vw_seconds)
    yield Timing(".relevance", time_call(lambda: all_models.relevance(next(requests))), VOWPAL_WABBIT, vw_seconds)
    yield Timing(".explain", time_call(lambda: click_only.explain(row)))
    yield Timing(".arm", time_call(lambda: six_objectives.arm(row["user"])))
    yield Timing(".affinity", time_call(lambda: all_models.affinity(row["user"], item)))
    yield Timing(".recommend", time_call(lambda: all_models.recommend(row["user"])))
    yield Timing(".similar", time_call(lambda: all_models.similar(item)))
    yield Timing(".topics", time_call(all_models.topics))


def time_http_request(body):
    command = [sys.executable, "-m", "clicktide", "serve", "out/plain/models", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        connection = http.client.HTTPConnection(server.stderr.readline().split("//")[-1].strip())

        def send_request():
            connection.request("POST", "/predict", body)
            connection.getresponse().read()

        try:
            return Timing("serve, /predict", time_call(send_request))
        finally:
            server.kill()


def time_study_update(study, update_study):
    """Time `update_study`, restoring the study's file after each call."""
    original = study.path.read_bytes()

    def update_and_restore():
        update_study(study)
        study.path.write_bytes(original)

    return time_call(update_and_restore)


def time_study_calls():
    results = pl.read_csv("results.csv").to_dicts()

    def suggest_with_baseline():
        tuner = create_bayesian_optimization(BOUNDS, seed=0, use_constant_liar=True)
        for row in results:
            tuner.register({name: row[name] for name in BOUNDS}, row["reward"])
        return [tuner.suggest() for _ in range(5)]

    def suggest_arms(study):
        study.suggest(5)

    def record_result(study):
        study.record(dict.fromkeys(BOUNDS, 0), reward=0)

    study = Study("out/study.json")
    baseline_seconds = time_call(suggest_with_baseline)
    yield Timing("Study.suggest(5)", time_study_update(study, suggest_arms), "bayesian-optimization", baseline_seconds)
    yield Timing(".suggest(5), six metrics", time_study_update(create_multi_metric_study(Path()), suggest_arms))
    yield Timing(".record", time_study_update(study, record_result))
    yield Timing(".best", time_call(study.best))
