"""Detection of dependent rows: repeated subjects and duplicates."""
