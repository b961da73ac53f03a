"""Run Vowpal Wabbit, the main baseline. It has no wheel for Python 3.15, so it gets a Python 3.14 environment."""

import json
import subprocess
from functools import cache
from pathlib import Path

import polars as pl

from clicktide.core.user_cache import get_user_cache_directory
from clicktide.simulation.traffic import FEATURES
from measurement import measure_command

VERSION = "9.11.9"
TRAINING_OPTIONS = ("-b", 22, "--loss_function", "logistic")
FEATURE_PREFIXES = {name: chr(ord("a") + index) for index, name in enumerate(FEATURES)}


@cache
def install_vowpal_wabbit():
    """Create the environment on first use, and return its interpreter."""
    environment = get_user_cache_directory() / f"vowpalwabbit-{VERSION}"
    python = environment / "bin" / "python"
    if not (environment / "installed").exists():
        subprocess.run(["python3.14", "-m", "venv", "--clear", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", f"vowpalwabbit=={VERSION}"], check=True)
        (environment / "installed").touch()
    return python


def build_vw_command(*options):
    return (install_vowpal_wabbit(), "-m", "vowpalwabbit", "--quiet", "--link", "logistic", *options)


def measure_vw(*options):
    return measure_command(*build_vw_command(*options))


def format_vw_examples(impressions, label, use_field_names=False):
    """Prefix each value with a letter, which Vowpal Wabbit reads fastest, or with `field=`, which is usual."""
    prefixes = {name: f"{name}=" for name in FEATURES} if use_field_names else FEATURE_PREFIXES
    features = [pl.lit(prefix) + pl.col(name) for name, prefix in prefixes.items()]
    lines = impressions.select(pl.concat_str(label, pl.lit("|"), *features, separator=" "))
    return lines.write_csv(include_header=False)


def time_vw_scoring(model_path, requests):
    """Return the seconds to load the model, and the mean for each (candidates, context) request, inside one process."""
    task = {"model": str(model_path), "prefixes": FEATURE_PREFIXES, "requests": requests}
    command = [install_vowpal_wabbit(), Path(__file__).with_name("vowpal_wabbit_scoring.py")]
    timings = json.loads(subprocess.check_output(command, input=json.dumps(task), text=True))
    return timings["load_seconds"], timings["request_seconds"]
