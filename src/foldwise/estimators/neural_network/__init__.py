"""Multilayer perceptrons: the estimators, their trainers and their search spaces."""
