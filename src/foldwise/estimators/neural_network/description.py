"""The description of a network in a report's methods paragraph."""

from dataclasses import dataclass

from foldwise.estimators.base import ModelDescription
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.params import format_params
from foldwise.utils.formatting import join_with_and, pluralize

NETWORK_TITLE = "a feed-forward neural network"
EMBEDDING_DESCRIPTIONS = {
    "piecewise": "a piecewise-linear encoding of the features",
    "screened": "a piecewise-linear encoding of the features that small boosted trees select",
    "leaves": "the leaves of small boosted trees as further features",
    "forest": "the out-of-bag scores of extremely randomized trees as further features",
    "robust": "robust scaling of the features",
    None: "standardized features",
}
LOSS_DESCRIPTIONS = {
    "absolute_error": " on the absolute error",
    "poisson": " on the Poisson deviance with a log link",
    "tweedie": " on the Tweedie deviance of power 1.5 with a log link",
    "gamma": " on the gamma deviance with a log link",
}
TRAINER_DESCRIPTIONS = {"backprop": "back-propagation", "swarm": "a particle swarm", "genetic": "a genetic algorithm"}


@dataclass(frozen=True)
class NetworkDescription(ModelDescription):
    """The text that reports use for a network."""

    config: NetworkConfig

    def format_specification(self, row_count: int) -> str:
        """Describe the architecture, the trainer with its resolved hyperparameters, and the number of members."""
        config = self.config
        params = config.trainer.resolve_params(row_count)
        if config.class_weight is not None:
            params["class_weight"] = config.class_weight
        method = TRAINER_DESCRIPTIONS.get(config.trainer.name, config.trainer.name)
        method += LOSS_DESCRIPTIONS.get(config.training_loss, "")
        text = f"{self.title} with {describe_architecture(config)}, trained by {method} ({format_params(params)})"
        member_count = config.members * config.final_member_multiplier
        if member_count > 1:
            text += f", averaged over {member_count} members from different starting weights"
        return text


def describe_architecture(config: NetworkConfig) -> str:
    """Describe the hidden layers and the embedding."""
    layers = "no hidden layer"
    if config.hidden:
        unit_counts = join_with_and(list(map(str, config.hidden)))
        layers = f"{pluralize(len(config.hidden), 'hidden layer')} of {unit_counts} {config.activation} units"
    return f"{layers} and {EMBEDDING_DESCRIPTIONS[config.embedding]}"
