"""Compare the test error of the default search with CatBoost and RealMLP on real tables, each on one core.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/accuracy.py [--systems NAME...] [--tables NAME...] [--splits N]

Each table has three 75/25 splits of at most 8,000 rows. The error is 1 - AUC, the log loss or the RMSE. 0.01 is added
to the first two, so that a table with a near-zero error cannot dominate a ratio.
"""

import argparse
import time
import warnings
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import get_reference_path, measure_time, print_header, print_row
from joblib import Parallel, delayed, parallel_config
from sklearn.metrics import log_loss, roc_auc_score

import foldwise as fw
from foldwise.estimators.neural_network.portfolio import build_portfolio

MAX_ROWS = 8000
FOLD_COUNT = 4  # A split tests on one fold.
ERROR_OFFSET = 0.01
READ_OPTIONS = {"wild/consumo_cerveja.csv": {"decimal": "."}}


class Task(NamedTuple):
    """A reference table and the column to predict."""

    relative_path: str
    target: str
    is_regression: bool = False
    excluded_columns: tuple[str, ...] = ()

    def load_split(self, split_index):
        """Return `(X_train, y_train), (X_test, y_test)`, with the features in pandas frames."""
        read_options = READ_OPTIONS.get(self.relative_path, {})
        frame = fw.read_table(get_reference_path(self.relative_path), **read_options)
        frame = frame.drop(self.excluded_columns).drop_nulls(self.target).to_pandas()
        frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:MAX_ROWS]]
        test_mask = np.arange(len(frame)) % FOLD_COUNT == split_index
        partitions = [frame[mask].reset_index(drop=True) for mask in (~test_mask, test_mask)]
        return [(partition.drop(columns=self.target), partition[self.target].to_numpy()) for partition in partitions]


def make_classification_task(relative_path, target, exclude=()):
    """Return a `Task` whose target is a class."""
    return Task(relative_path, target, is_regression=False, excluded_columns=exclude)


def make_regression_task(relative_path, target, exclude=()):
    """Return a `Task` whose target is numeric."""
    return Task(relative_path, target, is_regression=True, excluded_columns=exclude)


TASK_SUITES = {
    "classic": [
        make_classification_task("spss/tree_credit_en.csv", "Credit_rating"),
        make_classification_task("tables/credit_g.csv", "class"),
        make_classification_task("tables/pima_diabetes.csv", "Outcome"),
        make_classification_task("tables/wdbc.csv", "diagnosis", exclude=("id",)),
        make_classification_task("tables/phoneme.csv", "Class"),
        make_classification_task("tables/hmeq.csv", "BAD"),
        make_classification_task("tables/bank.csv", "y"),
        make_classification_task("tables/adult.csv", "income", exclude=("fnlwgt",)),
        make_classification_task("tables/vehicle.csv", "Class"),
        make_classification_task("tables/soybean_large.csv", "class"),
        make_classification_task("tables/segment.csv", "class"),
        make_regression_task("tables/winequality-red.csv", "quality"),
        make_regression_task("tables/concrete.csv", "strength"),
        make_regression_task("tables/california_housing.csv", "median_house_value"),
    ],
    # Skewed amounts, counts, rare classes, dates and high-cardinality categories.
    "business": [
        make_classification_task("business/attrition.csv", "Attrition", exclude=("rownames",)),
        make_classification_task("business/lending_club.csv", "Class", exclude=("rownames",)),
        make_classification_task("business/mlc_churn.csv", "churn", exclude=("rownames",)),
        make_classification_task("business/Caravan.csv", "Purchase", exclude=("rownames",)),
        make_classification_task("business/email.csv", "spam", exclude=("rownames",)),
        make_classification_task("business/hpc_data.csv", "class", exclude=("rownames",)),
        make_regression_task("business/ames.csv", "Sale_Price", exclude=("rownames",)),
        make_regression_task("business/check_times.csv", "check_time", exclude=("rownames", "package", "status")),
        make_regression_task("business/hotel_rates.csv", "avg_price_per_room", exclude=("rownames",)),
        make_regression_task("business/NMES1988.csv", "visits", exclude=("rownames",)),
        make_regression_task("business/LAhomes.csv", "price", exclude=("rownames",)),
        make_regression_task("business/diamonds.csv", "price", exclude=("rownames",)),
        make_regression_task(
            "business/Births.csv",
            "births",
            exclude=("rownames", "wday", "year", "month", "day_of_year", "day_of_month", "day_of_week"),
        ),
    ],
    # Of these, only hypothyroid was used to select the built-in candidates.
    "held_out": [
        make_classification_task("tables/iris.csv", "species"),
        make_classification_task("tables/colon_alon.csv", "class"),
        make_classification_task("spss/bankloan.sav", "default", exclude=("preddef1", "preddef2", "preddef3")),
        make_regression_task("wild/automobile_question_marks.csv", "price"),
        make_regression_task("wild/consumo_cerveja.csv", "Consumo de cerveja (litros)", exclude=("Data",)),
        make_regression_task(
            "wild/times_rankings_percent.csv", "teaching", exclude=("world_rank", "total_score", "female_male_ratio")
        ),
        make_regression_task("tables/parkinsons_updrs.csv", "total_UPDRS", exclude=("subject#", "motor_UPDRS")),
        make_classification_task("tables/hypothyroid.csv", "Class"),
        make_classification_task("tables/mammography.csv", "class"),
        make_classification_task("tables/mushroom.csv", "type"),
        make_regression_task("tables/auto.csv", "mpg", exclude=("name",)),
        make_regression_task("tables/bike_day.csv", "cnt", exclude=("instant", "casual", "registered")),
        make_classification_task("spss/demo.sav", "response"),
        make_classification_task("wild/australian_semicolon_blanks.csv", "A15"),
        make_regression_task("wild/seoul_bike_cp1252.csv", "Rented Bike Count"),
    ],
}


def fit_search(X, y, is_regression, **search_options):
    """Return the model of a search on one thread."""
    task = "regression" if is_regression else "classification"
    return fw.search(X, y, task=task, jobs=1, progress=False, **search_options).model


def fit_ablation(get_overrides, X, y, is_regression):
    """Return the model of the default search, with `get_overrides(params)` applied to every candidate's params."""
    space = []
    for params in build_portfolio(len(y), "normal"):
        ablated_params = params | get_overrides(params)
        space.append({name: [value] for name, value in ablated_params.items()})
    return fit_search(X, y, is_regression, space=space, select="blend", prune=True)


def disable_embedding(embedding, params):
    """Return the overrides that replace `embedding` with robust scaling."""
    return {"embedding": "robust"} if params["embedding"] == embedding else {}


def fit_search_with_10x_budget(X, y, is_regression):
    """Search for ten times the duration of the default search. The reported time includes that first search."""
    default_seconds, _ = measure_time(lambda: fit_search(X, y, is_regression))
    return fit_search(X, y, is_regression, budget=10 * default_seconds)


def fit_default_network(X, y, is_regression):
    """Return a network with default parameters."""
    network = fw.NetRegressor() if is_regression else fw.NetClassifier()
    return network.fit(X, y)


def expand_dates(X):
    """Replace each datetime column with its timestamp, weekday, day of the year and hour."""
    for name in X.select_dtypes(["datetime", "datetimetz"]):
        dates = X[name]
        components = (dates.astype("int64"), dates.dt.weekday, dates.dt.dayofyear, dates.dt.hour)
        new_columns = {f"{name} {index}": component for index, component in enumerate(components)}
        X = X.drop(columns=name).assign(**new_columns)
    return X


def get_categorical_names(X):
    """Return the names of the columns that are neither numeric nor dates."""
    return [name for name, column in expand_dates(X).items() if not pd.api.types.is_numeric_dtype(column)]


class PeerAdapter:
    """Expand dates and impute missing categories, and optionally missing numbers, for a model that accepts none."""

    def __init__(self, model, impute_numeric):
        self.model = model
        self.impute_numeric = impute_numeric

    def fit(self, X, y, **fit_params):
        """Compute the fill values, and fit the model."""
        categorical_names = get_categorical_names(X)
        self.fill_values_ = dict.fromkeys(categorical_names, "?")
        if self.impute_numeric:
            self.fill_values_ |= expand_dates(X).drop(columns=categorical_names).median().to_dict()
        self.model.fit(self._transform(X), y, **fit_params)
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        """Return the model's predictions."""
        return self.model.predict(self._transform(X))

    def predict_proba(self, X):
        """Return the model's class probabilities."""
        return self.model.predict_proba(self._transform(X))

    def _transform(self, X):
        return expand_dates(X).fillna(self.fill_values_).astype(dict.fromkeys(get_categorical_names(X), object))


def fit_catboost(X, y, is_regression):
    """Return CatBoost with default parameters, on one thread."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    params = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    # With many classes, its default categorical encoding takes longer than all the other fits together.
    if not is_regression and len(set(y)) > 10:
        params["one_hot_max_size"] = 255
    model = CatBoostRegressor(**params) if is_regression else CatBoostClassifier(**params)
    return PeerAdapter(model, impute_numeric=False).fit(X, y, cat_features=get_categorical_names(X))


def fit_realmlp(X, y, is_regression):
    """Return RealMLP with its tuned defaults, on one thread."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    params = {"n_threads": 1, "device": "cpu", "verbosity": 0, "random_state": 0}
    if is_regression:
        model = RealMLP_TD_Regressor(**params)
    else:
        # Its authors recommend these hyperparameters for AUC and log loss.
        model = RealMLP_TD_Classifier(**params, use_ls=False, val_metric_name="cross_entropy")
    return PeerAdapter(model, impute_numeric=True).fit(X, y, cat_col_names=get_categorical_names(X))


# Each takes X, y and is_regression, and returns a fitted model.
SYSTEMS = {
    "catboost": fit_catboost,
    "realmlp": fit_realmlp,
    "search": fit_search,
    "net": fit_default_network,
    "quick": partial(fit_search, effort="quick"),
    "thorough": partial(fit_search, effort="thorough"),
    "budget_10x": fit_search_with_10x_budget,
    "compact": partial(fit_search, compact=True),
    "no_blend": partial(fit_search, select="best"),
    "no_pruning": partial(fit_search, prune=False),
    "no_members": partial(fit_ablation, lambda params: {"final_members": 1}),
    "no_sparsity": partial(fit_ablation, lambda params: {"trainer__sparsity": 0}),
    "no_piecewise": partial(fit_ablation, partial(disable_embedding, "piecewise")),
    "no_leaves": partial(fit_ablation, partial(disable_embedding, "leaves")),
    "no_screened": partial(fit_ablation, partial(disable_embedding, "screened")),
    "no_forest": partial(fit_ablation, partial(disable_embedding, "forest")),
    "no_muon": partial(fit_ablation, lambda params: {"trainer__optimizer": "adamw"}),
    "no_embedding": partial(fit_ablation, lambda params: {"embedding": None}),
}


@cache
def warm_up_system(system_name):
    """Fit a tiny table once per process, so that imports and compilation are not timed."""
    fit_model = SYSTEMS["search" if system_name == "budget_10x" else system_name]
    fit_model(pd.DataFrame({"x": np.arange(40.0)}), np.arange(40) % 2, is_regression=False)


def compute_test_error(model, X_test, y_test, is_regression):
    """Return the RMSE, or `ERROR_OFFSET` plus 1 - AUC for two classes or plus the log loss for more."""
    if is_regression:
        return np.sqrt(np.mean((y_test - model.predict(X_test)) ** 2))
    probabilities = model.predict_proba(X_test).astype(float)
    if len(model.classes_) == 2:
        return ERROR_OFFSET + 1 - roc_auc_score(y_test == model.classes_[1], probabilities[:, 1])
    seen_class_mask = np.isin(y_test, model.classes_)  # A rare class may have no training row.
    probabilities = probabilities[seen_class_mask]
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return ERROR_OFFSET + log_loss(y_test[seen_class_mask], probabilities, labels=model.classes_)


def evaluate_system(system_name, task, split_index):
    """Return the test error on one split, and the CPU seconds of the fit."""
    warnings.simplefilter("ignore")
    warm_up_system(system_name)
    (X_train, y_train), (X_test, y_test) = task.load_split(split_index)
    fit_model = SYSTEMS[system_name]
    cpu_seconds, model = measure_time(lambda: fit_model(X_train, y_train, task.is_regression), time.process_time)
    return compute_test_error(model, X_test, y_test, task.is_regression), cpu_seconds


def compute_geometric_means(ratios):
    """Return the geometric mean of each column."""
    return np.exp(np.log(ratios).mean(axis=0))


def print_results(system_names, suite_names, tasks, errors, cpu_seconds):
    """Print errors relative to the first system's. `errors` and `cpu_seconds` have the shape (tasks, systems)."""
    reference_name = system_names[0]
    error_ratios = errors / errors[:, :1]
    print(f"Error relative to {reference_name}'s, and core-seconds:")
    print_header("Table", f"{reference_name}'s error", *system_names)
    for index, task in enumerate(tasks):
        cells = map("{:.2f} ({:.1f} s)".format, error_ratios[index], cpu_seconds[index], strict=True)
        print_row(Path(task.relative_path).stem, f"{errors[index, 0]:.4g}", *cells)
    mean_ratios = compute_geometric_means(error_ratios)
    cells = map("**{:.3f}** ({:.2f} s)".format, mean_ratios, cpu_seconds.mean(axis=0), strict=True)
    print_row("Geometric mean (mean time)", "", *cells)
    if len(suite_names) > 1:
        for suite_name in suite_names:
            suite_mask = [task in TASK_SUITES[suite_name] for task in tasks]
            suite_ratios = compute_geometric_means(error_ratios[suite_mask])
            print_row(f"The {suite_name} tables", "", *(f"{ratio:.3f}" for ratio in suite_ratios))
    time_ratios = cpu_seconds.sum(axis=0) / cpu_seconds[:, 0].sum()
    print_row(f"Total time relative to {reference_name}'s", "", *(f"**{ratio:.2f}x**" for ratio in time_ratios))


def main():
    """Evaluate the selected systems on every split of the selected tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=list(SYSTEMS), default=["catboost", "realmlp", "search", "net"])
    parser.add_argument("--tables", nargs="+", choices=list(TASK_SUITES), default=["classic", "business"])
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    tasks = [task for suite_name in args.tables for task in TASK_SUITES[suite_name]]
    jobs = [
        delayed(evaluate_system)(system_name, task, split_index)
        for task in tasks
        for system_name in args.systems
        for split_index in range(args.splits)
    ]
    with parallel_config("loky", inner_max_num_threads=1):
        measurements = Parallel(args.jobs, batch_size=1)(jobs)
    split_means = np.reshape(measurements, (len(tasks), len(args.systems), args.splits, 2)).mean(axis=2)
    print_results(args.systems, args.tables, tasks, errors=split_means[:, :, 0], cpu_seconds=split_means[:, :, 1])


if __name__ == "__main__":
    import accuracy  # Worker processes can unpickle references to this module, but not to __main__.

    accuracy.main()
