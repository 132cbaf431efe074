"""Simulated loans with a known probability of default, for the tests of the analyses and of `validate`."""

import numpy as np
import polars as pl
from scipy.special import expit


def make_loans(row_count, seed, income_mean=0.0, slope=1.5, intercept=-1.0):
    """Return loans whose log-odds of `risk` being "Bad" are linear in `income`. `reference` is a noisier score."""
    rng = np.random.default_rng(seed)
    income = rng.normal(income_mean, 1, row_count)
    noise = rng.normal(size=row_count)
    area = rng.choice(["n", "s", "w"], row_count)
    is_bad = rng.random(row_count) < expit(intercept + slope * income)
    return pl.DataFrame(
        {
            "loan_id": [f"{seed}-{row_index}" for row_index in range(row_count)],
            "income": income,
            "noise": pl.Series(np.where(rng.random(row_count) < 0.1, np.nan, noise), nan_to_null=True),
            "area": area,
            "reference": expit(intercept + income + rng.normal(0, 1.5, row_count)),
            "risk": np.where(is_bad, "Bad", "Good"),
        }
    )


def get_finding_codes(result):
    """Return the set of the codes of `result.findings`."""
    return {finding.code for finding in result.findings}
