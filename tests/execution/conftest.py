from contextlib import closing

import pytest
from loopback_cluster import LoopbackCluster


@pytest.fixture(scope="module")
def cluster():
    """A shared cluster with two workers. Tests must leave it usable."""
    with closing(LoopbackCluster()) as cluster:
        cluster.add_workers(2)
        yield cluster


@pytest.fixture
def empty_cluster():
    """A cluster with no workers, for one test."""
    with closing(LoopbackCluster()) as cluster:
        yield cluster
