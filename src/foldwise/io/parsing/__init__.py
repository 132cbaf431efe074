"""Parsing of cell text into numbers, dates and categories."""
