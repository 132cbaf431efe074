"""Estimates of a network's CPU time and memory."""

from collections.abc import Hashable
from dataclasses import dataclass

from foldwise.engine.network.ensemble import estimate_embedding_cost_ratio
from foldwise.engine.network.layout import Architecture
from foldwise.estimators.cost_model import BatchCost, CostModel, ResourceEstimate
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.preprocessing.boosting import MAX_LEAVES, TREE_COUNT
from foldwise.preprocessing.encoding_statistics import choose_bin_count

BINNED_EMBEDDINGS = ("piecewise", "screened")
ROBUST_MATRIX_EMBEDDINGS = ("piecewise", "leaves")  # These share the encoded rows of "robust".
BYTES_PER_WEIGHT = 24  # For the optimizer state and the layout.
BYTES_PER_WEIGHT_COPY = 12  # For each member, or each individual of a population.
PREDICT_CYCLES_PER_WEIGHT = 0.15
PREDICT_CYCLES_PER_FEATURE = 8


@dataclass(frozen=True)
class NetworkCostModel(CostModel):
    """The costs of a network, estimated from its architecture and its trainer."""

    config: NetworkConfig

    @property
    def batch_key(self) -> Hashable:
        """The hyperparameters that networks must have in common to train together."""
        config = self.config
        return (
            config.hidden,
            config.activation,
            config.embedding,
            config.members,
            config.final_member_multiplier,
            config.trainer.get_batch_key(),
            config.trainer.early_stopping and (config.trainer.validation_fraction, config.trainer.n_iter_no_change),
            config.training_loss,
            repr(config.class_weight),
            repr(config.monotonic),
        )

    @property
    def relative_refit_cost(self) -> float:
        """The factor by which the final fit multiplies the number of members."""
        return self.config.final_member_multiplier

    def estimate_batch_cost(self, dataset: Dataset, row_count: int, pending_count: int = 1) -> BatchCost:
        """Return the trainer's preferred batch, rounded to whole learners, and its cost."""
        members = self.config.members
        architecture = self.estimate_architecture(dataset)
        network_count, cycles = self.config.trainer.estimate_cost(architecture, row_count, pending_count * members)
        if self.config.uses_embedding_lookup:
            cycles *= self._estimate_lookup_cost_ratio(architecture, dataset)
        batch_size = max(1, network_count // members)
        return BatchCost(batch_size, cycles * batch_size * members / network_count)

    def _estimate_lookup_cost_ratio(self, architecture: Architecture, dataset: Dataset) -> float:
        features = dataset.features
        numeric_count = features.numeric_values.shape[1]
        categorical_count = len(features.category_counts)
        if self.config.embedding == "leaves":
            categorical_count += TREE_COUNT
        has_bins = (
            self.config.embedding in BINNED_EMBEDDINGS and architecture.input_count > features.estimated_encoded_width
        )
        binned_count = numeric_count if has_bins else 0
        return estimate_embedding_cost_ratio(architecture, numeric_count, categorical_count, binned_count)

    def estimate_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Return the estimates that follow from the number of weights."""
        config = self.config
        weight_count = self.estimate_architecture(dataset).weight_count
        copy_count = max(config.members, config.trainer.weight_set_count)
        forward_cycles = PREDICT_CYCLES_PER_WEIGHT * weight_count * config.members
        encoding_cycles = PREDICT_CYCLES_PER_FEATURE * dataset.features.estimated_encoded_width
        return ResourceEstimate(
            predict_cycles=forward_cycles + encoding_cycles,
            parameter_count=weight_count * config.members,
            fit_bytes=weight_count * (BYTES_PER_WEIGHT + BYTES_PER_WEIGHT_COPY * copy_count),
            encoding_key="robust" if config.embedding in ROBUST_MATRIX_EMBEDDINGS else config.embedding,
        )

    def estimate_architecture(self, dataset: Dataset) -> Architecture:
        """Return the expected architecture, before any fold is encoded."""
        row_count, numeric_count = dataset.features.numeric_values.shape
        input_count = dataset.features.estimated_encoded_width
        if self.config.embedding in BINNED_EMBEDDINGS:
            input_count += numeric_count * choose_bin_count(row_count, numeric_count)
        elif self.config.embedding == "leaves":
            input_count += TREE_COUNT * MAX_LEAVES
        return self.config.build_architecture(input_count, len(dataset.classes))
