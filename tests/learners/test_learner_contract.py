"""What every `OnlineLearner` guarantees: its model depends on neither batch boundaries nor restarts."""

import pytest

from clicktide.config.loader import load_pipeline
from clicktide.evaluation.replay import replay_logs
from clicktide.learners.nmf.online import OnlineNmf
from clicktide.learners.nmf.state import NmfState
from clicktide.learners.objective import ObjectiveLearner, ObjectiveState
from clicktide.learners.ranking.online import OnlineRanker
from clicktide.learners.ranking.state import RankerState
from clicktide.storage.codec import decode_msgpack, encode_msgpack
from support import Job, generate_all_models_input

# For each learner: the type of its state, and its constructor.
LEARNERS = {
    "objective": (
        ObjectiveState,
        lambda pipeline, state: ObjectiveLearner(
            pipeline.get_objective("click"), pipeline.features, pipeline.learner, state
        ),
    ),
    "ranker": (RankerState, lambda pipeline, state: OnlineRanker(pipeline.ranker, pipeline.features, state)),
    "nmf": (NmfState, lambda pipeline, state: OnlineNmf(pipeline.nmf, state)),
}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    settings, logs = generate_all_models_input()
    settings["ranker"].pop("trees")
    return load_pipeline(Job(tmp_path_factory.mktemp("contract"), **settings).write_logs(*logs).file)


@pytest.fixture(scope="module")
def batches(pipeline):
    return replay_logs(pipeline, lambda replay: [labels["click"] for labels in replay.iter_labels(final_labels=True)])


def split_batches(batches, seconds):
    for remaining in batches:
        while len(remaining):
            segment, remaining = remaining.split(remaining.first_second + seconds)
            yield segment
        yield remaining  # it has no rows, and carries the watermark


def encode_model(model):
    return b"".join(model.encode_for_digest())


@pytest.mark.parametrize("name", LEARNERS)
def test_batch_boundaries_and_restarts_do_not_change_the_model(pipeline, batches, name):
    state_type, create_learner = LEARNERS[name]
    uninterrupted = create_learner(pipeline, state_type())
    untrained_model = encode_model(uninterrupted.export_model())
    for labels in batches:
        uninterrupted.learn_many(labels)

    restarted = create_learner(pipeline, state_type())
    for labels in split_batches(batches, seconds=97):
        restarted.learn_many(labels)
        restarted = create_learner(pipeline, decode_msgpack(encode_msgpack(restarted.get_state()), state_type))

    model = uninterrupted.export_model()
    assert model.is_finite()
    assert encode_model(model) != untrained_model
    assert encode_model(restarted.export_model()) == encode_model(model)


@pytest.mark.parametrize("name", LEARNERS)
def test_training_does_not_change_an_exported_model(pipeline, batches, name):
    state_type, create_learner = LEARNERS[name]
    learner = create_learner(pipeline, state_type())
    first_batch, *later_batches = split_batches(batches, seconds=400)
    learner.learn_many(first_batch)
    model = learner.export_model()
    expected = encode_model(model)
    for labels in later_batches:
        learner.learn_many(labels)
    assert encode_model(model) == expected
    assert encode_model(learner.export_model()) != expected
