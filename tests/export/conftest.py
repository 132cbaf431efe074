"""Fixtures that run an exported file in each runtime, as its users would."""

import json

import numpy as np
import polars as pl
import pytest
from sql_engines import ENGINE_NAMES, SqlEngine

MILLISECONDS_PER_DAY = 86_400_000
URL_FIXTURE_NAMES = {"postgres": "postgres_url", "mysql": "mariadb_url"}


def get_engine(request, engine_name):
    fixture_name = URL_FIXTURE_NAMES.get(engine_name)
    return SqlEngine(engine_name, request.getfixturevalue(fixture_name) if fixture_name else None)


@pytest.fixture(scope="session", params=ENGINE_NAMES)
def engine(request):
    """Return each database in turn."""
    return get_engine(request, request.param)


def to_onnx_input(column, metadata):
    match metadata["inputs"][column.name]:
        case "number":
            column = column.cast(pl.Float64)
        case "date":
            column = column.cast(pl.Datetime("ms")).dt.epoch("ms") / MILLISECONDS_PER_DAY
        case "category":
            column = column.cast(pl.String).fill_null(metadata["missing"][column.name])
    return column.to_numpy()[:, None]


def run_in_onnx_runtime(path, frame):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    input_feed = {name: to_onnx_input(frame[name], metadata) for name in metadata["inputs"]}
    output_names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(output_names, session.run(None, input_feed), strict=True))
    probabilities = outputs.pop("probabilities", None)
    columns = {f"probability_{label}": probabilities[:, index] for index, label in enumerate(metadata["classes"])}
    return pl.DataFrame(columns | {name: output[:, 0].tolist() for name, output in outputs.items()})


@pytest.fixture(scope="session", params=["onnx", *ENGINE_NAMES])
def predict_exported(request, tmp_path_factory):
    """Return a function that exports a result and predicts a frame with the exported file."""
    runtime = request.param
    output_directory = tmp_path_factory.mktemp("exported")

    def predict_with_onnx(result, frame, table_name=None):
        return run_in_onnx_runtime(result.export(output_directory / "model.onnx"), frame)

    if runtime == "onnx":
        pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for Python 3.15")
        return predict_with_onnx
    sql_engine = get_engine(request, runtime)

    def predict_with_sql(result, frame, table_name="data"):
        path = result.export(output_directory / "model.sql", dialect=runtime, table=table_name)
        predictions = sql_engine.run_query(path.read_text(encoding="utf-8"), frame, table_name)
        assert predictions.columns == result.predict(frame.head(1), force=True).columns
        return predictions

    return predict_with_sql


@pytest.fixture(scope="session")
def assert_export_matches(predict_exported):
    """Return a function that compares every output column of the exported file with `predict`, and returns them."""

    def compare_predictions(result, frame, **options):
        actual = predict_exported(result, frame, **options)
        expected = result.predict(frame, force=True)
        expected_floats = expected.select(pl.selectors.float())
        scale = 1 if result.classes else np.abs(expected_floats.to_numpy()).mean()
        np.testing.assert_allclose(
            actual.select(expected_floats.columns), expected_floats, rtol=1e-5, atol=1e-5 * scale
        )
        for name in set(actual.columns) - set(expected_floats.columns):
            assert actual[name].to_list() == expected[name].to_list()
        return actual

    return compare_predictions
