"""A SIMD vector type for Numba, and the arithmetic, matrix products and random numbers built on it.

SIMD (single instruction, multiple data) instructions operate on a *vector*: a register that holds `LANES` float32
values, one per *lane*. `LANES` is 16 with AVX-512, 8 with AVX2, and 4 with NEON or SSE2. A vectorized loop looks like:

    for offset in range(0, float_count, LANES):
        store(out + offset, fma(load(x + offset), splat(2.0), load(y + offset)))  # out = x * 2 + y

`x`, `y` and `out` are pointers to float32, and offsets count floats. Nothing checks bounds, and there is no scalar loop
for the remainder: buffers are padded so that their last vector can be read and written whole.

- `cpu`: the vector width and the register count.
- `intrinsics`: how Python functions generate the LLVM code that Numba lacks.
- `vectors`: `Vector`, `Pointer` and their elementary operations.
- `vector_math`, `rng`, `gemm`: exp, log and tanh; random numbers; matrix products and transposes.
"""
