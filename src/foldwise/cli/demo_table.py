"""The table of `foldwise demo`: the copy of the Wisconsin diagnostic breast cancer dataset in scikit-learn."""

from importlib.util import find_spec
from pathlib import Path

import polars as pl

TARGET_NAME = "diagnosis"
CLASS_LABELS = ("malignant", "benign")
MEASUREMENT_NAMES = (
    *("radius", "texture", "perimeter", "area", "smoothness"),
    *("compactness", "concavity", "concave points", "symmetry", "fractal dimension"),
)
STATISTIC_TEMPLATES = ("mean {}", "{} error", "worst {}")


def read_demo_table() -> pl.DataFrame:
    """Return the data of `sklearn.datasets.load_breast_cancer` from its file, since importing that takes a second."""
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    path = Path(package.origin).parent / "datasets" / "data" / "breast_cancer.csv"
    feature_names = [template.format(name) for template in STATISTIC_TEMPLATES for name in MEASUREMENT_NAMES]
    schema = dict.fromkeys(feature_names, pl.Float64) | {TARGET_NAME: pl.Int64}
    table = pl.read_csv(path.read_bytes(), has_header=False, skip_lines=1, schema=schema)
    return table.with_columns(pl.Series(TARGET_NAME, CLASS_LABELS).gather(table[TARGET_NAME]))
