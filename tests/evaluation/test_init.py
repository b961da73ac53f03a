import json

import numpy as np
import polars as pl
import pytest
import yaml

from clicktide.config.loader import load_pipeline
from support import DATA_DIRECTORY, ROOT, requires_public_data, run_cli

DAY_MS = 86_400_000


def run_init(directory, *arguments):
    """Run `init` in `directory`. Return the process's result, and the pipeline that it wrote or None if it failed."""
    output_path = directory / "drafted" / "pipeline.yaml"
    result = run_cli("init", *arguments, "--out", output_path, cwd=directory)
    pipeline = load_pipeline(output_path) if result.returncode == 0 else None
    return result, pipeline


def count_joined_clicks(pipeline):
    return json.loads(run_cli("run", pipeline.file, "--json").stdout)["clicks"]["joined"]


@requires_public_data
@pytest.mark.parametrize(
    ("log_paths", "joined_count", "numeric", "lists", "objective_count"),
    [
        (["kuairand/impressions.csv", "kuairand/clicks.csv"], 39_407, ["duration_ms"], ["tag"], 0),
        (["kuairand/impressions.csv", "kuairand/feedback.csv"], 39_407, ["duration_ms"], ["tag"], 5),
        (["avazu/impressions.csv", "avazu/clicks.csv"], 3194, [], [], 0),
        (["ipinyou/imp.*.txt", "ipinyou/clk.*.txt"], 5, ["floor_price"], ["user_tags"], 0),
    ],
)
def test_pipeline_for_public_logs_runs_unedited(tmp_path, log_paths, joined_count, numeric, lists, objective_count):
    options = []
    if "ipinyou" in log_paths[0]:
        example = yaml.safe_load((ROOT / "examples" / "ipinyou.yaml").read_text())
        options = ["--columns", ",".join(example["impressions"]["columns"])]
    _, pipeline = run_init(tmp_path, *(DATA_DIRECTORY / path for path in log_paths), *options)
    assert pipeline.features.numeric == numeric
    assert pipeline.features.lists == lists
    assert len(pipeline.objectives) == objective_count
    assert "paid_price" not in pipeline.features.columns
    assert count_joined_clicks(pipeline) == joined_count


def test_unusual_names_are_quoted_and_unusable_columns_are_excluded(tmp_path, logs):
    impressions, clicks = logs
    random = np.random.default_rng(0)
    is_clicked = impressions["id"].is_in(clicks["id"].implode())
    impressions = impressions.rename({"id": "表示 ID", "time": "Shown at", "site": "null"}).with_columns(
        **{"a: b #c": pl.Series(["x\n- y", "z"]).gather(random.integers(0, 2, len(impressions)))},
        visit=is_clicked.cast(float) * random.uniform(1, 99, len(impressions)),
        landed=pl.when(is_clicked).then(pl.col("表示 ID")),
        trace=pl.col("表示 ID").str.reverse(),
        logged=pl.col("Shown at") + 7,
        country=pl.lit("jp"),
    )
    text = "Export\r\n\r\n" + impressions.write_csv(separator=";")
    (tmp_path / "shown [1].csv").write_bytes(text.encode("cp932"))
    clicks.rename({"id": "impression"}).write_csv(tmp_path / "clicks.csv")

    result, pipeline = run_init(tmp_path, "shown [1].csv", "clicks.csv", "--encoding", "cp932")
    assert pipeline.impressions.id == "表示_id"
    assert pipeline.impressions.time == "shown_at"
    assert pipeline.clicks.id == "impression"
    assert pipeline.features.columns == ["a:_b_#c", "campaign", "null", "price", "tags"]
    assert "visit: leaks the label" in result.stdout
    assert "landed: leaks the label" in result.stdout
    assert "trace: almost every value is unique" in result.stdout
    assert "logged: another timestamp" in result.stdout
    assert count_joined_clicks(pipeline) > 1000

    second_result, _ = run_init(tmp_path, "shown [1].csv", "clicks.csv")
    assert "already exists" in second_result.stderr


@pytest.mark.parametrize(("day_offset", "expected_text"), [(20, "%d/%m/%Y %H:%M:%S%.f"), (0, "--time-format")])
def test_day_first_format_is_detected_unless_it_is_ambiguous(tmp_path, logs, day_offset, expected_text):
    times = pl.from_epoch(pl.col("time") + day_offset * DAY_MS, "ms").dt.strftime("%d/%m/%Y %H:%M:%S")
    for file_name, log in zip(("imp.csv", "clk.csv"), logs, strict=True):
        log.head(500).with_columns(times).write_csv(tmp_path / file_name)
    result, pipeline = run_init(tmp_path, "imp.csv", "clk.csv")
    assert expected_text in (pipeline.impressions.time_format if pipeline else result.stderr)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "has no rows"),
        ("id,time\n", "no rows"),
        ("id,ad\na,1\n", "no timestamp column"),
        ("id,time\na,1767225600\n", "no column that can be a feature"),
    ],
)
def test_unusable_log_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "log.csv").write_text(text)
    result, _ = run_init(tmp_path, "log.csv", "log.csv")
    assert expected_message in result.stderr


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_native_lists_are_features_and_structs_are_excluded(job, logs, suffix):
    impressions, clicks = logs
    job.write_logs(impressions.with_columns(pl.col("tags").str.split(","), more=pl.struct("site")), clicks, suffix)
    _, pipeline = run_init(job.directory, f"imp.{suffix}", f"clk.{suffix}")
    assert pipeline.features.categorical == ["campaign", "site"]
    assert pipeline.features.numeric == ["price"]
    assert pipeline.features.lists == ["tags"]
