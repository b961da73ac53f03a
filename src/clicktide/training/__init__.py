"""The training loop that both drivers share, and the driver of `clicktide run`.

A pipeline's settings and the joined stream of its logs go in. Validated model versions come out in the model
directory, and checkpoints, rejected rows and the job's status in the state directory.
"""
