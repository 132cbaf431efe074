"""The curves, tables and statistics that follow from the out-of-fold predictions in a run record."""
