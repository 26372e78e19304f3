"""Reductions, sorting and counting."""

from typing import Any, NamedTuple

import numpy as onp

from . import ufuncs
from ._dispatch import INTEGERS, NUMBERS, call, call_for_list, only, operand, plain, store, widens_fractions


def _fold(op: str, a: Any, axis: Any, out: Any, keepdims: Any, **optional: Any) -> Any:
    attrs = {name: plain(value) for name, value in optional.items() if value is not None}
    return call(op, a, axis=axis, keepdims=bool(keepdims), out=out, **attrs)


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    """The sum along the given axes, or of all the elements. `where` says which of them count."""
    a = a if where is None else ufuncs.where(where, a, False)
    return _fold("_np_sum", a, axis, out, keepdims, dtype=dtype, initial=initial)


def prod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    """The product along the given axes, or of all the elements."""
    return _fold("_np_prod", a, axis, out, keepdims, dtype=dtype, initial=initial)


def max(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
    """The largest element along the given axes, or of all."""
    return _fold("_np_max", a, axis, out, keepdims, initial=initial)


def min(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
    """The smallest element along the given axes, or of all."""
    return _fold("_np_min", a, axis, out, keepdims, initial=initial)


def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether no element along the axes is zero."""
    return _fold("_np_all", a, axis, out, keepdims)


def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether some element along the axes is not zero."""
    return _fold("_np_any", a, axis, out, keepdims)


amax, amin, product, alltrue, sometrue = max, min, prod, all, any


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The number of elements along the axes that are not zero."""
    return sum(operand(a) != 0, axis, keepdims=keepdims)


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """The average along the given axes, or of all the elements."""
    if dtype is None and widens_fractions(a):
        dtype = onp.float64
    return _fold("_npi_mean", a, axis, out, keepdims, dtype=dtype)


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Any:
    """The variance along the axes. The divisor is the number of elements less `ddof`, or less `correction`."""
    return _fold("_npi_var", a, axis, out, keepdims, dtype=dtype, ddof=ddof or correction)


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Any:
    """The root of `var`."""
    return _fold("_npi_std", a, axis, out, keepdims, dtype=dtype, ddof=ddof or correction)


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, out: Any = None) -> Any:
    """The weighted average along the axes, and if `returned` the sum of the weights too."""
    inputs = [a] if weights is None else [a, weights]
    results = call("_npi_average", *inputs, axis=axis, returned=returned, weighted=weights is not None)
    return (store(results[0], out), results[1]) if returned else store(results, out)


def argmax(a: Any, axis: int | None = None, out: Any = None, keepdims: bool = False) -> Any:
    """The first position of the largest element along an axis, or in row-major order."""
    return _fold("_npi_argmax", a, axis, out, keepdims)


def argmin(a: Any, axis: int | None = None, out: Any = None, keepdims: bool = False) -> Any:
    """The first position of the smallest element along an axis, or in row-major order."""
    return _fold("_npi_argmin", a, axis, out, keepdims)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Running sums along an axis, or in row-major order."""
    return call("_np_cumsum", a, axis=axis, dtype=dtype, out=out)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """The differences between neighbours along an axis, taken `n` times."""
    only("prepend", prepend, None)
    only("append", append, None)
    return call("_npi_diff", a, n=n, axis=axis)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """The differences between neighbours in row-major order, with other values after and before them."""
    inputs = [ary]
    attrs: dict[str, Any] = {}
    for side, value in {"begin": to_begin, "end": to_end}.items():
        is_array = value is not None and not isinstance(value, NUMBERS)
        inputs += [value] if is_array else []
        attrs |= {f"to_{side}_arr_given": is_array, f"to_{side}_scalar": None if is_array else plain(value)}
    return call("_npi_ediff1d", *inputs, **attrs)


def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = None,
    interpolation: str = "linear",
    keepdims: bool = False,
    *,
    method: str | None = None,
) -> Any:
    """The values below which `q` percent of the elements along the axes lie. `method` is `interpolation`."""
    inputs, number = ([a], float(q)) if isinstance(q, NUMBERS) else ([a, _exact(q)], None)
    attrs = {"axis": axis, "interpolation": method or interpolation, "keepdims": keepdims, "q_scalar": number}
    return call("_npi_percentile", *inputs, out=out, **attrs)


def _exact(q: Any) -> Any:
    return onp.asarray(q, onp.float64) if isinstance(q, list | tuple) else q


def quantile(a: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
    """`percentile`, with `q` from 0 to 1."""
    return percentile(a, _exact(q) * 100, *args, **kwargs)


def median(a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = None, keepdims: bool = False) -> Any:
    """The middle value along the axes."""
    return percentile(a, 50, axis, out, keepdims=keepdims)


def _ascends(kind: Any, order: Any, descending: bool) -> bool:
    """MXNet 2.0 has `descending` and `stable` in the places of `kind` and `order`."""
    if isinstance(kind, bool | onp.bool_):
        return not kind
    only("order", order, None)
    return not descending


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Any:
    """A sorted copy. Every `kind` of sort is stable."""
    return call("sort", a, axis=axis, is_ascend=_ascends(kind, order, descending))


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Any:
    """The positions that sort an axis. Every `kind` of sort is stable."""
    return call("argsort", a, axis=axis, is_ascend=_ascends(kind, order, descending), dtype="int64")


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct elements or slices in order; and if asked, their first positions, the inverse, and their counts."""
    extras = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    results = call_for_list("_npi_unique", ar, axis=axis, **extras)
    return tuple(results) if len(results) > 1 else results[0]


class UniqueAll(NamedTuple):
    """The distinct elements, their first positions, the position among them of each element, and their counts."""

    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueInverse(NamedTuple):
    """The distinct elements, and the position among them of each element."""

    values: Any
    inverse_indices: Any


def unique_all(x: Any) -> UniqueAll:
    """`unique`, with all that it can tell."""
    return UniqueAll(*unique(x, True, True, True))


def unique_inverse(x: Any) -> UniqueInverse:
    """`unique`, with the inverse."""
    return UniqueInverse(*unique(x, return_inverse=True))


def unique_values(x: Any) -> Any:
    """The distinct elements, in order."""
    return unique(x)


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """How often each integer from 0 occurs, or the sum of the weights where it does."""
    inputs = [x] if weights is None else [x, weights]
    return call("_npi_bincount", *inputs, minlength=minlength, has_weights=weights is not None)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, normed: Any = None, weights: Any = None, density: Any = None
) -> tuple:
    """The counts in a number of equal bins, or between given edges; and the edges."""
    only("normed", normed, None, False)
    only("weights", weights, None)
    if isinstance(bins, INTEGERS):
        ends = range if range is not None else (min(a), max(a)) if operand(a).size else (0, 1)
        counts, edges = call("_histogram", a, bin_cnt=bins, range=tuple(map(float, ends)))
    else:
        counts, edges = call("_histogram", a, bins)
    return (counts / (sum(counts) * diff(edges)) if density else counts), edges
