"""Training algorithms: the join's output goes in, and models (`clicktide.models`) and checkpoint state come out.

`learner.Learner` labels the stream and passes it to each `base.OnlineLearner`:

- `objective.ObjectiveLearner`, one for each objective, trains its probability (`logistic`) and its amount (`amounts`).
- `ranking` trains the ranker on slates.
- `nmf` factorizes the user-item interaction matrix.

`ranking` and `nmf` can also fit a model to a file, without a pipeline.
"""
