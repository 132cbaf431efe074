"""A format-independent computation graph of a fitted model."""
