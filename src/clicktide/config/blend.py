"""The blend file: how serving hosts combine the objectives into one score, and the arms of a running A/B test."""

from typing import Annotated

from msgspec import Meta

from clicktide.config.base import ConfigSection, Fraction, normalize_column_name
from clicktide.config.objectives import CLICK

CONTROL = "control"
_MIN_CONTROL_FRACTION = 1e-9

type Exponents = dict[str, Annotated[float, Meta(ge=-100, le=100)]]
type ArmName = Annotated[str, Meta(pattern=r"^[\w.-]{1,40}\Z")]


class BlendArm(ConfigSection):
    """One treatment arm of an A/B test.

    Attributes:
        share: The fraction of users that are assigned to the arm. Required.
        exponents: The exponents that override those of the control, by objective. Default: none.
        models: The path or URI of another model directory that serves the arm. Default: the control's directory.
    """

    share: Fraction
    exponents: Exponents = {}
    models: str | None = None


class Blend(ConfigSection):
    """A blend file. Candidates are ranked by bid × Π prediction^exponent, over the objectives.

    Attributes:
        exponents: The control's exponent for each objective, from -100 to 100. Default: 1 for the click, otherwise 0.
        user: The key of the request context that identifies the user. Required with `arms`.
        salt: Text that is hashed with the user to select an arm. Required with `arms`; use a new one for each test.
        arms: Up to 100 treatment arms, by name. The control receives the remaining users. Default: no test.

    Raises:
        ValueError: `arms` lack `user` or `salt`, include the control, leave it no users, or contain credentials.

    >>> blend = Blend(user="user", salt="week-12", arms={"likes": BlendArm(share=0.25, exponents={"like": 0.5})})
    >>> blend.user_fractions
    {'likes': 0.25, 'control': 0.75}
    >>> blend.get_exponents("likes")
    {'click': 1.0, 'like': 0.5}
    """

    exponents: Exponents = {}
    user: str | None = None
    salt: str = ""
    arms: Annotated[dict[ArmName, BlendArm], Meta(max_length=100)] = {}

    def __post_init__(self) -> None:
        if self.user:
            self.user = normalize_column_name(self.user)
        if self.arms and not (self.user and self.salt):
            raise ValueError(
                "`arms` need `user`, the context key that identifies the user, and a `salt` that is new for each test"
            )
        if CONTROL in self.arms:
            raise ValueError(f"`arms` must not contain `{CONTROL}`, which receives the users that are in no other arm")
        control_fraction = self.user_fractions[CONTROL]
        if control_fraction < _MIN_CONTROL_FRACTION:
            raise ValueError(
                f"The arms' `share` values add up to {1 - control_fraction:g}, which leaves no users for `{CONTROL}`"
            )
        for name, arm in self.arms.items():
            _, _, location = (arm.models or "").partition("://")
            if "@" in location:
                raise ValueError(f"`arms.{name}.models` must contain no user or password, because every host reads it")

    @property
    def user_fractions(self) -> dict[str, float]:
        """The fraction of users in each arm, in order of assignment, with the control last."""
        fractions = {name: arm.share for name, arm in self.arms.items()}
        return fractions | {CONTROL: 1 - sum(fractions.values())}

    def get_exponents(self, arm_name: str) -> dict[str, float]:
        """Return the nonzero exponents of the arm `arm_name`. A name that is not in `arms` selects the control."""
        exponents = {CLICK: 1.0} | self.exponents
        if arm_name in self.arms:
            exponents |= self.arms[arm_name].exponents
        return {objective: exponent for objective, exponent in exponents.items() if exponent}
