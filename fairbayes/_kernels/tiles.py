"""A tall matrix stored as tiles, of shape (tiles, columns, rows a tile), and its two products.

A tile's column is 256 bytes, whose running sums fit in the processor's registers. Tiles lie one
after another, so a pass reads memory in order however many columns there are. The products are
written as vector code, since no compiler keeps the sums in registers unasked. They check no bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from fairbayes._kernels.jit import Emitted, hot
from fairbayes._kernels.scratch import BLOCK

_BYTES = 256
_LINE = 64  # bytes of a cache line
_BLOCK_BYTES = 100_000  # stays in the second-level cache, for a second use


def make_tiles(
    read: Callable[[slice], np.ndarray], rows: int, columns: int, dtype: type
) -> np.ndarray:
    """Tiles of the matrix whose stretches of rows ``read`` gives. Zeros fill the last one."""
    itemsize = np.dtype(dtype).itemsize
    height = _BYTES // itemsize
    count = -(-rows // height)
    memory: np.ndarray = np.zeros(count * columns * height + _LINE, dtype)
    aligned = memory[-memory.ctypes.data % _LINE // itemsize :][: count * columns * height]
    tiles = aligned.reshape(count, columns, height)
    for start in range(0, rows, 4096):
        block = read(slice(start, min(start + 4096, rows)))
        first, (whole, rest) = start // height, divmod(len(block), height)
        stacked = block[: whole * height].reshape(whole, height, columns)
        tiles[first : first + whole] = stacked.transpose(0, 2, 1)
        if rest:
            tiles[-1, :, :rest] = block[-rest:].T
    return tiles


@hot
def block_rows(tiles: np.ndarray) -> int:
    """How many rows to take at a time: whole tiles, and a divisor of ``BLOCK``."""
    rows = BLOCK
    while rows > tiles.shape[2] and rows * tiles.shape[1] * tiles.itemsize > _BLOCK_BYTES:
        rows //= 2
    return rows


class _Stretch:
    """Emits the addressing for the tiles that hold rows ``start`` to ``stop``."""

    def __init__(
        self,
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> None:
        tiles, self.given, self.result = (
            context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 3, 4)
        )
        self.builder, self.data = builder, tiles.data
        self.height = _BYTES * 8 // signature.args[0].dtype.bitwidth
        self.vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), self.height)
        self.columns = builder.extract_value(tiles.shape, 1)
        start, stop = arguments[1:3]
        height = start.type(self.height)
        self.first = builder.sdiv(start, height)
        rows = builder.add(builder.sub(stop, start), start.type(self.height - 1))
        self.count = builder.sdiv(rows, height)
        self.total = cgutils.alloca_once(builder, self.vector)

    def address(self, data: ir.Value, index: ir.Value) -> ir.Value:
        place = self.builder.gep(data, [self.builder.mul(index, index.type(self.height))])
        return self.builder.bitcast(place, self.vector.as_pointer())

    def pick(self, vector: ir.Value, lanes: list[int]) -> ir.Value:
        mask = ir.VectorType(ir.IntType(32), len(lanes))(lanes)
        return self.builder.shuffle_vector(vector, vector, mask)

    def clear(self) -> None:
        self.builder.store(self.vector(None), self.total)

    def accumulate(self, tile: ir.Value, column: ir.Value, factors: ir.Value) -> None:
        builder = self.builder
        index = builder.add(builder.mul(builder.add(self.first, tile), self.columns), column)
        values = builder.load(self.address(self.data, index), align=1)
        product = builder.fmul(values, factors, flags=("contract",))
        builder.store(
            builder.fadd(builder.load(self.total), product, flags=("contract",)),
            self.total,
        )


@intrinsic
def score_tiles(
    context: Context,
    tiles: types.Array,
    start: types.Integer,
    stop: types.Integer,
    vector: types.Array,
    out: types.Array,
) -> Emitted:
    """out = matrix[start:stop] @ vector. ``start`` begins a tile; whole tiles are written."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        code = _Stretch(context, builder, signature, arguments)
        with cgutils.for_range(builder, code.count) as tile:
            code.clear()
            with cgutils.for_range(builder, code.columns) as column:
                factor = builder.load(builder.gep(code.given.data, [column.index]))
                single = builder.insert_element(code.vector(None), factor, ir.IntType(32)(0))
                code.accumulate(tile.index, column.index, code.pick(single, [0] * code.height))
            place = code.address(code.result.data, tile.index)
            builder.store(builder.load(code.total), place, align=1)
        return context.get_dummy_value()

    row = types.Array(tiles.dtype, 1, "C")
    return types.void(tiles, types.intp, types.intp, row, row), generate


@intrinsic
def add_tiles(
    context: Context,
    tiles: types.Array,
    start: types.Integer,
    stop: types.Integer,
    weights: types.Array,
    sums: types.Array,
) -> Emitted:
    """sums += weights @ matrix[start:stop]. ``start`` begins a tile; whole tiles are read."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        code = _Stretch(context, builder, signature, arguments)
        with cgutils.for_range(builder, code.columns) as column:
            code.clear()
            with cgutils.for_range(builder, code.count) as tile:
                factors = builder.load(code.address(code.given.data, tile.index), align=1)
                code.accumulate(tile.index, column.index, factors)
            total = builder.load(code.total)
            while half := total.type.count // 2:
                low, high = (code.pick(total, list(range(k, k + half))) for k in (0, half))
                total = builder.fadd(low, high)
            total = builder.extract_element(total, ir.IntType(32)(0))
            place = builder.gep(code.result.data, [column.index])
            total = context.cast(builder, total, tiles.dtype, types.float64)
            builder.store(builder.fadd(builder.load(place), total), place)
        return context.get_dummy_value()

    row = types.Array(tiles.dtype, 1, "C")
    return types.void(tiles, types.intp, types.intp, row, types.float64[::1]), generate
