"""What an engineer would run without clicktide. The scripts assume clean files that fit in memory."""

_JOINED = """
import polars as pl
impressions = pl.scan_csv("impressions.tsv", separator="\\t", infer_schema=False)
clicks = pl.scan_csv("clicks.tsv", separator="\\t", infer_schema=False)
rows = impressions.join(clicks.unique("id"), on="id", how="left", maintain_order="left")
rows = rows.with_columns(delay=pl.col("time_right").cast(int) - pl.col("time").cast(int))
rows = rows.with_columns(label=(pl.col("delay") <= 600_000).fill_null(False))
"""
DELAYS = _JOINED + "rows.select(pl.col('delay').quantile(q).alias(str(q)) for q in (0.5, 0.9, 0.95, 0.99)).collect()"
EXPORT = _JOINED + "rows.sink_parquet('out/baseline.parquet')"
AB_TEST = f"""{_JOINED}
users = rows.group_by("arm", "user").agg(pl.len(), pl.col("label").sum())
rate = pl.col("label").sum() / pl.col("len").sum()
users.group_by("arm").agg(rate, variance=((pl.col("label") - rate * pl.col("len")) ** 2).sum()).collect()
"""
RANK_FIT = """
import lightgbm, numpy as np
from sklearn.datasets import load_svmlight_file
inputs, labels, slates = load_svmlight_file("slates.txt", query_id=True)
table = lightgbm.Dataset(inputs, labels, group=np.bincount(slates))
lightgbm.train({"objective": "lambdarank", "verbose": -1}, table).save_model("out/baseline.trees")
"""
RANK_SCORE = """
import lightgbm
from sklearn.datasets import load_svmlight_file
lightgbm.Booster(model_file="out/baseline.trees").predict(load_svmlight_file("slates.txt", query_id=True)[0])
"""
NMF_FIT = """
import numpy as np, polars as pl
from scipy import sparse
from sklearn.decomposition import NMF
indices = pl.read_csv("interactions.csv").select(pl.col("user", "item").rank("dense").cast(pl.Int32) - 1).to_numpy().T
NMF(10, random_state=0).fit(sparse.csr_array((np.ones(indices.shape[1], np.float32), tuple(indices))))
"""
TUNE_SUGGEST = """
import csv, optuna
optuna.logging.set_verbosity(optuna.logging.ERROR)
study, space = optuna.create_study(), {f"x{n}": optuna.distributions.FloatDistribution(0, 1) for n in range(5)}
for row in csv.DictReader(open("results.csv")):
    params = {name: float(row[name]) for name in space}
    study.add_trial(optuna.create_trial(params=params, distributions=space, value=-float(row["reward"])))
[study.ask(space) for _ in range(5)]
"""
