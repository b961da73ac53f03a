"""Time every command as a complete process, in an order in which each finds the files that it needs."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import polars as pl

import baselines
from clicktide.simulation.traffic import START_MS
from inputs import BOUNDS, IMPRESSIONS
from measurement import Timing, measure_command
from vowpal_wabbit import TRAINING_OPTIONS, build_vw_command

CLICKTIDE = (sys.executable, "-m", "clicktide")


class Command(NamedTuple):
    name: str  # the subcommand, then optionally a comma and a description
    arguments: str
    baseline: str = ""
    baseline_command: tuple = ()


def build_script_command(script):
    return sys.executable, "-c", script


def list_commands(scale):
    models = "out/plain/models"
    item = pl.read_csv("interactions.csv")["item"][0]
    parameters = " ".join(f"--param {name}=0..1" for name in BOUNDS)
    vw_training = build_vw_command(*TRAINING_OPTIONS, "-d", "joined.vw", "-f", "out/vw")
    vw_scoring = build_vw_command("-t", "-i", "out/vw", "-d", "joined.vw", "-p", "out/p")
    nmf_arguments = "interactions.csv --user user --item item --rank 10 --models out/fits"
    return [
        Command("demo", f"--impressions {IMPRESSIONS * scale}"),
        Command("init", "impressions.tsv clicks.tsv --out out/generated.yaml"),
        Command("run", "plain.yaml", "Vowpal Wabbit", vw_training),
        Command("run, ranker and NMF", "all.yaml"),
        Command("run, six objectives", "six.yaml", "clicktide, one objective", (*CLICKTIDE, "run", "one.yaml")),
        Command("delays", "plain.yaml", "Polars", build_script_command(baselines.DELAYS)),
        Command("export", "plain.yaml out/joined.parquet", "Polars", build_script_command(baselines.EXPORT)),
        Command("export, .vw", "plain.yaml out/joined.vw"),
        Command("ab", "plain.yaml --user user", "Polars", build_script_command(baselines.AB_TEST)),
        Command("backtest", "plain.yaml"),
        Command("backtest, no batch models", "plain.yaml --batch-rows 0", "Vowpal Wabbit", vw_training),
        Command("report, no batch models", "all.yaml --batch-rows 0 --out out/report.html"),
        Command("predict", f"{models} impressions.tsv", "Vowpal Wabbit", vw_scoring),
        Command("explain", f"{models} impressions.tsv"),
        Command("models", models),
        Command("status", "plain.yaml --max-age 1d"),
        Command("metrics", "plain.yaml"),
        Command("pin", f"{models} 1"),
        Command("sync", f"{models} out/mirror"),
        Command("blend", "out/six/models blend.yaml"),
        Command("skip", f"one.yaml --log clicks --until {START_MS}"),
        Command("rewind", f"one.yaml --to {START_MS}"),
        Command("rank fit", "slates.txt --models out/fits", "LightGBM", build_script_command(baselines.RANK_FIT)),
        Command("rank score", "out/fits slates.txt", "LightGBM", build_script_command(baselines.RANK_SCORE)),
        Command("nmf fit", nmf_arguments, "scikit-learn", build_script_command(baselines.NMF_FIT)),
        Command("similar", f"out/fits {item}"),
        Command("topics", "out/fits"),
        Command("rollback", "out/fits"),
        Command("unpin", "out/fits"),
        Command("tune init", f"out/study.json {parameters}"),
        Command("tune record", "out/study.json results.csv"),
        Command("tune suggest", "out/study.json", "Optuna", build_script_command(baselines.TUNE_SUGGEST)),
        Command("tune drop", "out/study.json arm3"),
        Command("tune best", "out/study.json"),
        Command("tune report", "out/study.json --out out/study.html"),
        Command("tune demo", f"--requests {2000 * scale}"),
    ]


def time_commands(scale, name_prefix):
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    for command in list_commands(scale):
        if command.name.startswith(name_prefix):
            subcommand = command.name.partition(",")[0]
            measurement = measure_command(*CLICKTIDE, *subcommand.split(), *command.arguments.split())
            baseline_seconds = measure_command(*command.baseline_command).seconds if command.baseline else 0
            yield Timing(command.name, measurement.seconds, command.baseline, baseline_seconds, measurement.peak_bytes)
