"""Estimates, intervals and statistical tests: pure functions of out-of-fold predictions."""
