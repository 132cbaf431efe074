import numpy as np
import pandas as pd
import polars as pl
import pytest

import foldwise as fw

VALUES = np.random.default_rng(0).normal(size=(40, 3))
TABLE = pl.DataFrame(VALUES, ["x", "a", "b"])
SURVIVAL_TARGET = np.rec.fromarrays([VALUES[:, 1] > 0, np.abs(VALUES[:, 2])], names="event,time")


@pytest.mark.parametrize(
    "target",
    [
        ["a", "b"],
        ("a", "b"),
        "a,b",
        VALUES[:, 1:],
        VALUES[:, 1:].tolist(),
        (VALUES[:, 1], VALUES[:, 2]),
        TABLE.select("a", "b"),
        TABLE.select("a", "b").to_struct(),
        pd.DataFrame(VALUES[:, 1:]),
        pd.Series(SURVIVAL_TARGET.tolist()),
        SURVIVAL_TARGET,
    ],
    ids=lambda target: type(target).__name__,
)
def test_several_targets_raise_error_that_states_supported_targets(target):
    with pytest.raises(fw.InputError, match=r"target must be one column, got 2\. .*class or a number.*survival"):
        fw.evaluate(TABLE, target, model="baseline", k=2, jobs=1)


@pytest.mark.parametrize("target", ["a,b", VALUES[:, 1:2], VALUES[:, 1].tolist()], ids=["comma", "column", "list"])
def test_single_target_is_accepted(target):
    table = TABLE.rename({"a": "a,b"})
    assert fw.evaluate(table, target, model="baseline", k=2, jobs=1).rows == 40
