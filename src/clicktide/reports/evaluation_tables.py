"""Format backtest results and delays as sentences and table cells, for both the terminal and the HTML report."""

from clicktide.core.time_format import format_duration
from clicktide.evaluation.backtest import BacktestResult
from clicktide.evaluation.comparison import Estimate
from clicktide.evaluation.delays import DelayReport

MODEL_RESULT_HEADERS = ("Model", "NE", "AUC", "Predicted/actual", "Online loss reduction", "Verdict")
WINDOW_HEADERS = ("Coverage", "Window", "Peak impressions", "Memory")
MODEL_AGE_TITLE = "Loss by model age"

_MIN_SECONDS_IN_LARGER_UNITS = 600
_MAX_BYTES_IN_KILOBYTES = 1e7


def format_model_result_rows(result: BacktestResult) -> list[list[str]]:
    """Return the cells under `MODEL_RESULT_HEADERS` for each model of `result`."""
    return [
        [
            model_result.model,
            _format_estimate(model_result.ne, ".4f"),
            _format_estimate(model_result.auc, ".4f"),
            _format_estimate(model_result.calibration, ".3f"),
            _format_estimate(model_result.online_gain, "+.2f", unit="%") if model_result.verdict else "",
            model_result.verdict,
        ]
        for model_result in result.model_results
    ]


def format_conclusion(result: BacktestResult) -> str:
    """Return a sentence that compares the online model of `result` with the best batch model, or else the stalest."""
    batch_results = [model_result for model_result in result.model_results if model_result.kind == "batch"]
    baseline = min(batch_results, key=lambda model_result: model_result.ne.value, default=result.model_results[-1])
    article = "the best" if len(batch_results) > 1 else "the"
    description = f"{article} alternative ({baseline.model})"
    if baseline.verdict == "no gain":
        return f"These logs show no gain from online learning over {description}."
    gain = baseline.online_gain
    direction = "lower" if gain.value > 0 else "higher"
    low, high = sorted([abs(gain.low), abs(gain.high)])
    return (
        f"The online model's loss is {abs(gain.value):.2f}% {direction} than that of {description}, "
        f"with a 95% confidence interval of {low:.2f}% to {high:.2f}%."
    )


def format_window_rows(report: DelayReport) -> list[list[str]]:
    """Return the cells under `WINDOW_HEADERS` for each window of `report`. The pipeline's current window is last.

    >>> from clicktide.evaluation.delays import WindowEstimate
    >>> current = WindowEstimate(coverage=0.952, seconds=600, impressions=28_000, memory_bytes=4_200_000)
    >>> format_window_rows(DelayReport(100, 99, 3600, windows=[], current=current, curve=[]))
    [['95.2% (current)', '10m', '28,000', '4,200 kB']]
    """
    return [
        [
            f"{window.coverage:.1%} (current)" if window is report.current else f"{window.coverage:.0%}",
            _format_window_length(window.seconds),
            f"{window.impressions:,}",
            _format_memory(window.memory_bytes),
        ]
        for window in [*report.windows, report.current]
    ]


def _format_estimate(estimate: Estimate, format_spec: str, unit: str = "") -> str:
    margin = estimate.high - estimate.value
    return f"{estimate.value:{format_spec}}{unit} ± {margin:{format_spec.lstrip('+')}}"


def _format_window_length(seconds: float) -> str:
    return f"{seconds:.3g}s" if seconds < _MIN_SECONDS_IN_LARGER_UNITS else format_duration(seconds)


def _format_memory(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.0f} MB" if byte_count > _MAX_BYTES_IN_KILOBYTES else f"{byte_count / 1e3:,.0f} kB"
