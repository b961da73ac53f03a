"""The `learner` section of the pipeline file, and the registry of optimizers."""

from typing import NamedTuple

from clicktide.config.base import ConfigSection, NonNegative, Positive


class OptimizerEntry(NamedTuple):
    """Where an optimizer is implemented, and which settings it accepts.

    Attributes:
        class_path: `module:Class` of an `Optimizer` subclass. It is imported only when training starts.
        supports_penalties: Whether it applies `l1` and `l2`.
        supports_factors: Whether it can train the factorization machine (`features.factors`).
    """

    class_path: str
    supports_penalties: bool = False
    supports_factors: bool = False


OPTIMIZERS = {
    "bayes": OptimizerEntry("clicktide.learners.optimizers.bayes:Bayes", supports_factors=True),
    "sgd": OptimizerEntry("clicktide.learners.optimizers.sgd:Sgd"),
    "adagrad": OptimizerEntry("clicktide.learners.optimizers.adagrad:AdaGrad"),
    "adadelta": OptimizerEntry("clicktide.learners.optimizers.adadelta:AdaDelta"),
    "ftrl": OptimizerEntry("clicktide.learners.optimizers.ftrl:Ftrl", supports_penalties=True),
}


class OptimizerConfig(ConfigSection):
    """The `learner` section.

    Attributes:
        optimizer: The update rule, as a key of `OPTIMIZERS`. Default: `bayes`.
        rate: The learning rate or, for `bayes`, the scale of the prior variance. Default: depends on the optimizer.
        l1: The L1 penalty, for an optimizer that supports penalties. Default: no penalty.
        l2: The L2 penalty, for an optimizer that supports penalties. Default: no penalty.

    Raises:
        ValueError: The optimizer is unknown, or does not support penalties that are set.

    >>> OptimizerConfig(optimizer="ftrl", l1=1).supports_factors
    False
    """

    optimizer: str = "bayes"
    rate: Positive | None = None
    l1: NonNegative | None = None
    l2: NonNegative | None = None

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise ValueError(f"`optimizer` is {self.optimizer!r}, and must be one of {', '.join(OPTIMIZERS)}")
        if (self.l1 or self.l2) and not OPTIMIZERS[self.optimizer].supports_penalties:
            choices = " or ".join(name for name, entry in OPTIMIZERS.items() if entry.supports_penalties)
            raise ValueError(f"`l1` and `l2` need `optimizer: {choices}`")

    @property
    def supports_factors(self) -> bool:
        """Whether the optimizer can train the factorization machine."""
        return OPTIMIZERS[self.optimizer].supports_factors
