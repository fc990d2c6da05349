"""Named tuples that kernels take by address.

Numba passes a tuple field by field, and an array as seven fields or more. A move's arguments would
be hundreds, which are slow to compile and to pass. A packed tuple is one pointer, to words that are
laid out here, and a kernel reads a field where it names it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array

if TYPE_CHECKING:
    from numba.core.pythonapi import _UnboxContext

_WORD = ir.IntType(64)
_Fields: TypeAlias = tuple[tuple[str, int, types.Type], ...]  # each name, first word and type
# A type in terms that are quick to hash: a dtype and its dimensions, a number's class and None, or
# a tuple's class and each field's first word and outline.
_Outline: TypeAlias = tuple[Any, Any]


class Packed:
    """A kernel's view of a named tuple of numbers, arrays and such tuples.

    It shares the memory of arrays that are contiguous, and holds a copy of any other.
    """

    def __init__(self, value: NamedTuple) -> None:
        self.value = value
        self._arrays: list[np.ndarray] = []
        words: list[int] = []
        self._numba_type_ = _type_of(self._lay_out(value, words))
        self._words = np.array(words, np.int64)
        self.address = self._words.ctypes.data

    def __reduce__(self) -> tuple[Callable[..., Packed], tuple[NamedTuple]]:
        return Packed, (self.value,)  # addresses mean nothing in another process

    def _lay_out(self, value: object, words: list[int]) -> _Outline:
        if isinstance(value, np.ndarray):
            array = value if value.flags.c_contiguous and value.flags.aligned else value.copy()
            self._arrays.append(array)
            words += [array.ctypes.data, *array.shape]
            return array.dtype, array.ndim
        if isinstance(value, tuple):
            first = len(words)
            fields = [(len(words) - first, self._lay_out(field, words)) for field in value]
            return type(value), tuple(fields)
        if isinstance(value, float):
            words.append(int(np.float64(value).view(np.int64)))
            return float, None
        assert isinstance(value, int | np.integer | np.bool_)
        words.append(int(value))
        return int, None


class _PackedType(types.Type):
    def __init__(self, name: str, fields: _Fields) -> None:
        self.fields = fields
        self.places = {field: (place, kind) for field, place, kind in fields}
        super().__init__(name)

    @property
    def key(self) -> tuple[str, _Fields]:
        return self.name, self.fields


@cache
def _type_of(outline: _Outline) -> types.Type:
    kind, detail = outline
    if detail is None:
        return types.float64 if kind is float else types.int64
    if isinstance(detail, int):
        return types.Array(from_dtype(kind), detail, "C")
    named = zip(kind._fields, detail, strict=True)
    return _PackedType(kind.__name__, tuple((name, at, _type_of(own)) for name, (at, own) in named))


@register_model(_PackedType)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, layout: _PackedType) -> None:
        super().__init__(manager, layout, _WORD.as_pointer())


@unbox(_PackedType)
def _unbox(layout: _PackedType, packed: ir.Value, context: _UnboxContext) -> NativeValue:
    address = context.pyapi.object_getattr_string(packed, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(context.builder.bitcast(pointer, _WORD.as_pointer()))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _PackedType

    def generic_resolve(self, layout: _PackedType, name: str) -> types.Type | None:
        return layout.places[name][1] if name in layout.places else None


@lower_getattr_generic(_PackedType)
def _read_field(
    context: BaseContext, builder: ir.IRBuilder, layout: _PackedType, words: ir.Value, name: str
) -> ir.Value:
    place, kind = layout.places[name]
    if isinstance(kind, _PackedType):
        return builder.gep(words, [_WORD(place)])

    def read(step: int, what: ir.Type) -> ir.Value:
        word = builder.gep(words, [_WORD(place + step)])
        value = builder.load(builder.bitcast(word, what.as_pointer()))
        # No kernel writes the words. Untold, LLVM would read them again after every store.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if not isinstance(kind, types.Array):
        return read(0, context.get_value_type(kind))
    item = context.get_data_type(kind.dtype)
    shape = [read(1 + axis, _WORD) for axis in range(kind.ndim)]
    strides = [_WORD(context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, read(0, item.as_pointer()), shape, strides, strides[-1], None)
    return array._getvalue()
