"""Random architectures and training data for the engine's tests."""

import numpy as np
from hypothesis import strategies as st

from foldwise.engine.network.embedding_lookup import allocate_embedding_indices, fill_bin_positions
from foldwise.engine.network.layout import ACTIVATIONS, Architecture, EncodedRows, allocate_feature_matrix
from foldwise.engine.network.piecewise import EMPTY_PIECEWISE_ENCODING, MAX_BIN_VALUE, build_piecewise_encoding

# Boundary cases for vectors of 4, 8 and 16 lanes, and for every tile size.
LAYER_SIZES = (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 33, 50, 64, 70, 130)


def make_architecture(input_count, hidden_layer_sizes, output_count, activation="tanh"):
    """Return a regressor's architecture for one output, and a classifier's for more."""
    return Architecture(input_count, hidden_layer_sizes, output_count, activation, has_softmax=output_count > 1)


@st.composite
def draw_architecture(draw, activations=ACTIVATIONS, layer_sizes=LAYER_SIZES, min_hidden_layer_count=0):
    """Draw an architecture with up to three hidden layers."""
    sizes = st.sampled_from(layer_sizes)
    return make_architecture(
        input_count=draw(sizes),
        hidden_layer_sizes=tuple(draw(st.lists(sizes, min_size=min_hidden_layer_count, max_size=3))),
        output_count=draw(st.sampled_from([1, 2, 3, 7, 19])),
        activation=draw(st.sampled_from(activations)),
    )


def make_random_rows(architecture, row_count, has_bins=False):
    """Return random encoded rows. With `has_bins`, about 6/7 of the inputs are piecewise-linear bins."""
    rng = np.random.default_rng(0)
    feature_count = -(-architecture.input_count // 7) if has_bins else architecture.input_count
    bin_columns = np.sort(rng.integers(feature_count, size=architecture.input_count - feature_count))
    bin_params = rng.uniform(low=[-1, 0.2, 0], high=[1, 3, 0.5], size=(len(bin_columns), 3)).T
    features = allocate_feature_matrix(row_count, feature_count)
    features[:] = rng.normal(size=features.shape)
    if architecture.has_softmax:
        targets = rng.integers(architecture.output_count, size=row_count)
    else:
        targets = rng.normal(size=row_count)
    return EncodedRows(
        features=features,
        targets=targets.astype(np.float32),
        sample_weight=rng.uniform(0.2, 1.8, row_count).astype(np.float32),
        piecewise=build_piecewise_encoding(bin_columns, bin_params),
    )


def _make_contiguous_bins(bin_counts, rng):
    """Return a random piecewise-linear encoding in which each bin of a column starts where the previous one ends."""
    edges_by_column = [np.sort(rng.uniform(-2, 2, 1 + bin_count)) for bin_count in bin_counts]
    params_by_column = [np.empty((3, 0))]
    for edges in edges_by_column:
        means = rng.uniform(0, MAX_BIN_VALUE, len(edges) - 1)
        params_by_column.append([edges[:-1], MAX_BIN_VALUE / np.diff(edges), means])
    bin_columns = np.repeat(np.arange(len(bin_counts)), np.array(bin_counts, int))
    return build_piecewise_encoding(bin_columns, np.hstack(params_by_column))


def make_dense_and_embedded_rows(row_count, numeric_count, one_hot_counts, bin_counts, output_count):
    """Return the same data twice: with dense one-hot and piecewise-linear inputs, and with embedding lookups.

    `one_hot_counts` has an entry for each categorical column, and `bin_counts` for each of the first numeric columns.
    The one-hot inputs precede the last numeric column.
    """
    rng = np.random.default_rng(row_count)
    base_rows = make_random_rows(make_architecture(numeric_count or 1, (), output_count), row_count)
    numeric_features = allocate_feature_matrix(row_count, numeric_count)
    numeric_features[:] = base_rows.features[:, :numeric_count]
    piecewise = _make_contiguous_bins(bin_counts, rng)
    category_positions = [rng.integers(1 + one_hot_count, size=row_count) for one_hot_count in one_hot_counts]
    one_hot_offset = max(0, numeric_count - 1)

    one_hot_blocks = [
        positions[:, None] == 1 + np.arange(one_hot_count)
        for positions, one_hot_count in zip(category_positions, one_hot_counts, strict=True)
    ]
    leading_features, trailing_features = np.hsplit(numeric_features, [one_hot_offset])
    dense_features = allocate_feature_matrix(row_count, numeric_count + sum(one_hot_counts))
    dense_features[:] = np.hstack([leading_features, *one_hot_blocks, trailing_features])
    dense_rows = base_rows._replace(features=dense_features, piecewise=piecewise)

    embedding_indices = allocate_embedding_indices(row_count, np.array(one_hot_counts, int), one_hot_offset, piecewise)
    embedding_indices.positions[:, : len(one_hot_counts)] = np.transpose(category_positions)
    fill_bin_positions(numeric_features, piecewise, embedding_indices)
    embedded_rows = base_rows._replace(
        features=numeric_features, piecewise=EMPTY_PIECEWISE_ENCODING, embedding_indices=embedding_indices
    )
    return dense_rows, embedded_rows


def make_seeds(network_count):
    """Return distinct uint32 seeds that are spread over the whole range."""
    return np.arange(7, 7 + network_count, dtype=np.uint32) * np.uint32(2654435761)


def ignore_progress(fraction):
    """Discard a progress update."""
