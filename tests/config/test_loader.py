"""Pipeline files get their defaults, and an invalid one is rejected with its file name and key."""

import os

import pytest

from clicktide import ConfigError
from clicktide.config.loader import load_pipeline

MINIMAL_PIPELINE = """\
impressions: {path: i.tsv}
clicks: {path: c.tsv}
features: {categorical: [no, 010]}
models: out/models
"""
BYTE_ORDER_MARK = "\ufeff"


def load_pipeline_text(directory, text):
    path = directory / "p.yaml"
    path.write_text(text)
    return load_pipeline(path)


def test_minimal_pipeline_gets_the_defaults(tmp_path):
    pipeline = load_pipeline_text(tmp_path, BYTE_ORDER_MARK + MINIMAL_PIPELINE + "join:\n")
    assert pipeline.join.window == 600
    assert pipeline.join.wait == 60
    assert pipeline.join.lateness == 30
    assert pipeline.features.categorical == ["010", "no"]
    assert pipeline.state == str(tmp_path / "out/state")
    assert pipeline.clicks.patterns == [str(tmp_path / "c.tsv")]


def test_pipeline_is_read_once_so_a_pipe_works(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "w") as pipe:
        pipe.write(MINIMAL_PIPELINE)
    with os.fdopen(read_descriptor):
        (tmp_path / "p.yaml").symlink_to(f"/dev/fd/{read_descriptor}")
        assert load_pipeline(tmp_path / "p.yaml").features.categorical == ["010", "no"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (MINIMAL_PIPELINE + "join: {windw: 1m}", "join: unknown key 'windw'. Did you mean 'window'"),
        (MINIMAL_PIPELINE + "join: {window: soon}", "join.window: Expected whole seconds"),
        (MINIMAL_PIPELINE + "join: {window: 1m, wait: 2m}", "must not be longer than `window`"),
        (MINIMAL_PIPELINE + "join: {keep_negatives: 0}", "join.keep_negatives: Expected"),
        (
            MINIMAL_PIPELINE + "learner: {optimizer: adam}",
            "learner: `optimizer` is 'adam', and must be one of bayes, sgd",
        ),
        (MINIMAL_PIPELINE + "learner: {l1: 1}", "need `optimizer: ftrl`"),
        (MINIMAL_PIPELINE + "models: again", "line 5: duplicate key 'models'"),
        (MINIMAL_PIPELINE + "join: [", "line 5"),
        (MINIMAL_PIPELINE + "join:\n\twindow: 1m", "line 6: YAML needs ASCII spaces"),
        (MINIMAL_PIPELINE.replace("models: out/models", ""), "the key 'models' is missing"),
        (
            MINIMAL_PIPELINE.replace("i.tsv", "i.tsv, timezone: Mars"),
            "impressions.timezone: 'Mars' is not a known timezone",
        ),
        (MINIMAL_PIPELINE.replace("{path: c.tsv}", "{}"), "`clicks` needs a `path` or a `kafka` section"),
        (
            MINIMAL_PIPELINE.replace("010]", "010], factors: 2") + "learner: {optimizer: sgd}",
            "`features.factors` needs `learner.optimizer: bayes`, not 'sgd'",
        ),
        (
            MINIMAL_PIPELINE.replace("no, 010", "slot") + "ranker: {request: request, position: slot}",
            "`ranker` needs a feature that does not use `ranker.position`",
        ),
        ("", "expected the keys"),
        ("[" * 100_000, "not readable"),
        ("#" * 2**21, "over 1 MB"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_config_is_rejected(tmp_path, text, expected_message):
    with pytest.raises(ConfigError, match=f"p.yaml.*{expected_message}"):
        load_pipeline_text(tmp_path, text)
