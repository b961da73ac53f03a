"""Time every command and Python call at a small size, and at 10× and 100×, each with its baseline.

    python benchmarks/everything DIRECTORY [--scales 1,10,100] [--only PREFIX]

DIRECTORY keeps the simulated inputs. The result is a Markdown table.
"""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent.parent
sys.path += [str(BENCHMARKS), str(BENCHMARKS / "tuning")]

from calls import time_calls  # noqa: E402
from commands import time_commands  # noqa: E402
from inputs import write_inputs  # noqa: E402


def format_seconds(seconds):
    if seconds > 0.1:
        return f"{seconds:.3g} s"
    if seconds > 1e-3:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds * 1e6:.3g} µs"


def print_table(timings_by_name, scales):
    print(
        "| Operation |", *(f"{scale}× |" for scale in scales), "Peak MB | Baseline | Baseline time ÷ clicktide time |"
    )
    print("|---" * (len(scales) + 4) + "|")
    for name, timings in timings_by_name.items():
        times = [f"{format_seconds(timing.seconds)} |" for timing in timings]
        peaks = ", ".join(f"{timing.peak_bytes / 1e6:.0f}" for timing in timings[-2:] if timing.peak_bytes)
        ratios = ", ".join(f"{timing.baseline_seconds / timing.seconds:.2g}" for timing in timings if timing.baseline)
        print(f"| `{name}` |", *times, f"{peaks} | {timings[0].baseline} | {ratios} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--scales", default="1,10,100")
    parser.add_argument("--only", default="", help="time only the commands with this prefix, and no Python calls")
    options = parser.parse_args()
    scales = [int(scale) for scale in options.scales.split(",")]
    root = options.directory.absolute()
    timings_by_name = defaultdict(list)
    for scale in scales:
        directory = root / str(scale)
        if not directory.exists():
            write_inputs(directory, scale)
        os.chdir(directory)
        if scale == scales[0]:
            list(time_commands(scale, options.only))  # compile
        for timing in time_commands(scale, options.only):
            timings_by_name[timing.name].append(timing)
            print(f"{scale}× {timing.name}: {format_seconds(timing.seconds)}", file=sys.stderr)
        if not options.only:
            for timing in time_calls(scale):
                timings_by_name[timing.name].append(timing)
    print_table(timings_by_name, scales)


if __name__ == "__main__":
    main()
