"""The keys of stored files and of JSON output are explicit and pinned, and readers ignore unknown ones.

After adding a key, add it to `stored_keys.json`. Removing or changing one needs a new format version and a migration.
"""

import ast
import json
from dataclasses import replace
from inspect import getsource
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect

from clicktide import ConfigError, CorruptFileError, FormatVersionError, Scorer, Study
from clicktide.config.base import ConfigSection
from clicktide.config.blend import Blend
from clicktide.config.loader import load_pipeline
from clicktide.evaluation.backtest import BacktestResult
from clicktide.evaluation.delays import DelayReport
from clicktide.experiments.ab_test import AbResult
from clicktide.experiments.study_file import STUDY_FORMAT, StudyFile
from clicktide.ingest.rejected_row import RejectedRow
from clicktide.monitoring.health import HealthReport
from clicktide.registry.manifest import MANIFEST_FORMAT, Manifest
from clicktide.registry.model_file import MODEL_FORMAT, ModelFile
from clicktide.registry.model_registry import BLEND_FORMAT
from clicktide.storage.codec import encode_msgpack
from clicktide.storage.container import ContainerFormat
from clicktide.storage.json_format import JsonFormat
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, Checkpoint, load_checkpoint
from clicktide.training.rewind import REWIND_FORMAT, RewindRequest
from clicktide.training.status import STATUS_FORMAT, JobStatus
from support import extract_released_job

# For each stored format: its struct, and a pattern for its files in the job that release 0.2.0 stored.
STORED_FORMATS = {
    "checkpoint": (CHECKPOINT_FORMAT, Checkpoint, "state/checkpoint"),
    "model": (MODEL_FORMAT, ModelFile, "models/0*"),
    "index": (MANIFEST_FORMAT, Manifest, "models/index.json"),
    "blend": (BLEND_FORMAT, Blend, "models/blend.json"),
    "rewind": (REWIND_FORMAT, RewindRequest, "rewind.json"),
    "status": (STATUS_FORMAT, JobStatus, "state/status.json"),
    "study": (STUDY_FORMAT, StudyFile, "study.json"),
}
SCHEMAS = {name: schema for name, (_, schema, _) in STORED_FORMATS.items()} | {
    "rejected row": RejectedRow,
    "ab --json": AbResult,
    "backtest --json": BacktestResult,
    "delays --json": DelayReport,
    "status --json": HealthReport,
}


def iter_children(schema):
    """Yield (key, type) for each part of `schema`. The key is "*" for an element of a collection, None for a union."""
    match schema:
        case inspect.StructType():
            yield from ((field.encode_name, field.type) for field in schema.fields)
        case inspect.UnionType():
            yield from ((None, member) for member in schema.types)
        case inspect.DictType():
            yield "*", schema.value_type
        case inspect.ListType():
            yield "*", schema.item_type


def iter_structs(schema, path=()):
    if isinstance(schema, inspect.StructType):
        yield ".".join(path), schema
    for key, child in iter_children(schema):
        yield from iter_structs(child, (*path, key) if key else path)


def list_keys(schema):
    structs = iter_structs(inspect.type_info(schema))
    return {path: " ".join(sorted(field.encode_name for field in struct.fields)) for path, struct in structs}


def add_unknown_keys(value, schema):
    """Add a key to every object in `value` that `schema` decodes as a struct."""
    for key, child in iter_children(schema) if value is not None else ():
        if key == "*":
            parts = value.values() if isinstance(value, dict) else value
        else:
            parts = [value.get(key) if key else value]
        for part in parts:
            add_unknown_keys(part, child)
    if isinstance(schema, inspect.StructType) and isinstance(value, dict):
        value["added_later"] = [1, {"nested": True}]


def encode_document(stored_format, document):
    if isinstance(stored_format, ContainerFormat):
        return b"".join(stored_format.encode(document))
    return json.dumps(document | {"format": stored_format.version}).encode()


@pytest.fixture(scope="module")
def released_job(tmp_path_factory):
    return extract_released_job("0.2.0", tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("name", SCHEMAS)
def test_keys_equal_the_pinned_ones(name):
    expected = json.loads(Path(__file__).with_name("stored_keys.json").read_text())
    assert list_keys(SCHEMAS[name]) == expected[name]


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_field_states_its_key(name):
    for _, struct in iter_structs(inspect.type_info(SCHEMAS[name])):
        if not issubclass(struct.cls, ConfigSection):  # their field names are the keys that users write
            (definition,) = ast.parse(getsource(struct.cls)).body
            for statement in definition.body:
                if isinstance(statement, ast.AnnAssign):
                    assert "field(name=" in ast.unparse(statement), struct.cls


@pytest.mark.parametrize("name", STORED_FORMATS)
def test_unknown_keys_are_ignored_at_every_level(released_job, name):
    stored_format, schema, pattern = STORED_FORMATS[name]
    paths = list(released_job.glob(pattern))
    assert paths
    for path in paths:
        expected = encode_msgpack(stored_format.decode(path.read_bytes(), schema, path.name))
        document = msgspec.msgpack.decode(expected)
        add_unknown_keys(document, inspect.type_info(schema))
        decoded = stored_format.decode(encode_document(stored_format, document), schema, path.name)
        assert encode_msgpack(decoded) == expected


def test_model_with_an_unknown_feature_key_is_served(tmp_path):
    models = extract_released_job("0.2.0", tmp_path) / "models"
    expected = Scorer(models, refresh=None).predict([{"ad": 7}])
    for path in models.glob("0*"):
        document = MODEL_FORMAT.read(path, dict)
        add_unknown_keys(document, inspect.type_info(ModelFile))
        MODEL_FORMAT.write(path, document)
    scorer = Scorer(models, refresh=None)
    assert scorer.problem is None
    assert scorer.predict([{"ad": 7}]) == expected


def test_checkpoint_with_unknown_settings_resumes(tmp_path):
    directory = extract_released_job("0.2.0", tmp_path)
    path = directory / "state" / "checkpoint"
    checkpoint = CHECKPOINT_FORMAT.read(path, Checkpoint)
    checkpoint.config_fingerprint["features.added_later"] = 1
    checkpoint.config_fingerprint["ranker"]["added_later"] = 1
    CHECKPOINT_FORMAT.write(path, checkpoint)
    resumed = load_checkpoint(path, load_pipeline(directory / "pipeline.yaml"))
    assert resumed.learner.resume_point == checkpoint.learner.resume_point


def test_unknown_study_option_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match=r"unknown key 'guardrail'\. Did you mean 'guardrails'"):
        Study.create(tmp_path / "study.json", {"like": (0, 1)}, guardrail={"ctr": 1})


@pytest.mark.parametrize("name", STORED_FORMATS)
def test_newer_version_is_refused(name):
    stored_format, schema, _ = STORED_FORMATS[name]
    newer_format = replace(stored_format, version=stored_format.version + 1)
    with pytest.raises(FormatVersionError, match=f"some-file has {name} format {newer_format.version}.*Upgrade"):
        stored_format.decode(encode_document(newer_format, {}), schema, "some-file")


@pytest.mark.parametrize("format_class", [ContainerFormat, JsonFormat])
def test_migrations_run_in_order(format_class):
    migrations = {1: lambda old: {"bytes": old["kilobytes"] * 1000}, 2: lambda old: {"bits": old["bytes"] * 8}}
    current_format = format_class("example", 3, migrations)
    data = encode_document(format_class("example", 1), {"kilobytes": 2})
    assert current_format.decode(data, dict, "some-file")["bits"] == 16_000
    with pytest.raises(CorruptFileError, match="some-file is not in example format 1"):
        current_format.decode(encode_document(format_class("example", 1), {}), dict, "some-file")
