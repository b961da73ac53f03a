"""Publish models whose scores identify their version, so that a test detects a mixed or mislabeled one."""

import numpy as np

from clicktide.config.features import FeatureConfig
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import SourceConfig
from clicktide.learners.learner import Learner, LearnerState
from clicktide.models.linear import LinearModel
from clicktide.registry.model_registry import ModelRegistry
from clicktide.training.publisher import Publisher

ROWS = [{"ad": f"ad{number}"} for number in range(50)]


def compute_expected_probability(version):
    return 1 / (1 + np.exp(-version / 64))


class FakeObjectiveLearner:
    """Wraps an untrained `ObjectiveLearner`, and exports the `model` that is assigned to it."""

    example_count = 1

    def __init__(self, learner):
        self._learner = learner
        self.model = None

    def export_model(self):
        return self.model

    def __getattr__(self, name):
        return getattr(self._learner, name)


class FakePublisher:
    """Drives the real `Publisher` with fake weights, into the new directory `path`."""

    def __init__(self, path):
        path.mkdir()
        self.path = path
        self.registry = ModelRegistry(path)
        self.version = 0
        log = SourceConfig(path="none")
        features = FeatureConfig(categorical=["ad"], bits=8)
        self.pipeline = PipelineConfig(impressions=log, clicks=log, features=features, models=str(path))
        learner = Learner(self.pipeline, LearnerState())
        self._click_learner = FakeObjectiveLearner(learner.objectives["click"])
        learner.objectives["click"] = self._click_learner
        self._publisher = Publisher(self.pipeline, learner)

    def publish(self, version_count=1, bias=0):
        """Publish `version_count` versions, and return the metadata of the last."""
        for _ in range(version_count):
            self.version += 1
            weights = np.append(np.full(256, self.version / 64), bias).astype(np.float32)
            self._click_learner.model = LinearModel(weights, 1.0, 1.0)
            metadata = self._publisher.publish_version({"click": {}})
        return metadata

    def get_newest_file(self):
        return self.path / self.registry.load_manifest().versions[0].file_names[-1]
