"""Translation of the computation graph to one SQL query."""
