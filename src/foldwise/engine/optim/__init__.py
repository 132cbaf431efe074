"""Training algorithms: gradient descent, particle swarm optimization and a genetic algorithm.

`backprop` and `population_training` are the Python entry points. They allocate the state for the kernels in
`gradient_descent` and `population`, and call them repeatedly.
"""
