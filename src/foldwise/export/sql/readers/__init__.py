"""SQL that reads the raw values of a column, whatever type the database gives it."""
