"""Trainers: the algorithms that optimize a network's weights, each with its hyperparameters."""

from foldwise.estimators.neural_network.trainers.backprop import Backprop
from foldwise.estimators.neural_network.trainers.base import TRAINERS, Trainer, TrainingTask
from foldwise.estimators.neural_network.trainers.population_based import Genetic, Swarm

__all__ = ["TRAINERS", "Backprop", "Genetic", "Swarm", "Trainer", "TrainingTask"]
