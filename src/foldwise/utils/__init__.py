"""Exceptions, messages, formatting, console output, parameter validation and atomic file writes."""
