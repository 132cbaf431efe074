"""Metrics and curves computed from out-of-fold predictions."""
