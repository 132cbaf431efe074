"""The names under which foldwise's classes are stored inside skops files, as when a pipeline holds a network.

skops stores each object's import path and attribute names. These tables replace them with fixed names, so classes can
move and attributes can be renamed. The keys never change. Each value must be updated when its attribute is renamed.
"""

from collections.abc import Mapping
from typing import NamedTuple

from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.estimators.fit_options import FitOptions
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.neural_network.estimators import NetClassifier, NetRegressor
from foldwise.estimators.neural_network.targets import TargetInverseTransform
from foldwise.estimators.neural_network.trainers import Backprop, Genetic, Swarm
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.prediction_intervals import ResidualQuantiles
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.reference_distributions import ReferenceDistributions
from foldwise.estimators.threshold import Threshold
from foldwise.io.column import Column
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.features import Schema
from foldwise.preprocessing.forest_encoding import ForestEncoder
from foldwise.preprocessing.leaf_encoding import LeafEncoder
from foldwise.splitting.splitter import Folds


class StoredType(NamedTuple):
    """A class that may appear in a skops file."""

    python_type: type
    attribute_by_key: Mapping[str, str] | None = None
    """The attribute for each stored key. Other attributes, such as cached properties, are not stored or loaded.

    It is None for a public class, whose attribute names are part of the API and are stored unchanged.
    """


STORED_TYPES = {
    "foldwise.models.estimators.NetClassifier": StoredType(NetClassifier),
    "foldwise.models.estimators.NetRegressor": StoredType(NetRegressor),
    "foldwise.models.trainers.backprop.Backprop": StoredType(Backprop),
    "foldwise.models.trainers.evolving.Swarm": StoredType(Swarm),
    "foldwise.models.trainers.evolving.Genetic": StoredType(Genetic),
    "foldwise.folds.splitter.Folds": StoredType(Folds),
    "foldwise.models.predictor.Predictor": StoredType(
        Predictor,
        {
            "schema": "schema",
            "classes": "classes",
            "parts": "components",
            "shares": "ensemble_weights",
            "named": "has_column_names",
            "positive": "pos_label",
            "id": "id_column",
            "profile": "profile",
            "threshold": "threshold",
            "residuals": "residuals",
            "background": "background",
        },
    ),
    "foldwise.estimators.fit_options.FitOptions": StoredType(
        FitOptions,
        {
            "columns": "columns",
            "has_column_names": "has_column_names",
            "dropped_columns": "dropped_columns",
            "unencoded_columns": "unencoded_columns",
            "id_column": "id_column",
            "classes": "classes",
            "pos_label": "pos_label",
            "revenue": "revenue",
            "cost": "cost",
            "threshold": "threshold",
        },
    ),
    "foldwise.models.network.Network": StoredType(
        FittedNetwork,
        {
            "recipe": "config",
            "encoder": "encoder",
            "decoder": "target_transform",
            "weights": "weights",
            "losses": "losses",
        },
    ),
    "foldwise.models.recipe.Recipe": StoredType(
        NetworkConfig,
        {
            "hidden": "hidden",
            "activation": "activation",
            "embedding": "embedding",
            "members": "members",
            "trainer": "trainer",
            "class_weight": "class_weight",
            "random_state": "random_state",
            "loss": "loss",
            "monotonic": "monotonic",
            "final_members": "final_member_multiplier",
            "given": "user_params",
        },
    ),
    "foldwise.models.examples.Decoder": StoredType(
        TargetInverseTransform,
        {
            "outputs": "output_indices",
            "centre": "center",
            "spread": "scale",
            "floor": "min_prediction",
            "top": "max_log_output",
        },
    ),
    "foldwise.models.encoder.Encoder": StoredType(
        Encoder,
        {
            "centres": "centers",
            "factors": "inverse_scales",
            "flagged": "missing_indicator_indices",
            "kept": "one_hot_categories",
            "robust": "is_robust",
            "large": "target_encoded_indices",
            "means": "target_encodings",
            "ramped": "piecewise_feature_indices",
            "ramps": "piecewise_bins",
            "trends": "trends",
            "days": "calendar_indicators",
            "kept_words": "word_indicators",
            "word_coefficients": "word_coefficients",
            "leaves": "leaf_encoder",
            "forest_encoder": "forest_encoder",
        },
    ),
    "foldwise.preprocessing.forest_encoding.ForestEncoder": StoredType(
        ForestEncoder,
        {
            "encoding_offsets": "encoding_offsets",
            "category_encodings": "category_encodings",
            "root_indices": "root_indices",
            "left_children": "left_children",
            "split_columns": "split_columns",
            "thresholds": "thresholds",
            "leaf_scores": "leaf_scores",
        },
    ),
    "foldwise.models.preprocessing.leaves.Leaves": StoredType(
        LeafEncoder,
        {
            "score_starts": "encoding_offsets",
            "level_scores": "target_encodings",
            "tree_sizes": "split_counts",
            "splits": "splits",
            "thresholds": "thresholds",
        },
    ),
    "foldwise.models.features.Schema": StoredType(
        Schema,
        {
            "offered": "input_columns",
            "inputs": "feature_names",
            "levels": "categories",
            "passed": "passthrough_columns",
            "library": "passthrough_library",
            "words": "vocabularies",
        },
    ),
    "foldwise.tables.column.Column": StoredType(
        Column,
        {
            "name": "name",
            "kind": "kind",
            "title": "variable_label",
            "labels": "value_labels",
            "missing": "missing_codes",
            "missing_ranges": "missing_ranges",
            "levels": "categories",
            "order": "category_order",
            "storage": "storage_type",
            "decimal": "decimal_separator",
            "percent": "has_percent_sign",
            "fractions": "is_fractional",
            "magnitude": "median_magnitude",
            "date_order": "date_order",
            "years": "year_range",
            "zone": "time_zone",
            "calendar_zone": "calendar_zone",
            "raw_cells": "raw_cells",
            "lenient": "is_lenient",
            "units": "units",
            "fiscal_year": "is_fiscal_year",
            "tokenizer": "tokenizer_version",
        },
    ),
    "foldwise.models.profile.Profile": StoredType(
        FeatureProfile,
        {
            "quantiles": "quantiles",
            "cumulative": "cumulative_fractions",
            "magnitudes": "magnitude_quantiles",
            "level_shares": "category_fractions",
            "missing": "missing_fractions",
            "longest_gap": "max_missing_runs",
            "novelty": "novel_fractions",
            "reference": "reference",
        },
    ),
    "foldwise.models.profile.ReferenceDistributions": StoredType(
        ReferenceDistributions,
        {
            "bin_edges": "bin_edges",
            "cumulative_fractions": "cumulative_fractions",
            "category_fractions": "category_fractions",
            "missing_fractions": "missing_fractions",
            "effective_size": "effective_size",
            "reflects_weights": "reflects_weights",
        },
    ),
    "foldwise.models.decision.Threshold": StoredType(
        Threshold,
        {
            "value": "value",
            "hit": "positive_index",
            "revenue": "revenue",
            "cost": "cost",
        },
    ),
    "foldwise.models.residuals.Residuals": StoredType(
        ResidualQuantiles,
        {
            "centres": "centers",
            "quantiles": "quantiles",
            "seen": "observed_range",
            "bounds": "bounds",
            "scale_params": "scale_params",
            "pooled_quantiles": "pooled_quantiles",
            "row_counts": "row_counts",
        },
    ),
}
