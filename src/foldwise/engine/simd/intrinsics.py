"""Intrinsics: Python functions that generate LLVM IR inside the kernel that calls them.

Numba has no vector type, so the engine generates vector code itself. It has two kinds of function, which look alike:

- Numba compiles the body of a `@kernel` or `@inline` function. Its `for` and `if` statements execute at run time.
- Python executes the body of an `@intrinsic` or a subroutine at *compile time*, much as JAX traces a function. The
  arguments are `RuntimeValue` objects, and each operation on them appends an instruction to the kernel. A Python `for`
  is therefore unrolled, and a Python `if` selects the code to generate. Run-time control flow needs `emit_loop`,
  `emit_if_equal` or `emit_if_not_equal`.

For example, this generates a run-time loop whose body is two loads and two stores:

    @intrinsic
    def copy_vector_pairs(source: Pointer, target: Pointer, pair_count: int) -> None:
        with emit_loop(pair_count) as pair:
            for vector in range(2):
                offset = (2 * pair + vector) * LANES
                store(target + offset, load(source + offset))

Annotations determine an intrinsic's Numba signature, so every parameter and the result need one. Kernels must pass the
arguments by position.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from inspect import get_annotations
from typing import Any, ClassVar, Self, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from foldwise.engine.jit import get_numba_types, is_named_tuple

I32 = ir.IntType(32)
I64 = ir.IntType(64)
_builder: ContextVar[Any] = ContextVar("builder")


def get_builder() -> Any:
    """Return the LLVM IR builder of the function that is being compiled."""
    return _builder.get()


class RuntimeValue:
    """A compile-time placeholder for a value that exists only when the kernel runs."""

    numba_type: ClassVar[Any]

    def __init__(self, llvm_value: Any) -> None:
        self.llvm_value = llvm_value


def to_llvm_value(value: object) -> Any:
    """Unwrap a `RuntimeValue`, or convert a Python integer to an LLVM int64 constant."""
    return value.llvm_value if isinstance(value, RuntimeValue) else I64(value)


class RuntimeInt(RuntimeValue):
    """The argument that an intrinsic receives for a parameter annotated `int`. Division is unsigned."""

    def __add__(self, other: int) -> Self:
        return type(self)(get_builder().add(self.llvm_value, to_llvm_value(other)))

    def __sub__(self, other: int) -> Self:
        return type(self)(get_builder().sub(self.llvm_value, to_llvm_value(other)))

    def __mul__(self, other: int) -> Self:
        return type(self)(get_builder().mul(self.llvm_value, to_llvm_value(other)))

    def __floordiv__(self, other: int) -> Self:
        return type(self)(get_builder().udiv(self.llvm_value, to_llvm_value(other)))

    __radd__ = __add__
    __rmul__ = __mul__


def call_llvm_intrinsic(name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call to a built-in function of LLVM, such as `llvm.sqrt.v8f32`, and return its result."""
    builder = get_builder()
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@contextmanager
def emit_loop(iteration_count: int) -> Iterator[int]:
    """Emit a run-time loop around the body of the `with` statement, and yield the loop index.

    LLVM is told not to unroll it. The bodies are already several vectors wide, and unrolling slows short loops.
    """
    builder = get_builder()
    with cgutils.for_range(builder, to_llvm_value(iteration_count)) as loop:
        yield cast(int, RuntimeInt(loop.index))
        last_body_block = builder.block
    # LLVM reads loop hints from the branch back to the loop header, in a metadata node that refers to itself first.
    disable_unrolling = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    loop_metadata = ir.MDValue(builder.module, [], str(len(builder.module.metadata)))
    loop_metadata.operands = (loop_metadata, disable_unrolling)
    last_body_block.terminator.set_metadata("llvm.loop", loop_metadata)


def emit_if_equal(left: int, right: int) -> AbstractContextManager[None]:
    """Emit a run-time branch that executes the body of the `with` statement if `left == right`."""
    return _emit_if("==", left, right)


def emit_if_not_equal(left: int, right: int) -> AbstractContextManager[None]:
    """Emit a run-time branch that executes the body of the `with` statement if `left != right`."""
    return _emit_if("!=", left, right)


@contextmanager
def _emit_if(comparison: str, left: int, right: int) -> Iterator[None]:
    builder = get_builder()
    with builder.if_then(builder.icmp_signed(comparison, to_llvm_value(left), to_llvm_value(right))):
        yield


def _wrap_llvm_value(annotation: Any, llvm_value: Any) -> Any:
    """Wrap an LLVM argument in the `RuntimeValue`, or the named tuple of them, that matches its annotation."""
    if is_named_tuple(annotation):
        fields = [
            _wrap_llvm_value(field_annotation, get_builder().extract_value(llvm_value, index))
            for index, field_annotation in enumerate(get_annotations(annotation).values())
        ]
        return annotation(*fields)
    wrapper_class = {int: RuntimeInt, float: RuntimeValue}.get(annotation, annotation)
    return wrapper_class(llvm_value)


def _emit_body(function: Callable[..., Any], annotations: list[Any], builder: Any, llvm_arguments: Any) -> Any:
    """Call `function` on the wrapped arguments, so that it appends its code to `builder`."""
    token = _builder.set(builder)
    try:
        return function(*map(_wrap_llvm_value, annotations, llvm_arguments, strict=True))
    finally:
        _builder.reset(token)


def _register_lowering(
    function: Any, annotations: list[Any], return_annotation: Any, emit_call: Callable[[Any, Any], Any]
) -> None:
    """Give Numba the signature of `function`, and have it compile each call by `emit_call(builder, llvm_arguments)`."""
    parameter_types = [get_numba_types(annotation)[0] for annotation in annotations]
    return_type = get_numba_types(return_annotation)[0]
    signature = return_type(*parameter_types)
    is_operator = getattr(operator, function.__name__, None) is function

    class TypingTemplate(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, argument_types: tuple[Any, ...], _: object) -> Any:
            if len(argument_types) != len(parameter_types):
                return None
            # Scalars convert to vectors, but an operator on two scalars must keep its built-in meaning.
            if is_operator and parameter_types[0] not in argument_types:
                return None
            is_match = all(map(self.context.can_convert, argument_types, parameter_types, strict=True))
            return signature if is_match else None

    infer_global(function, types.Function(TypingTemplate))

    @lower_builtin(function, *parameter_types)  # type: ignore[untyped-decorator]
    def emit_lowered_call(context: Any, builder: Any, _: Any, llvm_arguments: Any) -> Any:
        result = emit_call(builder, llvm_arguments)
        return context.get_dummy_value() if result is None else to_llvm_value(result)


def intrinsic[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call `function`, whose code is generated at each call site. Other intrinsics call it directly."""
    *annotations, return_annotation = get_annotations(function).values()
    _register_lowering(function, annotations, return_annotation, partial(_emit_body, function, annotations))
    return function


def make_subroutine[**P](function: Callable[P, None], name: str) -> Callable[P, None]:
    """Let kernels call `function`, whose code is too long to repeat and is generated as one LLVM function.

    The linker merges subroutines that have the same `name`.
    """
    *annotations, _ = get_annotations(function).values()

    def emit_call(builder: Any, llvm_arguments: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in llvm_arguments])
        callee = cgutils.get_or_insert_function(builder.module, function_type, f"foldwise_{name}")
        if callee.is_declaration:
            callee.linkage = "linkonce_odr"
            callee.attributes.add("noinline")
            callee_builder = ir.IRBuilder(callee.append_basic_block())
            _emit_body(function, annotations, callee_builder, callee.args)
            callee_builder.ret_void()
        builder.call(callee, llvm_arguments)

    _register_lowering(function, annotations, None, emit_call)
    return function


def register_operator(binary_operator: Callable[[Any, Any], Any], left: type[RuntimeValue], right: type) -> None:
    """Let kernels use a binary operator that the class `left` defines for intrinsics."""
    annotations = [left, right]
    _register_lowering(binary_operator, annotations, left, partial(_emit_body, binary_operator, annotations))
