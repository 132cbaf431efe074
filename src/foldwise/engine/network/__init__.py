"""The memory layout of a multilayer perceptron, and its forward and backward passes. Read `layout` first."""
