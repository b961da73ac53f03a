"""Cached machine code always matches the source, and the package works where nothing is writable."""

import os
import shutil
import subprocess
import sys

import pytest

from fake_publisher import ROWS, compute_expected_probability
from support import ROOT

PRINT_HASH = """
from clicktide.features.hashing import hash_text, hash_value
print(hash_value("campaign"), len(hash_text.stats.cache_hits))
"""
PRINT_SCORE = f"""
import sys
from clicktide import Scorer
print(Scorer(sys.argv[1]).predict({ROWS[:1]})[0])
"""


@pytest.fixture
def site(tmp_path):
    """A directory with a copy of the package that has no cached kernels."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "src" / "clicktide", tmp_path / "site" / "clicktide", ignore=ignore).parent


def run_python(site, code, *arguments, launcher=(), **variables):
    """Run `code` with the package in `site` and no writable home directory, and return the words that it prints."""
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(site), "HOME": os.devnull} | variables
    command = [*launcher, sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not result.stderr
    return result.stdout.split()


def disable_package_cache(site):
    (site / "clicktide" / "__pycache__").touch()  # unlike permissions, a file in its path also stops root


def test_change_in_another_file_recompiles_a_kernel(site):
    first_hash, cache_hits = run_python(site, PRINT_HASH)
    assert cache_hits == "0"
    assert run_python(site, PRINT_HASH) == [first_hash, "1"]

    callee_file = site / "clicktide" / "core" / "intrinsics.py"
    callee_file.write_text(callee_file.read_text().replace("0xBF58476D1CE4E5B9", "0xBF58476D1CE4E5BB"))
    second_hash, cache_hits = run_python(site, PRINT_HASH)
    assert cache_hits == "0"
    assert second_hash != first_hash
    assert len(list(site.glob("clicktide/__pycache__/kernels-*"))) == 1


def test_scorer_works_when_nothing_is_writable(site, fake_publisher):
    fake_publisher.publish()
    disable_package_cache(site)
    (probability,) = run_python(site, PRINT_SCORE, fake_publisher.path)
    assert float(probability) == pytest.approx(compute_expected_probability(1))
    assert not list(site.rglob("*.nbi"))


@pytest.mark.parametrize("variable", ["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"])
def test_kernels_are_cached_outside_an_unwritable_package(site, tmp_path, variable):
    disable_package_cache(site)
    cache_hits = [run_python(site, PRINT_HASH, **{variable: str(tmp_path / "cache")})[1] for _ in range(2)]
    assert cache_hits == ["0", "1"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
def test_kernels_of_a_read_only_image_are_loaded(site):
    expected_hash, _ = run_python(site, PRINT_HASH)
    mount_read_only = 'mount --bind -o ro "$0" "$0" && ! touch "$0/probe" 2> /dev/null && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount_read_only, site]
    assert run_python(site, PRINT_HASH, launcher=launcher) == [expected_hash, "1"]
