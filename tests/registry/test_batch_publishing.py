"""A model that was fitted to a file must not replace a pipeline's models."""

import numpy as np
import pytest

from clicktide import ConfigError
from clicktide.models.ranker import RankerModel
from clicktide.registry.batch_publishing import check_batch_registry, publish_batch_model
from support import extract_released_job

RANKER = RankerModel(np.ones(3, np.float32))


def test_check_accepts_a_new_directory_and_fitted_models(tmp_path):
    directory = tmp_path / "models"
    check_batch_registry(directory)
    assert not directory.exists()
    publish_batch_model(directory, 10, RANKER)
    check_batch_registry(directory)


def test_check_raises_the_error_of_publishing(fake_publisher):
    fake_publisher.publish()
    with pytest.raises(ConfigError, match="holds a pipeline's models") as publish_error:
        publish_batch_model(fake_publisher.path, 10, RANKER)
    with pytest.raises(ConfigError) as check_error:
        check_batch_registry(fake_publisher.path)
    assert str(check_error.value) == str(publish_error.value)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_check_needs_only_the_manifest(tmp_path, release):
    directory = extract_released_job(release, tmp_path) / "models"
    for path in directory.glob("0*"):
        path.unlink()
    with pytest.raises(ConfigError, match="holds a pipeline's models"):
        check_batch_registry(directory)
