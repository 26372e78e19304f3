"""The array class, and the functions that make dense arrays."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import _core
from .._internal import common, defaults, tracing
from .._internal.common import (
    add,
    divide,
    equal,
    greater,
    greater_equal,
    histogram,
    lesser,
    lesser_equal,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    modulo,
    multiply,
    not_equal,
    power,
    split_v2,
    subtract,
    true_divide,
)
from ..base import DTYPES, STORAGE_TYPES, MXNetError, _check_lengths, bfloat16, dtype_code, integer_types, mx_real_t
from ..context import Context, current_context
from . import _internal, exchange, op

if TYPE_CHECKING:
    from .._internal.operator_methods import ArrayMethods as _Base
else:
    _Base = _core.Array

__all__ = [
    "CachedOp",
    "NDArray",
    "add",
    "arange",
    "concatenate",
    "divide",
    "equal",
    "eye",
    "full",
    "greater",
    "greater_equal",
    "histogram",
    "lesser",
    "lesser_equal",
    "linspace",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "modulo",
    "moveaxis",
    "multiply",
    "not_equal",
    "onehot_encode",
    "ones",
    "power",
    "split_v2",
    "subtract",
    "true_divide",
    "waitall",
]


# Libraries import these from here.
py_slice = slice
dl_managed_tensor_deleter = exchange.dl_managed_tensor_deleter
from_dlpack = exchange.from_dlpack
from_numpy = exchange.from_numpy
to_dlpack_for_read = exchange.to_dlpack_for_read
to_dlpack_for_write = exchange.to_dlpack_for_write
_DTYPE_MX_TO_NP = {-1: None} | dict(enumerate(DTYPES))
_DTYPE_NP_TO_MX = {dtype: code for code, dtype in _DTYPE_MX_TO_NP.items()}
_STORAGE_TYPE_ID_TO_STR = dict(enumerate(("undefined", *STORAGE_TYPES), -1))
_STORAGE_TYPE_STR_TO_ID = {name: code for code, name in _STORAGE_TYPE_ID_TO_STR.items()}


class NDArray(_Base):
    """An array of any number of dimensions, whose elements have one type.

    `reshape`, `detach` and slices of adjacent elements are views, which see each other's writes. All else is a copy.

    Examples
    --------
    >>> x = nd.array([[1, 2], [3, 4]])
    >>> x.shape
    (2, 2)
    >>> (x[0] * 10 + x[:, 1] / 2).tolist()
    [11.0, 22.0]
    >>> f"{(x @ x).max():.1f}"
    '22.0'
    """

    __slots__ = ()
    # Makes NumPy leave `numpy_scalar * array` to this class.
    __array_priority__ = 1000.0
    _is_numpy = False
    #: Whether its memory is still held. MXNet 2.0 could free that before the object.
    _alive = True

    @property
    def dtype(self) -> Any:
        """The type of the elements, such as `numpy.float32`."""
        return DTYPES[self._dtype_code]

    @property
    def context(self) -> Context:
        """Where the array lives."""
        code, number = self._device
        return Context(Context.devtype2str[code], number)

    ctx = device = context

    @property
    def handle(self) -> "NDArray":
        """What `NDArray(handle)` takes to make another name for this array."""
        return self

    @property
    def T(self) -> "NDArray":
        """A copy with the axes reversed."""
        return op.transpose(self) if self.ndim > 1 else self

    def asnumpy(self) -> np.ndarray:
        """A copy as a NumPy array.

        Examples
        --------
        >>> nd.arange(3).asnumpy()
        array([0., 1., 2.], dtype=float32)
        """
        if tracing.state.tracer:
            tracing.state.tracer.watch(self)
        result = np.empty(self.shape, self.dtype)
        self._to_buffer(result.reshape(-1))
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = np.from_dlpack(self) if copy is False else self.asnumpy()
        if copy is False and dtype is not None and dtype != values.dtype:
            raise ValueError(f"an array of {values.dtype} cannot become one of {dtype} without a copy")
        return np.asarray(values, dtype)

    to_dlpack_for_read, to_dlpack_for_write = exchange.to_dlpack_for_read, exchange.to_dlpack_for_write
    __dlpack__, __dlpack_device__ = exchange.as_capsule, exchange.dlpack_device
    __cuda_array_interface__ = property(exchange.cuda_array_interface)

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar.

        Examples
        --------
        >>> print(nd.arange(4).sum().asscalar())
        6.0
        """
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not a single number")
        return self.asnumpy().flat[0]

    def _readable(self) -> np.ndarray:
        """`asnumpy`, with bfloat16 widened, since NumPy cannot read it as numbers."""
        return (self.astype(mx_real_t) if self.dtype == bfloat16 else self).asnumpy()

    def item(self, *args: Any) -> Any:
        """The only element, or the one at a position, as a Python number."""
        return self._readable().item(*args)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._readable().tolist()

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"an array of shape {self.shape} is not a single number")
        return self.item()

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec else str(self)

    def __matmul__(self, other: "NDArray") -> "NDArray":
        return common.matmul(self, other)

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        """A copy with elements of another type; or without `copy`, the array itself if it has that type.

        Examples
        --------
        >>> nd.array([2.7]).astype("int32").tolist()
        [2]
        """
        code = dtype_code(dtype)
        return self if not copy and code == self._dtype_code else op.cast(self, dtype=DTYPES[code])

    def copy(self) -> Self:
        """A copy."""
        return _internal._copyto(self)

    def copyto(self, other: Any) -> Any:
        """Copies into an array of the same shape, converting the elements, or to a context. Returns the copy."""
        if isinstance(other, Context):
            other = _core.Array._zeros(self.stype, self._dtype_code, self.shape, other)
        elif not isinstance(other, _core.Array):
            raise TypeError(f"copyto needs an NDArray or a Context, not {type(other)}")
        return _internal._copyto(self.astype(other.dtype, copy=False), out=other)

    def as_in_context(self, context: Context) -> Self:
        """The array itself if it lives in `context`, and otherwise a copy there."""
        return self if self._device == (context.device_typeid, context.device_id) else self.copyto(context)

    def to_device(self, device: Context) -> Self:
        """MXNet 2.0's name for `as_in_context`."""
        defaults.only_in_2("to_device")
        return self.as_in_context(device)

    def as_nd_ndarray(self) -> "NDArray":
        """The array itself."""
        return self

    def tostype(self, stype: str) -> Any:
        """A copy with another storage: `'default'`, `'row_sparse'` or `'csr'`."""
        if stype == "csr" and self.ndim != 2:
            raise ValueError(f"only a matrix can be stored as csr, not an array of shape {self.shape}")
        return op.cast_storage(self, stype=stype)

    def as_np_ndarray(self) -> Any:
        """The same array and its history, as an `mx.np.ndarray`."""
        if self.stype != "default":
            raise ValueError(f"mx.np has no sparse arrays. Convert this {self.stype} one with tostype('default')")
        if tracing.state.tracer:
            tracing.state.tracer.convert(self)
        return importlib.import_module("mxnet.numpy").ndarray(self, self.writable)

    def broadcast_to(self, shape: Any, **kwargs: Any) -> "NDArray":
        """A copy in which axes of length one are repeated, and new ones put in front, to give a shape."""
        shape = (shape,) if isinstance(shape, integer_types) else tuple(shape)
        lens = (1,) * (len(shape) - self.ndim) + self.shape
        if len(lens) > len(shape) or any(
            own != 1 and new not in (own, 0) for own, new in zip(lens, shape, strict=True)
        ):
            raise ValueError(f"shape {self.shape} cannot be broadcast to {shape}")
        padded = self
        for _ in range(len(lens) - self.ndim):
            padded = op.expand_dims(padded, 0)
        return op.broadcast_to(padded, shape, **kwargs)

    def slice_assign(self, rhs: Any, begin: Any, end: Any, step: Any) -> Self:
        """Writes an array to what `slice` would select, and returns this one."""
        return _internal._slice_assign(self, rhs, begin, end, step, out=self)

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any) -> Self:
        """Writes a number to what `slice` would select, and returns this array."""
        return _internal._slice_assign_scalar(self, value, begin, end, step, out=self)

    def _sync_copyfrom(self, source_array: Any) -> None:
        if np.shape(source_array) != self.shape:
            raise ValueError(f"values of shape {np.shape(source_array)} do not fit an array of shape {self.shape}")
        self[...] = source_array

    def _slice(self, start: int | None, stop: int | None) -> Any:
        return self[start:stop]

    def _at(self, idx: int) -> Any:
        return self[idx]

    @staticmethod
    def _basic_indexing_slice_is_contiguous(slc_key: tuple, shape: Sequence[int]) -> bool:
        """Whether these slices of an array of this shape give a view."""
        probe = _core.Array._zeros("default", 0, shape, current_context())
        return probe._shares_memory(probe[slc_key])

    def reshape(self, *shape: Any, **kwargs: Any) -> "NDArray":
        """A view under another shape, which may hold the codes of `nd.reshape`.

        Examples
        --------
        >>> x = nd.zeros(4)
        >>> x.reshape(2, -1)[1] = 7
        >>> x.tolist()
        [0.0, 0.0, 7.0, 7.0]
        """
        lens = shape[0] if len(shape) == 1 and not isinstance(shape[0], integer_types) else shape
        lens, reverse = kwargs.pop("shape", lens), kwargs.pop("reverse", False)
        if kwargs:
            raise TypeError(f"reshape takes only the keywords shape and reverse, not {', '.join(kwargs)}")
        return self._reshape(lens, bool(reverse), False)

    def flatten(self, inplace: bool = False) -> "NDArray":
        """Merges every axis after the first into one. The result is a view if `inplace`."""
        return self.reshape(0, -1) if inplace else op.flatten(self)

    def expand_dims(self, axis: int, inplace: bool = False) -> "NDArray":
        """Inserts an axis of length one. The result is a view if `inplace`.

        Examples
        --------
        >>> nd.ones((3, 32, 32)).expand_dims(0).shape
        (1, 3, 32, 32)
        """
        result = op.expand_dims(self, axis)
        return self.reshape(result.shape) if inplace else result

    def squeeze(self, axis: Any = None, inplace: bool = False) -> "NDArray":
        """Removes axes of length one. The result is a view if `inplace`.

        Examples
        --------
        >>> nd.ones((1, 10, 1)).squeeze(axis=2).shape
        (1, 10)
        """
        result = op.squeeze(self, axis=axis)
        return self.reshape(result.shape) if inplace else result

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Makes the array a variable for autograd. Its gradient is written or added to `grad`, as `grad_req` says.

        A recorded result is thereby cut off from what it came from. Under MXNet 2.0's defaults the gradient flows on.
        """
        if self._retains_grad():
            self._retain_grad(self._zeros(stype or self.stype, self._dtype_code, self.shape, self.context), grad_req)
        else:
            self._attach_grad(grad_req, stype or self.stype)

    def _retains_grad(self) -> bool:
        return self._is_result and defaults.is_2("attach_grad on a recorded result")

    def drop_grad(self) -> None:
        """Undoes `attach_grad`, also for what has been recorded already."""
        defaults.only_in_2("drop_grad")
        self._drop_grad()

    @property
    def grad(self) -> Any:
        """The gradient of a variable, or `None`."""
        grad = self._grad(False)
        if tracing.state.tracer and grad is not None:
            # This name for it ends with the trace, but the gradient does not.
            tracing.state.tracer.watch(grad)
        return grad

    def detach(self) -> Self:
        """A view through which no gradient flows."""
        return self._detach(False)

    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Computes the gradients of the variables that this array depends on. See `autograd.backward`."""
        _core.backward([(self, out_grad)], bool(retain_graph), bool(train_mode))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError(f"an array of shape {self.shape} has several elements, so it is neither true nor false")
        return self.size == 1 and bool(self.asscalar())

    def __neg__(self) -> Self:
        return op.negative(self)

    def __abs__(self) -> Self:
        return op.abs(self)

    def __repr__(self) -> str:
        return f"\n{self._readable()}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple:
        return type(self), (None,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {"handle": bytearray(self._record())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["handle"] is not None:
            self._restore(bytes(state["handle"]))


common.add_operator_methods(NDArray, symbolic=False)


class CachedOp:
    """A compiled symbol, called with an array for each of its `list_inputs`. `flags` only tuned MXNet's memory."""

    def __init__(self, sym: Any, flags: Any = ()) -> None:
        self._symbol = sym
        self._compiled = _core.Compiled(sym)

    def _register_op_hook(self, callback: Callable | None, monitor_all: bool = False) -> None:
        """Has each run call `callback(name, operator, array)` for every output, and with `monitor_all` every input."""
        show = callback and importlib.import_module("mxnet._internal.monitoring").adapt_callback(
            callback, with_operator=True
        )
        self._compiled = _core.Compiled(self._symbol, show, bool(monitor_all))

    def __call__(
        self, *args: Any, out: Any = None, default_ctx: Context | None = None, default_device: Context | None = None
    ) -> Any:
        default_ctx = default_ctx or default_device
        inputs = [array for array in args if array is not None]
        results = self._compiled(inputs, self._symbol._is_numpy or any(array._is_numpy for array in inputs[:1]))
        if default_ctx and not inputs:
            results = [result.as_in_context(default_ctx) for result in results]
        if out is None:
            return results[0] if len(results) == 1 else results
        targets = [out] if isinstance(out, NDArray) else out
        _check_lengths(out=targets, outputs=results)
        for result, target in zip(results, targets, strict=True):
            _internal._copyto(result, out=target)
        return out


def waitall() -> None:
    """Returns once all work is done. If a result has failed unseen, this raises its error.

    Examples
    --------
    >>> product = nd.ones((64, 64)) @ nd.ones((64, 64))
    >>> nd.waitall()  # A GPU may still be at work until here, so a timer stops after it.
    """
    _core.waitall()


def _shape(shape: Any) -> tuple[int, ...]:
    lens = (shape,) if isinstance(shape, integer_types) else tuple(shape)
    if not all(isinstance(length, integer_types) and 0 <= length < 2**63 for length in lens):
        raise MXNetError(f"shape is {shape}, but needs lengths that are integers from 0 to 2^63")
    return lens


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of an array or of nested lists. Without `dtype`, all but an NDArray becomes float32."""
    if isinstance(source_array, _core.Array):
        source = source_array.as_nd_ndarray()
        return source.astype(source if dtype is None else dtype, copy=False).copyto(ctx or current_context())
    tracing.watch(source_array)
    code = dtype_code(dtype)
    if exchange.is_cuda_array(source_array):
        copy, _ = exchange.from_cuda_array(source_array, copy=True)
        return copy.astype(DTYPES[code], copy=False).as_in_context(ctx or current_context())
    if DTYPES[code] is bfloat16 and getattr(source_array, "dtype", None) != bfloat16:
        return array(source_array, ctx).astype(bfloat16)
    try:
        values = common.converted(source_array, DTYPES[code])
    except (TypeError, ValueError) as error:
        raise TypeError(f"{type(source_array).__name__} cannot be read as an array: {error}") from None
    return _core.Array._from_buffer(values.reshape(-1), code, values.shape, ctx or current_context())


def _for_subscript(value: Any, dtype: str | None) -> Any:
    """A value to assign, as an array of `dtype`; or without one, indices as an array."""
    tracing.watch(value)
    values = np.asarray(value)
    if dtype is None and values.dtype.kind not in "biuf":
        raise IndexError(f"{value!r} is not an index")
    code = dtype_code({None: "bool" if values.dtype == bool else "int64", "bfloat16": "float32"}.get(dtype, dtype))
    values = values.astype(DTYPES[code], order="C", copy=False)
    return _core.Array._from_buffer(values.reshape(-1), code, values.shape, Context("cpu"))


def zeros(shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    """An array of zeros, which is float32 by default."""
    return _internal._zeros(shape=shape, ctx=ctx or current_context(), dtype=dtype, **kwargs)


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """An array to be written to. It holds zeros, which cost nothing until then."""
    return zeros(shape, ctx, dtype)


def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    """An array of ones, which is float32 by default.

    Examples
    --------
    >>> nd.ones((1, 2), dtype="int32").tolist()
    [[1, 1]]
    """
    return _internal._ones(shape=shape, ctx=ctx or current_context(), dtype=dtype, **kwargs)


def full(shape: Any, val: Any, ctx: Context | None = None, dtype: Any = mx_real_t, out: Any = None) -> Any:
    """An array filled with `val`.

    Examples
    --------
    >>> nd.full((1, 2), 0.5).tolist()
    [[0.5, 0.5]]
    """
    out = zeros(shape, ctx, dtype) if out is None else out
    out[:] = val
    return out


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = mx_real_t,
) -> Any:
    """Evenly spaced numbers from `start` up to `stop`, or from 0 up to `start`, each given `repeat` times.

    Examples
    --------
    >>> nd.arange(10, 20, step=5, repeat=2).tolist()
    [10.0, 10.0, 15.0, 15.0]
    """
    return _internal._arange(start, stop, step, repeat, bool(infer_range), ctx or current_context(), dtype)


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> Any:
    """Joins arrays along an axis. Without `always_copy`, a single array is returned as it is."""
    return arrays[0] if len(arrays) == 1 and not always_copy else op.concat(*arrays, dim=axis)


def moveaxis(tensor: NDArray, source: Any, destination: Any) -> Any:
    """Moves axes to new positions, and keeps the order of the others."""
    # An empty probe whose lengths are the axes' own numbers lets NumPy work out, and check, the order.
    return op.transpose(tensor, np.moveaxis(np.empty(range(tensor.ndim)), source, destination).shape)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Context | None = None, dtype: Any = mx_real_t
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, which is the last unless `endpoint` is off."""
    return _internal._linspace(start, stop, num, endpoint, ctx or current_context(), dtype)


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    """A matrix of `N` rows and `M` columns, square by default, with ones on the diagonal `k` above the main one."""
    return _internal._eye(N, M, k, ctx or current_context(), dtype, **kwargs)


def onehot_encode(indices: NDArray, out: NDArray) -> Any:
    """Fills each row of `out` with zeros, and a one at that row's index."""
    return _internal._onehot_encode(indices, out, out=out)
