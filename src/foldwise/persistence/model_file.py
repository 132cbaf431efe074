"""Writing and reading a model file, whose format is defined in `schema.model`. Reading it executes no code."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.estimators.prediction_intervals import ResidualQuantiles
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.reference_distributions import ReferenceDistributions
from foldwise.estimators.threshold import Threshold
from foldwise.estimators.value_pool import ValuePool
from foldwise.io.column import Column
from foldwise.io.writers.dispatch import to_parquet_bytes
from foldwise.persistence.archive import ArchiveReader, ArchiveWriter
from foldwise.persistence.components import read_component, write_component
from foldwise.persistence.schema.model import (
    BACKGROUND_PARSED_FILENAME,
    BACKGROUND_PREFIX,
    BACKGROUND_RAW_FILENAME,
    DOCUMENT_FILENAME,
    MODEL_FORMAT,
    PROFILE_PREFIX,
    REFERENCE_PREFIX,
    RESIDUALS_PREFIX,
    ModelDocument,
    ProfileArrays,
    ReferenceArrays,
    ResidualArrays,
    ResidualScaleArrays,
    StoredSchema,
    StoredThreshold,
)
from foldwise.persistence.schema.run import ModelRunSummary
from foldwise.persistence.serialization import to_json_value, translate_read_errors
from foldwise.preprocessing.features import Schema


def write_model(predictor: Predictor, path: Path, run_summary: ModelRunSummary) -> None:
    """Write a model file. `run_summary` describes its run when the file is used without the run directory."""
    with zipfile.ZipFile(path, "w") as archive:
        component_metadata = [
            write_component(ArchiveWriter(archive, f"{index}/"), component)
            for index, component in enumerate(predictor.components)
        ]
        if predictor.profile is not None:
            _write_profile(ArchiveWriter(archive, PROFILE_PREFIX), predictor.profile)
        reference = predictor.profile.reference if predictor.profile else None
        if reference is not None and not reference.reflects_weights:
            reference = None  # It was derived from the profile, and is derived again on loading.
        if reference is not None:
            _write_reference(ArchiveWriter(archive, REFERENCE_PREFIX), reference)
        if predictor.residuals is not None:
            _write_residuals(ArchiveWriter(archive, RESIDUALS_PREFIX), predictor.residuals)
        if predictor.background is not None:
            _write_background(ArchiveWriter(archive, BACKGROUND_PREFIX), predictor.background)
        threshold = predictor.threshold
        document = ModelDocument(
            classes=list(predictor.classes),
            shares=list(predictor.ensemble_weights),
            named=predictor.has_column_names,
            positive=predictor.pos_label,
            id=predictor.id_column,
            schema=_encode_schema(predictor.schema),
            parts=component_metadata,
            profile=predictor.profile is not None,
            reference_size=reference.effective_size if reference else None,
            about=msgspec.convert(to_json_value(run_summary), ModelRunSummary),  # This replaces NaN with None.
            threshold=None
            if threshold is None
            else StoredThreshold(threshold.value, threshold.positive_index, threshold.revenue, threshold.cost),
            residuals=predictor.residuals is not None,
            residual_scale=predictor.residuals is not None and predictor.residuals.is_normalized,
            background=predictor.background is not None,
        )
        # A ZipInfo has a fixed timestamp, so the same network always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(DOCUMENT_FILENAME), MODEL_FORMAT.serialize(document))


def read_model(path: Path, trusted_types: Sequence[str] = ()) -> Predictor:
    """Load a model file, and check that its arrays have the shapes that its metadata implies."""
    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        document = _read_document(archive, path)
        components = tuple(
            read_component(ArchiveReader(archive, f"{index}/", trusted_types), metadata, len(document.classes))
            for index, metadata in enumerate(document.parts)
        )
        threshold = document.threshold
        predictor = Predictor(
            schema=_decode_schema(document.schema),
            classes=tuple(document.classes),
            components=components,
            ensemble_weights=tuple(document.shares),
            has_column_names=document.named,
            pos_label=document.positive,
            id_column=document.id,
            profile=_read_profile(archive, document) if document.profile else None,
            threshold=None
            if threshold is None
            else Threshold(threshold.value, threshold.hit, threshold.revenue, threshold.cost),
            residuals=_read_residuals(ArchiveReader(archive, RESIDUALS_PREFIX), document),
            background=_read_background(ArchiveReader(archive, BACKGROUND_PREFIX)) if document.background else None,
        )
        if not _has_consistent_shapes(predictor):
            raise ValueError("its arrays do not fit its metadata")
        return predictor


def read_model_document(path: Path) -> ModelDocument:
    """Return the metadata of a model file, without reading its arrays."""
    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        return _read_document(archive, path)


def _read_document(archive: zipfile.ZipFile, path: Path) -> ModelDocument:
    return msgspec.convert(MODEL_FORMAT.parse(archive.read(DOCUMENT_FILENAME), path), ModelDocument)


def _has_consistent_shapes(predictor: Predictor) -> bool:
    schema = predictor.schema
    return (
        len(predictor.components) == len(predictor.ensemble_weights) > 0
        and all(component.is_compatible_with(schema, len(predictor.classes)) for component in predictor.components)
        and (predictor.profile is None or predictor.profile.is_compatible_with(schema))
        and (predictor.background is None or predictor.background.is_compatible_with(schema))
        and (predictor.residuals is None or predictor.residuals.has_valid_shapes())
    )


def _encode_schema(schema: Schema) -> StoredSchema:
    return StoredSchema(
        offered=[column.to_json() for column in schema.input_columns],
        inputs=schema.feature_names,
        levels=schema.categories,
        passed=schema.passthrough_columns,
        library=schema.passthrough_library,
        words=schema.vocabularies,
        raw_cells={
            column.name: column.raw_cells
            for column in schema.input_columns
            if column.raw_cells and column.name in schema.feature_names
        },
    )


def _decode_schema(stored_schema: StoredSchema) -> Schema:
    columns = map(Column.from_json, stored_schema.offered)
    return Schema(
        input_columns=tuple(
            replace(column, raw_cells=stored_schema.raw_cells.get(column.name, ())) for column in columns
        ),
        feature_names=stored_schema.inputs,
        # The order of the categorical features matters, and the checksum does not cover the order of keys.
        categories={name: stored_schema.levels[name] for name in stored_schema.inputs if name in stored_schema.levels},
        passthrough_columns=stored_schema.passed,
        passthrough_library=stored_schema.library,
        vocabularies=stored_schema.words,
    )


def _write_profile(writer: ArchiveWriter, profile: FeatureProfile) -> None:
    arrays = ProfileArrays(
        quantiles=profile.quantiles,
        cumulative=profile.cumulative_fractions,
        magnitudes=profile.magnitude_quantiles,
        level_shares=profile.category_fractions,
        missing=profile.missing_fractions,
        longest_gap=profile.max_missing_runs,
        novelty=profile.novel_fractions,
    )
    writer.write_arrays(arrays)


def _read_profile(archive: zipfile.ZipFile, document: ModelDocument) -> FeatureProfile:
    arrays = ArchiveReader(archive, PROFILE_PREFIX).read_arrays(ProfileArrays)
    profile = FeatureProfile(
        quantiles=arrays.quantiles,
        cumulative_fractions=arrays.cumulative,
        magnitude_quantiles=arrays.magnitudes,
        category_fractions=arrays.level_shares,
        missing_fractions=arrays.missing,
        max_missing_runs=arrays.longest_gap,
        novel_fractions=arrays.novelty,
    )
    if document.reference_size is None:
        return profile
    reference = _read_reference(ArchiveReader(archive, REFERENCE_PREFIX), document.reference_size)
    return replace(profile, reference=reference)


def _write_reference(writer: ArchiveWriter, reference: ReferenceDistributions) -> None:
    arrays = ReferenceArrays(
        bin_edges=reference.bin_edges,
        cumulative_fractions=reference.cumulative_fractions,
        category_fractions=reference.category_fractions,
        missing_fractions=reference.missing_fractions,
    )
    writer.write_arrays(arrays)


def _read_reference(reader: ArchiveReader, effective_size: float) -> ReferenceDistributions:
    arrays = reader.read_arrays(ReferenceArrays)
    return ReferenceDistributions(
        bin_edges=arrays.bin_edges,
        cumulative_fractions=arrays.cumulative_fractions,
        category_fractions=arrays.category_fractions,
        missing_fractions=arrays.missing_fractions,
        effective_size=effective_size,
    )


def _write_residuals(writer: ArchiveWriter, residuals: ResidualQuantiles) -> None:
    arrays = ResidualArrays(
        centres=residuals.centers, quantiles=residuals.quantiles, seen=residuals.observed_range, bounds=residuals.bounds
    )
    writer.write_arrays(arrays)
    if not residuals.is_normalized:
        return
    scale_arrays = ResidualScaleArrays(
        scale_params=residuals.scale_params,
        pooled_quantiles=residuals.pooled_quantiles,
        row_counts=residuals.row_counts,
    )
    writer.write_arrays(scale_arrays)


def _read_residuals(reader: ArchiveReader, document: ModelDocument) -> ResidualQuantiles | None:
    if not document.residuals:
        return None
    arrays = reader.read_arrays(ResidualArrays)
    residuals = ResidualQuantiles(
        centers=arrays.centres, quantiles=arrays.quantiles, observed_range=arrays.seen, bounds=arrays.bounds
    )
    if not document.residual_scale:
        return residuals
    scale_arrays = reader.read_arrays(ResidualScaleArrays)
    return replace(
        residuals,
        scale_params=scale_arrays.scale_params,
        pooled_quantiles=scale_arrays.pooled_quantiles,
        row_counts=scale_arrays.row_counts,
    )


def _write_background(writer: ArchiveWriter, background: ValuePool) -> None:
    writer.write_bytes(BACKGROUND_PARSED_FILENAME, to_parquet_bytes(pl.DataFrame(background.parsed_columns)))
    writer.write_bytes(BACKGROUND_RAW_FILENAME, to_parquet_bytes(pl.DataFrame(background.raw_strings)))


def _read_background(reader: ArchiveReader) -> ValuePool:
    parsed_columns = pl.read_parquet(io.BytesIO(reader.read_bytes(BACKGROUND_PARSED_FILENAME)))
    raw_strings = pl.read_parquet(io.BytesIO(reader.read_bytes(BACKGROUND_RAW_FILENAME)))
    return ValuePool(parsed_columns=parsed_columns.to_dict(), raw_strings=raw_strings.to_dict())
