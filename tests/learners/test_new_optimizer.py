"""A new optimizer needs one module and one line in the registry, and no other change."""

import json
import os
import shutil

import polars as pl
import pytest

from support import ROOT, run_cli

OPTIMIZER_MODULE = """
from clicktide.learners.optimizers.base import Optimizer
from clicktide.learners.parameter_layout import WEIGHT


class Constant(Optimizer):
    DEFAULT_RATE = 0.25

    def update_weight(self, parameters, index, value, step):
        parameters[index, WEIGHT] = self.rate
"""
REGISTRY_LINE = '    "constant": OptimizerEntry("clicktide.learners.optimizers.constant:Constant"),\n'


def test_added_optimizer_trains_the_published_model(job, logs):
    site = job.directory / "site"
    package = shutil.copytree(ROOT / "src/clicktide", site / "clicktide", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "learners" / "optimizers" / "constant.py").write_text(OPTIMIZER_MODULE)
    registry = package / "config" / "optimizer.py"
    registry.write_text(registry.read_text().replace("OPTIMIZERS = {\n", "OPTIMIZERS = {\n" + REGISTRY_LINE))

    impressions, clicks = logs
    job.set(learner={"optimizer": "constant"}, features={"categorical": ["site"], "bits": 16})
    job.write_logs(impressions.with_columns(site=pl.lit("news")), clicks)
    run_cli("run", job.file, env=os.environ | {"PYTHONPATH": str(site)}, check=True)

    explanation = json.loads(run_cli("explain", job.models, '{"site": "news"}', "--json").stdout)
    assert explanation["shares"] == {"site": 0.25}
    assert explanation["base"] == pytest.approx(0.25, abs=0.01)  # the bias also follows the delay curve
