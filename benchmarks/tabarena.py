"""Run a search on the first split of TabArena's tables, on one core, and rank it among the published results.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/tabarena.py [--effort EFFORT] [--tables NAME...] > results.tsv
FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/tabarena.py --rank results.tsv...

The directory `tabarena`, inside or beside the reference data directory, holds `published.tsv` with each method's error
on each table, and `data/` with `MANIFEST.tsv` and one Parquet file per table, whose column `is_test` marks the split.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import get_reference_path, measure_time, print_header, print_row
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import foldwise as fw

RESULT_COLUMNS = ["dataset", "method", "error", "train_seconds"]
ANCHOR_METHOD = "RF (default)"
ANCHOR_ELO = 1000
ELO_PER_DECADE = 400  # The rating difference at which the odds of a win are 10 to 1.
BRADLEY_TERRY_ITERATION_COUNT = 3000
REFERENCE_METHOD = "CAT (default)"


def get_tabarena_path(relative_path):
    """Return the path of a file in the `tabarena` directory."""
    directory = get_reference_path("tabarena")
    return (directory if directory.exists() else get_reference_path("../tabarena")) / relative_path


def read_manifest():
    """Return the `target`, `task` and `row_count` of each table, indexed by its name."""
    return pd.read_csv(get_tabarena_path("data/MANIFEST.tsv"), sep="\t", index_col="name")


def load_split(table):
    """Return `(X_train, y_train), (X_test, y_test)` for a row of the manifest. Classes are coded from 0."""
    X = pd.read_parquet(get_tabarena_path(f"data/{table.Index}.parquet"))
    test_mask = X.pop("is_test").to_numpy()
    target = X.pop(table.target)
    y = target.to_numpy(float) if table.task == "regression" else pd.factorize(target.astype(str), sort=True)[0]
    return (X[~test_mask], y[~test_mask]), (X[test_mask], y[test_mask])


def compute_test_error(model, X_test, y_test, task):
    """Return TabArena's error: the RMSE, 1 - AUC for two classes, or the log loss for more."""
    if task == "regression":
        return root_mean_squared_error(y_test, model.predict(X_test))
    probabilities = model.predict_proba(X_test).astype(float)
    if task == "binary":
        return 1 - roc_auc_score(y_test, probabilities[:, 1])
    return log_loss(y_test, probabilities / probabilities.sum(axis=1, keepdims=True), labels=model.classes_)


def report_test_errors(manifest, effort):
    """Print the `RESULT_COLUMNS` of each table, separated by tabs."""
    warnings.simplefilter("ignore")
    search = partial(fw.search, jobs=1, progress=False, importance=False)
    search(np.arange(40.0)[:, None], np.arange(40) % 2)  # Imports and compilation are not timed.
    for table in manifest.itertuples():
        (X_train, y_train), (X_test, y_test) = load_split(table)
        task = "regression" if table.task == "regression" else "classification"
        run_search = partial(search, X_train, y_train, task=task, effort=effort)
        cpu_seconds, result = measure_time(run_search, time.process_time)
        error = compute_test_error(result.model, X_test, y_test, table.task)
        print(table.Index, f"foldwise {effort}", f"{error:.7g}", f"{cpu_seconds:.1f}", sep="\t", flush=True)


def compute_elo(errors):
    """Fit Bradley-Terry ratings to a frame of errors by table and method, on the Elo scale. A tie is half a win."""
    differences = errors.to_numpy()[:, None, :] - errors.to_numpy()[:, :, None]
    win_counts = np.heaviside(differences, 0.5).sum(axis=0)
    np.fill_diagonal(win_counts, 0)
    match_counts = win_counts + win_counts.T
    strengths = np.ones(len(win_counts))
    for _ in range(BRADLEY_TERRY_ITERATION_COUNT):  # The minorization-maximization algorithm (Hunter, 2004).
        strengths = win_counts.sum(axis=1) / (match_counts / np.add.outer(strengths, strengths)).sum(axis=1)
    ratings = pd.Series(ELO_PER_DECADE * np.log10(strengths), errors.columns)
    return ratings - ratings[ANCHOR_METHOD] + ANCHOR_ELO


def report_leaderboard(result_paths):
    """Rank the methods in `result_paths` among the published ones, on the tables that all of them cover."""
    published = pd.read_csv(get_tabarena_path("published.tsv"), sep="\t")
    results = pd.concat([published, *(pd.read_csv(path, sep="\t", names=RESULT_COLUMNS) for path in result_paths)])
    errors = results.pivot(index="dataset", columns="method", values="error").dropna()
    seconds = results.pivot(index="dataset", columns="method", values="train_seconds").loc[errors.index]
    error_ratios = np.exp(np.log(errors.div(errors[REFERENCE_METHOD], axis=0)).mean())
    print_header(f"On {len(errors)} tables", "Elo", "Error against CatBoost", "Median seconds")
    for method, elo in compute_elo(errors).sort_values(ascending=False).items():
        print_row(method, f"{elo:.0f}", f"{error_ratios[method]:.3f}", f"{seconds[method].median():,.0f}")


def main():
    """Run the benchmark, or rank its results."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--effort", choices=["quick", "normal", "thorough"], default="normal")
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="the tables to run (default: all)")
    parser.add_argument("--rank", nargs="+", type=Path, metavar="RESULTS", help="print the leaderboard instead")
    arguments = parser.parse_args()
    if arguments.rank:
        report_leaderboard(arguments.rank)
        return
    manifest = read_manifest().sort_values("row_count")
    report_test_errors(manifest.loc[arguments.tables or manifest.index], arguments.effort)


if __name__ == "__main__":
    main()
