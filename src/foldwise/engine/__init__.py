"""Numba kernels for neural networks, feature scaling, metrics and small decision trees.

The engine works on NumPy arrays and knows nothing of tables or options. Read it in this order:

- `jit`: the `kernel` and `inline` decorators, and the annotations that give a kernel its types.
- `pipelines`, `kernel_cache`: how Numba compiles each of the two, and where the machine code is stored.
- `simd`: a vector type for Numba, and matrix products, elementary functions and random numbers built on it.
- `network`: the memory layout of a network, and its forward and backward passes.
- `optim`: gradient descent, particle swarm optimization and a genetic algorithm.

Kernels cannot allocate memory, so Python code allocates every output and scratch buffer and passes it in. Seeded
results are reproducible bit for bit, so reordering floating-point operations in a kernel changes users' results.
"""
