"""Export of a fitted model, including its preprocessing, as an ONNX graph or an SQL query."""
