"""The regret of the point that each tuner recommends, after 30 noisy results in rounds of five.

    python benchmarks/tuning DIRECTORY [--seeds N] [--only NAME]...

DIRECTORY caches each tuner's regrets, since the baselines take an hour. Delete a file there to rerun its tuner.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from surfaces import SURFACES, Surface
from tuners import TUNERS


def compute_regrets(run_tuner, cache_path, seed_count):
    """Return the regrets as an array of surfaces × seeds."""
    regrets = json.loads(cache_path.read_text()) if cache_path.exists() else {name: [] for name in SURFACES}
    for seed in range(seed_count):
        for name, surface_regrets in regrets.items():
            if len(surface_regrets) == seed:
                surface = Surface(name, seed)
                surface_regrets.append(surface.compute_regret(run_tuner(surface, seed)))
                cache_path.write_text(json.dumps(regrets))
    return np.array([surface_regrets[:seed_count] for surface_regrets in regrets.values()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--only", action="append", choices=TUNERS)
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    print(f"{'Mean regret ± standard error':34}", *(f"{name:>14}" for name in [*SURFACES, "all"]))
    for name in options.only or TUNERS:
        regrets = compute_regrets(TUNERS[name], options.directory / f"{name}.json", options.seeds)
        rows = [*regrets, regrets.mean(axis=0)]
        print(f"{name:34}", *(f"{row.mean():7.3f} ±{row.std() / len(row) ** 0.5:.3f}" for row in rows), flush=True)


if __name__ == "__main__":
    main()
