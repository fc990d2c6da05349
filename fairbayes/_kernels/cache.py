"""Numba's cache of machine code, made safe to lose: it may save time, and never stop a fit.

Numba has no public way to change a cache, so pyproject.toml bounds its version.
"""

from __future__ import annotations

import hashlib
import pickle
from contextlib import suppress

from numba import types
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps


class _WithChecksum(CompileResultCacheImpl):
    """Damaged machine code would load without complaint, and then crash or miscalculate."""

    def reduce(self, compiled: CompileResult) -> tuple[bytes, bytes]:
        code = dumps(super().reduce(compiled))
        return hashlib.sha256(code).digest(), code

    def rebuild(self, context: BaseContext, stored: tuple[bytes, bytes]) -> CompileResult | None:
        checksum, code = stored
        if hashlib.sha256(code).digest() != checksum:
            return None
        return super().rebuild(context, pickle.loads(code))


class _Cache(FunctionCache):
    _impl_class = _WithChecksum

    def load_overload(
        self, arguments: tuple[types.Type, ...], context: BaseContext
    ) -> CompileResult | None:
        try:
            found = super().load_overload(arguments, context)
        except Exception:  # a damaged pickle can raise anything
            self._start_again()
            return None
        # Numba numbers its files, and two processes that compile at once can take the same number.
        return found if found is not None and found.signature.args == arguments else None

    def save_overload(self, arguments: tuple[types.Type, ...], compiled: CompileResult) -> None:
        with suppress(OSError):
            super().save_overload(arguments, compiled)

    def _start_again(self) -> None:
        """Saving reads the index too, so a damaged one must be replaced or left alone."""
        try:
            self.flush()
        except OSError:
            self.disable()


def enable_cache(kernel: Dispatcher) -> None:
    with suppress(RuntimeError):  # neither the package nor the user's cache folder can be written
        kernel._cache = _Cache(kernel.py_func)  # type: ignore[attr-defined]
