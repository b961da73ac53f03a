"""Turn the join's output into labels and training examples.

The input is one objective's joined tables. `Labeler` marks the labels that an outage makes unknown. `ExampleBuilder`
turns labels into examples, with negative sampling and with exposure that accrues along the measured delay curve.
`CoverageEstimator` measures the clicks that arrive after the window.
"""
