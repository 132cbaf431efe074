"""Private PostgreSQL and MariaDB servers on a free loopback port, each in a temporary directory.

`conftest.py` provides them as the session fixtures `postgres_url` and `mariadb_url`. A test is skipped if Debian's
package (`postgresql` or `mariadb-server`) is not installed.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

HOST = "127.0.0.1"
USER_NAME = "tester"
STARTUP_TIMEOUT_SECONDS = 90
POLL_INTERVAL_SECONDS = 0.1
SERVER_USER = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # Neither server runs as root.


@contextmanager
def serve_postgres():
    """Start PostgreSQL, and yield the SQLAlchemy URL of an empty database as a string that includes the password."""
    initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if sys.platform != "linux" or not initdb_paths:
        pytest.skip("Debian's PostgreSQL is not installed")
    initdb_path = initdb_paths[-1]
    url = _make_url("postgresql+psycopg", database="postgres")
    with _make_server_directory() as directory:
        (directory / "password").write_text(url.password)
        initdb_options = ["--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
        _run_program([initdb_path, "-D", "data", "-U", USER_NAME, *initdb_options], directory)
        command = [initdb_path.with_name("postgres"), "-D", "data", "-h", HOST, "-p", str(url.port), "-k", "", "-F"]
        # SIGQUIT is PostgreSQL's immediate shutdown, which also ends its child processes.
        with _run_server(command, directory, url, stop_signal=signal.SIGQUIT):
            yield url.render_as_string(hide_password=False)


@contextmanager
def serve_mariadb():
    """Start MariaDB, and yield the SQLAlchemy URL of an empty database as a string that includes the password."""
    server_path = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    if not server_path:
        pytest.skip("Debian's MariaDB is not installed")
    url = _make_url("mysql+pymysql", database="tests").update_query_dict({"charset": "utf8mb4"})
    with _make_server_directory() as directory:
        (directory / "init.sql").write_text(
            f"CREATE DATABASE {url.database};\n"
            f"CREATE USER {USER_NAME}@'{HOST}' IDENTIFIED BY '{url.password}';\n"
            f"GRANT ALL ON *.* TO {USER_NAME}@'{HOST}';\n"
        )
        common_options = [
            "--no-defaults",
            f"--datadir={directory / 'data'}",
            "--skip-name-resolve",
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        _run_program(["mariadb-install-db", *common_options, "--skip-test-db"], directory)
        command = [
            server_path,
            *common_options,
            f"--bind-address={HOST}",
            f"--port={url.port}",
            f"--socket={directory / 'socket'}",
            f"--init-file={directory / 'init.sql'}",
            "--character-set-server=utf8mb4",
        ]
        with _run_server(command, directory, url, stop_signal=signal.SIGKILL):
            yield url.render_as_string(hide_password=False)


def _make_url(driver_name, database):
    with socket.create_server((HOST, 0)) as listener:
        _, free_port = listener.getsockname()
    return sa.URL.create(driver_name, USER_NAME, secrets.token_hex(8), HOST, free_port, database)


@contextmanager
def _make_server_directory():
    """Yield a directory that `SERVER_USER` owns. pytest's own temporary directories are private to its user."""
    with tempfile.TemporaryDirectory(prefix="database-") as directory:
        if SERVER_USER:
            shutil.chown(directory, SERVER_USER)
        yield Path(directory)


def _run_program(command, directory):
    process = subprocess.run(command, cwd=directory, user=SERVER_USER, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@contextmanager
def _run_server(command, directory, url, stop_signal):
    log_path = directory / "server.log"
    with (
        log_path.open("wb") as log_file,
        subprocess.Popen(command, cwd=directory, user=SERVER_USER, stdout=log_file, stderr=log_file) as process,
    ):
        try:
            _wait_until_ready(process, url, log_path)
            yield
        finally:
            process.send_signal(stop_signal)


def _wait_until_ready(process, url, log_path):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            engine.connect().close()
            return
        except sa.exc.OperationalError:
            time.sleep(POLL_INTERVAL_SECONDS)
    pytest.fail(f"The database server did not start:\n{log_path.read_text()}")
