"""An ID that several different impressions share is refused, and redelivered rows are not."""

import polars as pl
import pytest

from clicktide import InputError
from clicktide.simulation.feedback import FeedbackTraffic
from feedback_jobs import FeedbackJob
from support import run_cli

REQUEST_ID = "q" + (pl.col("id").str.slice(1).cast(pl.Int64) // 3).cast(pl.String)


@pytest.fixture(scope="module")
def logs():
    return FeedbackTraffic(6000, days=0.2).generate_frames()


def test_request_id_is_refused_before_a_model_is_published(tmp_path, logs):
    job = FeedbackJob(tmp_path).write_logs(*(log.with_columns(id=REQUEST_ID, impression="id") for log in logs))
    with pytest.raises(InputError, match="duplicate the ID of an impression with other features"):
        job.run()
    assert not list(job.models.glob("*.model"))
    job.set(impressions={"path": "imp*", "id": "impression"}, clicks={"path": "clk*", "id": "impression"})
    assert job.run().ledger["impressions"]["duplicate"] == 0


@pytest.mark.parametrize("options", [(), ("--id", "id")])
def test_init_refuses_a_request_id(tmp_path, logs, options):
    FeedbackJob(tmp_path).write_logs(*(log.with_columns(id=REQUEST_ID) for log in logs))
    result = run_cli("init", "imp.tsv", "clk.tsv", "--out", "draft.yaml", *options, cwd=tmp_path)
    assert result.returncode == 1
    assert "the column 'id' cannot be the ID" in result.stderr


def test_redelivered_impressions_are_learned_once_and_reported(tmp_path, logs):
    impressions, clicks = logs
    expected = FeedbackJob(tmp_path / "once").write_logs(impressions, clicks).run()
    job = FeedbackJob(tmp_path / "twice").write_logs(pl.concat([impressions, impressions]), clicks)
    assert job.run().digest == expected.digest
    assert job.list_problems()[0].startswith("50% of the recent rows of `impressions` are duplicate.")
