"""Vectors of float32, pointers to float32, and the elementary intrinsics on them."""

import operator
from typing import Any, Self, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, register_model

from foldwise.engine.jit import inline
from foldwise.engine.simd.cpu import FLOAT32_BYTES, FLOAT64_BYTES, IS_X86, LANES
from foldwise.engine.simd.intrinsics import (
    I32,
    I64,
    RuntimeInt,
    RuntimeValue,
    call_llvm_intrinsic,
    get_builder,
    intrinsic,
    register_operator,
    to_llvm_value,
)
from foldwise.utils.arrays import Array

FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANES)
FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
INT32_VECTOR = ir.VectorType(I32, LANES)
# The default value of x86's MXCSR register, with flush-to-zero (bit 15) and denormals-are-zero (bit 6) set.
FLUSH_DENORMALS = 0x9FC0

type Operand = Vector | float


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of `Vector`."""

    def can_convert_from(self, _: object, other: object) -> Any:
        """Let kernels pass a scalar where a vector is expected."""
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Numba's data model for `VectorType`, which represents it as an LLVM vector."""

    def __init__(self, manager: object, numba_type: object) -> None:
        super().__init__(manager, numba_type, FLOAT32_VECTOR)


def broadcast_scalar(builder: Any, scalar: Any) -> Any:
    """Return an LLVM vector with the LLVM value `scalar` in every lane."""
    undefined_vector = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    vector = builder.insert_element(undefined_vector, scalar, I32(0))
    return builder.shuffle_vector(vector, vector, INT32_VECTOR([0] * LANES))


def broadcast_int32(integer: int) -> Any:
    """Return an LLVM vector with the low 32 bits of the run-time `integer` in every lane."""
    builder = get_builder()
    return broadcast_scalar(builder, builder.trunc(to_llvm_value(integer), I32))


@lower_cast(types.Number, VectorType)  # type: ignore[untyped-decorator]
def _cast_number_to_vector(context: Any, builder: Any, source_type: Any, _: Any, scalar: Any) -> Any:
    return broadcast_scalar(builder, context.cast(builder, scalar, source_type, types.float32))


def to_llvm_vector(x: Operand) -> Any:
    """Unwrap a `Vector`, or convert a Python number to an LLVM constant vector."""
    return x.llvm_value if isinstance(x, Vector) else FLOAT32_VECTOR([float(x)] * LANES)


class Vector(RuntimeValue):
    """`LANES` float32 values in one register. Operators are elementwise, and broadcast a scalar right operand."""

    numba_type = VectorType(f"float32x{LANES}")

    def __add__(self, other: Operand) -> Self:
        return type(self)(get_builder().fadd(self.llvm_value, to_llvm_vector(other)))

    def __sub__(self, other: Operand) -> Self:
        return type(self)(get_builder().fsub(self.llvm_value, to_llvm_vector(other)))

    def __mul__(self, other: Operand) -> Self:
        return type(self)(get_builder().fmul(self.llvm_value, to_llvm_vector(other)))

    def __truediv__(self, other: Operand) -> Self:
        return type(self)(get_builder().fdiv(self.llvm_value, to_llvm_vector(other)))


class Pointer(RuntimeValue):
    """A pointer to float32, as in C: offsets count floats, and bounds are not checked."""

    numba_type = types.CPointer(types.float32)

    def __add__(self, offset: int) -> Self:
        return type(self)(get_builder().gep(self.llvm_value, [to_llvm_value(offset)]))

    def __getitem__(self, offset: int) -> float:
        return cast(float, RuntimeValue(get_builder().load((self + offset).llvm_value)))

    def __setitem__(self, offset: int, value: float) -> None:
        get_builder().store(to_llvm_value(value), (self + offset).llvm_value)


for _operator in (operator.add, operator.sub, operator.mul, operator.truediv):
    register_operator(_operator, Vector, Vector)
register_operator(operator.add, Pointer, int)


@intrinsic
def to_pointer(address: int) -> Pointer:
    """Convert an address in bytes to a pointer."""
    return Pointer(get_builder().inttoptr(to_llvm_value(address), ir.FloatType().as_pointer()))


@inline
def get_pointer(array: Array) -> Pointer:
    """Return a pointer to the first element of `array`, whatever its dtype."""
    return to_pointer(array.ctypes.data)


@intrinsic
def splat(x: float) -> Vector:
    """Return a vector with `x` in every lane."""
    if isinstance(x, RuntimeValue):
        return Vector(broadcast_scalar(get_builder(), x.llvm_value))
    return Vector(to_llvm_vector(x))


@intrinsic
def load(source: Pointer) -> Vector:
    """Read `LANES` consecutive floats. `source` need not be aligned to a vector."""
    builder = get_builder()
    vector_pointer = builder.bitcast(source.llvm_value, FLOAT32_VECTOR.as_pointer())
    return Vector(builder.load(vector_pointer, align=FLOAT32_BYTES))


@intrinsic
def store(target: Pointer, x: Vector) -> None:
    """Write `LANES` consecutive floats. `target` need not be aligned to a vector."""
    builder = get_builder()
    vector_pointer = builder.bitcast(target.llvm_value, FLOAT32_VECTOR.as_pointer())
    builder.store(x.llvm_value, vector_pointer, align=FLOAT32_BYTES)


def allocate_vector(initial_value: Vector) -> Pointer:
    """Allocate a variable that an intrinsic can update in a run-time loop or branch. LLVM keeps it in a register."""
    variable = Pointer(cgutils.alloca_once(get_builder(), FLOAT32_VECTOR))
    store(variable, initial_value)
    return variable


@intrinsic
def prefetch(source: Pointer) -> None:
    """Start loading the cache line of `source`. An invalid address is harmless."""
    read_access = I32(0)
    highest_locality = I32(3)
    data_cache = I32(1)
    call_llvm_intrinsic("llvm.prefetch.p0", ir.VoidType(), source.llvm_value, read_access, highest_locality, data_cache)


@intrinsic
def accumulate_float64(target: Pointer, x: Vector) -> None:
    """Add the lanes of `x` to the `LANES` float64 values at `target`, for sums too long for float32."""
    builder = get_builder()
    vector_pointer = builder.bitcast(target.llvm_value, FLOAT64_VECTOR.as_pointer())
    sums = builder.fadd(builder.load(vector_pointer, align=FLOAT64_BYTES), builder.fpext(x.llvm_value, FLOAT64_VECTOR))
    builder.store(sums, vector_pointer, align=FLOAT64_BYTES)


@intrinsic
def fma(x: Vector, y: Vector, z: Vector) -> Vector:
    """Return `x * y + z`, rounded only once on a CPU that has a fused multiply-add instruction."""
    name = f"llvm.fmuladd.v{LANES}f32"
    return Vector(call_llvm_intrinsic(name, FLOAT32_VECTOR, x.llvm_value, y.llvm_value, z.llvm_value))


@intrinsic
def sqrt(x: Vector) -> Vector:
    """Return the square root of each lane."""
    return Vector(call_llvm_intrinsic(f"llvm.sqrt.v{LANES}f32", FLOAT32_VECTOR, x.llvm_value))


def _select(comparison: str, x: Vector, y: Vector, if_true: Vector, if_false: Vector) -> Vector:
    builder = get_builder()
    mask = builder.fcmp_ordered(comparison, x.llvm_value, y.llvm_value)
    return Vector(builder.select(mask, if_true.llvm_value, if_false.llvm_value))


@intrinsic
def select_if_greater(x: Vector, y: Vector, if_true: Vector, if_false: Vector) -> Vector:
    """Return `np.where(x > y, if_true, if_false)`."""
    return _select(">", x, y, if_true, if_false)


@intrinsic
def select_if_equal(x: Vector, y: Vector, if_true: Vector, if_false: Vector) -> Vector:
    """Return `np.where(x == y, if_true, if_false)`."""
    return _select("==", x, y, if_true, if_false)


@intrinsic
def clip_min(x: Vector, lower_bound: Vector) -> Vector:
    """Return the elementwise maximum. NaN in `x` propagates, so that divergence can be detected."""
    return select_if_greater(lower_bound, x, lower_bound, x)


@intrinsic
def clip(x: Vector, lower_bound: Vector, upper_bound: Vector) -> Vector:
    """Return `np.clip(x, lower_bound, upper_bound)`. NaN in `x` propagates."""
    x = clip_min(x, lower_bound)
    return select_if_greater(x, upper_bound, upper_bound, x)


@intrinsic
def swap_float_mode(mode: int) -> int:
    """Set this thread's MXCSR floating-point control register, and return its previous value. No-op except on x86.

    Training uses it to flush denormal numbers to zero, because x86 can take a hundred cycles to compute with one.
    """
    if not IS_X86:
        return mode
    builder = get_builder()
    register_copy = cgutils.alloca_once(builder, I32)
    call_llvm_intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), register_copy)
    previous_mode = builder.zext(builder.load(register_copy), I64)
    builder.store(builder.trunc(to_llvm_value(mode), I32), register_copy)
    call_llvm_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), register_copy)
    return cast(int, RuntimeInt(previous_mode))
