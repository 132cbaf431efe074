import numpy as np
from splitting_tables import get_fold_sizes

from foldwise.splitting import Folds


def test_rare_class_finding_lists_folds_without_the_class():
    y = np.arange(10_007) < 7
    plan = Folds(10).plan(np.zeros((len(y), 1)), y)
    folds_without_class = [str(split.fold + 1) for split in plan if not y[split.test].any()]
    assert len(folds_without_class) == 3
    assert f"7 rows, and none in folds {', '.join(folds_without_class)}." in dict(plan.findings)["rare_class"]


def test_classes_smaller_than_k_produce_finding_without_reducing_k():
    plan = Folds(8).plan(np.zeros((56, 1)), np.repeat(list("abcdefgh"), 7))
    assert get_fold_sizes(plan) == [7] * 8
    assert "rare_class" in dict(plan.findings)
