import json
import threading

import polars as pl
import pytest
from databases import on_backends

import foldwise as fw
from foldwise.evaluation import prediction_frames
from foldwise.io.database import writing
from foldwise.splitting.outputs import FoldOutputs


def make_loans(start, stop):
    keys = range(start, stop)
    return pl.DataFrame(
        {"ref": keys, "x": [key * 0.37 % 5 for key in keys], "risk": ["B%:d" if key % 3 else "good" for key in keys]}
    )


@pytest.fixture
def run_on(database, run_cli):
    """Return a function that runs a command with DB replaced by a database that has the table `loans`."""
    database.create_table("loans", make_loans(0, 60))

    def run_command(command_line, exit_status=0):
        result = run_cli(command_line.replace("DB", f"'{database.location}'"))
        assert result.exit_status == exit_status, result.stderr
        assert "://" not in database.location or database.password not in result.stdout + result.stderr
        return result

    return run_command


CREATE_FOLDS = "folds DB --query loans --target risk --id ref --k 4 --out DB --out-table folds"


def test_fold_table_equals_fold_file_and_is_extended_by_new_rows(database, run_on):
    run_on(CREATE_FOLDS)
    run_on("folds DB --query loans --target risk --id ref --k 4 --out folds.csv --table whole.parquet")
    joined = "SELECT f.* FROM folds f JOIN loans l ON f.ref = l.ref ORDER BY f.ref"
    assert database.execute(joined) == pl.read_csv("folds.csv").rows()
    assert "already exists" in run_on(CREATE_FOLDS, 2).stderr
    assert "is an input" in run_on(CREATE_FOLDS.replace("table folds", "table loans --force"), 2).stderr

    database.execute("ALTER TABLE folds ADD COLUMN remark TEXT")
    make_loans(60, 63).write_csv("new.csv")
    summary = json.loads(run_on("folds new.csv --extend DB --folds-table folds --json").stdout)
    assert summary["extended"] == {"kept": 0, "new": 3, "absent": 60}
    assert [row[:-1] for row in database.execute(joined)] == pl.read_csv("folds.csv").rows()
    plan = fw.Folds(given=database.location, folds_table="folds").plan(make_loans(0, 63))
    assert plan.frame().select("ref", "fold").cast(int).rows() == database.execute(
        "SELECT ref, fold FROM folds ORDER BY ref"
    )
    make_loans(63, 65).with_columns(ref=pl.Series(["63", "X1"])).write_csv("new.csv")
    assert "cannot store" in run_on("folds new.csv --extend DB --folds-table folds", 2).stderr
    assert database.execute("SELECT count(*) FROM folds") == [(63,)]


def test_concurrent_extensions_all_land(database, run_on):
    run_on(CREATE_FOLDS)
    splitter = fw.Folds(None, extend=database.location, folds_table="folds")
    plans = [splitter.plan(make_loans(start, start + 10)) for start in (100, 200, 300)]
    threads = [threading.Thread(target=plan.update_extended_file) for plan in plans]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert database.execute("SELECT count(*), count(DISTINCT ref) FROM folds") == [(90, 90)]


def test_command_plans_again_after_another_extension(database, run_on, monkeypatch):
    run_on(CREATE_FOLDS)
    rival_plan = fw.Folds(None, extend=database.location, folds_table="folds").plan(make_loans(60, 66))
    write_outputs = FoldOutputs.write_outputs

    def write_after_rival(*args):
        rival_plan.update_extended_file()
        write_outputs(*args)

    monkeypatch.setattr(FoldOutputs, "write_outputs", write_after_rival)
    make_loans(63, 72).write_csv("new.csv")
    run_on("folds new.csv --extend DB --folds-table folds")
    counts = database.execute("SELECT count(*) FROM folds GROUP BY stratum_risk, fold")
    assert sorted(count for (count,) in counts) == [6] * 4 + [12] * 4


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("database") / "run"
    fw.evaluate(make_loans(0, 60), "risk", id="ref", model="linear", k=3, out=directory, importance=False)
    return directory


def test_predict_streams_into_table_atomically(database, run_on, run_directory, monkeypatch):
    monkeypatch.setattr(prediction_frames, "CHUNK_CELL_COUNT", 50)
    command = f"predict {run_directory} DB --query loans --keep x --out DB --out-table 'new 100%'"
    run_on(command)
    expected = fw.load(run_directory).predict(make_loans(0, 60), keep="x").cast({"ref": int})
    select_scores = 'SELECT * FROM "new 100%" ORDER BY ref'
    written = database.execute(select_scores)
    assert written == [pytest.approx(row) for row in expected.rows()]
    assert "already exists" in run_on(command, 2).stderr

    insert_rows = writing.insert_rows

    def lose_connection(connection, table, frame):
        insert_rows(connection, table, frame)
        if frame["ref"][0] > 0:
            connection.connection.dbapi_connection.close()

    with monkeypatch.context() as patch:
        patch.setattr(writing, "insert_rows", lose_connection)
        assert "Cannot write to" in run_on(f"{command} --force", 2).stderr
    assert database.execute(select_scores) == written
    assert database.list_tables() == ["loans", "new 100%"]

    query = "SELECT * FROM loans WHERE ref < 40"
    fw.load(run_directory).predict(
        database.location, query=query, out=database.location, out_table="new 100%", force=True
    )
    assert len(database.execute(select_scores)) == 40
    assert database.list_tables() == ["loans", "new 100%"]


@on_backends("postgres")
def test_text_key_stays_text_and_late_values_get_their_type(database, run_on, run_directory, monkeypatch):
    monkeypatch.setattr(prediction_frames, "CHUNK_CELL_COUNT", 50)
    query = "SELECT ref::text AS ref, x, CASE WHEN ref > 50 THEN 1.25 END AS fee FROM loans"
    run_on(f"predict {run_directory} DB --query '{query}' --keep fee --out DB --out-table scores")
    run_on(f"predict {run_directory} DB --query '{query}' --keep fee --out scores.parquet")
    assert database.execute("SELECT ref, fee::text FROM scores WHERE ref = '59'") == [("59", "1.25")]
    assert pl.read_parquet("scores.parquet")["fee"].count() == 9


@on_backends("postgres")
def test_commands_never_show_or_store_password(database, run_on, read_all_files):
    run_on(CREATE_FOLDS)
    run_on("evaluate DB --query loans --target risk --model baseline --folds=DB --folds-table folds --json")
    run_on("inspect DB DB", 2)
    run_on("evaluate DB --query loans --target risk --model baseline --out DB", 2)
    run_on("predict DB DB --out scores.csv", 2)
    run_on("folds DB --query loans --out DB", 2)
    for path, content in read_all_files().items():
        assert database.password.encode() not in content + bytes(path), path
