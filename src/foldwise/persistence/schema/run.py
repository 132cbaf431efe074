"""The format of a run directory: `result.json` and the Parquet files in `tables/`."""

from typing import Any, Literal

import polars as pl
from msgspec import Struct, field

from foldwise.persistence.serialization import DocumentFormat

RUN_FORMAT = DocumentFormat("foldwise run", version=2)

type NullableFloat = float | None  # JSON has no NaN or infinity, so both are stored as null.


class StoredEstimate(Struct):
    """The stored form of `Estimate`."""

    value: NullableFloat
    low: NullableFloat
    high: NullableFloat
    baseline: NullableFloat
    error: NullableFloat
    folds: list[NullableFloat]


class StoredRate(Struct):
    """The stored form of `RateEstimate`."""

    value: NullableFloat
    low: NullableFloat
    high: NullableFloat


class StoredOperatingPoint(Struct):
    """The stored form of `OperatingPoint`."""

    threshold: NullableFloat
    sensitivity: StoredRate
    specificity: StoredRate
    ppv: StoredRate
    npv: StoredRate
    source: str
    profit: float | None = None


class StoredSegment(Struct):
    """The stored form of `Segment`."""

    column: str
    level: str
    rows: int
    estimate: dict[str, StoredEstimate]
    thin: bool
    hits: int | None
    observed: float | None
    predicted: float | None


class StoredFinding(Struct):
    """The stored form of `Finding`."""

    code: str
    message: str
    remedy: str = ""
    weight: str = ""


class StoredRangeDiagnostic(Struct):
    """The stored form of `SearchRangeDiagnostic`."""

    setting: str
    verdict: str
    message: str
    remedy: str = ""


class StoredExclusions(Struct):
    """The stored form of `LeftOut`."""

    rows: dict[str, int]
    columns: dict[str, str]


class StoredDesign(Struct):
    """The stored form of `ResamplingDesign`."""

    scheme: str = ""
    splits: int = 0
    repeats: int = 1
    tested: int = 0
    choosing: int = 0
    in_time: bool = False
    bagged: bool = False
    blocks: int | None = None


class StoredLearningCurvePoint(Struct):
    """The stored form of `LearningCurvePoint`."""

    train_size: int
    score: NullableFloat
    low: NullableFloat
    high: NullableFloat


class StoredScoreChange(Struct):
    """The stored form of `ScoreChange`."""

    difference: NullableFloat
    low: NullableFloat
    high: NullableFloat


class StoredPermutationTest(Struct):
    """The stored form of `PermutationTest`."""

    p_value: float
    score: NullableFloat
    permutation_scores: list[NullableFloat]
    scheme: Literal["rows", "between_groups", "within_groups", "time_shift"]


class RunDocument(Struct, kw_only=True):
    """The body of `result.json`, which `--json` also prints. The keys of a section that a run lacks are empty."""

    kind: Literal["search", "evaluate", "score", "validate", "model"]
    source: str
    target: str
    task: str
    classes: list[Any]
    positive: Any
    rows: int
    inputs: list[str]
    left_out: StoredExclusions
    notes: list[str]
    scheme: str
    metric: str
    select: str
    estimate: dict[str, StoredEstimate]
    method: str
    best_model: str
    best_params: dict[str, Any]
    best_score: NullableFloat
    findings: list[StoredFinding]
    seed: int
    data_fingerprint: str
    run_id: str
    versions: dict[str, str]
    seconds: float
    core_seconds: dict[str, float]
    models: dict[str, dict[str, StoredEstimate]] = {}
    corrected: dict[str, StoredEstimate] = {}
    bootstrap: dict[str, dict[str, Any]] = {}
    ambiguous_column: str | None = None
    value_estimates: dict[str, dict[str, StoredEstimate]] = {}
    class_order: list[Any] = []
    algorithms: dict[str, str] = {}
    model_specifications: dict[str, str] = {}
    command: str = ""
    options: dict[str, Any] = {}
    importance_note: str = ""
    effects_note: str = ""
    stakes: dict[str, float | str] = {}
    at_threshold: StoredOperatingPoint | None = None
    segments: list[StoredSegment] = []
    against: str | None = None
    missing: dict[str, int] | None = None
    target_column: dict[str, Any] = {}
    score_profile: dict[str, list[float]] = {}
    design: StoredDesign = field(default_factory=StoredDesign)
    chosen: int = 0
    selection_score: float | None = None
    final_model: list[dict[str, Any]] = []
    ranges: list[StoredRangeDiagnostic] = []
    learning_curve: list[StoredLearningCurvePoint] = []
    learning_trend: Literal["improving", "flat", "inconclusive", "no_skill"] | None = None
    learning_change: StoredScoreChange | None = None
    permutation_test: StoredPermutationTest | None = None
    verdict: str = ""
    development: dict[str, StoredEstimate] = {}
    development_source: str = ""
    score_psi: float | None = None
    status: Literal["stable", "degraded", "inconclusive"] | None = None
    rows_in_training: int = 0
    weight_column: str | None = None
    time_column: str | None = None
    monotonic: dict[str, int] = {}


class RunManifest(Struct):
    """The keys of `result.json` that identify the run and its other files."""

    run_id: str
    files: dict[str, str]
    """The SHA-256 digest of each file, by its path relative to the run directory."""


class RunTables(Struct, kw_only=True):
    """The tables of a run. Each field is stored as `tables/<field>.parquet`."""

    candidates: pl.DataFrame = field(default_factory=pl.DataFrame)
    fold_scores: pl.DataFrame = field(default_factory=pl.DataFrame)
    predictions: pl.DataFrame = field(default_factory=pl.DataFrame)
    loss_curves: pl.DataFrame = field(default_factory=pl.DataFrame)
    folds: pl.DataFrame = field(default_factory=pl.DataFrame)
    comparisons: pl.DataFrame = field(default_factory=pl.DataFrame)
    model_predictions: pl.DataFrame = field(default_factory=pl.DataFrame)
    on_training: pl.DataFrame = field(default_factory=pl.DataFrame)
    importance: pl.DataFrame = field(default_factory=pl.DataFrame)
    effect_curves: pl.DataFrame = field(default_factory=pl.DataFrame)
    coefficients: pl.DataFrame = field(default_factory=pl.DataFrame)
    network_weights: pl.DataFrame = field(default_factory=pl.DataFrame)
    amounts: pl.DataFrame = field(default_factory=pl.DataFrame)
    rounds: pl.DataFrame = field(default_factory=pl.DataFrame)
    row_values: pl.DataFrame = field(default_factory=pl.DataFrame)
    training_rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    standings: pl.DataFrame = field(default_factory=pl.DataFrame)
    development_curves: pl.DataFrame = field(default_factory=pl.DataFrame)
    drift: pl.DataFrame = field(default_factory=pl.DataFrame)
    distributions: pl.DataFrame = field(default_factory=pl.DataFrame)


class ModelRunSummary(Struct, kw_only=True):
    """The part of its run's record that a model file holds, so that it can be validated on its own."""

    source: str = ""
    target: str = ""
    target_column: dict[str, Any] = {}
    class_order: list[Any] = []
    rows: int = 0
    metric: str = ""
    estimate: dict[str, StoredEstimate] = {}
    best_model: str = ""
    at_threshold: StoredOperatingPoint | None = None
    score_profile: dict[str, list[float]] = {}
    bias_profile: dict[str, list[float]] = {}
    training_checksum: str = ""
    weight_column: str | None = None
    time_column: str | None = None
    monotonic: dict[str, int] = {}
