"""Permutation importance, accumulated local effects and Shapley values."""
