import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from splitting_tables import SEEDS

from foldwise.splitting.stratification.round_robin import argsort_by_stratum


@given(SEEDS, st.integers(0, 50))
def test_argsort_by_stratum_uses_full_hash_when_high_bits_tie(seed, shift):
    rng = np.random.default_rng(seed)
    stratum_codes = rng.integers(0, 5, 200)
    hashes = rng.permutation(200).astype(np.uint64) << shift
    assert np.array_equal(argsort_by_stratum(stratum_codes, hashes), np.lexsort((hashes, stratum_codes)))
