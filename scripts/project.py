"""Run `sparse` in a copy of the project, as a user would."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from cluster import ROOT

SPARSE = Path(sys.executable).with_name("sparse")


class Project:
    """A copy of the project in `directory`."""

    def __init__(self, directory):
        self.directory = directory

    @classmethod
    def copy_to(cls, directory):
        # The kernel cache is copied too, so that `sparse` compiles nothing again.
        shutil.copytree(ROOT, directory, symlinks=True, ignore=shutil.ignore_patterns(".*", "_build", "tests"))
        return cls(directory)

    def start_sparse(self, *arguments, pipeline=None, environment=None, **options):
        variables = os.environ | ({"CLICKTIDE_PIPELINE": str(pipeline)} if pipeline else {}) | (environment or {})
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": self.directory}
        return subprocess.Popen([SPARSE, *map(str, arguments)], env=variables, **options)

    def run_sparse(self, *arguments, check=True, **options):
        with self.start_sparse(*arguments, **options) as process:
            output = process.communicate(timeout=600)[0]
        if check and process.returncode:
            raise RuntimeError(output)
        return subprocess.CompletedProcess(arguments, process.returncode, output)

    @cached_property
    def jar(self):
        """The path of the topology's jar, which is built on first use."""
        self.run_sparse("jar", "--simple_jar")
        return shutil.copy(next(self.directory.glob("_build/*.jar")), self.directory / "built.jar")

    @contextmanager
    def submit_topology(self, name, pipeline, *arguments, build=False, **options):
        """Run the topology for `pipeline` under `name` until the block ends. With `build`, `sparse` builds the jar."""
        jar_arguments = () if build else ("--local_jar_path", self.jar)
        self.run_sparse("submit", "--override_name", name, *jar_arguments, *arguments, pipeline=pipeline, **options)
        try:
            yield
        finally:
            self.run_sparse("kill", "--name", name, "--wait", 0)
