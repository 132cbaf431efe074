"""Analyses of labeled predictions: the decision threshold, segments and the comparison with a reference model."""
