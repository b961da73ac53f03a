"""Peak memory of `clicktide run`: for each impression in the window, and over a stream that is ten times longer.

python benchmarks/memory.py DIRECTORY
"""

import argparse
import statistics
from pathlib import Path

import yaml

from clicktide.simulation.files import write_traffic
from clicktide.simulation.traffic import Traffic
from measurement import measure_training

IMPRESSIONS_PER_HOUR = 5_000_000


def measure_peak_bytes(directory, hours, window_minutes):
    pipeline_path = directory / f"memory-{hours}h" / "pipeline.yaml"
    if not pipeline_path.exists():
        write_traffic(Traffic(IMPRESSIONS_PER_HOUR * hours, hours, seed=2), pipeline_path.parent, "parquet")
    settings = yaml.safe_load(pipeline_path.read_text()) | {"join": {"window": 60 * window_minutes}}
    pipeline_path.write_text(yaml.safe_dump(settings))
    peak_bytes = statistics.median(measure_training(pipeline_path).peak_bytes for _ in range(3))
    print(f"{hours:2} h of logs, window {window_minutes:3} min: {peak_bytes / 1e6:6,.0f} MB")
    return peak_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    short_stream = measure_peak_bytes(directory, hours=1, window_minutes=10)
    long_stream = measure_peak_bytes(directory, hours=10, window_minutes=10)
    long_window = measure_peak_bytes(directory, hours=10, window_minutes=130)
    print(f"Ten times the stream: {long_stream / short_stream:.2f} times the memory")
    added_impressions = 2 * IMPRESSIONS_PER_HOUR
    print(f"Each additional impression in the window: {(long_window - long_stream) / added_impressions:.0f} bytes")


if __name__ == "__main__":
    main()
