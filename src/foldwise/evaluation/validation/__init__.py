"""Validation of a fitted model on new rows, in comparison with the development run that trained it."""
