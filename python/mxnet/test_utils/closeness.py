"""Comparisons of arrays, with tolerances that suit their dtypes."""

import json
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_EXACT = (np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)


def _by_dtype(half: float, single: float, double: float, exact: Sequence[Any] = _EXACT) -> dict[Any, float]:
    floats = {np.float16: half, np.float32: single, np.float64: double}
    return {np.dtype(dtype): value for dtype, value in (dict.fromkeys(exact, 0) | floats).items()}


def default_rtols() -> dict[Any, float]:
    """The relative tolerance of each dtype."""
    return _by_dtype(1e-2, 1e-4, 1e-5)


def default_atols() -> dict[Any, float]:
    """The absolute tolerance of each dtype."""
    return _by_dtype(1e-1, 1e-3, 1e-20)


def default_numeric_eps() -> dict[Any, float]:
    """The step of a finite difference in each dtype. Powers of two are added without rounding."""
    return _by_dtype(2**-6, 2**-9, 2**-14, exact=())


def _plain(value: Any) -> Any:
    return value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)


def effective_dtype(dat: Any) -> Any:
    """The dtype whose precision the array was computed in."""
    return np.dtype(dat.dtype if hasattr(dat, "dtype") else _plain(dat).dtype)


def get_tolerance(dat: Any, tol: Any, default_tol: dict) -> Any:
    """`tol` if it is a number. Otherwise the entry for the array's dtype, in `tol` or else in `default_tol`."""
    return tol if isinstance(tol, numbers.Number) else (default_tol | (tol or {}))[effective_dtype(dat)]


def get_tols(x: Any, y: Any, rtol: Any, atol: Any) -> tuple[float, float]:
    """The relative and absolute tolerances of the less precise of two arrays."""
    relative = max(get_tolerance(side, rtol, default_rtols()) for side in (x, y))
    return relative, max(get_tolerance(side, atol, default_atols()) for side in (x, y))


def get_atol(atol: float | None = None, dtype: Any = np.float64) -> float:
    """`atol`, or the default for a dtype."""
    return atol if atol is not None else default_atols()[np.dtype(dtype)]


def get_rtol(rtol: float | None = None, dtype: Any = np.float64) -> float:
    """`rtol`, or the default for a dtype."""
    return rtol if rtol is not None else default_rtols()[np.dtype(dtype)]


def get_etol(etol: float | None = None) -> float:
    """The share of elements that may differ, which is none by default."""
    return etol or 0


def same(a: Any, b: Any) -> bool:
    """Whether two arrays have the same shape and elements."""
    return np.array_equal(_plain(a), _plain(b))


def same_array(array1: Any, array2: Any) -> bool:
    """Whether two arrays share their memory, as a write to the first shows."""
    before = array1.copy()
    array1[:] = before + 1
    follows = same(array1, array2)
    array1[:] = before
    return follows and same(array1, array2)


def same_symbol_structure(sym1: Any, sym2: Any) -> bool:
    """Whether two graphs have the same operators in the same order, as far as the shorter goes."""
    graphs = [json.loads(symbol.tojson())["nodes"] for symbol in (sym1, sym2)]
    return all(one["op"] == other["op"] for one, other in zip(*graphs, strict=False))


def checkShapes(a: Any, b: Any) -> None:
    """Asserts that two arrays have the same shape."""
    assert a.shape == b.shape, f"the shapes differ: {a.shape} and {b.shape}"


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False, use_broadcast: bool = True
) -> bool:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere."""
    if not use_broadcast:
        checkShapes(a, b)
    return np.allclose(_plain(a), _plain(b), get_rtol(rtol), get_atol(atol), equal_nan)


def locationError(a: Any, b: Any, index: tuple, names: Sequence[str], maxError: bool = False) -> str:
    """A line that shows what two arrays hold at one position."""
    return f"{'worst ' if maxError else ''}at {index}: {names[0]}={a[index]}, {names[1]}={b[index]}"


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """`assert_almost_equal`, but a share `etol` of the elements may differ."""
    rtol, atol = get_tols(a, b, rtol, atol)
    a, b = _plain(a), _plain(b)
    # One pass, where `isclose` takes ten.
    if np.array_equal(a, b):
        return
    wrong = np.asarray(~np.isclose(a, b, rtol, atol, equal_nan))
    a, b = np.broadcast_arrays(a, b)
    count = np.count_nonzero(wrong)
    if count <= get_etol(etol) * wrong.size:
        return
    with np.errstate(all="ignore"):
        excess = np.abs(a[wrong].astype(float) - b[wrong]) / (atol + rtol * np.abs(b[wrong].astype(float)))
    worst = np.argwhere(wrong)[np.argsort(excess)[::-1][: mismatches[0]]]
    lines = [locationError(a, b, tuple(at.tolist()), names, rank == 0) for rank, at in enumerate(worst)]
    raise AssertionError("\n".join([f"{count} of {wrong.size} elements differ, with {rtol=} and {atol=}", *lines]))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Asserts that `|a - b| <= atol + rtol * |b|` everywhere, and shows the `mismatches[0]` worst elements if not."""
    if not use_broadcast:
        checkShapes(a, b)
    assert_almost_equal_with_err(a, b, rtol, atol, 0, names, equal_nan, mismatches)


def assert_allclose(a: Any, b: Any, rtol: float = 1e-07, atol: float = 0, equal_nan: bool = True) -> None:
    """`assert_almost_equal`, with the defaults of NumPy's `assert_allclose`."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: Sequence[str] = ("a", "b")
) -> None:
    """`assert_almost_equal`, over the positions where neither array has a NaN."""
    a, b = _plain(a), _plain(b)
    defined = ~(np.isnan(a) | np.isnan(b))
    assert_almost_equal(a[defined], b[defined], rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Any = None, atol: Any = None) -> None:
    """`assert_almost_equal`, over nested tuples. `None` matches anything."""
    if isinstance(t1, tuple) and t2 is not None:
        for pair in zip(t1, t2, strict=False):
            compare_ndarray_tuple(*pair, rtol=rtol, atol=atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def assert_exception(f: Callable, exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Asserts that a call raises."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f} did not raise {exception_type}")


def np_reduce(dat: Any, axis: Any, keepdims: bool, numpy_reduce_func: Callable) -> Any:
    """Reduces a NumPy array along several axes, with a function that takes one at a time."""
    axes = range(dat.ndim) if axis is None else sorted(np.atleast_1d(axis).astype(int) % dat.ndim)
    result = dat
    for one in reversed(axes):
        result = numpy_reduce_func(result, axis=int(one))
    return result.reshape([1 if at in axes else size for at, size in enumerate(dat.shape)]) if keepdims else result


def collapse_sum_like(a: Any, shape: Sequence[int]) -> Any:
    """Sums a NumPy array over the axes along which `shape` was broadcast."""
    if 0 in (a.size, *shape):
        return np.zeros(shape, a.dtype)
    padded = (None,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(tuple(at for at, size in enumerate(padded) if size != a.shape[at])).reshape(shape)


def assign_each(the_input: Any, function: Callable | None) -> Any:
    """A function of each element of a NumPy array, or a copy if there is no function."""
    return np.vectorize(function, otypes=[float])(the_input) if function else np.array(the_input)


def assign_each2(input1: Any, input2: Any, function: Callable | None) -> Any:
    """A function of each pair of elements of two NumPy arrays, or a copy of the first if there is no function."""
    return np.vectorize(function, otypes=[float])(input1, input2) if function else np.array(input1)
