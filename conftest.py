"""Run each docstring example in its own copy of a small trained job.

The working directory has `pipeline.yaml`, its logs (`impressions.tsv`, `feedback.tsv`, `orders.tsv`), `models`, `state`
and `study.json`. tests/storage/test_released_formats.py describes the job.
"""

import shutil

import pytest

from support import extract_released_job


@pytest.fixture(scope="session")
def doctest_job(tmp_path_factory):
    return extract_released_job("0.2.0", tmp_path_factory.mktemp("doctest"))


@pytest.fixture(autouse=True)
def enter_doctest_directory(request):
    if isinstance(request.node, pytest.DoctestItem):
        directory = request.getfixturevalue("tmp_path") / "job"
        shutil.copytree(request.getfixturevalue("doctest_job"), directory)
        request.getfixturevalue("monkeypatch").chdir(directory)
