"""The format of a model file: a zip archive of `model.json`, NumPy arrays, Parquet files and skops files.

Each field of a struct of arrays is stored as `<prefix><field>.npy`. The prefix of a component is its index, as in `0/`.
"""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Struct, field

from foldwise.persistence.archive import ArraySpec
from foldwise.persistence.schema.run import ModelRunSummary
from foldwise.persistence.serialization import DocumentFormat
from foldwise.utils.arrays import Array

MODEL_FORMAT = DocumentFormat("foldwise model", version=3)
DOCUMENT_FILENAME = "model.json"
ESTIMATOR_FILENAME = "estimator.skops"
ESTIMATOR_STATE_FILENAME = "estimator.npz"
PROFILE_PREFIX = "profile/"
REFERENCE_PREFIX = "reference/"
RESIDUALS_PREFIX = "residuals/"
BACKGROUND_PREFIX = "background/"
BACKGROUND_PARSED_FILENAME = "read.parquet"
BACKGROUND_RAW_FILENAME = "typed.parquet"

Int32Vector = Annotated[Array, ArraySpec("int32", 1)]
Int32Matrix = Annotated[Array, ArraySpec("int32", 2)]
Float32Matrix = Annotated[Array, ArraySpec("float32", 2)]
Float64Vector = Annotated[Array, ArraySpec("float64", 1)]
Float64Matrix = Annotated[Array, ArraySpec("float64", 2)]


class StoredSchema(Struct):
    """The stored form of `Schema`."""

    offered: list[dict[str, Any]]
    """The output of `Column.to_json`, which also enters the data fingerprint."""
    inputs: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]
    passed: tuple[str, ...]
    library: str | None
    words: tuple[tuple[str, tuple[str, ...]], ...] = ()
    raw_cells: dict[str, tuple[str, ...]] = {}
    """`Column.raw_cells` of each feature that has any."""


class StoredThreshold(Struct):
    """The stored form of `Threshold`."""

    value: float
    hit: int
    revenue: float | str | None = None
    cost: float | str | None = None


class ModelDocument(Struct, kw_only=True):
    """The body of `model.json`. `profile`, `residuals` and `background` tell whether those files are present."""

    classes: list[Any]
    shares: list[float]
    named: bool
    positive: Any
    id: str | None
    schema: StoredSchema
    parts: list[dict[str, Any]]
    """The metadata of each component. Its `kind` determines the other keys."""
    profile: bool = False
    reference_size: float | None = None
    """The effective sample size behind `ReferenceArrays`, or None if they are not stored."""
    about: ModelRunSummary = field(default_factory=ModelRunSummary)
    threshold: StoredThreshold | None = None
    residuals: bool = False
    residual_scale: bool = False
    """Whether `ResidualScaleArrays` are stored beside the residuals."""
    background: bool = False


class EncoderMetadata(Struct, kw_only=True, omit_defaults=True):
    """The keys that an `Encoder` adds to its component's metadata."""

    robust: bool
    trends: tuple[tuple[int, float, float], ...] = ()
    optional: list[str] = []
    """The fields of `OptionalEncoderArrays` that are stored."""
    leaves: bool = False
    """Whether `LeafEncoderArrays` are stored."""
    forest: bool = False
    """Whether `ForestEncoderArrays` are stored."""


class NetworkMetadata(Struct, kw_only=True, omit_defaults=True):
    """The metadata of a component of kind "network", besides `EncoderMetadata`."""

    recipe: dict[str, Any]
    """The hyperparameters, under the public parameter names of `NetClassifier` and `NetRegressor`."""
    centre: float
    spread: float
    floor: float | None = None
    top: float | None = None


class EstimatorMetadata(Struct, kw_only=True):
    """The metadata of a component of kind "estimator". If `diet` is "encoded", it also has `EncoderMetadata`."""

    diet: Literal["own", "numbers", "encoded"]
    built_in: str
    config: dict[str, Any] = {}
    types: list[dict[str, Any]] | None = None
    plain_state: bool = False
    """Whether the estimator is stored as `ESTIMATOR_STATE_FILENAME` instead of as a skops file."""
    monotonic: dict[str, int] | None = None


class EncoderArrays(Struct, kw_only=True):
    """The arrays that every `Encoder` stores."""

    centres: Float64Vector
    factors: Float64Vector
    flagged: Int32Vector
    kept: Int32Matrix
    large: Int32Vector
    means: Float64Matrix
    ramped: Int32Vector
    ramps: Float32Matrix


class OptionalEncoderArrays(Struct, kw_only=True):
    """The arrays of an `Encoder` that are stored only if they are not empty."""

    days: Int32Matrix = field(default_factory=lambda: np.empty((0, 3), np.int32))
    kept_words: Int32Matrix = field(default_factory=lambda: np.empty((0, 2), np.int32))
    word_coefficients: Float64Matrix = field(default_factory=lambda: np.empty((0, 0)))


class LeafEncoderArrays(Struct, kw_only=True):
    """The arrays of a `LeafEncoder`."""

    score_starts: Int32Vector
    level_scores: Float64Vector
    tree_sizes: Int32Vector
    splits: Int32Matrix
    thresholds: Float64Vector


class ForestEncoderArrays(Struct, kw_only=True):
    """The arrays of a `ForestEncoder`."""

    forest_encoding_offsets: Int32Vector
    forest_category_encodings: Float64Vector
    forest_root_indices: Int32Vector
    forest_left_children: Int32Vector
    forest_split_columns: Int32Vector
    forest_thresholds: Float64Vector
    forest_leaf_scores: Float32Matrix


class NetworkArrays(Struct, kw_only=True):
    """The arrays of a `FittedNetwork`, besides those of its encoder."""

    outputs: Int32Vector
    weights: Float32Matrix
    losses: Float64Vector


class EstimatorArrays(Struct, kw_only=True):
    """The arrays of a `FittedEstimator`, besides those of its encoder."""

    outputs: Int32Vector


class ProfileArrays(Struct, kw_only=True):
    """The arrays of a `FeatureProfile`."""

    quantiles: Float64Matrix
    cumulative: Float64Matrix
    magnitudes: Float64Matrix
    level_shares: Float64Vector
    missing: Float64Vector
    longest_gap: Float64Vector
    novelty: Float64Vector


class ReferenceArrays(Struct, kw_only=True):
    """The arrays of `ReferenceDistributions`."""

    bin_edges: Float64Matrix
    cumulative_fractions: Float64Matrix
    category_fractions: Float64Vector
    missing_fractions: Float64Vector


class ResidualArrays(Struct, kw_only=True):
    """The arrays of `ResidualQuantiles`."""

    centres: Float64Vector
    quantiles: Float64Matrix
    seen: Float64Vector
    bounds: Float64Vector


class ResidualScaleArrays(Struct, kw_only=True):
    """The arrays with which `ResidualQuantiles` normalizes residuals and checks an interval's level."""

    scale_params: Float64Vector
    pooled_quantiles: Float64Vector
    row_counts: Float64Vector
