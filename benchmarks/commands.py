"""Time every command and public function on a small, a large and a wide table.

python benchmarks/commands.py [NAME...]

`end_to_end` requires FOLDWISE_REFERENCE_DATA. Bytecode and kernels are compiled before anything is timed.
"""

import compileall
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import chdir, contextmanager
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
from harness import (
    get_reference_path,
    measure_min_time,
    measure_time,
    print_header,
    print_row,
    run_benchmarks,
    run_cli,
    run_in_subprocess,
)
from workloads import WORKLOADS

import foldwise as fw
from foldwise.cli.demo_table import read_demo_table

# The row count, and the number of numeric columns in addition to those of `make_loans`.
TABLE_SHAPES = {"700 rows": (700, 0), "200,000 rows": (200_000, 0), "500 x 2,000": (500, 1987)}
EXPLAINED_ROW_COUNT = 100
COMMAND_LINES = {
    "inspect": "inspect t.csv",
    "folds": "folds t.csv --target status --id ref --out folds.csv",
    "evaluate": "evaluate t.csv --target status --id ref --out single",
    "evaluate --model linear": "evaluate t.csv --target status --id ref --model linear --out linear",
    "search --dry-run": "search t.csv --target status --id ref --dry-run",
    "search": "search t.csv --target status --id ref --out run",
    "predict": "predict run t.csv --out scored.csv",
    f"predict --reasons 2, {EXPLAINED_ROW_COUNT} rows": "predict run head.csv --reasons 2 --out reasons.csv",
    "validate": "validate run new.csv --out validation",
    "compare": "compare run linear",
    "export, ONNX": "export run --out model.onnx",
    "report": "report run",
    "score": "score run/predictions.csv --target actual --score probability_late --fold fold",
}
RESULT_METHOD_NAMES = (
    *("gains", "roc", "precision_recall", "calibration", "confusion", "largest_errors", "decision_curve"),
    *("effects", "plot", "report", "methods", "to_dict"),
)
STARTUP_RUN_COUNT = 3
CREDIT_TARGET = "Valoración_credito"


def make_loans(row_count, noise_column_count=0, seed=0):
    """Return an ID, nine numeric columns (one with missing values), two categorical columns, a date and a target."""
    rng = np.random.default_rng([row_count, seed])
    X = rng.lognormal(0, 0.6, (row_count, 9 + noise_column_count)).round(3)
    area_codes = rng.integers(12, size=row_count)
    logits = np.log(X[:, 0] / X[:, 1]) + (area_codes < 3) + np.sin(3 * X[:, 2])
    is_late = logits + rng.logistic(size=row_count) > 1.5
    return pl.DataFrame(X).with_columns(
        pl.when(pl.col("column_8") < 2).then("column_8"),
        ref=pl.format("L{}", pl.int_range(row_count)),
        area=pl.format("area {}", pl.Series(area_codes)),
        kind=pl.Series(["car", "home", "other"]).gather(rng.integers(3, size=row_count)),
        opened=pl.Series(rng.integers(18_000, 20_000, row_count), dtype=pl.Int32).cast(pl.Date),
        status=pl.Series(["paid", "late"]).gather(is_late.astype(int)),
    )


@contextmanager
def use_temporary_directory():
    """Make a new temporary directory the working directory."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        yield


def report_startup():
    """Print the time of short commands, relative to importing a module or to the search that they run."""
    with use_temporary_directory():
        read_demo_table().write_csv("t.csv")
        for command_line, module_name in (
            ("--help", "sklearn.base"),
            ("evaluate t.csv --target diagnosis --model linear", "sklearn.neural_network"),
        ):
            # The processes alternate, so that background load affects both.
            timings = [
                (time_process("-m", "foldwise", *command_line.split()), time_process("-c", f"import {module_name}"))
                for _ in range(STARTUP_RUN_COUNT)
            ]
            seconds, import_seconds = np.min(timings, axis=0)
            ratio = seconds / import_seconds
            print(f"{command_line}: {seconds:.2f} s, or {ratio:.2f}x importing {module_name} ({import_seconds:.2f} s)")
        seconds, search_seconds = min(
            (time_process("-m", "foldwise", "demo", "--out", name), fw.load(name).seconds) for name in "abc"
        )
        print(f"demo: {seconds:.2f} s, or {seconds / search_seconds:.2f}x its search ({search_seconds:.2f} s)")


def time_process(*arguments):
    """Return the wall-clock seconds of a Python process with these arguments."""
    seconds, _ = measure_time(partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True))
    return seconds


def measure_commands(row_count, noise_column_count):
    """Return the seconds of each command as a whole process, by name."""
    with use_temporary_directory():
        table = make_loans(row_count, noise_column_count)
        table.write_csv("t.csv")
        table.head(EXPLAINED_ROW_COUNT).write_csv("head.csv")
        make_loans(row_count, noise_column_count, seed=1).write_csv("new.csv")
        return {name: time_process("-m", "foldwise", *line.split()) for name, line in COMMAND_LINES.items()}


def print_sweep(heading, measure_table, format_seconds):
    """Print the result of `measure_table` for each of `TABLE_SHAPES`, each from a new process."""
    columns = [run_in_subprocess(measure_table, *shape) for shape in TABLE_SHAPES.values()]
    print_header(heading, *TABLE_SHAPES)
    for name in columns[0]:
        print_row(f"`{name}`", *(format_seconds(column[name]) for column in columns))


def report_commands():
    """Print the time of each command."""
    print_sweep("Command, s", measure_commands, lambda seconds: f"{seconds:.1f}")


def measure_functions(row_count, noise_column_count):
    """Return the seconds of each public function, by name."""
    seconds_by_name = {}

    def record_time(name, function):
        seconds_by_name[name], return_value = measure_min_time(function, budget_seconds=1)
        return return_value

    with use_temporary_directory():
        make_loans(row_count, noise_column_count).write_csv("t.csv")
        new_frame = make_loans(row_count, noise_column_count, seed=1)
        frame = record_time("read_table", lambda: fw.read_table("t.csv"))
        X = frame.drop("ref", "status")
        y = frame["status"]
        record_time("Folds.split", lambda: deque(fw.Folds().split(X, y), maxlen=0))
        network = record_time("NetClassifier.fit", lambda: fw.NetClassifier().fit(X, y))
        record_time("NetClassifier.predict", lambda: network.predict(X))
        record_time("NetRegressor.fit", lambda: fw.NetRegressor().fit(X.drop("column_0"), X["column_0"]))
        record_time("fit by Swarm", lambda: fw.NetClassifier(8, trainer=fw.Swarm()).fit(X, y))
        record_time("fit by Genetic", lambda: fw.NetClassifier(8, trainer=fw.Genetic()).fit(X, y))
        evaluation = record_time("evaluate", lambda: fw.evaluate(X, y))
        result = record_time("search", lambda: fw.search(X, y))
        record_time("score", lambda: fw.score(result.predictions, "actual", "probability_late", fold="fold"))
        record_time("Result.predict", lambda: result.predict(X))
        record_time(f"Result.explain, {EXPLAINED_ROW_COUNT} rows", lambda: result.explain(X[:EXPLAINED_ROW_COUNT]))
        record_time("Result.validate", lambda: result.validate(new_frame))
        record_time("Result.export", lambda: result.export("model.onnx"))
        record_time("compare", lambda: fw.compare(result, evaluation))
        for method_name in RESULT_METHOD_NAMES:
            record_time(f"Result.{method_name}", getattr(result, method_name))
        record_time("Result.cutoff", lambda: result.cutoff(revenue=5, cost=1))
        record_time("Result.save", lambda: result.save("run"))
        record_time("load", lambda: fw.load("run"))
    return seconds_by_name


def report_functions():
    """Print the time of each public function."""
    print_sweep("Function, ms", measure_functions, lambda seconds: f"{1000 * seconds:,.0f}")


def report_latency():
    """Print the latency of the default search's model on one raw row, and of LightGBM on one encoded row."""
    from lightgbm import LGBMClassifier

    frame = make_loans(2000)
    X = frame.drop("ref", "status")
    y = frame["status"]
    encoded_X = X.with_columns(pl.col("area", "kind").rank("dense"), pl.col("opened").cast(int)).to_numpy()
    model = fw.search(X, y).model
    lightgbm_model = LGBMClassifier(verbose=-1, n_jobs=1).fit(encoded_X, y.to_numpy())
    first_row = X.row(0, named=True)
    unparsed_row = first_row | {"kind": first_row["kind"].title()}
    string_row = X.cast(pl.String).row(0, named=True)
    incomes = (f"{number / 10_000:.4f}" for number in count(10_000))  # No value repeats, so none is cached.
    dates = (f"{date(2020, 1, 1) + timedelta(days):%d %b %Y}" for days in count())
    functions = {
        "LightGBM, an array": partial(lightgbm_model.predict_proba, encoded_X[:1]),
        "LightGBM's bare `Booster`": partial(lightgbm_model.booster_.predict, encoded_X[:1]),
        "A dict": partial(model.predict_proba, first_row),
        "A polars frame": partial(model.predict_proba, X[:1]),
        "A pandas frame": partial(model.predict_proba, X[:1].to_pandas()),
        "A dict with a value to parse, such as `Car` for `car`": partial(model.predict_proba, unparsed_row),
        "A dict of strings, with a new number in each call": lambda: model.predict_proba(
            string_row | {"column_0": next(incomes)}
        ),
        "A dict with a new date in each call, such as `04 Mar 2021`": lambda: model.predict_proba(
            first_row | {"opened": next(dates)}
        ),
        "A dict with an unseen category, which causes a warning": partial(
            model.predict_proba, first_row | {"kind": "boat"}
        ),
    }
    # The functions are interleaved, so that background load affects them all.
    timings = [[measure_min_time(function, 20, 0.02)[0] for function in functions.values()] for _ in range(20)]
    min_seconds = np.min(timings, axis=0)
    print_header("One row through `predict_proba`", "Microseconds", "Relative to LightGBM")
    for name, seconds in zip(functions, min_seconds, strict=True):
        print_row(name, f"{seconds * 1e6:,.0f}", f"{seconds / min_seconds[0]:.2f}x")


def search_credit_with_sklearn(table_path):
    """Return the best log loss of a scikit-learn equivalent of the command, which has no intervals and no report."""
    import pyreadstat
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.model_selection import GridSearchCV
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    workload = WORKLOADS["credit"]
    X, _ = pyreadstat.read_sav(table_path, apply_value_formats=True)
    y = X.pop(CREDIT_TARGET)
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), make_column_selector(dtype_include="category")), remainder=StandardScaler()
    )
    network = MLPClassifier(
        activation="tanh",
        solver="sgd",
        alpha=0,
        batch_size=workload.batch_size,
        max_iter=workload.iteration_count,
        n_iter_no_change=workload.iteration_count,
        nesterovs_momentum=False,
        random_state=0,
    )
    param_grid = {
        "mlpclassifier__hidden_layer_sizes": workload.hidden_sizes,
        "mlpclassifier__learning_rate_init": workload.learning_rates,
        "mlpclassifier__momentum": workload.momenta,
    }
    pipeline = make_pipeline(encoder, network)
    search = GridSearchCV(pipeline, param_grid, scoring="neg_log_loss", cv=workload.fold_count, n_jobs=-1)
    return -search.fit(X, y).best_score_


def report_end_to_end():
    """Print the time of the `credit` grid on the real table, as a command and as a scikit-learn script."""
    workload = WORKLOADS["credit"]
    table_path = str(get_reference_path("spss/tree_credit_es.sav"))
    param_grid = {
        "activation": ["tanh"],
        "embedding": ["none"],
        "members": [1],
        "optimizer": ["sgd"],
        "schedule": ["constant"],
        "weight_decay": [0],
        "hidden": workload.hidden_sizes,
        "learning_rate": workload.learning_rates,
        "momentum": workload.momenta,
        "batch_size": [workload.batch_size],
        "epochs": [workload.iteration_count],
    }
    param_flags = [f"--param={name}={','.join(map(str, values))}" for name, values in param_grid.items()]
    run_search = partial(run_cli, "search", table_path, "--target", CREDIT_TARGET, "--out", "run", *param_flags)
    with use_temporary_directory():
        foldwise_seconds, _ = measure_min_time(run_search)
        foldwise_loss = fw.load("run").best_score
    sklearn_seconds, sklearn_loss = measure_time(lambda: run_in_subprocess(search_credit_with_sklearn, table_path))
    print(
        f"\nThe credit grid on the real table: {foldwise_seconds:.2f} s against {sklearn_seconds:.1f} s, "
        f"or {sklearn_seconds / foldwise_seconds:.1f}x."
    )
    print(f"Best log loss: {foldwise_loss:.4f} against {sklearn_loss:.4f}.")


BENCHMARKS = {
    "startup": report_startup,
    "commands": report_commands,
    "functions": report_functions,
    "latency": report_latency,
    "end_to_end": report_end_to_end,
}

if __name__ == "__main__":
    compileall.compile_dir(Path(fw.__file__).parent, quiet=1)
    fw.search(make_loans(200), "status", trainer="swarm")
    run_benchmarks(BENCHMARKS, __doc__)
