"""Hands the values inside a graph to a user's callback.

MXNet gives a callback a C pointer, so callbacks say `NDArray(ctypes.cast(handle, NDArrayHandle))`. Here they get an
array that is usable as it is, and that also survives that cast.
"""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

from ..base import MXNetError
from ..ndarray.ndarray import NDArray
from . import defaults

_BY_POINTER: weakref.WeakValueDictionary[int, NDArray] = weakref.WeakValueDictionary()


class _Shown(NDArray):
    __slots__ = ()

    @property
    def _as_parameter_(self) -> int:
        _BY_POINTER[id(self)] = self
        return id(self)


def array_of_pointer(handle: Any) -> NDArray:
    """The array that was cast to this pointer."""
    if not isinstance(handle, ctypes.c_void_p):
        raise TypeError(f"NDArray takes another array, not {type(handle)}. To make one from data, use mx.nd.array")
    if handle.value is None or handle.value not in _BY_POINTER:
        raise MXNetError("this pointer is not the handle of an array. A monitor's is valid only during its call")
    return _BY_POINTER[handle.value]


def adapt_callback(callback: Callable, with_operator: bool) -> Callable[[bytes, bytes, NDArray], None]:
    """Adapts a callback that takes a name, perhaps the name of an operator, and an array."""

    def show(name: bytes, operator: bytes, array: NDArray) -> None:
        names = [name, operator] if with_operator else [name]
        callback(*(map(bytes.decode, names) if defaults.is_2() else names), _Shown(array, writable=False))

    return show
