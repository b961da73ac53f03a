"""The ranker compared with LightGBM, the NMF with scikit-learn, and the main job with every model enabled.

python benchmarks/other_models.py DIRECTORY DATA [rank] [nmf] [online] [together]

DATA contains mq2008/train.txt (LETOR 4.0), and movietweetings/ratings.dat and movies.dat.
"""

import argparse
import shutil
import sys
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import yaml
from scipy import sparse
from sklearn.decomposition import NMF, MiniBatchNMF
from sklearn.exceptions import ConvergenceWarning

from clicktide.config.models import NmfConfig
from clicktide.core.arrays import RaggedArray
from clicktide.core.record_batch import RecordBatch
from clicktide.features.impression_encoder import extract_item_names
from clicktide.features.table_hashing import hash_table_column
from clicktide.formats.letor import read_letor
from clicktide.formats.raw_table import RawTable
from clicktide.learners.nmf.batch import factorize
from clicktide.learners.nmf.online import OnlineNmf
from clicktide.learners.nmf.state import NmfState
from clicktide.learners.ranking.batch import fit_ranker
from clicktide.models.nmf import NmfModel
from clicktide.simulation.interactions import generate_interactions
from main_job import measure_vw_training, write_inputs
from measurement import measure_command, measure_training

RANK = 20
NEIGHBOR_COUNT = 10


def time_call(function, *arguments):
    """Return the result of the call, and its seconds."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start_time


def benchmark_ranker(directory, data_directory):
    training_file = data_directory / "mq2008" / "train.txt"
    large_file = directory / "mq2008x100.txt"
    large_file.write_bytes(100 * training_file.read_bytes())
    fit_ranker(read_letor(training_file), "lambdarank")  # compile
    slates = read_letor(large_file)
    matrix = sparse.csr_array((slates.values, slates.feature_indices, slates.item_starts)).toarray()
    dataset = lightgbm.Dataset(matrix, slates.labels, group=np.diff(slates.slate_starts))
    _, lightgbm_seconds = time_call(lightgbm.train, {"objective": "lambdarank", "verbose": -1}, dataset)
    _, fit_seconds = time_call(fit_ranker, slates, "lambdarank")
    shutil.rmtree(directory / "ranker", ignore_errors=True)
    command = (sys.executable, "-m", "clicktide", "rank", "fit", large_file, "--models", directory / "ranker")
    print(
        f"Ranking {len(matrix):,} rows: LightGBM {lightgbm_seconds:.1f} s, clicktide {fit_seconds:.2f} s; "
        f"from the file {measure_command(*command).seconds:.1f} s"
    )


def load_interactions(data_directory):
    """Return each data set's (user, item) rows, in order of time."""
    ratings = pl.read_csv(data_directory / "movietweetings" / "ratings.dat", separator=":", has_header=False)
    return {
        "movietweetings": ratings.sort(ratings.columns[6]).select(user=pl.nth(0), item=pl.nth(2)),
        "1M × 10,000": generate_interactions(5_000_000, 1_000_000, 10_000, RANK),
    }


def build_matrix(interactions):
    """Return the rows as dense indices, and as a sparse matrix of counts."""
    indices = interactions.select(pl.all().rank("dense").cast(pl.Int32) - 1)
    return indices, sparse.csr_array((np.ones(len(indices), np.float32), tuple(indices.to_numpy().T)))


def time_iterations(matrix):
    """Return the factorization, and the seconds elapsed after each iteration."""
    factorize(matrix[:500], 2)  # compile
    end_times = []
    start_time = time.perf_counter()
    factorization = factorize(matrix, RANK, on_iteration=lambda *_: end_times.append(time.perf_counter()))
    return factorization, np.array(end_times) - start_time


def benchmark_batch_nmf(directory, data_directory):
    for name, interactions in load_interactions(data_directory).items():
        _, matrix = build_matrix(interactions)
        factorization, elapsed_seconds = time_iterations(matrix)
        print(f"{name}: clicktide {elapsed_seconds[-1]:.2f} s, error {factorization.costs[-1]:.3f}")
        baselines = {solver: NMF(RANK, solver=solver, random_state=0) for solver in ("cd", "mu")}
        for solver, baseline in baselines.items():
            _, seconds = time_call(baseline.fit, matrix)
            is_as_accurate = np.array(factorization.costs) <= baseline.reconstruction_err_ * (1 + 1e-6)  # for float32
            print(
                f"  scikit-learn {solver}: {seconds:.2f} s, error {baseline.reconstruction_err_:.3f}; "
                f"clicktide reaches that after {elapsed_seconds[is_as_accurate].min(initial=np.inf):.2f} s",
                flush=True,
            )
        if name == "movietweetings":
            movie_ids = interactions["item"].unique().sort().to_list()
            print_genre_agreement(read_genres(data_directory, movie_ids), matrix, factorization, baselines["cd"])


def read_genres(data_directory, movie_ids):
    rows = (line.split("::") for line in (data_directory / "movietweetings" / "movies.dat").read_text().splitlines())
    genres_by_id = {int(movie_id): set(genres.split("|")) - {""} for movie_id, _, genres in rows}
    return [genres_by_id[movie_id] for movie_id in movie_ids]


def print_genre_agreement(genres, matrix, factorization, baseline):
    """Print the fraction of neighbors that share a genre with their query movie, for movies with 20+ ratings."""
    rating_counts = matrix.sum(axis=0)
    query_movies = np.flatnonzero(rating_counts >= 20)
    model = NmfModel.from_factors(
        np.arange(matrix.shape[0], dtype=np.uint64),
        factorization.user_factors,
        [str(movie) for movie in range(len(genres))],
        factorization.item_factors,
        RaggedArray(matrix.indptr.astype(np.int64), matrix.indices),
    )
    neighbors_by_method = {
        "clicktide": [
            [int(neighbor["item"]) for neighbor in model.find_similar_items(movie, NEIGHBOR_COUNT)]
            for movie in query_movies
        ]
    }
    directions = baseline.components_.T / np.linalg.norm(baseline.components_, axis=0).clip(1e-12)[:, None]
    cooccurrences = (matrix.T @ matrix)[query_movies].toarray()
    cosines_by_method = {
        "scikit-learn": directions[query_movies] @ directions.T,
        "item-to-item": cooccurrences / np.sqrt(np.outer(rating_counts[query_movies], rating_counts)),
    }
    for method, cosines in cosines_by_method.items():
        cosines[np.arange(len(query_movies)), query_movies] = -1
        neighbors_by_method[method] = np.argsort(-cosines)[:, :NEIGHBOR_COUNT]
        filtered_cosines = cosines * (rating_counts >= 10)
        neighbors_by_method[f"{method}, movies with 10 users"] = np.argsort(-filtered_cosines)[:, :NEIGHBOR_COUNT]
    for method, neighbors in neighbors_by_method.items():
        agreements = [
            bool(genres[movie] & genres[neighbor])
            for movie, movie_neighbors in zip(query_movies, neighbors, strict=True)
            for neighbor in movie_neighbors
        ]
        print(f"  neighbors with a common genre, {method}: {np.mean(agreements):.3f}")


def train_online_nmf(clicks, user_count):
    learner = OnlineNmf(NmfConfig(user="user", item="item", rank=RANK, users=user_count), NmfState())
    learner.learn_interactions(clicks)
    return learner.export_model()


def train_minibatch_nmf(matrix):
    baseline = MiniBatchNMF(RANK, max_iter=1, random_state=0).fit(matrix)
    return baseline.transform(matrix), baseline.components_.T


def compute_reconstruction_error(matrix, user_factors, item_factors):
    users = user_factors.astype(float)
    items = item_factors.astype(float)
    squared_error = (
        (matrix.data**2).sum() - 2 * np.vdot(matrix @ items, users) + np.vdot(users.T @ users, items.T @ items)
    )
    return np.sqrt(squared_error)


def benchmark_online_nmf(directory, data_directory):
    for name, interactions in load_interactions(data_directory).items():
        indices, matrix = build_matrix(interactions)
        table = RawTable.from_frame(indices)
        user_keys = hash_table_column(table, "user")
        item_keys = hash_table_column(table, "item")
        clicks = RecordBatch(
            second=np.zeros(len(user_keys), np.uint32),
            user=user_keys,
            item=item_keys,
            item_name=extract_item_names(table, "item", item_keys),
        )
        train_online_nmf(clicks.slice(0, 100), matrix.shape[0])  # compile
        model, online_seconds = time_call(train_online_nmf, clicks, matrix.shape[0])
        first_rows = np.unique(indices["user"], return_index=True)[1]
        user_factors = model.user_factors[model.user_keys.searchsorted(user_keys[first_rows])]
        item_factors = model.item_factors[np.argsort(np.array(model.item_names, int))]
        baseline_factors, baseline_seconds = time_call(train_minibatch_nmf, matrix)
        batch_error = factorize(matrix, RANK).costs[-1]
        online_excess = compute_reconstruction_error(matrix, user_factors, item_factors) / batch_error - 1
        baseline_excess = compute_reconstruction_error(matrix, *baseline_factors) / batch_error - 1
        print(
            f"{name}: clicktide {online_seconds:.2f} s, {online_excess:.1%} above batch; "
            f"MiniBatchNMF {baseline_seconds:.2f} s, {baseline_excess:.1%}"
        )


def benchmark_all_models(directory, data_directory):
    input_directory = directory / "10000000"
    write_inputs(input_directory, 10_000_000)
    pipeline_path = directory / "together" / "pipeline.yaml"
    pipeline_path.parent.mkdir(exist_ok=True)
    impressions = pl.scan_csv(input_directory / "tsv" / "impressions.tsv", separator="\t", infer_schema=False)
    impressions = impressions.with_columns(
        request=pl.int_range(pl.len()) // 10, slate_position=pl.int_range(pl.len()) % 10
    )
    impressions.sink_csv(pipeline_path.with_name("impressions.tsv"), separator="\t")
    settings = yaml.safe_load((input_directory / "tsv" / "pipeline.yaml").read_text())
    settings["clicks"] = {"path": str(input_directory / "tsv" / "clicks.tsv")}
    settings["ranker"] = {"request": "request", "position": "slate_position"}
    settings["nmf"] = {"user": "user", "item": "campaign"}
    for name, factor_count in {"CTR, ranker and NMF": 0, "with 8 factors too": 8}.items():
        settings["features"]["factors"] = factor_count
        pipeline_path.write_text(yaml.safe_dump(settings))
        print(f"{name}: {min(measure_training(pipeline_path) for _ in range(2)).seconds:.1f} s", flush=True)
    vw_seconds = min(measure_vw_training(input_directory / "joined.vw") for _ in range(2)).seconds
    print(f"Vowpal Wabbit, CTR alone: {vw_seconds:.1f} s")


BENCHMARKS = {
    "rank": benchmark_ranker,
    "nmf": benchmark_batch_nmf,
    "online": benchmark_online_nmf,
    "together": benchmark_all_models,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    for name in options.names:
        BENCHMARKS[name](options.directory.resolve(), options.data)


if __name__ == "__main__":
    main()
