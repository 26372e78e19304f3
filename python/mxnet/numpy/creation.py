"""Functions that make arrays. Without a `dtype` they make float32, and `device=` may stand for `ctx=`."""

from typing import Any

import numpy as onp

from .. import _core, ndarray
from .._internal import defaults, tracing
from .._internal.common import converted
from ..context import Context, current_context
from ..ndarray import exchange
from ..util import is_np_default_dtype
from ._dispatch import (
    INTEGERS,
    NUMBERS,
    VALUES,
    call,
    constant,
    create,
    float_unless,
    only,
    operand,
    plain,
    store,
    takes_device,
)

Place = Context | None


def _shape(shape: Any) -> tuple:
    return (shape,) if isinstance(shape, INTEGERS) else tuple(shape)


def _type_taken_from(source: Any) -> Any:
    """The type that a copy of one of NumPy's arrays or scalars has, or `None` for the default one."""
    if source.dtype == onp.float32 and not is_np_default_dtype():
        return source.dtype
    if isinstance(source, onp.generic):
        return source.dtype if defaults.is_2("the type of np.array of a NumPy scalar") else None
    if is_np_default_dtype() or not defaults.is_2("the type of np.array of a NumPy array"):
        return source.dtype
    return None


def _type_of_number(number: Any, function: str) -> Any:
    """The type of an array of one number, or `None` for the default one. In MXNet 2.0 an integer stays one."""
    if isinstance(number, float) or not defaults.is_2(f"the type of np.{function} of an integer"):
        return None
    return onp.asarray(number).dtype


@takes_device
def array(object: Any, dtype: Any = None, ctx: Place = None) -> Any:
    """A copy of an array or of nested lists. An array keeps its type, and all else becomes float32 by default.

    Under MXNet 2.0's defaults, NumPy's arrays become float32 too.
    """
    if isinstance(object, VALUES):
        source = operand(object)
        copy = call("_np_copy", source) if dtype is None else source.astype(dtype)
        return copy.as_in_ctx(ctx or current_context())
    if exchange.is_cuda_array(object):
        copy = exchange.from_cuda_array(object, copy=True)[0].as_np_ndarray()
        return asarray(copy, dtype, ctx or current_context())
    if dtype is None and isinstance(object, onp.ndarray | onp.generic):
        dtype = _type_taken_from(object)
    tracing.watch(object)
    return constant(converted(object, float_unless(dtype)), ctx=ctx)


def asarray(obj: Any, dtype: Any = None, device: Place = None, copy: bool | None = None) -> Any:
    """`array`, except that an array which already fits is not copied without `copy`. `copy=False` forbids a copy.

    Another library's array on a CUDA card stays there unless `device` is given, and shares its memory if it can.
    """
    if exchange.is_cuda_array(obj):
        imported, is_shared = exchange.from_cuda_array(obj, bool(copy))
        if copy is False and not is_shared:
            raise ValueError("copy is False, but only an array that is writable and row-major needs no copy")
        return asarray(imported.as_np_ndarray(), dtype, device, False if copy is False else None)
    if dtype is None and isinstance(obj, NUMBERS):
        dtype = _type_of_number(obj, "asarray")
    if copy or not isinstance(obj, _core.Array):
        fitted = array(obj, dtype, device)
    else:
        fitted = operand(obj) if dtype is None else operand(obj).astype(dtype, copy=False)
        fitted = fitted.as_in_ctx(device) if device else fitted
    if copy is False and isinstance(fitted, _core.Array) and fitted is not obj:
        raise ValueError("copy is False, but only an array of this dtype on this device needs no copy")
    return fitted


def from_dlpack(x: Any) -> Any:
    """An array that shares the memory of another library's, or of a DLPack capsule."""
    return ndarray.from_dlpack(x).as_np_ndarray()


def genfromtxt(*args: Any, ctx: Place = None, device: Place = None, **kwargs: Any) -> Any:
    """Reads a table from text, with the arguments of NumPy's function."""
    return array(onp.genfromtxt(*args, **kwargs), ctx=ctx or device)


@takes_device
def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Any:
    """An array of zeros."""
    only("order", order, "C")
    return create("_npi_zeros", shape=_shape(shape), dtype=float_unless(dtype), ctx=ctx)


empty = zeros


@takes_device
def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Any:
    """An array of ones."""
    only("order", order, "C")
    return create("_npi_ones", shape=_shape(shape), dtype=float_unless(dtype), ctx=ctx)


@takes_device
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None) -> Any:
    """An array filled with a number, or with another array that broadcasts."""
    only("order", order, "C")
    if not isinstance(fill_value, NUMBERS):
        filled = create("_npi_broadcast_to", fill_value, shape=_shape(shape), ctx=ctx)
        return store(filled if dtype is None else filled.astype(dtype), out)
    if dtype is None:
        dtype = bool if isinstance(fill_value, bool | onp.bool_) else float_unless(_type_of_number(fill_value, "full"))
    return store(create("_npi_full", shape=_shape(shape), value=plain(fill_value), dtype=dtype, ctx=ctx), out)


@takes_device
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None) -> Any:
    """One number, with the shape of `a` and by default its type."""
    only("order", order, "C", "K")
    return store(create("_npi_full_like", a, fill_value=plain(fill_value), dtype=dtype, ctx=ctx), out)


@takes_device
def zeros_like(a: Any, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None) -> Any:
    """Zeros, with the shape of `a` and by default its type."""
    return full_like(a, 0, dtype, order, ctx, out)


@takes_device
def ones_like(a: Any, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None) -> Any:
    """Ones, with the shape of `a` and by default its type."""
    return full_like(a, 1, dtype, order, ctx, out)


@takes_device
def empty_like(
    prototype: Any, dtype: Any = None, order: str = "C", subok: bool = False, shape: Any = None, ctx: Place = None
) -> Any:
    """An array to be written to, with the shape of another and by default its type. It holds zeros."""
    only("shape", shape, None)
    return zeros_like(prototype, dtype, order, ctx)


@takes_device
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Place = None) -> Any:
    """Evenly spaced numbers from `start` up to `stop`, or from 0 up to `start`."""
    if isinstance(step, NUMBERS) and step == 0:
        raise ZeroDivisionError("the step of a range cannot be 0")
    step = 1 if step is None else step
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (plain(x if isinstance(x, NUMBERS) else x.item()) for x in given)
    if dtype is None and is_np_default_dtype() and all(isinstance(x, int) for x in (start, stop, step)):
        dtype = onp.int64 if defaults.is_2("the type of np.arange") else None
    return create("_npi_arange", start=start, stop=stop, step=step, dtype=float_unless(dtype), ctx=ctx)


def _spaced(op: str, start: Any, stop: Any, axis: int, dtype: Any, **attrs: Any) -> Any:
    if axis != 0 or any(getattr(end, "shape", ()) for end in (start, stop)):
        raise NotImplementedError("mx.np spaces only between two numbers, along axis 0")
    return create(op, start=float(start), stop=float(stop), dtype=float_unless(dtype), **attrs)


@takes_device
def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    ctx: Place = None,
) -> Any:
    """`num` evenly spaced numbers, and with `retstep` their spacing too."""
    numbers = _spaced("_npi_linspace", start, stop, axis, dtype, num=num, endpoint=bool(endpoint), ctx=ctx)
    steps = num - bool(endpoint)
    return (numbers, (stop - start) / steps if steps > 0 else onp.nan) if retstep else numbers


@takes_device
def logspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: Place = None,
) -> Any:
    """`num` powers of `base` whose exponents are evenly spaced."""
    return _spaced("_npi_logspace", start, stop, axis, dtype, num=num, endpoint=bool(endpoint), base=base, ctx=ctx)


@takes_device
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Place = None) -> Any:
    """A matrix of `N` rows and `M` columns, with ones on diagonal `k`."""
    return create("_npi_eye", N=N, M=N if M is None else M, k=k, dtype=float_unless(dtype), ctx=ctx)


@takes_device
def identity(n: int, dtype: Any = None, ctx: Place = None) -> Any:
    """A square matrix with ones on the main diagonal."""
    return eye(n, dtype=dtype, ctx=ctx)


@takes_device
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Place = None) -> Any:
    """A matrix with ones on and below diagonal `k`."""
    return call("_npi_tril", ones((N, N if M is None else M), dtype, ctx=ctx), k=k)


@takes_device
def indices(dimensions: Any, dtype: Any = None, ctx: Place = None) -> Any:
    """The coordinates of every point of a grid, along a new first axis. They are int32, or in MXNet 2.0 int64."""
    if dtype is None:
        dtype = onp.int64 if defaults.is_2() else onp.int32
    return create("_npi_indices", dimensions=tuple(dimensions), dtype=dtype, ctx=ctx)


def _window(name: str) -> Any:
    @takes_device
    def window(M: int, dtype: Any = None, ctx: Place = None) -> Any:
        return create(f"_npi_{name}", M=M, dtype=float_unless(dtype), ctx=ctx)

    window.__name__ = window.__qualname__ = name
    window.__doc__ = f"The {name.title()} window of `M` points."
    return window


blackman, hamming, hanning = map(_window, ["blackman", "hamming", "hanning"])
