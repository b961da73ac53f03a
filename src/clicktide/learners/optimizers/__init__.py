"""Update rules for the logistic regression, one in each module.

To add one, write a subclass of `base.Optimizer` in a new module, and add a line to `config.optimizer.OPTIMIZERS`.
docs/learning.md states the rules.
"""
