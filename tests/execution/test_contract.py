"""The behavior that `ThreadPool` and `DaskExecutor` share."""

import threading
from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import foldwise as fw
from foldwise.execution.dask_executor import connect_to_cluster
from foldwise.execution.thread_pool import ThreadPool

SQUARES = np.arange(300) ** 2
RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(RNG.normal(size=(150, 3)), list("abc")).with_columns(y=pl.col("a") + pl.col("b") > 0)
SEARCH_OPTIONS = {
    "ensemble": {"effort": "quick"},
    "monotonic": {"model": ["net", "tree"], "hidden": [4], "monotonic": {"a": -1, "b": 1}},
    "nested genetic": {"hidden": [2, 3], "trainer": "genetic", "param": {"generations": [3]}, "nested": True},
    "refit analyses": {"hidden": [0, 2], "learning_curve": True, "permutations": 2},
    "forest": {"model": {"net": "net", "trees": RandomForestRegressor(3)}, "hidden": [2], "target": "a"},
    "pipeline with a failing candidate": {
        "model": make_pipeline(FunctionTransformer(lambda frame: frame[["a", "c"]]), LogisticRegression()),
        "space": {"logisticregression__alpha": [-1, 10, 1]},
    },
}


def run_search(options):
    return fw.search(TABLE, **{"target": "y", "folds": 3} | options)


@pytest.fixture(params=["threads", "cluster"])
def executor(request):
    if request.param == "threads":
        yield ThreadPool(2)
    else:
        with connect_to_cluster(request.getfixturevalue("cluster").client, SQUARES) as dask_executor:
            yield dask_executor


@pytest.fixture(params=["threads", "client", "scheduler"])
def execution_options(request):
    if request.param == "threads":
        return {"jobs": 2}
    cluster = request.getfixturevalue("cluster")
    return {"client": cluster.client} if request.param == "client" else {"scheduler": cluster.address}


@pytest.fixture(scope="module", params=SEARCH_OPTIONS)
def search_options(request):
    return SEARCH_OPTIONS[request.param]


@pytest.fixture(scope="module")
def single_thread_result(search_options):
    return run_search(search_options | {"jobs": 1})


def test_run_jobs_collects_each_result_once_serially_and_progress_sums_to_one(executor):
    collected_results = []
    progress_by_job = Counter()
    collect_lock = threading.Lock()

    def run_job(job, progress_callback):
        progress_callback(0.25)
        progress_callback(0.75)
        return SQUARES[job]

    def collect_result(job, result):
        assert collect_lock.acquire(blocking=False)
        collected_results.append((job, result))
        collect_lock.release()

    executor.run_jobs(
        run_job, range(300), collect_result, lambda job, fraction: progress_by_job.update({job: fraction})
    )
    assert sorted(collected_results) == list(enumerate(SQUARES))
    assert progress_by_job == dict.fromkeys(range(300), 1)


def test_run_jobs_raises_errors_of_jobs_and_of_collection_and_remains_usable(executor):
    with pytest.raises(ZeroDivisionError):
        executor.run_jobs(lambda job, _: 1 / job, range(-20, 20), lambda job, result: None)
    with pytest.raises(KeyError):
        executor.run_jobs(lambda job, _: job, range(20), lambda job, result: {}[job])
    results = {}
    executor.run_jobs(lambda job, _: -job, [], results.__setitem__)
    executor.run_jobs(lambda job, _: -job, [1], results.__setitem__)
    assert results == {1: -1}


@pytest.mark.usefixtures("worker_processes")
def test_parallel_search_equals_single_threaded_search(execution_options, search_options, single_thread_result):
    result = run_search(search_options | execution_options)
    assert repr(result.estimate) == repr(single_thread_result.estimate)
    assert result.candidates.equals(single_thread_result.candidates)
    assert result.learning_curve.equals(single_thread_result.learning_curve)
    assert result.permutation_test == single_thread_result.permutation_test
    assert result.predictions.equals(single_thread_result.predictions)
    assert result.predict(TABLE).equals(single_thread_result.predict(TABLE))
