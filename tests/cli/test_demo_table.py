import numpy as np
from sklearn.datasets import load_breast_cancer

from foldwise.cli.demo_table import read_demo_table


def test_read_demo_table_equals_sklearn_dataset():
    dataset = load_breast_cancer()
    table = read_demo_table()
    assert table.columns == [*dataset.feature_names, "diagnosis"]
    np.testing.assert_array_equal(table.drop("diagnosis").to_numpy(), dataset.data)
    assert table["diagnosis"].to_list() == dataset.target_names[dataset.target].tolist()
