"""The operators and the methods that arrays and symbols of `mx.np` share."""

import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as onp

from .. import _core
from ..base import DTYPES, dtype_code
from . import manipulation, products, statistics, ufuncs
from ._dispatch import INTEGERS, call, only
from .ufuncs import UFUNCS

#: Python's operators, and the functions behind them.
ARITHMETIC: dict[str, Callable] = {
    "add": UFUNCS["add"],
    "sub": UFUNCS["subtract"],
    "mul": UFUNCS["multiply"],
    "truediv": UFUNCS["true_divide"],
    "floordiv": UFUNCS["floor_divide"],
    "mod": UFUNCS["mod"],
    "pow": UFUNCS["power"],
    "and": UFUNCS["bitwise_and"],
    "or": UFUNCS["bitwise_or"],
    "xor": UFUNCS["bitwise_xor"],
    "lshift": UFUNCS["left_shift"],
    "rshift": UFUNCS["right_shift"],
    "matmul": products.matmul,
}


class Methods:
    """Comes before `NDArray` or `Symbol` among the bases of a class, and gives it NumPy's interface."""

    __slots__ = ()
    _is_numpy = True

    __lt__, __le__ = UFUNCS["less"], UFUNCS["less_equal"]
    __gt__, __ge__ = UFUNCS["greater"], UFUNCS["greater_equal"]
    __neg__, __abs__, __invert__ = UFUNCS["negative"], UFUNCS["abs"], UFUNCS["invert"]
    __pos__ = ufuncs.positive

    all, any, argmax, argmin = statistics.all, statistics.any, statistics.argmax, statistics.argmin
    argsort, cumsum, max, mean = statistics.argsort, statistics.cumsum, statistics.max, statistics.mean
    min, prod, std, sum, var = statistics.min, statistics.prod, statistics.std, statistics.sum, statistics.var
    diagonal, nonzero, repeat = manipulation.diagonal, manipulation.nonzero, manipulation.repeat
    squeeze, swapaxes, take = manipulation.squeeze, manipulation.swapaxes, manipulation.take
    broadcast_to = manipulation.broadcast_to
    flatten = ravel = manipulation.ravel
    dot, round, trace = products.dot, ufuncs.around, products.trace

    def __init_subclass__(cls) -> None:
        """Hides the older operators that the class inherits as methods."""
        for name in dir(cls):
            if isinstance(getattr(cls, name), _core.Function) or name == "expand_dims":
                setattr(cls, name, _hidden(name))

    def __eq__(self, other: object) -> Any:
        return NotImplemented if isinstance(other, str | None) else UFUNCS["equal"](self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if isinstance(other, str | None) else UFUNCS["not_equal"](self, other)

    __hash__ = object.__hash__

    def __round__(self, ndigits: int = 0) -> Any:
        return ufuncs.around(self, ndigits)

    __ceil__, __floor__, __trunc__ = UFUNCS["ceil"], UFUNCS["floor"], UFUNCS["trunc"]

    def __divmod__(self, other: Any) -> tuple:
        return ARITHMETIC["floordiv"](self, other), ARITHMETIC["mod"](self, other)

    def __array_function__(self, function: Callable, types: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        from ..numpy_dispatch_protocol import dispatch

        return dispatch(function, args, kwargs)

    def __array_ufunc__(self, ufunc: onp.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self.__array_function__(ufunc if method == "__call__" else getattr(ufunc, method), (), inputs, kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        if api_version is not None and not re.fullmatch(r"2021\.(0[1-9]|1[0-2])", api_version):
            raise ValueError(f"mx.np follows the array API standard of 2021, not {api_version!r}")
        return sys.modules["mxnet.numpy"]

    def as_np_ndarray(self) -> Any:
        """This very object."""
        return self

    @property
    def T(self) -> Any:
        """A copy with the axes reversed."""
        return manipulation.transpose(self)

    @property
    def mT(self) -> Any:
        """A copy with the last two axes exchanged."""
        return manipulation.matrix_transpose(self)

    def transpose(self, *axes: Any) -> Any:
        """Puts the axes in the given order, or reverses them."""
        return manipulation.transpose(self, _unpacked(axes) if axes else None)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """A copy under another shape, of which one length may be -1."""
        if not shape:
            raise TypeError("reshape needs a shape")
        return manipulation.reshape(self, _unpacked(shape), order)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """Limits each element to a range."""
        return ufuncs.clip(self, min, max, out)

    def copy(self, order: str = "C") -> Any:
        """A copy."""
        only("order", order, "C", "K")
        return manipulation.copy(self)

    def astype(
        self: Any, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        """A copy with elements of another type; or without `copy`, the array itself if it has that type."""
        only("order", order, "K", "C", None)
        only("casting", casting, "unsafe")
        dtype = DTYPES[dtype_code(dtype)]
        if not copy and isinstance(self, _core.Array) and self._dtype_code == dtype_code(dtype):
            return self
        return call("Cast", self, dtype=dtype)


def _unpacked(args: tuple) -> Any:
    """Integers that were given one by one, or as one tuple."""
    return args[0] if len(args) == 1 and not isinstance(args[0], INTEGERS) else args


def _hidden(name: str) -> property:
    def refuse(self: Any) -> NoReturn:
        raise AttributeError(
            f"mx.np has no method {name}. Use the function in np or npx, or call as_nd_ndarray() first"
        )

    return property(refuse)


def _reflected(function: Callable) -> Callable:
    return lambda self, other: function(other, self)


for _name, _function in ARITHMETIC.items():
    setattr(Methods, f"__{_name}__", _function)
    setattr(Methods, f"__r{_name}__", _reflected(_function))
