"""Elementwise exp, log and tanh on vectors."""

import math

from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.intrinsics import get_builder, intrinsic
from foldwise.engine.simd.vectors import FLOAT32_VECTOR, INT32_VECTOR, Vector, clip, clip_min, fma, splat

# The coefficients are minimax fits over the stated ranges, in order of increasing degree.
# 2**x for |x| <= 1/2.
EXP2_COEFFICIENTS = (1.0, 0.69314697754, 0.24022242000, 0.055507338048, 0.0096715183337, 0.0013264723394)
# log(1 + x) / x for sqrt(1/2) <= 1 + x <= sqrt(2).
LOG_COEFFICIENTS = (
    1.0000032484,
    -0.50001965689,
    0.33303293346,
    -0.24881316497,
    0.20604722297,
    -0.18902204279,
    0.11827588893,
)
# tanh(x) / x as a ratio of polynomials in x**2, for |x| <= MAX_TANH_ARGUMENT.
TANH_NUMERATOR_COEFFICIENTS = (1.0, 0.12321670177, 2.2926435546e-3, 3.9935980780e-6)
TANH_DENOMINATOR_COEFFICIENTS = (1.0, 0.45654332322, 2.1149733450e-2, 1.4393334474e-4)
MAX_TANH_ARGUMENT = 7.0
MIN_EXP2_ARGUMENT = -100.0

# A float32 has a sign bit, 8 bits that hold its exponent plus a bias, and 23 bits of mantissa.
MANTISSA_BIT_COUNT = 23
EXPONENT_BIAS = 127
MANTISSA_SHIFT = INT32_VECTOR([MANTISSA_BIT_COUNT] * LANES)
SQRT_HALF_BITS = INT32_VECTOR([0x3F3504F3] * LANES)
# Floats of this magnitude are 1 apart. Adding it to x therefore rounds x to an integer n, and leaves n + EXPONENT_BIAS
# in the low bits of the mantissa.
ROUNDING_OFFSET = 1.5 * 2**MANTISSA_BIT_COUNT + EXPONENT_BIAS


def _evaluate_polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Evaluate a polynomial by Horner's method."""
    result = splat(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, splat(coefficient))
    return result


@intrinsic
def exp(x: Vector) -> Vector:
    """Return e**x for x <= 80, and at least 2**MIN_EXP2_ARGUMENT."""
    # e**x = 2**n * 2**fraction for an integer n. Shifting n into the exponent bits gives 2**n.
    builder = get_builder()
    exponent = clip_min(x * math.log2(math.e), splat(MIN_EXP2_ARGUMENT))
    offset_integer = exponent + ROUNDING_OFFSET
    power_of_two_bits = builder.shl(builder.bitcast(offset_integer.llvm_value, INT32_VECTOR), MANTISSA_SHIFT)
    power_of_two = Vector(builder.bitcast(power_of_two_bits, FLOAT32_VECTOR))
    fraction = exponent - (offset_integer - ROUNDING_OFFSET)
    return _evaluate_polynomial(fraction, EXP2_COEFFICIENTS) * power_of_two


@intrinsic
def log(x: Vector) -> Vector:
    """Return the natural logarithm of finite x > 0."""
    # x = 2**exponent * (1 + remainder), with 1 + remainder between sqrt(1/2) and sqrt(2).
    builder = get_builder()
    bits = builder.bitcast(x.llvm_value, INT32_VECTOR)
    exponent = builder.ashr(builder.sub(bits, SQRT_HALF_BITS), MANTISSA_SHIFT)
    mantissa_bits = builder.sub(bits, builder.shl(exponent, MANTISSA_SHIFT))
    remainder = Vector(builder.bitcast(mantissa_bits, FLOAT32_VECTOR)) - 1.0
    float_exponent = Vector(builder.sitofp(exponent, FLOAT32_VECTOR))
    return fma(float_exponent, splat(math.log(2)), remainder * _evaluate_polynomial(remainder, LOG_COEFFICIENTS))


@intrinsic
def tanh(x: Vector) -> Vector:
    """Return the hyperbolic tangent, with an absolute error below 2e-6."""
    x = clip(x, splat(-MAX_TANH_ARGUMENT), splat(MAX_TANH_ARGUMENT))
    x_squared = x * x
    numerator = x * _evaluate_polynomial(x_squared, TANH_NUMERATOR_COEFFICIENTS)
    return numerator / _evaluate_polynomial(x_squared, TANH_DENOMINATOR_COEFFICIENTS)
