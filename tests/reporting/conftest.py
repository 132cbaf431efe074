import numpy as np
import polars as pl
import pytest

import foldwise as fw


@pytest.fixture(scope="session")
def loans():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 300))
    is_bad = signal + rng.normal(size=300) / 2 > 0.5
    return pl.DataFrame(
        {
            "id": [f"client-{number}" for number in range(300)],
            "<b>signal</b>": signal,
            "noise": noise,
            "amount": rng.uniform(50, 150, 300),
            "y": np.where(is_bad, "</script><img src=x>$a$", "=хорошо"),
        }
    )


@pytest.fixture(scope="session")
def run(loans, tmp_path_factory):
    options = {"revenue": "amount", "cost": 30, "importance": True, "training_curves": True}
    out = tmp_path_factory.mktemp("run")
    return fw.search(loans, "y", id="id", drop="amount", hidden=[4, 8], folds=5, out=out, **options)
