"""Scoring compared with Vowpal Wabbit, HTTP under load, and the time from publication to use.

python benchmarks/serving.py DIRECTORY

It requires redis-server and wrk.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl

from clicktide import Scorer
from clicktide.config.loader import load_pipeline
from clicktide.learners.learner import Learner
from clicktide.simulation.traffic import FEATURES
from clicktide.training.checkpoint import load_checkpoint
from clicktide.training.publisher import Publisher
from clicktide.training.state_directory import StateDirectory
from main_job import measure_vw_training, write_inputs
from measurement import measure_command, measure_training
from vowpal_wabbit import time_vw_scoring

sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))
from servers import create_redis_server

AD_FEATURES = ["campaign", "ad", "category", "format", "position"]
CONTEXT_FEATURES = [name for name in FEATURES if name not in AD_FEATURES]
PUBLICATION_COUNT = 200
WEIGHTS_CHANGED_PER_MINUTE = 170_000


def compare_scoring(name, requests, scorer, vw_model):
    """No request is scored twice in a round, so neither scorer's weights are all in the CPU cache."""
    clicktide_seconds = []
    vw_seconds = []
    for _ in range(5):
        start_time = time.perf_counter()
        for candidates, context in requests:
            scorer.predict(candidates, context)
        clicktide_seconds.append((time.perf_counter() - start_time) / len(requests))
        vw_seconds.append(time_vw_scoring(vw_model, requests)[1])
    clicktide_us = statistics.median(clicktide_seconds) * 1e6
    vw_us = statistics.median(vw_seconds) * 1e6
    print(f"{name:44}{clicktide_us:8.1f} µs  Vowpal Wabbit {vw_us:8.1f} µs  {vw_us / clicktide_us:5.1f}×")


def split_context(slate):
    candidates = [{name: row[name] for name in AD_FEATURES} for row in slate]
    return candidates, {name: slate[0][name] for name in CONTEXT_FEATURES}


@contextmanager
def start_cli(*arguments):
    """Yield the last word of the command's first line, which for `serve` is its URL."""
    command = [sys.executable, "-m", "clicktide", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.kill()


def measure_http(models, bodies, script_path):
    with start_cli("serve", models, "--port", 0) as url:
        for path, body in bodies.items():
            script_path.write_text(f'wrk.method = "POST"\nwrk.body = [==[{json.dumps(body)}]==]\n')
            output = measure_command("wrk", "-t1", "-c4", "-d8s", "--latency", "-s", script_path, url + path).output
            lines = [" ".join(line.split()) for line in output.splitlines()]
            print(path, *(line for line in lines if line.startswith(("99%", "Requests/sec:", "Non-2xx"))))


def measure_delivery(pipeline, uri):
    """Time each publication from its start until a `Scorer` uses it. Each changes as many weights as a minute does."""
    checkpoint = load_checkpoint(StateDirectory.from_pipeline(pipeline).checkpoint, pipeline)
    learner = Learner(pipeline, checkpoint.learner)
    publisher = Publisher(pipeline, learner)
    model = learner.objectives["click"].export_model()
    random = np.random.default_rng(0)
    delays = []
    with Scorer(uri) as scorer:
        for _ in range(PUBLICATION_COUNT):
            weights = model.weights.copy()
            weights[random.integers(0, len(weights), WEIGHTS_CHANGED_PER_MINUTE)] += 1e-4
            learner.objectives["click"].export_model = lambda weights=weights: replace(model, weights=weights)
            time.sleep(random.uniform(0, 0.1))
            start_time = time.perf_counter()
            version = publisher.publish_version({"click": {}}).version
            while scorer.version < version:
                time.sleep(0.002)
            delays.append(time.perf_counter() - start_time)
    return "median {:.2f} s, p99 {:.2f} s".format(*np.percentile(delays, [50, 99]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory / "10000000"
    write_inputs(directory, 10_000_000)
    measure_training(directory / "parquet" / "pipeline.yaml")
    pipeline = load_pipeline(directory / "parquet" / "pipeline.yaml")
    vw_model = directory / "vw.model"
    if not vw_model.exists():
        measure_vw_training(directory / "joined.vw", "-f", vw_model)

    rows = pl.read_parquet(directory / "held_out.parquet", columns=FEATURES, n_rows=50_000).to_dicts()
    slates = [list(slate) for slate in batched(rows, 100, strict=True)]
    workloads = {
        "One row": [([row], {}) for row in rows],
        "100 candidates, 5 fields each and 15 shared": [split_context(slate) for slate in slates],
        "100 candidates, 20 fields each": [(slate, {}) for slate in slates],
    }
    with Scorer(pipeline.models) as scorer:
        for name, requests in workloads.items():
            compare_scoring(name, requests, scorer, vw_model)

    load_script = f"import clicktide; clicktide.Scorer({pipeline.models!r})"
    startup = statistics.median_low(measure_command(sys.executable, "-c", load_script) for _ in range(5))
    print(f"Start Python, import and load: {startup.seconds:.2f} s")

    candidates, context = split_context(slates[0])
    bodies = {
        "/predict": {"rows": rows[:1]},
        "/rank": {"context": context, "candidates": [candidate | {"bid": 1.5} for candidate in candidates]},
    }
    with tempfile.TemporaryDirectory() as temporary_directory, create_redis_server(temporary_directory) as redis:
        measure_http(pipeline.models, bodies, Path(temporary_directory, "post.lua"))
        print("Through a directory:", measure_delivery(pipeline, pipeline.models))
        redis_uri = f"redis://127.0.0.1:{redis.port}"
        with start_cli("sync", pipeline.models, redis_uri, "--follow"):
            print("Through Redis:", measure_delivery(pipeline, redis_uri))


if __name__ == "__main__":
    main()
