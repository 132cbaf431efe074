"""The model interface implemented for scikit-learn-compatible estimators."""
