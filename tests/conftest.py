import os

import pytest
from hypothesis import HealthCheck, settings

from clicktide.simulation.traffic import Traffic
from fake_publisher import FakePublisher
from support import Job

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# pyproject.toml turns deprecation warnings into errors in this process. `run_cli` looks for those of a subprocess.
os.environ["PYTHONWARNINGS"] = "default::DeprecationWarning"


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture(scope="session")
def logs():
    """An hour of simulated impressions and clicks, with a column of each feature type."""
    impressions, clicks = Traffic(20_000, hours=1, seed=3, ctr=0.1).generate_frames()
    tags = impressions["os"] + "," + impressions["browser"]
    price = impressions["campaign_age"].round(1)
    return impressions.select("id", "time", "campaign", "site", price=price, tags=tags), clicks


@pytest.fixture
def fake_publisher(tmp_path):
    return FakePublisher(tmp_path / "published")


@pytest.fixture(scope="session")
def baseline(logs, tmp_path_factory):
    """The model metadata of a default run over `logs`, which every other way of running must match."""
    return Job(tmp_path_factory.mktemp("baseline")).write_logs(*logs).run()
