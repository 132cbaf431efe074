from datetime import timedelta

import pytest

from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError


@pytest.mark.parametrize(
    ("options", "parameter", "message"),
    [
        ({"k": 1}, "k", r"^k must be an integer >= 2, got 1\.$"),
        ({"k": 10**9}, "k", "limit of 1,000,000"),
        ({"repeats": 0}, "repeats", "an integer >= 1, got 0"),
        ({"seed": 0.5}, "seed", "an integer, got 0.5"),
        ({"scheme": "kfol"}, "scheme", 'Did you mean "kfold"'),
        ({"scheme": "loo", "repeats": 2}, "repeats", "repeats does not apply"),
        ({"scheme": "time"}, "time", "need a date or time"),
        ({"sizes": "60,20"}, "sizes", "add up to 100"),
        ({"time": "t", "gap": -1}, "gap", "a number >= 0"),
        ({"time": "t", "sizes": (80, 20), "repeats": 2}, "repeats", "cannot be combined"),
        ({"given": "fold", "repeats": 2}, "repeats", "predefined folds"),
    ],
)
def test_invalid_option_raises_with_python_parameter_name(options, parameter, message):
    with pytest.raises(InputError, match=message) as exc_info:
        Folds(**options)
    assert exc_info.value.parameters[0] == parameter
    assert "--" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("sizes", "expected"), [("80,20", (4, 1)), ((0.6, 0.2, 0.2), (3, 1, 1)), ("33%, 33%, 33%", (1, 1, 1))]
)
def test_sizes_are_reduced_to_coprime_weights(sizes, expected):
    assert Folds(sizes=sizes).partition_weights == expected


@pytest.mark.parametrize(("gap", "expected"), [("7", 7.0), (2, 2.0), ("30min", timedelta(minutes=30))])
def test_gap_is_parsed_as_number_or_duration(gap, expected):
    assert Folds(time="t", gap=gap).parsed_gap == expected
