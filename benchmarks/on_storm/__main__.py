"""clicktide on a real two-worker Storm cluster, on the main benchmark's logs.

scripts/isolated python benchmarks/on_storm DIRECTORY [speed] [recovery] [freshness] [memory]
"""

import argparse
import importlib
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent.parent
sys.path += [str(BENCHMARKS), str(BENCHMARKS.parent / "scripts")]

from main_job import write_inputs  # noqa: E402
from testbed import Testbed  # noqa: E402

ROW_COUNT = 10_000_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", default=["speed", "recovery", "freshness", "memory"])
    options = parser.parse_args()
    directory = options.directory.resolve() / str(ROW_COUNT)
    write_inputs(directory, ROW_COUNT)
    with tempfile.TemporaryDirectory() as work_directory, ExitStack() as resources:
        testbed = Testbed(directory / "tsv", ROW_COUNT, Path(work_directory), resources)
        for name in options.names:
            importlib.import_module(name).run_benchmark(testbed)


if __name__ == "__main__":
    main()
