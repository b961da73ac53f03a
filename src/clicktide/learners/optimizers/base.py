"""The interface between the training kernel and an optimizer."""

import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, NamedTuple

from numba.extending import overload

from clicktide.config.optimizer import OPTIMIZERS, OptimizerConfig
from clicktide.core.arrays import Array
from clicktide.core.jit import INLINE_OPTIONS, inlined
from clicktide.learners.parameter_layout import WEIGHT

# The role of a weight in the model.
BIAS_ROLE = 0
FEATURE_ROLE = 1
FACTOR_ROLE = 2


class Step(NamedTuple):
    """What one example contributes to the update of each of its weights. The floats are float32.

    Attributes:
        gradient: The derivative of the log loss with respect to the logit.
        probability: The model's prediction before the update.
        curvature: The second derivative of the log loss with respect to the logit.
        logit_variance: The sum of `STATE_1` × value² over the example's weights.
        example_count: The number of examples that were learned before this one.
        dither: The example's noise for stochastic rounding.
    """

    gradient: Any
    probability: Any
    curvature: Any
    logit_variance: Any
    example_count: int
    dither: Any


class _Hyperparameters(NamedTuple):
    rate: float
    l1: float
    l2: float
    term_count: int
    factor_count: int
    memory_minutes: float = 30.0  # an optimizer that forgets must average each weight over at least this long


class Optimizer(_Hyperparameters):
    """The base class of optimizers. A subclass sets `DEFAULT_RATE` and implements `update_weight`.

    An instance is a tuple of hyperparameters, so that kernels can take it. Numba compiles the methods into the training
    kernel, once for each subclass. They can use the tuple's fields and `inlined` functions, but not class attributes
    or other methods.

    Attributes:
        DEFAULT_RATE: The `rate` if the pipeline sets none.
        DIVIDES_RATE_BY_TERMS: Whether `rate` is divided by the number of terms, so that the logit's step does not
            depend on how many features there are.
        STATE_SIZE: The number of state columns for each weight, at least 1. They start at zero.
    """

    DEFAULT_RATE: ClassVar[float]
    DIVIDES_RATE_BY_TERMS: ClassVar[bool] = False
    STATE_SIZE: ClassVar[int] = 1

    def update_weight(self, parameters: Array, index: Any, value: Any, step: Step) -> None:
        """Update the row `index` of the table `parameters`, whose feature has `value` in the example of `step`."""
        raise NotImplementedError

    def decay_state(self, parameters: Array, index: Any, role: int, idle_minutes: int) -> None:
        """Prepare the row `index` for its first update in a minute. `idle_minutes` is 0 if it was never updated."""

    def waits_for_first_click(self) -> bool:
        """Return whether negatives before the first click go to `initialize_bias` in place of `update_weight`."""
        return False

    def initialize_bias(self, parameters: Array, exposure: float) -> None:
        """Set the last row of `parameters`, given examples with a total of `exposure` and no click."""

    def shift_bias(self, parameters: Array, shift: float) -> None:
        """Add `shift` to the bias, which is the last row of `parameters`."""
        parameters[len(parameters) - 1, WEIGHT] += shift


def create_optimizer(config: OptimizerConfig, term_count: int, factor_count: int = 0) -> Optimizer:
    """Return the optimizer that `config` names, for a model with `term_count` terms and `factor_count` factors.

    >>> create_optimizer(OptimizerConfig(optimizer="sgd"), term_count=4)
    Sgd(rate=0.25, l1=0.0, l2=0.0, term_count=4, factor_count=0, memory_minutes=30.0)
    """
    optimizer_class: type[Optimizer] = pkgutil.resolve_name(OPTIMIZERS[config.optimizer].class_path)
    rate = float(config.rate or optimizer_class.DEFAULT_RATE)
    if optimizer_class.DIVIDES_RATE_BY_TERMS:
        rate /= term_count
    return optimizer_class(rate, float(config.l1 or 0), float(config.l2 or 0), term_count, factor_count)


def _create_dispatcher(method_name: str) -> Callable[..., Any]:
    """Return a function with which a kernel calls an optimizer's method. The call is resolved at compile time."""
    compile_method = cache(lambda optimizer_class: inlined(getattr(optimizer_class, method_name)))

    def call_method(optimizer: Optimizer, *arguments: Any) -> Any:
        raise NotImplementedError(f"{method_name} can be called only from compiled code.")

    def select_method(optimizer, *arguments):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda
        method = compile_method(optimizer.instance_class)
        return lambda optimizer, *arguments: method(optimizer, *arguments)

    overload(call_method, jit_options=INLINE_OPTIONS)(select_method)
    return call_method


update_weight = _create_dispatcher("update_weight")
decay_state = _create_dispatcher("decay_state")
waits_for_first_click = _create_dispatcher("waits_for_first_click")
initialize_bias = _create_dispatcher("initialize_bias")
shift_bias = _create_dispatcher("shift_bias")
