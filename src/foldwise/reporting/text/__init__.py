"""Sentences shared by the summary and the report."""
