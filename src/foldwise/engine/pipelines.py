"""Numba compiler pipelines that optimize each kernel once, as a whole.

By default, Numba optimizes every function three times and generates its machine code, together with that of all its
callees. Code that is inlined through several levels is therefore compiled once per level, and that doubles the total
time. Here an inline function is only translated to LLVM IR, which is then linked into the kernels that call it.
"""

from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM modules that get a single optimization pipeline, after linking.

    Numba's other passes prepare for the removal of reference counting, which kernels do not have.
    """

    def _optimize_functions(self, _: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class _InlineLibrary(_KernelLibrary):
    """LLVM modules that are linked, but neither optimized nor converted to machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelPipeline(Compiler):  # type: ignore[misc]
    """The pipeline for a function that Python calls."""

    def compile_extra(self, function: Any) -> Any:
        """Compile `function` to machine code that can be cached."""
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class InlinePipeline(Compiler):  # type: ignore[misc]
    """The pipeline for a function that only kernels call."""

    def compile_extra(self, function: Any) -> Any:
        """Translate `function` to LLVM IR, and register that as the implementation of calls to it."""
        self.state.library = _InlineLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Numba looks up an implementation by its entry point. There is no machine code, so any unique key serves.
        entry_point = object()
        result.target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class InlineDispatcher(CPUDispatcher):  # type: ignore[misc]
    """The specializations of a function that is compiled by `InlinePipeline`."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Resolve a call without specializing on constant arguments, which LLVM propagates after inlining."""
        argument_types = [types.unliteral(argument_type) for argument_type in args]
        keyword_types = {name: types.unliteral(keyword_type) for name, keyword_type in kws.items()}
        return super().get_call_template(argument_types, keyword_types)

    def add_overload(self, result: Any) -> None:
        """Record a specialization, without making it callable from Python."""
        self.overloads[tuple(result.signature.args)] = result
