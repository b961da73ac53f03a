"""The JSON shapes of metrics. They are in a separate module so that using them imports no numerical library."""

type Ledger = dict[str, dict[str, int]]  # row counts, by log and then by outcome
type MetricSummary = dict[str, int | float | None]  # by metric name; None if the metric is undefined
