"""Offline analysis of a pipeline's logs. It does not modify the job's state or models.

A pipeline goes in, and `replay` reads its logs with the readers, join and labeling of training. What comes out is a
comparison of models (`backtest`), the distribution of click delays (`delays`) or a file of labeled examples (`export`).
`profiling` runs before a pipeline exists, and drafts one from samples of the logs.
"""
