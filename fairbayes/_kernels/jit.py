"""How kernels are compiled and cached, and the few machine-level operations that they need."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, is_jitted

from fairbayes._kernels.cache import enable_cache
from fairbayes._kernels.compiling import KernelCompiler, PartCompiler

# What an intrinsic returns: its signature, and the function that emits its code.
Emitted: TypeAlias = tuple[
    Signature,
    Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value],
]

# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:10]

# A part allocates nothing, so it can skip reference counts, which would cost more than its work.
_PART = {
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": PartCompiler,
    **_OPTIONS,
}
part: Callable[[Callable[..., object]], Dispatcher] = numba.njit(**_PART)
# An array is passed as seven fields or more, so a quick move makes as few calls as it can.
hot: Callable[[Callable[..., object]], Dispatcher] = numba.njit(forceinline=True, **_PART)


def kernel(function: Callable[..., object]) -> Dispatcher:
    """Compile an entry point that releases the GIL and is cached between processes."""
    # numba's cache only watches the entry point's own file. The name makes it watch them all.
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
    compiled = numba.njit(**options, **_OPTIONS)(function)
    if is_jitted(compiled):  # it is not under NUMBA_DISABLE_JIT
        enable_cache(compiled)
    return compiled


@intrinsic
def call_address(context: Context, address: types.Integer, argument: types.Integer) -> Emitted:
    """Call ``void f(int64)`` at an address. Unlike a function argument, this can be cached."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        pointer = ir.FunctionType(ir.VoidType(), [ir.IntType(64)]).as_pointer()
        builder.call(builder.inttoptr(arguments[0], pointer), [arguments[1]])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), generate


@intrinsic
def _power_of_two(context: Context, exponent: types.Float) -> Emitted:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        wide = ir.IntType(64)
        whole = builder.sext(builder.fptosi(arguments[0], ir.IntType(32)), wide)
        return builder.bitcast(
            builder.shl(builder.add(whole, wide(1023)), wide(52)), ir.DoubleType()
        )

    return types.float64(types.float64), generate


def _polynomial(coefficients: list[float]) -> Callable[[float], float]:
    """A compiled polynomial, lowest power first, as straight-line code that vectorises.

    Estrin's scheme pairs the terms, so that few operations wait on each other.
    """

    @intrinsic
    def evaluate(context: Context, x: types.Float) -> Emitted:
        def generate(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            arguments: Sequence[ir.Value],
        ) -> ir.Value:
            power, terms = (
                arguments[0],
                [ir.DoubleType()(value) for value in coefficients],
            )
            while len(terms) > 1:
                products = [builder.fmul(term, power, flags=("contract",)) for term in terms[1::2]]
                pairs = zip(terms[::2], products, strict=False)
                odd = terms[-1:] * (len(terms) % 2)
                terms = [builder.fadd(a, b, flags=("contract",)) for a, b in pairs] + odd
                power = builder.fmul(power, power)
            return terms[0]

        return types.float64(types.float64), generate

    return evaluate


_exp_series = _polynomial([1 / math.factorial(k) for k in range(12)])
_atanh_series = _polynomial([1 / (2 * k + 1) for k in range(15)])


@hot
def exp(x: float) -> float:
    """exp(x) to about 1e-14 for |x| <= 700, and constant beyond. Unlike libm's, it vectorises."""
    x = x if x > -700.0 else -700.0
    x = x if x < 700.0 else 700.0
    k = np.rint(x * 1.4426950408889634)
    return _exp_series(x - k * 0.6931471805599453) * _power_of_two(k)


@hot
def log1p(x: float) -> float:
    """ln(1 + x) to about 1e-15, for x in [0, 1]."""
    s = x / (2.0 + x)
    return 2.0 * s * _atanh_series(s * s)


@hot
def multiply(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out = matrix @ vector, without the call into BLAS that small sizes cannot repay."""
    for i in range(matrix.shape[0]):
        total = 0.0
        for j in range(matrix.shape[1]):
            total += matrix[i, j] * vector[j]
        out[i] = total


@hot
def multiply_transposed(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out = matrix.T @ vector."""
    for j in range(matrix.shape[1]):
        out[j] = 0.0
    for i in range(matrix.shape[0]):
        factor = vector[i]
        for j in range(matrix.shape[1]):
            out[j] += matrix[i, j] * factor


@hot
def multiply_block(matrix: np.ndarray, dense: int, vector: np.ndarray, out: np.ndarray) -> None:
    """out = matrix @ vector, for a matrix that is diagonal beyond its first ``dense`` rows."""
    for i in range(dense):
        total = 0.0
        for j in range(dense):
            total += matrix[i, j] * vector[j]
        out[i] = total
    for i in range(dense, len(matrix)):
        out[i] = matrix[i, i] * vector[i]


@hot
def multiply_block_transposed(
    matrix: np.ndarray, dense: int, vector: np.ndarray, out: np.ndarray
) -> None:
    """out = matrix.T @ vector, for such a matrix."""
    for j in range(dense):
        out[j] = 0.0
    for i in range(dense):
        factor = vector[i]
        for j in range(dense):
            out[j] += matrix[i, j] * factor
    for i in range(dense, len(matrix)):
        out[i] = matrix[i, i] * vector[i]


@hot
def blurred_slope(score: float, steepness: float) -> float:
    """The slope of a step at 0, blurred by a triweight kernel of deviation 1 / ``steepness``."""
    t = score * steepness / 3.0
    bump = 1.0 - t * t if t * t < 1.0 else 0.0
    return bump * bump * bump * steepness * (35.0 / 96.0)


@hot
def squared_norm(vector: np.ndarray, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += vector[j] * vector[j]
    return total
