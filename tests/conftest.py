import gc
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings

from foldwise.cli.process import GC_THRESHOLD

# Test workers share the cores, so idle threads must sleep instead of spinning.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")
gc.set_threshold(GC_THRESHOLD)  # As in the command line.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def reference():
    """Return the directory of third-party reference datasets, which the project cannot redistribute."""
    directory = os.environ.get("FOLDWISE_REFERENCE_DATA")
    if not directory:
        pytest.skip("FOLDWISE_REFERENCE_DATA is not set")
    return Path(directory)


@pytest.fixture
def worker_processes(monkeypatch):
    """Run the parallel fits of other libraries' models in worker processes, however fast they are."""
    monkeypatch.setattr("foldwise.model_selection.executor._process_pool._remaining_seconds", 0)


@pytest.fixture(scope="session")
def symlink_support(tmp_path_factory):
    """Skip the test where symbolic links cannot be created: Windows needs a privilege, and Wine has none."""
    link_path = tmp_path_factory.mktemp("symlink") / "link"
    with suppress(OSError):
        link_path.symlink_to("target")
    if not link_path.is_symlink():
        pytest.skip("Symbolic links cannot be created")


@pytest.fixture(scope="session")
def postgres_url():
    """Return the SQLAlchemy URL of a PostgreSQL server that all tests of this process share."""
    from database_servers import serve_postgres  # SQLAlchemy is slow to import.

    with serve_postgres() as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_url():
    """Return the SQLAlchemy URL of a MariaDB server that all tests of this process share."""
    from database_servers import serve_mariadb

    with serve_mariadb() as url:
        yield url


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "mariadb"])
def database(request, tmp_path):
    """Return an empty `databases.Database` of each kind."""
    from databases import create_database

    return create_database(request, tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _restore_sigint_handler():
    """Undo the SIG_IGN that a background job inherits, which every subprocess of a test would inherit in turn."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
