"""Measure the time and the peak memory of complete processes."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str


# A child's peak memory starts at its parent's, so the parent is a small process that does nothing else.
_LAUNCHER = """
import os, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start_time} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss * 1024}", end="")
sys.exit(bool(status))
"""


def measure_command(*command):
    result = subprocess.run([sys.executable, "-Sc", _LAUNCHER, *map(str, command)], stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{command} failed")
    output, _, usage = result.stdout.rpartition("\n")
    seconds, cpu_seconds, peak_bytes = usage.split()
    return Measurement(float(seconds), float(cpu_seconds), int(peak_bytes), output)


def warm_page_cache(path):
    """Read the file, so that no measured process waits for the disk, and return `path`."""
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass
    return path


def measure_training(pipeline_path, python=sys.executable):
    """Measure `clicktide run` from empty state, with the clicktide that is installed for `python`."""
    for log in pipeline_path.parent.glob("impressions.*"):
        warm_page_cache(log)
    for name in ("models", "state"):
        shutil.rmtree(Path(pipeline_path.parent, name), ignore_errors=True)
    return measure_command(python, "-m", "clicktide", "run", pipeline_path, "--json")


class Timing(NamedTuple):
    """The time of one operation, and that of its baseline if it has one."""

    name: str
    seconds: float
    baseline: str = ""
    baseline_seconds: float = 0
    peak_bytes: int = 0
