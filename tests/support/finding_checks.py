"""A classification table that produces no findings, and a helper that collects a run's findings."""

import polars as pl
from sklearn.datasets import make_classification

import foldwise as fw

ROW_COUNT = 400
X, y = make_classification(ROW_COUNT, 5, n_informative=3, n_clusters_per_class=1, flip_y=0.05, random_state=0)
TABLE = pl.DataFrame(X).with_columns(y=y)


def collect_messages(data=TABLE, target="y", run=fw.evaluate, model="linear", **options):
    """Call `run`, and return the message of each finding by its code."""
    return {finding.code: finding.message for finding in run(data, target, model=model, **options).findings}
