import os
import stat
import threading

import pytest

from foldwise.utils.atomic_write import AtomicFileWriter, lock_file, make_write_error
from foldwise.utils.exceptions import InputError


def write_text(path, text="new", **writer_options):
    with AtomicFileWriter(path, **writer_options).stage_file() as temp_path:
        temp_path.write_text(text)


def list_paths(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


@pytest.mark.usefixtures("symlink_support")
def test_write_through_symlink_preserves_link_and_permissions(tmp_path):
    target_path = tmp_path / "real.csv"
    target_path.write_text("old")
    target_path.chmod(0o640)
    link_path = tmp_path / "link.csv"
    link_path.symlink_to(target_path)
    write_text(link_path, force=True)
    assert link_path.is_symlink()
    assert target_path.read_text() == "new"
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o640
    assert list_paths(tmp_path) == ["link.csv", "real.csv"]


@pytest.mark.parametrize("exception_type", [KeyboardInterrupt, ValueError, OSError])
def test_failed_write_removes_file_and_created_directories(tmp_path, exception_type):
    def write_and_raise():
        with AtomicFileWriter(tmp_path / "a/b/c.csv").stage_file() as temp_path:
            temp_path.write_text("partial")
            raise exception_type

    with pytest.raises(exception_type):
        write_and_raise()
    assert not list_paths(tmp_path)


@pytest.mark.usefixtures("symlink_support")
def test_writer_rejects_every_alias_of_input_path(tmp_path):
    input_path = tmp_path / "data.csv"
    input_path.write_text("old")
    (tmp_path / "soft.csv").symlink_to(input_path)
    (tmp_path / "hard.csv").hardlink_to(input_path)
    for name in ("data.csv", "soft.csv", "hard.csv", "other/../data.csv"):
        with pytest.raises(InputError, match="is an input"):
            write_text(tmp_path / name, input_paths=[input_path], force=True)
    assert input_path.read_text() == "old"


def test_writer_requires_force_for_file_created_during_write(tmp_path):
    path = tmp_path / "out.csv"

    def write_with_race():
        with AtomicFileWriter(path).stage_file() as temp_path:
            temp_path.write_text("new")
            path.write_text("concurrent")

    with pytest.raises(InputError, match="force=True"):
        write_with_race()
    assert path.read_text() == "concurrent"
    write_text(path, "concurrent")
    write_text(path, "replacement", is_previous_output=lambda existing: existing.read_text() == "concurrent")
    assert path.read_text() == "replacement"


@pytest.mark.skipif(os.name != "posix", reason="requires named pipes")
def test_writer_rejects_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(InputError, match="not a regular file"):
        write_text(tmp_path / "pipe.csv", force=True)


def test_make_write_error_does_not_wrap_its_own_errors(tmp_path):
    error = make_write_error(tmp_path / "inner.csv", OSError(28, "No space left on device"))
    assert make_write_error(tmp_path, error) is error


def test_lock_file_prevents_lost_updates_and_leaves_no_file(tmp_path):
    counter_path = tmp_path / "count"
    counter_path.write_text("0")

    def increment_counter():
        for _ in range(10):
            with lock_file(counter_path), lock_file(counter_path):
                write_text(counter_path, str(int(counter_path.read_text()) + 1), force=True)

    threads = [threading.Thread(target=increment_counter) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counter_path.read_text() == "40"
    assert list_paths(tmp_path) == ["count"]


def deny_replace(source, destination):
    raise PermissionError(13, "The process cannot access the file because it is being used by another process")


def test_writer_rejects_file_in_use_before_any_work(tmp_path, monkeypatch):
    path = tmp_path / "scored.xlsx"
    path.write_text("old")
    if os.name != "nt":  # Only Windows refuses to replace an open file.
        monkeypatch.setattr(os, "replace", deny_replace)
    with path.open(), pytest.raises(InputError, match=r"scored\.xlsx.*open in another program"):
        AtomicFileWriter(path, force=True)
    assert path.read_text() == "old"


def test_write_error_names_the_remedy_for_a_file_opened_during_the_work(tmp_path, monkeypatch):
    path = tmp_path / "scored.csv"
    path.write_text("old")
    writer = AtomicFileWriter(path, force=True)
    if os.name != "nt":
        monkeypatch.setattr(os, "replace", deny_replace)
    with path.open(), pytest.raises(OSError, match="open in another program"), writer.stage_file() as temp_path:
        temp_path.write_text("new")
    assert path.read_text() == "old"
    assert list_paths(tmp_path) == ["scored.csv"]
