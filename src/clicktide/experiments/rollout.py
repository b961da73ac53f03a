"""Publish a study's arms, or its recommendation, as the blend of a model directory."""

from collections.abc import Sequence

from clicktide.config.blend import CONTROL, Blend
from clicktide.config.loader import convert_config
from clicktide.core.errors import ConfigError, InvalidRequestError
from clicktide.experiments.study import Study
from clicktide.experiments.study_file import Arm, Params, StudyFile
from clicktide.registry.model_registry import ModelRegistry


def publish_arms(
    study: Study, arm_count: int, picked: Sequence[Params], registry: ModelRegistry, user: str | None, traffic: float
) -> list[Arm]:
    """Start arms, and publish them together with the study's running arms. If publishing fails, no arm is started.

    Args:
        study: A study whose parameters are the exponents of objectives.
        arm_count: The number of arms to suggest.
        picked: The parameters of further arms that the caller chose.
        registry: The model directory to publish to.
        user: The key of a request's `context` that identifies the user. None keeps that of the published blend.
        traffic: The fraction of users that all arms get together. It is split evenly.

    Returns:
        The arms that were started.

    Raises:
        ConfigError: There is no user key, or the arms do not form a valid blend for the published model.
        InvalidRequestError: `Study.start` rejects the arguments, or new arms would join a round that is published.
        StorageError: The model directory or the study cannot be written.

    >>> from pathlib import Path
    >>> registry = ModelRegistry(Path("models"))
    >>> _ = publish_winner({}, registry)  # ends the current test
    >>> study = Study.create("likes.json", {"like": (0, 2)})
    >>> _ = publish_arms(study, 2, [], registry, user="user", traffic=0.5)
    >>> registry.load_manifest().blend.user_fractions
    {'arm1': 0.25, 'arm2': 0.25, 'control': 0.5}
    """

    def publish_running_arms(study_file: StudyFile) -> None:
        current_blend = registry.load_manifest().blend
        user_key = user or current_blend.user
        if not user_key:
            raise ConfigError("--user is required: the key of `context` that identifies the user.")
        # Lifts are comparable between rounds only against one control, so the study stores it and restores it.
        if not study_file.control:
            control_exponents = current_blend.get_exponents(CONTROL)
            study_file.control = {name: control_exponents.get(name, 0) for name in study_file.bounds}
        # Each round has a new salt, so that no effect of the last one carries over. In a running test, a new salt would
        # reassign the users.
        arms = study_file.running_arms
        running_names = {arm.name for arm in arms}
        published_names = [name for name in current_blend.arms if name in running_names]
        if published_names and len(published_names) < len(arms):
            raise InvalidRequestError(
                f"{published_names[0]} is still being served. Record or drop the running arms before publishing more."
            )
        blend_document = {
            "exponents": current_blend.exponents | study_file.control,
            "user": user_key,
            "salt": f"{study.path.stem}-{study_file.arm_counter}",
            "arms": {arm.name: {"share": traffic / len(arms), "exponents": arm.params} for arm in arms},
        }
        registry.set_blend(convert_config(blend_document, Blend, str(study.path)))

    return study.start(arm_count, picked, before_saving=publish_running_arms)


def publish_winner(params: Params, registry: ModelRegistry) -> Blend:
    """Publish `params` to `registry` as the exponents for all users, which ends any test, and return the new blend.

    Exponents that `params` omits keep their published values.

    Raises:
        ConfigError: `params` are not valid exponents for the published model.
        StorageError: The model directory cannot be written.

    >>> from pathlib import Path
    >>> blend = publish_winner({"like": 0.75}, ModelRegistry(Path("models")))
    >>> blend.exponents["like"], blend.arms
    (0.75, {})
    """
    current_blend = registry.load_manifest().blend
    blend_document = {"exponents": current_blend.exponents | params, "user": current_blend.user}
    return registry.set_blend(convert_config(blend_document, Blend, "best"))
