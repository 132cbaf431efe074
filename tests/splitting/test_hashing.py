import numpy as np
import polars as pl

from foldwise.splitting.hashing import hash_table_rows


def test_string_hash_does_not_depend_on_how_often_values_repeat():
    distinct_strings = pl.Series(["a", "é", None, "a b"])
    repeated_strings = pl.concat([distinct_strings] * 5)
    expected = np.tile(hash_table_rows([distinct_strings], 4), 5)
    np.testing.assert_array_equal(hash_table_rows([repeated_strings], 20), expected)
