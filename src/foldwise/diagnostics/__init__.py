"""Checks that produce findings about the data, the search and the validation rows."""
