"""Blends and arms, from their publication to the ranking."""

import hashlib
import json
from collections import Counter

import numpy as np
import pytest
import yaml

from clicktide import ModelNotFoundError, Scorer
from clicktide.registry.mirror import ModelMirror
from clicktide.storage.local_store import LocalStore
from fake_publisher import FakePublisher
from processes import start_server
from reference_hash import compute_reference_hash
from support import Job, add_objectives, run_cli, wait_until

ARMS = {"a": {"share": 0.1, "exponents": {"like": 2}}, "b": {"share": 0.3, "exponents": {"click": 0, "buy": -1}}}
AB_BLEND = {"exponents": {"watch": 0.5}, "user": "User ID", "salt": "one", "arms": ARMS}


@pytest.fixture(scope="module")
def trained_job(logs, tmp_path_factory):
    job = add_objectives(Job(tmp_path_factory.mktemp("trained")), *logs)
    job.run()
    return job


@pytest.fixture
def candidates(logs):
    impressions, _ = logs
    return [row | {"bid": 1 + index % 3} for index, row in enumerate(impressions.tail(30).to_dicts())]


def publish_blend(model_directory, blend):
    """Run `clicktide blend` with a file next to `model_directory`, and return the completed process."""
    path = model_directory.parent / "blend.yaml"
    path.write_text(yaml.safe_dump(blend))
    return run_cli("blend", model_directory, path)


def compute_reference_arm(user):
    """Return the arm of `user` in `AB_BLEND`, as docs/formats.md specifies it."""
    digest = hashlib.sha256(b"one" + compute_reference_hash(str(user)).to_bytes(8, "little")).digest()
    fraction = int.from_bytes(digest[:8], "little") / 2**64
    if fraction < 0.1:
        return "a"
    return "b" if fraction < 0.4 else "control"


def test_each_arm_ranks_with_its_exponents(trained_job, candidates):
    with Scorer(trained_job.models, refresh=0.01) as scorer:
        publish_blend(trained_job.models, AB_BLEND)
        wait_until(lambda: scorer.arm(1))
        click, like, watch, buy = (
            scorer.predict(candidates, objective=name) for name in ("click", "like", "watch", "buy")
        )
        control = np.array([candidate["bid"] for candidate in candidates]) * click * watch**0.5
        expected_scores = {"control": control, "a": control * like**2, "b": control / click / buy, None: control}
        users_by_arm = {scorer.arm(user): user for user in [*range(100), None]}
        for arm, scores in expected_scores.items():
            ranking = scorer.rank(candidates, {"User ID": users_by_arm[arm]})
            assert ranking.arm == arm
            assert ranking.scores == pytest.approx(scores, rel=1e-9)
            assert ranking.order.tolist() == np.argsort(-scores, kind="stable").tolist()
        assert scorer.rank([], {"user_id": users_by_arm["a"]}).order.tolist() == []
        assert scorer.rank([{"site": 1}, {"campaign": 2}], {"user_id": users_by_arm["b"]}, None).scores.shape == (2,)

    with start_server(trained_job.models) as client:
        context = {"user_id": users_by_arm["a"]}
        _, response = client.request("/rank", {"candidates": candidates, "context": context, "top": 1})
        best_index = expected_scores["a"].argmax()
        assert response["arm"] == "a"
        assert response["ranking"][0]["index"] == best_index
        assert response["predictions"] == {"watch": [watch[best_index]], "like": [like[best_index]]}
        _, response = client.request("/predict", {"rows": candidates, "objective": "buy"})
        assert response["probabilities"] == buy.tolist()
        assert client.request("/predict", {"rows": [], "objective": "lik"})[0] == 422
        assert client.request("/rank", {"candidates": candidates, "context": {"user_id": {}}})[0] == 422


def test_assignment_is_the_documented_hash_and_independent_between_salts(trained_job):
    users = range(20_000)
    assignments = []
    for salt in ("one", "two"):
        publish_blend(trained_job.models, AB_BLEND | {"salt": salt})
        scorer = Scorer(trained_job.models, refresh=None)
        assignments.append([scorer.arm(user) for user in users])
    assert assignments[0] == [compute_reference_arm(user) for user in users]
    assert Counter(zip(*assignments, strict=True))["b", "b"] == pytest.approx(len(users) * 0.09, rel=0.07)
    assert scorer.arm("7") == scorer.arm(7)
    assert scorer.arm(7.0) == scorer.arm(7)


def test_blend_persists_after_publishing_mirroring_and_manifest_corruption(fake_publisher, tmp_path):
    fake_publisher.publish()
    publish_blend(fake_publisher.path, {"exponents": {"click": 2}})
    fake_publisher.publish()
    ModelMirror(fake_publisher.registry, LocalStore(tmp_path / "copy")).sync()
    (fake_publisher.path / "index.json").write_text("{")
    for model_directory in (fake_publisher.path, tmp_path / "copy"):
        assert json.loads(run_cli("blend", model_directory, "--json").stdout)["exponents"] == {"click": 2}


def test_arm_polls_its_registry_and_falls_back_to_the_control_without_it(fake_publisher, tmp_path):
    arm_publisher = FakePublisher(tmp_path / "batch")
    fake_publisher.publish()
    arm_publisher.publish(5)
    blend = {"user": "user", "salt": "s", "arms": {"batch": {"share": 0.5, "models": "batch"}}}
    publish_blend(fake_publisher.path, blend)
    scorer = Scorer(fake_publisher.path, refresh=None)
    user = next(user for user in range(99) if scorer.arm(user) == "batch")

    def get_arm_and_version(scorer):
        ranking = scorer.rank([{"ad": 1}], {"user": user}, None)
        return ranking.arm, ranking.version

    assert get_arm_and_version(scorer) == ("batch", 5)
    arm_publisher.publish()
    scorer.refresh()
    assert get_arm_and_version(scorer) == ("batch", 6)

    arm_publisher.path.rename(tmp_path / "moved")
    scorer.refresh()
    assert get_arm_and_version(scorer) == ("batch", 6)
    assert scorer.problem
    new_scorer = Scorer(fake_publisher.path, refresh=None)
    assert get_arm_and_version(new_scorer) == (None, 1)
    assert "Arm batch cannot be served" in new_scorer.problem


@pytest.mark.parametrize(
    ("blend", "expected_message"),
    [
        ({"exponents": {"liek": 1}}, "Did you mean 'like'"),
        ({"arms": ARMS}, "need `user`"),
        (AB_BLEND | {"arms": {"a": {"share": 1}}}, "leaves no users"),
        (AB_BLEND | {"arms": {"a": {"share": 0.1, "models": "redis://:secret@localhost"}}}, "no user or password"),
        (AB_BLEND | {"arms": {"a": {"share": 0.1, "models": "nowhere"}}}, "holds no model"),
        ([1], "expected keys"),
    ],
)
def test_invalid_blend_is_rejected(trained_job, blend, expected_message):
    assert expected_message in publish_blend(trained_job.models, blend).stderr


def test_unknown_objective_is_rejected(trained_job):
    with pytest.raises(ModelNotFoundError, match="has no objective 'wach'"):
        Scorer(trained_job.models).predict([], objective="wach")
