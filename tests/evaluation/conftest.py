import pytest
from loan_data import make_loans

import foldwise as fw


@pytest.fixture(scope="session")
def loan_result(tmp_path_factory):
    """Return a saved evaluation of `make_loans(1500, 0)`, with a profit threshold, segments and a reference model."""
    return fw.evaluate(
        make_loans(1500, seed=0),
        "risk",
        id="loan_id",
        model="linear",
        folds=5,
        revenue=100,
        cost=20,
        by="area",
        against="reference",
        importance=False,
        out=tmp_path_factory.mktemp("run"),
    )
