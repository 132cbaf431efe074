from itertools import count

from foldwise.execution import progress


def test_remaining_time_depends_on_completed_work_and_not_on_skipped_work(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", -1)
    with progress.open_progress_bar(True, "Working", 1000) as reporter:
        reporter.progress.get_time = count(step=10).__next__
        reporter.advance_progress(100)
        reporter.skip_work(500)
        reporter.advance_progress(100)
    assert "Working: 40%, 0:00:30 left" in capsys.readouterr().err
