"""Print a digest of every number in a set of varied runs.

A change that must preserve results prints the same digests before and after. Findings enter a digest by their code and
severity, so rewording a message changes nothing. Pass run names as arguments to select a subset.
"""

import hashlib
import sys

import numpy as np
import polars as pl
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import foldwise as fw

ROW_COUNT = 240
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROW_COUNT, 4))
REGRESSION_TABLE = pl.DataFrame(X).with_columns(
    shop=RNG.choice(list("abcde"), ROW_COUNT),
    site=np.arange(ROW_COUNT) % 24,
    day=np.arange(ROW_COUNT) * 1.5,
    weight=RNG.uniform(0.5, 2, ROW_COUNT),
    amount=X[:, 0] * X[:, 1] + X[:, 2] + RNG.normal(size=ROW_COUNT),
)
AMOUNTS = REGRESSION_TABLE["amount"]
BINARY_TABLE = REGRESSION_TABLE.with_columns(y=np.where(AMOUNTS > 0.3, "hit", "miss")).drop("amount")
MULTICLASS_LABELS = np.digitize(AMOUNTS, [-1, 0, 1])
SMALL_GRID = {"hidden": [2, 5], "k": 4}
RUNS = {
    "default": lambda: fw.search(BINARY_TABLE, "y", importance=True, revenue=5, cost=1),
    "regression": lambda: fw.search(REGRESSION_TABLE, "amount", effort="quick", weight="weight", training_curves=True),
    "trainers": lambda: fw.search(X, MULTICLASS_LABELS, trainer=["backprop", "swarm", "genetic"], hidden=[3], k=3),
    "one-se": lambda: fw.search(BINARY_TABLE, "y", select="one-se", metric="auc", repeats=2, **SMALL_GRID),
    "groups": lambda: fw.search(BINARY_TABLE, "y", group="site", nested=True, **SMALL_GRID),
    "time": lambda: fw.search(REGRESSION_TABLE, "amount", time="day", **SMALL_GRID),
    "holdout": lambda: fw.search(BINARY_TABLE, "y", sizes=(60, 20, 20), hidden=[2, 5]),
    "bootstrap": lambda: fw.search(BINARY_TABLE, "y", scheme="bootstrap", repeats=6, hidden=[2, 5]),
    "bagging": lambda: fw.search(REGRESSION_TABLE, "amount", bagging=True, repeats=6, hidden=[2, 5]),
    "built-in": lambda: fw.search(BINARY_TABLE, "y", model=["net", "linear", "tree"], effort="quick", k=3),
    "pipeline": lambda: fw.search(
        X, MULTICLASS_LABELS, model=make_pipeline(StandardScaler(), SVC()), space={"svc__gamma": [0.1, 1]}
    ),
    "leave-one-out": lambda: fw.evaluate(X[:40], AMOUNTS[:40], model=["net", Ridge()], scheme="loo", jobs=1),
    "rounds": lambda: fw.search(BINARY_TABLE, "y", rounds=18, k=5),
    "rounds-best": lambda: fw.search(REGRESSION_TABLE, "amount", rounds=18, k=5, select="best"),
    "compact": lambda: fw.search(REGRESSION_TABLE, "amount", compact=True, hidden=[4], k=3),
    "threshold": lambda: fw.search(BINARY_TABLE, "y", threshold=0.3, by="shop", **SMALL_GRID),
}
FRAME_NAMES = ("candidates", "fold_scores", "predictions", "comparisons", "importance", "on_training", "loss_curves")


def compute_digest(result):
    """Return a digest of the result's tables, estimates and finding codes, and of its model's predictions."""
    frames = [getattr(result, name) for name in FRAME_NAMES]
    frames.append(result.predict(REGRESSION_TABLE if "shop" in result.inputs else X))
    finding_codes = [(finding.code, finding.weight) for finding in result.findings]
    digest = hashlib.sha256(repr((result.estimate, finding_codes, result.bootstrap)).encode())
    for frame in frames:
        if frame.width:
            digest.update(frame.write_csv().encode())
    return digest.hexdigest()[:16]


def main():
    for name in sys.argv[1:] or RUNS:
        result = RUNS[name]()
        print(f"{name:14} results {compute_digest(result)}  run ID {result.run_id[:16]}")


if __name__ == "__main__":
    main()
