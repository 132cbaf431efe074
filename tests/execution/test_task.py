import pytest

from foldwise.execution.task import Task


@pytest.mark.parametrize("runs_ahead", [False, True])
def test_task_calls_its_function_once(runs_ahead):
    items = [1, 2]
    task = Task(items.pop)
    if runs_ahead:
        task.run()
    assert [task.get_result(), task.get_result()] == [2, 2]
    assert items == [1]


def test_task_defers_an_exception_until_its_result_is_requested():
    task = Task(divmod, 1, 0)
    task.run()
    with pytest.raises(ZeroDivisionError):
        task.get_result()
