"""Held-out rows on which the loss of networks is measured during training."""

from dataclasses import dataclass

import numpy as np

from foldwise.engine.metric_sums import MIN_PROBABILITY
from foldwise.engine.network.ensemble import NetworkEnsemble
from foldwise.engine.network.layout import Architecture, RegressionLoss
from foldwise.engine.network.piecewise import PiecewiseEncoding
from foldwise.estimators.neural_network.targets import TargetInverseTransform, compute_regression_losses
from foldwise.utils.arrays import Array, Float32Array, Float64Array

MAX_BLOCK_VALUES = 1 << 20  # The limit on the weights and the outputs of the models that are evaluated in one call.


@dataclass(frozen=True, kw_only=True)
class ValidationSet:
    """Encoded rows, with the objective that the networks minimize on their training rows."""

    architecture: Architecture
    encoded_features: Float32Array
    piecewise: PiecewiseEncoding
    y: Array
    row_weights: Float64Array  # The product of the sample weight and the class weight.
    target_transform: TargetInverseTransform
    trend_offsets: Float64Array
    regression_loss: RegressionLoss
    class_costs: Float64Array | None  # [true class, predicted class]. None means the cross-entropy.

    def compute_losses(self, weights: Float32Array) -> Float64Array:
        """Return each model's mean loss in the target's units, for `weights[model, member, weight]`.

        A model predicts the mean of its members. Its loss is NaN if it has diverged or if no row has weight.
        """
        output_count = len(self.y) * self.architecture.output_count
        block_size = 1 + MAX_BLOCK_VALUES // (weights[0].size + weights.shape[1] * output_count)
        losses = np.empty(len(weights))
        with np.errstate(all="ignore"):
            for start in range(0, len(weights), block_size):
                block = slice(start, start + block_size)
                row_losses = self._compute_row_losses(self._predict_outputs(weights[block]))
                # The rounding of this sum, unlike that of a matrix product, does not depend on the number of models.
                losses[block] = np.multiply(row_losses, self.row_weights, order="C").sum(axis=1)
            return np.asarray(losses / self.row_weights.sum())

    def _predict_outputs(self, weights: Float32Array) -> Float64Array:
        """Return [model, row, output] predictions. All models are converted in one call, as if they were more rows."""
        model_count, member_count, weight_count = weights.shape
        output_count = self.architecture.output_count
        ensemble = NetworkEnsemble(self.architecture, weights.swapaxes(0, 1).reshape(-1, weight_count))
        raw_outputs = ensemble.predict(self.encoded_features, self.piecewise).reshape(member_count, -1, output_count)
        outputs = np.zeros((model_count, len(self.y), output_count))
        self.target_transform.add_outputs(raw_outputs, 1, outputs, np.tile(self.trend_offsets, model_count))
        return outputs

    def _compute_row_losses(self, outputs: Float64Array) -> Float64Array:
        if not self.architecture.has_softmax:
            return compute_regression_losses(self.regression_loss, self.y, outputs[:, :, 0])
        if self.class_costs is not None:
            return np.asarray(self.class_costs[self.y, outputs.argmax(axis=2)])
        true_class_probabilities = outputs[:, np.arange(len(self.y)), self.y]
        return np.asarray(-np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY)))
