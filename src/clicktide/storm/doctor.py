"""Check the prerequisites of `sparse`, and say how to install those that are missing."""

import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

MIN_JAVA_VERSION = (25,)
MIN_MAVEN_VERSION = (3, 10)
_PROJECT_FILES = ("config.json", "project.clj", "topologies", "src/bolts/learner.py")


@dataclass
class Check:
    """The result of checking one prerequisite.

    Attributes:
        requirement: What is required.
        is_met: Whether this machine has it.
        remedy: How to get it.
    """

    requirement: str
    is_met: bool
    remedy: str


def run_program_checks() -> list[Check]:
    """Return the checks of the external programs: Java, Maven and Leiningen."""
    java_version = _read_version("java", r'version "(\d+)')
    maven_version = _read_version("mvn", r"Apache Maven (\d+)\.(\d+)")
    return [
        Check(
            "Java 25 or later",
            java_version >= MIN_JAVA_VERSION,
            "conda install -c conda-forge openjdk=25, or brew install openjdk@25",
        ),
        Check(
            "Maven 3.10 or later (mvn)",
            maven_version >= MIN_MAVEN_VERSION,
            "download it from maven.apache.org, or brew install maven",
        ),
        Check("Leiningen (lein)", bool(shutil.which("lein")), "apt install leiningen, or brew install leiningen"),
    ]


def run_all_checks() -> list[Check]:
    """Return the checks of the programs, the Python packages, the working directory and the environment."""
    has_streamparse = all(importlib.util.find_spec(name) for name in ("streamparse", "pkg_resources"))
    is_in_clone = all(Path(name).exists() for name in _PROJECT_FILES)
    checks = [
        *run_program_checks(),
        Check("streamparse", has_streamparse, "pip install streamparse 'setuptools<81'"),
        Check("The project's files", is_in_clone, "Run `sparse` at the root of a clone that has its symbolic links"),
    ]
    if os.getuid() == 0:
        checks.append(Check("LEIN_ROOT, since you are root", bool(os.environ.get("LEIN_ROOT")), "export LEIN_ROOT=1"))
    return checks


def _read_version(program: str, pattern: str) -> tuple[int, ...]:
    """Return the numbers that `pattern` finds in the output of `program -version`, or () if it is not installed."""
    if not shutil.which(program):
        return ()
    result = subprocess.run([program, "-version"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    match = re.search(pattern, result.stdout)
    return tuple(map(int, match.groups())) if match else ()
