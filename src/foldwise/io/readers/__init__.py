"""A reader for each file format and for in-memory tables."""
