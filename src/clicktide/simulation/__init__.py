"""Simulators with a known ground truth, for demos, tests and benchmarks: a seed goes in, and logs come out.

The same arguments always produce the same data, so the order of random draws is part of each simulator's behavior.

- `traffic`: ad impressions and delayed clicks.
- `feedback`: traffic with slow feedback, lulls, bursts and campaigns that start and stop.
- `log_failures`: what goes wrong with a click log.
- `slates`: ranked slates with position bias.
- `interactions`: user-item interactions in clusters.
- `feed`: a feed with several objectives, on which `tuning_loop` tunes a blend.

`files` writes simulated data as log files.
"""
