"""Print delay reports and backtests to the terminal."""

from clicktide.cli.tables import build_table, console, print_wide_table
from clicktide.core.time_format import format_duration
from clicktide.evaluation.backtest import BacktestResult
from clicktide.evaluation.delays import DelayReport
from clicktide.reports.evaluation_tables import (
    MODEL_AGE_TITLE,
    MODEL_RESULT_HEADERS,
    WINDOW_HEADERS,
    format_conclusion,
    format_model_result_rows,
    format_window_rows,
)

_BAR_WIDTH = 40


def print_delays(report: DelayReport) -> None:
    """Print the cumulative delay distribution of `report`, and its candidate windows."""
    distribution = build_table(["Delay", "Cumulative clicks", ""])
    for delay_seconds, fraction in report.curve:
        bar = ("#" * round(_BAR_WIDTH * fraction)).ljust(_BAR_WIDTH, ".")
        distribution.add_row(format_duration(delay_seconds), f"{fraction:.1%}", bar)
    console.print(f"{report.matched_count:,} of {report.click_count:,} clicks matched an impression.")
    console.print(distribution, build_table(WINDOW_HEADERS, format_window_rows(report)))
    if 2 * report.windows[-1].seconds > report.observable_seconds:
        max_delay = format_duration(report.observable_seconds)
        console.print(f"These logs are too short to include all clicks with a delay above {max_delay}.")


def print_backtest(result: BacktestResult) -> None:
    """Print each model's metrics in `result`, the loss by model age, and the conclusion."""
    console.print(
        f"Evaluated {result.evaluated_count:,} of {result.impression_count:,} impressions, "
        f"starting at {result.evaluated_from}, with 95% confidence intervals."
    )
    print_wide_table(build_table(MODEL_RESULT_HEADERS, format_model_result_rows(result)))
    age_rows = [(format_duration(age_seconds), f"{excess_loss:+.2f}%") for age_seconds, excess_loss in result.by_age]
    console.print(MODEL_AGE_TITLE, build_table(["Age", "Loss above the online model"], age_rows))
    console.print(format_conclusion(result))
