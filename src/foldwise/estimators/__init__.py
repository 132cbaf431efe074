"""The model interface, its implementations, and the fitted predictor."""
