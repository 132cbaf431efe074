"""Storing the components of a model. A component is one fitted model, with its metadata and its arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from foldwise.estimators.base import FittedModel
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.neural_network.targets import TargetInverseTransform
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.sklearn_adapter.learner import FittedEstimator, SklearnLearner
from foldwise.persistence.archive import ArchiveReader, ArchiveWriter
from foldwise.persistence.estimator_state import UnsupportedStateError, deserialize_state, serialize_state
from foldwise.persistence.migrations import FormatOneEstimator, migrate_component_metadata
from foldwise.persistence.schema.model import (
    ESTIMATOR_FILENAME,
    ESTIMATOR_STATE_FILENAME,
    EncoderArrays,
    EncoderMetadata,
    EstimatorArrays,
    EstimatorMetadata,
    ForestEncoderArrays,
    LeafEncoderArrays,
    NetworkArrays,
    NetworkMetadata,
    OptionalEncoderArrays,
)
from foldwise.persistence.serialization import to_builtins
from foldwise.persistence.skops_file import deserialize_estimator, serialize_estimator
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.forest_encoding import ForestEncoder
from foldwise.preprocessing.leaf_encoding import LeafEncoder
from foldwise.utils.exceptions import UnsupportedFileError

type Metadata = dict[str, Any]


class ComponentCodec(NamedTuple):
    """The functions that store and load one type of fitted model."""

    write: Callable[[ArchiveWriter, Any], Metadata]
    """Write the model's files, and return its JSON-compatible metadata."""
    read: Callable[[ArchiveReader, Metadata, int], FittedModel]
    """Rebuild the model from its files, its metadata and the number of classes."""


def write_component(writer: ArchiveWriter, component: FittedModel) -> Metadata:
    """Write the files of a fitted model, and return its metadata."""
    return {"kind": component.kind} | COMPONENT_CODECS[component.kind].write(writer, component)


def read_component(reader: ArchiveReader, metadata: Metadata, class_count: int = 0) -> FittedModel:
    """Rebuild a fitted model from its files and from the metadata that `write_component` returned."""
    metadata = migrate_component_metadata(metadata)
    kind = metadata["kind"]
    if kind not in COMPONENT_CODECS:
        raise UnsupportedFileError(
            f'The model has a component of the unknown kind "{kind}". Import the module that defines it first.'
        )
    return COMPONENT_CODECS[kind].read(reader, metadata, class_count)


def _write_network(writer: ArchiveWriter, network: FittedNetwork) -> Metadata:
    encoder_metadata = _write_encoder(writer, network.encoder)
    target_transform = network.target_transform
    writer.write_arrays(
        NetworkArrays(outputs=target_transform.output_indices, weights=network.weights, losses=network.losses)
    )
    network_metadata = NetworkMetadata(
        recipe=network.config.to_json(),
        centre=target_transform.center,
        spread=target_transform.scale,
        floor=target_transform.min_prediction,
        top=target_transform.max_log_output,
    )
    return {**encoder_metadata, **to_builtins(network_metadata)}


def _read_network(reader: ArchiveReader, metadata: Metadata, class_count: int) -> FittedNetwork:
    stored = msgspec.convert(metadata, NetworkMetadata)
    arrays = reader.read_arrays(NetworkArrays)
    return FittedNetwork(
        config=NetworkConfig.from_json(stored.recipe),
        encoder=_read_encoder(reader, metadata),
        target_transform=TargetInverseTransform(
            output_indices=arrays.outputs,
            center=stored.centre,
            scale=stored.spread,
            min_prediction=stored.floor,
            max_log_output=stored.top,
        ),
        weights=arrays.weights,
        losses=arrays.losses,
    )


def _write_estimator(writer: ArchiveWriter, fitted_estimator: FittedEstimator) -> Metadata:
    learner = fitted_estimator.learner
    encoder = fitted_estimator.encoder
    encoder_metadata = {} if encoder is None else _write_encoder(writer, encoder)
    writer.write_arrays(EstimatorArrays(outputs=fitted_estimator.class_indices))
    has_plain_state = bool(learner.built_in_title) and _try_write_state(writer, learner.estimator)
    if not has_plain_state:
        writer.write_bytes(ESTIMATOR_FILENAME, serialize_estimator(learner.estimator))
    estimator_metadata = EstimatorMetadata(
        diet=learner.input_format,
        built_in=learner.built_in_title,
        config=learner.sklearn_config,
        monotonic=learner.monotonic,
        types=None if isinstance(fitted_estimator, FormatOneEstimator) else fitted_estimator.column_types,
        plain_state=has_plain_state,
    )
    return {**encoder_metadata, **to_builtins(estimator_metadata)}


def _try_write_state(writer: ArchiveWriter, estimator: Any) -> bool:
    """Store `estimator` as plain arrays, and return whether it has such a form."""
    try:
        writer.write_bytes(ESTIMATOR_STATE_FILENAME, serialize_state(estimator))
    except UnsupportedStateError:
        return False
    return True


def _read_estimator(reader: ArchiveReader, metadata: Metadata, class_count: int) -> FittedEstimator:
    stored = msgspec.convert(metadata, EstimatorMetadata)
    if stored.plain_state:
        estimator = deserialize_state(reader.read_bytes(ESTIMATOR_STATE_FILENAME))
    else:
        estimator = deserialize_estimator(reader.read_bytes(ESTIMATOR_FILENAME), reader.trusted_types)
    estimator_type = FormatOneEstimator if stored.types is None else FittedEstimator
    return estimator_type(
        learner=SklearnLearner(
            estimator=estimator,
            input_format=stored.diet,
            built_in_title=stored.built_in,
            sklearn_config=stored.config,
            monotonic=stored.monotonic,
        ),
        encoder=_read_encoder(reader, metadata) if stored.diet == "encoded" else None,
        class_indices=reader.read_arrays(EstimatorArrays).outputs,
        class_count=class_count,
        column_types=stored.types or [],
    )


def _write_encoder(writer: ArchiveWriter, encoder: Encoder) -> Metadata:
    required_arrays = EncoderArrays(
        centres=encoder.centers,
        factors=encoder.inverse_scales,
        flagged=encoder.missing_indicator_indices,
        kept=encoder.one_hot_categories,
        large=encoder.target_encoded_indices,
        means=encoder.target_encodings,
        ramped=encoder.piecewise_feature_indices,
        ramps=encoder.piecewise_bins,
    )
    optional_arrays = OptionalEncoderArrays(
        days=encoder.calendar_indicators,
        kept_words=encoder.word_indicators,
        word_coefficients=encoder.word_coefficients,
    )
    optional_names = [name for name, array in msgspec.structs.asdict(optional_arrays).items() if len(array)]
    writer.write_arrays(required_arrays)
    writer.write_arrays(optional_arrays, optional_names)
    if encoder.leaf_encoder is not None:
        _write_leaf_encoder(writer, encoder.leaf_encoder)
    if encoder.forest_encoder is not None:
        _write_forest_encoder(writer, encoder.forest_encoder)
    metadata = EncoderMetadata(
        robust=encoder.is_robust,
        trends=encoder.trends,
        optional=optional_names,
        leaves=encoder.leaf_encoder is not None,
        forest=encoder.forest_encoder is not None,
    )
    return dict(to_builtins(metadata))


def _read_encoder(reader: ArchiveReader, metadata: Metadata) -> Encoder:
    stored = msgspec.convert(metadata, EncoderMetadata)
    required_arrays = reader.read_arrays(EncoderArrays)
    optional_arrays = reader.read_arrays(OptionalEncoderArrays, stored.optional)
    return Encoder(
        centers=required_arrays.centres,
        inverse_scales=required_arrays.factors,
        missing_indicator_indices=required_arrays.flagged,
        one_hot_categories=required_arrays.kept,
        is_robust=stored.robust,
        target_encoded_indices=required_arrays.large,
        target_encodings=required_arrays.means,
        piecewise_feature_indices=required_arrays.ramped,
        piecewise_bins=required_arrays.ramps,
        trends=stored.trends,
        calendar_indicators=optional_arrays.days,
        word_indicators=optional_arrays.kept_words,
        word_coefficients=optional_arrays.word_coefficients,
        leaf_encoder=_read_leaf_encoder(reader) if stored.leaves else None,
        forest_encoder=_read_forest_encoder(reader) if stored.forest else None,
    )


def _write_leaf_encoder(writer: ArchiveWriter, leaf_encoder: LeafEncoder) -> None:
    arrays = LeafEncoderArrays(
        score_starts=leaf_encoder.encoding_offsets,
        level_scores=leaf_encoder.target_encodings,
        tree_sizes=leaf_encoder.split_counts,
        splits=leaf_encoder.splits,
        thresholds=leaf_encoder.thresholds,
    )
    writer.write_arrays(arrays)


def _read_leaf_encoder(reader: ArchiveReader) -> LeafEncoder:
    arrays = reader.read_arrays(LeafEncoderArrays)
    return LeafEncoder(
        encoding_offsets=arrays.score_starts,
        target_encodings=arrays.level_scores,
        split_counts=arrays.tree_sizes,
        splits=arrays.splits,
        thresholds=arrays.thresholds,
    )


def _write_forest_encoder(writer: ArchiveWriter, forest_encoder: ForestEncoder) -> None:
    arrays = ForestEncoderArrays(
        forest_encoding_offsets=forest_encoder.encoding_offsets,
        forest_category_encodings=forest_encoder.category_encodings,
        forest_root_indices=forest_encoder.root_indices,
        forest_left_children=forest_encoder.left_children,
        forest_split_columns=forest_encoder.split_columns,
        forest_thresholds=forest_encoder.thresholds,
        forest_leaf_scores=forest_encoder.leaf_scores,
    )
    writer.write_arrays(arrays)


def _read_forest_encoder(reader: ArchiveReader) -> ForestEncoder:
    arrays = reader.read_arrays(ForestEncoderArrays)
    return ForestEncoder(
        encoding_offsets=arrays.forest_encoding_offsets,
        category_encodings=arrays.forest_category_encodings,
        root_indices=arrays.forest_root_indices,
        left_children=arrays.forest_left_children,
        split_columns=arrays.forest_split_columns,
        thresholds=arrays.forest_thresholds,
        leaf_scores=arrays.forest_leaf_scores,
    )


# By `FittedModel.kind`. A new type of fitted model adds its codec here.
COMPONENT_CODECS = {
    "network": ComponentCodec(_write_network, _read_network),
    "estimator": ComponentCodec(_write_estimator, _read_estimator),
}
