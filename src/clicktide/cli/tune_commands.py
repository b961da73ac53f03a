"""`clicktide tune`: the commands that run a study."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clicktide.cli.app import HelpPanel, HtmlOutputOption, JsonOption, app, print_result
from clicktide.cli.options import parse_assignments, parse_number
from clicktide.config.loader import validate_locale_setting
lazy from clicktide.cli.demo import open_demo_directory
lazy from clicktide.cli.experiment_tables import print_ab_result, print_arms, print_recommendation, print_tuning_outcome
lazy from clicktide.experiments.results import read_results
lazy from clicktide.experiments.rollout import publish_arms, publish_winner
lazy from clicktide.experiments.study import Study
lazy from clicktide.registry.model_registry import open_registry
lazy from clicktide.reports.study_page import write_study_page
lazy from clicktide.simulation.tuning_loop import run_tuning_loop

tune_app = typer.Typer(no_args_is_help=True, help="Tune a blend from A/B test results, by Bayesian optimization.")
app.add_typer(tune_app, name="tune", rich_help_panel=HelpPanel.EXPERIMENTS)

StudyArgument = Annotated[Path, Argument(metavar="STUDY", help="The study file.", show_default=False)]
PublishOption = Annotated[str | None, Option(metavar="MODELS", help="Publish the blend to this model directory.")]


class Acquisition(StrEnum):
    """The values of `--acquisition`."""

    NEI = "nei"
    UCB = "ucb"


@tune_app.command("init")
def create_study(
    path: StudyArgument,
    param: Annotated[list[str], Option(help="A parameter and its bounds: like=0..2.", show_default=False)],
    weight: Annotated[list[str] | None, Option(help="The reward for a 1% lift in a metric: ctr=1, cpc=-0.5.")] = None,
    guardrail: Annotated[list[str] | None, Option(help="A metric's maximum decrease, in percent: ctr=2.")] = None,
    ceiling: Annotated[list[str] | None, Option(help="A metric's maximum increase, in percent: cpc=5.")] = None,
    control: Annotated[list[str] | None, Option(help="The control's value of each parameter: like=0.")] = None,
    loss_weight: Annotated[float, Option(help="The factor for each negative term of the reward.")] = 2,
    acquisition: Annotated[
        Acquisition, Option(help="Noisy expected improvement, or upper confidence bound.")
    ] = Acquisition.NEI,
    seed: Annotated[int, Option(help="The random seed of the suggestions.")] = 0,
) -> None:
    """Create a study. Without weights, each result is a single reward that you compute."""
    Study.create(
        path,
        bounds=parse_assignments("--param", param, "like=0..2", _parse_bounds),
        seed=seed,
        weights=parse_assignments("--weight", weight, "ctr=1", parse_number),
        guardrails=parse_assignments("--guardrail", guardrail, "ctr=2", parse_number),
        ceilings=parse_assignments("--ceiling", ceiling, "cpc=5", parse_number),
        control=parse_assignments("--control", control, "like=0", parse_number),
        loss_weight=loss_weight,
        acquisition=acquisition.value,
    )
    print(f"Created {path}. Run `clicktide tune suggest` to get the first arms.")


@tune_app.command("suggest")
def suggest_arms(
    path: StudyArgument,
    arm_count: Annotated[int, Option("--arms", "-n", min=0, help="The number of arms to suggest.")] = 5,
    pick: Annotated[
        list[str] | None, Option(help="An additional arm of your choice, or a repeat: like=1,watch=0.5.")
    ] = None,
    publish: PublishOption = None,
    user: Annotated[str | None, Option(help="With --publish: the key of `context` that identifies the user.")] = None,
    traffic: Annotated[
        float, Option(min=1e-4, max=0.99, help="With --publish: the arms' total fraction of users.")
    ] = 0.5,
    as_json: JsonOption = False,
) -> None:
    """Suggest the next arms. They count as running until they are recorded or dropped."""
    study = Study(path)
    picked = [parse_assignments("--pick", [text], "like=1", parse_number) for text in pick or ()]
    if publish:
        arms = publish_arms(study, arm_count, picked, open_registry(publish), user=user, traffic=traffic)
    else:
        arms = study.start(arm_count, picked)
    if as_json:
        print(json.dumps([{"arm": arm.name, "params": arm.params} for arm in arms]))
    else:
        print_arms(arms, study.read(), publish)


@tune_app.command("record")
def record_results(
    path: StudyArgument,
    results: Annotated[Path, Argument(help="The output of `clicktide ab --json`, or a table of lifts in percent.")],
    encoding: Annotated[str, Option(help="The text encoding of the table.")] = "utf-8",
    force: Annotated[bool, Option("--force", help="Record the test even if `ab` gave a warning.")] = False,
) -> None:
    """Record a test's results. Recording the same test again replaces them."""
    validate_locale_setting("encoding", encoding, "--encoding")
    study = Study(path)
    arm_measurements, test_id = read_results(results, study.read(), encoding, force)
    print_arms(study.record_test(arm_measurements, test_id), study.read())


@tune_app.command("drop")
def drop_arm(path: StudyArgument, arm: Annotated[str, Argument(help="The name of the arm.")]) -> None:
    """Remove an arm that never ran, or whose result is wrong."""
    Study(path).drop(arm)


@tune_app.command("best")
def recommend_blend(path: StudyArgument, publish: PublishOption = None, as_json: JsonOption = False) -> None:
    """Recommend the blend with the highest posterior mean that meets the guardrails, or else the control."""
    recommendation = Study(path).advise()
    if publish:
        publish_winner(recommendation.params, open_registry(publish))
    if as_json:
        print(json.dumps(asdict(recommendation)))
    else:
        print_recommendation(recommendation, publish)


@tune_app.command("report")
def write_study_report(path: StudyArgument, output_path: HtmlOutputOption = Path("study.html")) -> None:
    """Write an HTML report with the response surface and the trade-offs between metrics."""
    write_study_page(Study(path), output_path)
    print(f"Wrote {output_path}.")


@tune_app.command("demo")
def run_tuning_demo(
    directory: Annotated[
        Path | None, Argument(help="A directory in which to keep the logs, the models and the study.")
    ] = None,
    request_count: Annotated[
        int, Option("--requests", min=2000, max=10**7, help="The number of requests to serve in each round.")
    ] = 100_000,
    seed: Annotated[int, Option(min=0, help="The random seed of the simulator and the study.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Run the complete loop on a simulated feed: serve, log, train, test, tune and publish."""
    on_round = (lambda _: None) if as_json else print_ab_result
    with open_demo_directory(directory) as output_directory:
        outcome = run_tuning_loop(output_directory, request_count, seed, on_round)
    print_result(outcome, as_json, print_tuning_outcome)


def _parse_bounds(text: str) -> tuple[float, float]:
    """Return the bounds in `text`, which is LOW..HIGH. Raise `ValueError` if it has another form."""
    low, high = map(parse_number, text.split(".."))
    return low, high
