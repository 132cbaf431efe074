"""Candidates, the search loop with its samplers and pruners, and the selection of the final model."""
