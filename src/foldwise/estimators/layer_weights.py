"""The weights of a network or a linear model, in the layout of scikit-learn's multilayer perceptron."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from foldwise.preprocessing.input_scaling import InputScaling
from foldwise.utils.arrays import Float64Array

type OutputActivation = Literal["identity", "exp", "logistic", "softmax"]


@dataclass(frozen=True, kw_only=True)
class LayerWeights:
    """Each member's weights by layer. A linear model has one layer.

    The outputs are in the target's units or in the order of the classes. Two classes have one output, for the second.
    """

    inputs: InputScaling
    coefs: list[Float64Array]  # [member, input, unit]
    intercepts: list[Float64Array]  # [member, unit]
    output_activation: OutputActivation
    trend_coefs: Float64Array  # [input]: a linear term that is added to the output of every member.

    def to_feature_units(self) -> Self:
        """Return the equivalent weights for inputs that are not centered or scaled."""
        inputs = self.inputs
        first_coefs = self.coefs[0] * inputs.factors[:, None]
        trend_coefs = self.trend_coefs * inputs.factors
        intercepts = [self.intercepts[0] - inputs.centers @ first_coefs, *self.intercepts[1:]]
        intercepts[-1] = intercepts[-1] - inputs.centers @ trend_coefs
        return replace(
            self,
            inputs=InputScaling.create_identity(inputs.names),
            coefs=[first_coefs, *self.coefs[1:]],
            intercepts=intercepts,
            trend_coefs=trend_coefs,
        )
