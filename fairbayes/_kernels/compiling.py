"""What keeps the wait for Numba short, and tells the user of it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult

_COMPILE = "fairbayes:compile"


class _ForLinking(JITCodeLibrary):
    """A function's code, kept for its callers and never turned into machine code by itself.

    Numba would optimise and assemble it with all that it calls, so that the innermost loops went
    through LLVM once for each function above them. This way they go through once, in the kernel.
    This overrides a private method, so pyproject.toml bounds Numba's version.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        pairs = zip(self._shared_module.functions, self._final_module.functions, strict=True)
        for linked, own in pairs:
            if not own.is_declaration:
                linked.linkage, own.linkage = "linkonce_odr", "available_externally"


class PartCompiler(Compiler):
    """For a function that only compiled code calls."""

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        self.state.library = _ForLinking(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class KernelCompiler(Compiler):
    """For an entry point. Collecting garbage meanwhile would take a quarter of the time."""

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with event.trigger_event(_COMPILE):
                return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _Listener(event.Listener):
    def __init__(self, tell: Callable[[bool], None]) -> None:
        self._tell = tell

    def on_start(self, happened: event.Event) -> None:
        self._tell(True)

    def on_end(self, happened: event.Event) -> None:
        self._tell(False)


@contextmanager
def watch_compiling(tell: Callable[[bool], None]) -> Iterator[None]:
    """Call ``tell(True)`` whenever a kernel starts to compile, and ``tell(False)`` when it ends."""
    with event.install_listener(_COMPILE, _Listener(tell)):
        yield
