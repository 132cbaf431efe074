"""A small classification problem and a fast network, for the end-to-end tests of `search` and `evaluate`."""

from sklearn.datasets import make_classification

import foldwise as fw

GRID = {"hidden": [(2,), (8,)], "trainer__momentum": [0, 0.5, 0.9]}


def make_binary_data(row_count):
    """Return six features, four of them informative, and binary labels with 10% label noise."""
    return make_classification(row_count, 6, n_informative=4, flip_y=0.1, random_state=0)


def make_small_network(width, epoch_count):
    """Return a single network with one hidden layer and no embedding."""
    return fw.NetClassifier(hidden=(width,), embedding=None, members=1, trainer=fw.Backprop(epochs=epoch_count))


X, y = make_binary_data(200)


def run_grid_search(data=X, target=y, **options):
    """Search the six candidates of `GRID`. `options` override the defaults."""
    default_options = {"model": make_small_network(width=6, epoch_count=15), "space": GRID}
    return fw.search(data, target, **default_options | options)
