"""The one place where Gluon converts between the classic arrays and symbols and those of `mx.np`.

Layers are written once, with the classic operators. Conversion shares the memory and keeps the gradient.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..ndarray import NDArray
from ..symbol import Symbol

Function = TypeVar("Function", bound=Callable[..., Any])

#: The classes that blocks compute with.
tensor_types = (Symbol, NDArray)


def is_numpy(value: Any) -> bool:
    """Whether a value, or the first in a list, is an array or a symbol of `mx.np`."""
    if isinstance(value, tensor_types):
        return value._is_numpy
    return isinstance(value, list | tuple) and len(value) > 0 and is_numpy(value[0])


def as_kind(value: Any, numpy: bool) -> Any:
    """A value with each array and symbol in it, however nested, of the NumPy or of the classic kind."""
    if isinstance(value, tensor_types):
        return value if is_numpy(value) == numpy else value.as_np_ndarray() if numpy else value.as_nd_ndarray()
    if type(value) in (list, tuple):
        return type(value)(as_kind(item, numpy) for item in value)
    if type(value) is dict:
        return {key: as_kind(item, numpy) for key, item in value.items()}
    return value


def classic(function: Function) -> Function:
    """Lets a function that uses the classic operators take the arrays and symbols of `mx.np`, and return them."""

    @functools.wraps(function)
    def converting(*args: Any, **kwargs: Any) -> Any:
        for value in args:
            if type(value) is NDArray:
                # A layer that is called from inside such a function may have `mx.np` arrays for its parameters.
                for param in kwargs.values():
                    if type(param) is not NDArray:
                        return function(*args, **as_kind(kwargs, False))
                return function(*args, **kwargs)
        if not any(map(is_numpy, args)):
            return function(*args, **kwargs)
        return as_kind(function(*as_kind(args, False), **as_kind(kwargs, False)), True)

    return cast(Function, converting)
