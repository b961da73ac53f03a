"""The same logs give the same model with the ranker, its trees, the NMF and the factorization machine enabled."""

from typing import NamedTuple

import polars as pl
import pytest

from clicktide import Scorer
from clicktide.ingest import reader
from clicktide.training.publisher import Publisher
from support import Job, generate_all_models_input, get_outcome, select_minutes


class ReferenceRun(NamedTuple):
    settings: dict
    logs: tuple[pl.DataFrame, pl.DataFrame]
    outcome: tuple
    scorer: Scorer


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The input and the result of one uninterrupted run."""
    settings, logs = generate_all_models_input()
    job = Job(tmp_path_factory.mktemp("reference"), **settings).write_logs(*logs)
    outcome = get_outcome(job.run())
    return ReferenceRun(settings, logs, outcome, Scorer(job.models))


def test_shards_batch_size_and_restarts_do_not_change_the_models(job, reference, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 3000)
    monkeypatch.setattr(Publisher, "is_due", lambda *_: True)
    job.set(**reference.settings).write_logs(*reference.logs, "parquet")
    job.run_until_example_count(20_000, shard_count=7)
    job.run_until_example_count(50_000, shard_count=2)
    assert get_outcome(job.run(shard_count=3)) == reference.outcome

    impressions, _ = reference.logs
    rows = impressions.head(20).to_dicts()
    delta_scorer = Scorer(job.models)
    assert delta_scorer.relevance(rows).tolist() == reference.scorer.relevance(rows).tolist()
    assert delta_scorer.similar(3) == reference.scorer.similar(3)
    assert len(reference.scorer.similar(3)) == 10


def test_resuming_on_longer_logs_gives_the_same_models(job, reference):
    partial_logs = [select_minutes(log, 0, 9) for log in reference.logs]
    job.set(**reference.settings).write_logs(*partial_logs).run()
    metadata = job.write_logs(*reference.logs).run()
    assert get_outcome(metadata) == reference.outcome
    assert not metadata.rejection_reason


def test_models_are_servable_when_no_click_joins(job, reference):
    impressions, clicks = reference.logs
    orphan_clicks = clicks.head(200).with_columns(id=-1 - clicks["id"][:200])
    job.set(**reference.settings).write_logs(impressions.head(2000), orphan_clicks).run()
    scorer = Scorer(job.models)
    assert scorer.recommend(1) == []
    assert scorer.affinity(1, 1) == 0
    assert scorer.relevance([{"ad": 1}]).tolist() == [0]
