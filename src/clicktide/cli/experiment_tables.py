"""Print blends, A/B tests and studies to the terminal."""

from clicktide.cli.tables import build_table, console
from clicktide.config.blend import Blend
from clicktide.core.errors import escape_unprintable
lazy from clicktide.experiments.ab_test import AbResult
lazy from clicktide.experiments.lifts import Lift
lazy from clicktide.experiments.recommendation import Recommendation
lazy from clicktide.experiments.study_file import Arm, StudyFile
lazy from clicktide.simulation.tuning_loop import TuningOutcome

_MAX_ARM_NAME_LENGTH = 40


def print_blend(blend: Blend) -> None:
    """Print the traffic fraction, the exponents and the model directory of each arm of `blend`."""
    table = build_table(["Arm", "Share", "Exponents", "Models"])
    for name, fraction in blend.user_fractions.items():
        models_uri = blend.arms[name].models if name in blend.arms else None
        exponents = _format_values(blend.get_exponents(name))
        table.add_row(name if blend.arms else "all", f"{fraction:.1%}", exponents, models_uri or "")
    console.print(table)
    if blend.arms:
        console.print(f"Users are assigned by {blend.user!r}, with the salt {blend.salt!r}.")


def print_ab_result(result: AbResult) -> None:
    """Print one row for each arm and metric of `result`."""
    table = build_table(["Arm", "Users", "Metric", "Value", "Lift", "95% interval"])
    for arm in result.arms:
        arm_cells = (escape_unprintable(arm.name)[:_MAX_ARM_NAME_LENGTH], f"{arm.user_count:,}")
        for metric_name, metric in arm.metrics.items():
            table.add_row(*arm_cells, metric_name, *_format_lift_cells(metric))
            arm_cells = ("", "")  # only an arm's first row names it
    console.print(f"The test that started at {result.start}:", table)


def print_arms(arms: list[Arm], study: StudyFile, published_to: str | None = None) -> None:
    """Print the parameters and results of `arms` of `study`, and the model directory `published_to`, if any."""
    unit = "%" if study.weights else ""
    table = build_table(["Arm", *map(escape_unprintable, study.bounds), "Result"])
    for arm in arms:
        if arm.results:
            result = _format_values({name: arm.results[name].value for name in study.metrics}, "+.4g", unit)
        else:
            result = "running"
        table.add_row(arm.name, *(f"{arm.params[name]:g}" for name in study.bounds), result)
    console.print(table)
    if published_to:
        console.print(f"Published the arms to {published_to}. Log each ranking's `arm` with its impressions.")


def print_recommendation(recommendation: Recommendation, published_to: str | None) -> None:
    """Print `recommendation` with its expected lifts, and the model directory `published_to`, if any."""
    if recommendation.keep_control:
        console.print("Keep the control: no blend that reliably meets the guardrails has a higher expected reward.")
    else:
        console.print(f"Best: {_format_values(recommendation.params)}")
        table = build_table(["Expected", "Mean", "Standard deviation"])
        for name, (mean, deviation) in (recommendation.metrics | {"reward": recommendation.reward}).items():
            table.add_row(escape_unprintable(name), f"{mean:+.4g}", f"{deviation:.2g}")
        console.print(table)
    if published_to:
        console.print(f"Published the blend to {published_to} for all users. No test is running there now.")


def print_tuning_outcome(outcome: TuningOutcome) -> None:
    """Print the blend that `tune demo` chose in `outcome`, and how it compares with the simulator's optimum."""
    true_lifts = _format_values(outcome.lifts, "+.1f", "%")
    console.print(f"Published: {_format_values(outcome.params)}. Its true lifts: {true_lifts}.")
    guardrail_status = "met" if outcome.keeps_guardrails else "VIOLATED"
    console.print(
        f"Its reward of {outcome.reward:.2f} is {outcome.reward / outcome.best_reward:.0%} of the optimum, and "
        f"the guardrail is {guardrail_status}. All of this traffic is simulated."
    )


def _format_values(values: dict[str, float], format_spec: str = "g", unit: str = "") -> str:
    return ", ".join(f"{escape_unprintable(name)} {value:{format_spec}}{unit}" for name, value in values.items())


def _format_lift_cells(metric: Lift) -> list[str]:
    cells = ["n/a" if metric.value is None else f"{metric.value:.5g}"]
    if metric.lift is not None:
        cells += [f"{metric.lift:+.2f}%", f"{metric.low:+.2f}% to {metric.high:+.2f}%"]
    return cells
