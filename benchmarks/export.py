"""Measure the agreement of exported models with `predict`, and the speed of their SQL against orbital's.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/export.py agreement
python benchmarks/export.py sql --orbital PYTHON

PYTHON is the interpreter of a separate virtual environment that has orbital and 'scikit-learn<1.10'.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from harness import get_reference_path, measure_min_time, print_header, print_row, read_reference_table

import foldwise as fw
from foldwise.export.graph.converter import convert_predictor, unflatten_layers
from foldwise.export.onnx_model import run_onnx, to_onnx
from foldwise.export.sql.dialects import KNOWN_DIALECTS
from foldwise.export.sql.query_builder import to_sql
from foldwise.export.sql.runner import run_sql
from foldwise.export.verification import compute_max_error

# orbital converts scikit-learn pipelines, which have no piecewise-linear encoding or soft clipping. The networks
# therefore use standard scaling only.
ORBITAL_SCRIPT = """
import json, sys, warnings
import numpy as np, orbital, orbital.types, pandas as pd
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

warnings.simplefilter("ignore")
params = json.load(sys.stdin)
scaler = StandardScaler()
network = MLPClassifier(params["hidden"], params["activation"], max_iter=1)
placeholder_X = pd.DataFrame({name: [0.0, 1.0] for name in params["feature_names"]})
pipeline = make_pipeline(scaler, network).fit(placeholder_X, [0, 1])
scaler.mean_ = np.array(params["centers"])
scaler.scale_ = 1 / np.array(params["inverse_scales"])
network.coefs_ = [np.array(weights) for weights in params["weights"]]
network.intercepts_ = [np.array(biases) for biases in params["biases"]]
column_types = {name: orbital.types.DoubleColumnType() for name in params["feature_names"]}
print(orbital.export_sql("data", orbital.parse_pipeline(pipeline, features=column_types), dialect="duckdb"))
"""
SQL_NETWORKS = [(10, (16,), "relu"), (20, (32, 32), "relu"), (30, (64,), "relu")]  # Features, hidden, activation.
SQL_TRAIN_ROWS = 2000
AGREEMENT_SPACES = {
    "net": {"hidden": [8], "members": [2]},
    "boosting": {"max_iter": [10]},
    "forest": {"n_estimators": [5]},
}
MAX_AGREEMENT_TRAIN_ROWS = 1000
MAX_AGREEMENT_TEST_ROWS = 200
INPUT_DTYPES = {"category": pl.String, "number": pl.Float64, "date": pl.Datetime("ms")}


def build_orbital_query(orbital_python, result, feature_names):
    """Return orbital's query for a network with the same weights as the model of `result`."""
    (network,) = result._predictor.components
    *layers, (output_weights, output_biases) = unflatten_layers(network.weights[0], network.architecture.layer_sizes)
    # A binary MLPClassifier has one output: the logit of class 1 minus that of class 0.
    logit_contrast = np.array([[-1.0], [1.0]])[network.target_transform.output_indices]
    layers.append((output_weights @ logit_contrast, output_biases @ logit_contrast))
    params = {
        "feature_names": feature_names,
        "hidden": network.config.hidden,
        "activation": network.config.activation,
        "centers": network.encoder.centers.tolist(),
        "inverse_scales": network.encoder.inverse_scales.tolist(),
        "weights": [weights.tolist() for weights, _ in layers],
        "biases": [biases.tolist() for _, biases in layers],
    }
    return subprocess.check_output([orbital_python, "-c", ORBITAL_SCRIPT], input=json.dumps(params), text=True)


def measure_query(connection, query):
    """Return the minimum CPU seconds to store the result of `query` in a table, and its probabilities of class 1."""
    statement = f"CREATE OR REPLACE TABLE scored AS {query}"
    seconds, _ = measure_min_time(lambda: connection.execute(statement), budget_seconds=5, clock=time.process_time)
    probabilities = connection.execute("SELECT COLUMNS('probability.1') FROM scored").fetchall()
    return seconds, np.ravel(probabilities)


def report_sql_speed(orbital_python, row_count):
    """Print the time that DuckDB takes on one thread for foldwise's query and for orbital's."""
    print_header("Features", "Hidden", "orbital, s", "foldwise, s", "Ratio", "Largest difference")
    for feature_count, hidden, activation in SQL_NETWORKS:
        feature_names = [f"x{index}" for index in range(feature_count)]
        frame = pl.DataFrame(np.random.default_rng(0).normal(size=(row_count, feature_count)), feature_names)
        is_positive = pl.col("x0") * pl.col("x1") + pl.col("x2") > 0
        train_frame = frame.head(SQL_TRAIN_ROWS).with_columns(y=is_positive.cast(int))
        network = fw.NetClassifier(hidden=hidden, activation=activation, embedding=None, members=1)
        result = fw.evaluate(train_frame, "y", model=network, k=2, progress=False)
        with tempfile.TemporaryDirectory() as directory, duckdb.connect(config={"threads": 1}) as connection:
            connection.register("arrow_table", frame.to_arrow())
            connection.execute("CREATE TABLE data AS FROM arrow_table")
            foldwise_query = result.export(Path(directory, "model.sql"), dialect="duckdb").read_text()
            foldwise_seconds, foldwise_probabilities = measure_query(connection, foldwise_query)
            orbital_query = build_orbital_query(orbital_python, result, feature_names)
            orbital_seconds, orbital_probabilities = measure_query(connection, orbital_query)
        print_row(
            feature_count,
            f"{'x'.join(map(str, hidden))} {activation}",
            f"{orbital_seconds:.2f}",
            f"{foldwise_seconds:.2f}",
            f"{orbital_seconds / foldwise_seconds:.1f}x",
            f"{np.abs(foldwise_probabilities - orbital_probabilities).max():.0e}",
        )


def compute_export_errors(result, test_frame):
    """Return the largest errors of ONNX Runtime and of SQLite relative to `predict`.

    The second is NaN if the model cannot be exported as SQL.
    """
    predictor = result._predictor
    graph = convert_predictor(predictor)
    expected = predictor.predict_outputs(test_frame)
    are_probabilities = bool(result.classes)
    parsed_frame = pl.concat(chunk.frame for chunk in predictor.schema.read_chunks(test_frame))
    input_frame = parsed_frame.select(parsed_frame[node.name].cast(INPUT_DTYPES[node.kind]) for node in graph.inputs)
    onnx_outputs = run_onnx(to_onnx(graph), graph, input_frame).outputs
    onnx_error = compute_max_error(onnx_outputs, expected, are_probabilities)
    dialect = KNOWN_DIALECTS["sqlite"]
    try:
        query = to_sql(graph, dialect, "data")
    except fw.InputError:
        return onnx_error, np.nan
    sql_outputs = run_sql(query, dialect, "data", graph, input_frame).outputs
    return onnx_error, compute_max_error(sql_outputs, expected, are_probabilities)


def list_reference_tables():
    """Return the relative path and the target of each reference table that the agreement benchmark uses."""
    manifest = pl.read_csv(get_reference_path("MANIFEST.tsv"), separator="\t", infer_schema=False).drop_nulls("target")
    return manifest.filter(pl.col("path").str.contains("^(tables|business|spss)/")).select("path", "target").rows()


def report_agreement():
    """Print the largest export errors of small models of the reference tables, on held-out rows."""
    tables = list_reference_tables()
    print_header("Model", "Tables", "ONNX: largest difference", "SQLite: largest difference", "Not exportable as SQL")
    for model, space in AGREEMENT_SPACES.items():
        errors = []
        for relative_path, target in tables:
            frame = read_reference_table(relative_path).sample(fraction=1, shuffle=True, seed=0)
            test_count = min(MAX_AGREEMENT_TEST_ROWS, len(frame) // 3)
            train_frame = frame[test_count:].head(MAX_AGREEMENT_TRAIN_ROWS)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Unseen categories are expected.
                result = fw.search(train_frame, target, model=model, space=space, k=2, importance=False)
                errors.append(compute_export_errors(result, frame[:test_count]))
        onnx_errors, sql_errors = np.array(errors).T
        rejected_count = np.isnan(sql_errors).sum()
        print_row(model, len(tables), f"{onnx_errors.max():.0e}", f"{np.nanmax(sql_errors):.0e}", rejected_count)


def main():
    """Run the benchmark that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["agreement", "sql"])
    parser.add_argument("--orbital", default="python", metavar="PYTHON", help="an interpreter that has orbital")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the number of rows that each query scores")
    args = parser.parse_args()
    if args.benchmark == "agreement":
        report_agreement()
    else:
        report_sql_speed(args.orbital, args.rows)


if __name__ == "__main__":
    main()
