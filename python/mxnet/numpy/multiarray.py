"""The array class of `mx.np`."""

from collections.abc import Callable
from typing import Any

import numpy as onp

from .._internal import defaults, tracing
from ..base import DTYPES
from ..context import Context
from ..ndarray import NDArray
from ..util import np_shape
from ._dispatch import NUMBERS, call, from_numpy, is_symbolic, operand, store
from ._methods import ARITHMETIC, Methods
from .statistics import _ascends

_DTYPES = [onp.dtype(dtype) for dtype in DTYPES]


class ndarray(Methods, NDArray):  # type: ignore[misc]
    """An array that follows NumPy's rules for shapes, types and subscripts.

    `detach` and slices of adjacent elements are views, which see each other's writes. All else is a copy.
    """

    __slots__ = ()
    __module__ = "mxnet.numpy"

    @property
    def dtype(self) -> Any:
        """The type of the elements, as a `numpy.dtype`."""
        return _DTYPES[self._dtype_code]

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def device(self) -> Context:
        """Where the array lives."""
        return self.ctx

    def as_in_ctx(self, ctx: Context) -> Any:
        """The array itself if it lives in `ctx`, and otherwise a copy there."""
        return self.as_in_context(ctx)

    def to_device(self, device: Context) -> Any:
        """`as_in_ctx`."""
        defaults.only_in_2("to_device")
        return self.as_in_ctx(device)

    def reshape_view(self, *shape: Any) -> Any:
        """`reshape`, as a view."""
        return ndarray(self.as_nd_ndarray().reshape(self.reshape(*shape).shape), self.writable)

    def copyto(self, other: Any) -> Any:
        """Copies into an array of the same shape, converting the elements, or to a context. Returns the copy."""
        if tracing.state.tracer:
            return operand(self) if isinstance(other, Context) else store(self, other)
        copy = self.as_nd_ndarray().copyto(other)
        return ndarray(copy) if isinstance(other, Context) else other

    def as_nd_ndarray(self) -> NDArray:
        """The same array as an older `NDArray`. The two share their elements and their history."""
        if tracing.state.tracer:
            # The operators of `mx.nd` are not traced.
            tracing.state.tracer.watch(self)
        return NDArray(self, self.writable)

    @property
    def grad(self) -> Any:
        """The gradient of a variable, or `None`."""
        return self._grad(True)

    def detach(self) -> Any:
        """A view through which no gradient flows."""
        return operand(self).detach() if tracing.state.tracer else self._detach(True)

    def __getitem__(self, key: Any) -> Any:
        if tracing.state.tracer:
            return operand(self)[key]
        return self._index(key, True)

    def __setitem__(self, key: Any, value: Any) -> None:
        if tracing.state.tracer:
            operand(self)[key] = value
        super().__setitem__(key, value)

    def sort(  # type: ignore[override]
        self,
        axis: int = -1,
        kind: str | None = None,
        order: Any = None,
        *,
        descending: bool = False,
        stable: bool = True,
    ) -> None:
        """Sorts an axis in place. Every `kind` of sort is stable."""
        call("sort", self, axis=axis, is_ascend=_ascends(kind, order, descending), out=self)

    def fill(self, value: Any) -> None:
        """Sets every element."""
        self[...] = value

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer with no axes is an index, not {self.dtype} of shape {self.shape}")
        return self.item()

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __str__(self) -> str:
        return str(self.asnumpy())

    def __repr__(self) -> str:
        values = self.asnumpy()
        details = [f"shape={self.shape}"] if not self.size and self.ndim > 1 else []
        details += [] if self.dtype in (onp.float32, onp.bool_) else [f"dtype={self.dtype}"]
        details += [] if self.ctx.device_type == "cpu" else [f"ctx={self.ctx}"]
        return f"array({', '.join([onp.array2string(values, separator=', ', prefix='array('), *details])})"

    def __format__(self, spec: str) -> str:
        return format(self.asnumpy(), spec)

    def __getstate__(self) -> dict[str, Any]:
        with np_shape():
            return super().__getstate__()


def _like_but_empty(x: Any) -> Any:
    """An operand that gives a result the same type, and costs nothing."""
    return x if isinstance(x, NUMBERS) else from_numpy(onp.empty((0, 0), x.dtype), x.ctx)


def _in_place(function: Callable) -> Callable:
    def update(self: ndarray, other: Any) -> Any:
        if self.dtype.kind in "biu" and not is_symbolic((other,)):
            other = other if isinstance(other, NUMBERS) else operand(other, beside=[self])
            dtype = function(_like_but_empty(self), _like_but_empty(other)).dtype
            if not onp.can_cast(dtype, self.dtype, "same_kind"):
                raise TypeError(f"a result of dtype {dtype} cannot be stored in an array of dtype {self.dtype}")
        return function(self, other, out=self)

    return update


for _name, _function in ARITHMETIC.items():
    setattr(ndarray, f"__i{_name}__", _in_place(_function))
