"""A/B test analysis, and Bayesian optimization of a blend.

`ab_test` takes a pipeline's logs and returns each arm's lift over the control. `study` takes such results, or those of
another platform (`results`), and returns the next arms to test and a recommendation. `rollout` publishes either one.
"""
