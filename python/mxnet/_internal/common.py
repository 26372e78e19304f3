"""What arrays and symbols have in common, written once for both."""

import builtins
import math
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from ..base import integer_types, numeric_types
from .registry import NAMES, operator

#: The operators that are also methods.
_METHODS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes
    broadcast_like broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expm1 fix flip floor log log10
    log1p log2 log_sigmoid log_softmax max mean min mish nanprod nansum norm one_hot ones_like pad pick prod radians
    rcbrt reciprocal relu repeat reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice
    slice_axis slice_like softmax softmin sort space_to_depth split sqrt square sum swapaxes take tan tanh tile topk
    transpose trunc zeros_like
"""


def add_operator_methods(cls: type, symbolic: bool) -> None:
    """Lets `x.sum(...)` stand for `sum(x, ...)`, and so on."""
    for name in NAMES.intersection(_METHODS.split()).difference(vars(cls)):
        setattr(cls, name, operator(name, symbolic))
    cls.split_v2 = split_v2  # type: ignore[attr-defined]


def converted(source: Any, dtype: Any) -> np.ndarray:
    """Values as a row-major NumPy array. Integers wrap round into `dtype`, which NumPy 2 allows only from an array."""
    try:
        return np.asarray(source, dtype, order="C")
    except OverflowError:
        return np.asarray(source, np.int64, order="C").astype(dtype)


def call_on(data: Any, name: str) -> Any:
    """The function of an operator for arrays or for symbols, whichever `data` is."""
    return operator(name, isinstance(data, _core.Symbol))


def split_v2(ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False, **kwargs: Any) -> Any:
    """Cuts an axis into a number of equal parts, or at a tuple of positions."""
    split = call_on(ary, "_split_v2")
    if isinstance(indices_or_sections, tuple | list):
        return split(ary, (0, *indices_or_sections), axis, squeeze_axis, **kwargs)
    if not isinstance(indices_or_sections, integer_types) or indices_or_sections < 1:
        raise ValueError(f"indices_or_sections is {indices_or_sections!r}, but needs to be a count or a tuple")
    if isinstance(ary, _core.Array) and -ary.ndim <= axis < ary.ndim and ary.shape[axis] % indices_or_sections:
        raise ValueError(f"axis {axis} of shape {ary.shape} cannot be cut into {indices_or_sections} equal parts")
    return split(ary, (), axis, squeeze_axis, indices_or_sections, **kwargs)


def histogram(a: Any, bins: Any = 10, range: tuple[float, float] | None = None, **kwargs: Any) -> Any:
    """The count of elements in each bin, and the edges. `bins` is the edges, or a number of equal bins over `range`.

    For an array, the range is that of its elements by default.
    """
    if not isinstance(bins, integer_types):
        return call_on(a, "_histogram")(a, bins, **kwargs)
    if range is None and isinstance(a, _core.Symbol):
        raise ValueError("the histogram of a symbol needs a range, or the edges of its bins")
    if range is None:
        low, high = (a.min().asscalar().item(), a.max().asscalar().item()) if a.size else (0, 1)
        counts, edges = histogram(a, bins, (low, high) if low < high else (low - 0.5, high + 0.5), **kwargs)
        # Only here does MXNet give the counts as floats.
        return counts.astype("float32"), edges
    return call_on(a, "_histogram")(a, bin_cnt=bins, range=range, **kwargs)


def _binary(name: str, doc: str, on_numbers: Callable, same: str, broadcast: str, mirror: str | None = None) -> Any:
    """A function of two operands, each an array, a symbol or a number.

    Arrays broadcast, and as in MXNet, symbols do not. `mirror` is the operator for a number on the left.
    """
    with_number = f"{same}_scalar" if same.islower() else f"{same}Scalar"

    def function(lhs: Any, rhs: Any) -> Any:
        left_is_number, right_is_number = isinstance(lhs, numeric_types), isinstance(rhs, numeric_types)
        if left_is_number and right_is_number:
            return on_numbers(lhs, rhs)
        symbolic = isinstance(rhs if left_is_number else lhs, _core.Symbol)
        if left_is_number:
            return operator(mirror or with_number, symbolic)(rhs, scalar=lhs)
        if right_is_number:
            return operator(with_number, symbolic)(lhs, scalar=rhs)
        return operator(same if symbolic else f"broadcast_{broadcast}", symbolic)(lhs, rhs)

    function.__name__ = function.__qualname__ = name
    example = f">>> nd.{name}(nd.array([1, 2, 4]), 2).tolist()\n{[float(on_numbers(x, 2)) for x in (1, 2, 4)]}"
    function.__doc__ = f"{doc}, element by element. Either operand may be a number.\n\nExamples\n--------\n{example}"
    return function


def _test(name: str, doc: str, holds: Callable, mirror: str | None = None) -> Any:
    mirror = mirror and f"_{mirror}_scalar"
    return _binary(name, f"1 where {doc}", lambda a, b: int(bool(holds(a, b))), f"_{name}", name, mirror)


add = _binary("add", "The sum", python.add, "_Plus", "add")
subtract = _binary("subtract", "The difference", python.sub, "_Minus", "sub", "_RMinusScalar")
multiply = _binary("multiply", "The product", python.mul, "_Mul", "mul")
divide = true_divide = _binary("divide", "The quotient", python.truediv, "_Div", "div", "_RDivScalar")
modulo = _binary("modulo", "The remainder", python.mod, "_Mod", "mod", "_RModScalar")
_power = _binary("power", "The power", python.pow, "_Power", "power", "_rpower_scalar")
maximum = _binary("maximum", "The larger", builtins.max, "_Maximum", "maximum")
minimum = _binary("minimum", "The smaller", builtins.min, "_Minimum", "minimum")
_hypot = _binary("hypot", "The root of the sum of the squares", math.hypot, "_Hypot", "hypot")
equal = _test("equal", "they are equal", python.eq)
not_equal = _test("not_equal", "they differ", python.ne)
greater = _test("greater", "the first is greater", python.gt, "lesser")
greater_equal = _test("greater_equal", "the first is greater or equal", python.ge, "lesser_equal")
lesser = _test("lesser", "the first is less", python.lt, "greater")
lesser_equal = _test("lesser_equal", "the first is less or equal", python.le, "greater_equal")
logical_and = _test("logical_and", "neither is zero", lambda a, b: a and b)
logical_or = _test("logical_or", "either is not zero", lambda a, b: a or b)
logical_xor = _test("logical_xor", "exactly one is zero", lambda a, b: bool(a) != bool(b))


def matmul(lhs: Any, rhs: Any) -> Any:
    """`lhs @ rhs`, by NumPy's rules: the last two axes are matrices, and the others broadcast."""
    symbolic = isinstance(lhs, _core.Symbol)
    if not isinstance(rhs, _core.Symbol if symbolic else _core.Array):
        raise TypeError(f"@ needs two NDArrays or two symbols, not {type(lhs).__name__} and {type(rhs).__name__}")
    # `dot` is the same up to two axes, and has kernels for sparse matrices.
    is_dot = not symbolic and {lhs.stype, rhs.stype} != {"default"} and max(lhs.ndim, rhs.ndim) == 2
    return operator("dot" if is_dot else "_npi_matmul", symbolic)(lhs, rhs)


def power(base: Any, exp: Any) -> Any:
    """`base` to the power `exp`, element by element. Either operand may be a number.

    Examples
    --------
    >>> nd.power(2, nd.array([3, -1])).tolist()
    [8.0, 0.5]
    """
    return _power(base, exp)


def hypot(left: Any, right: Any) -> Any:
    """The root of the sum of the squares, element by element. Either operand may be a number."""
    return _hypot(left, right)
