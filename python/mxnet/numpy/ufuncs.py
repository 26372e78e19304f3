"""NumPy's universal functions, and the others that work element by element."""

from collections.abc import Callable
from typing import Any

import numpy as onp

from .. import _core
from .._internal import defaults
from .._internal.registry import NAMES, operator
from ._dispatch import INTEGERS, NUMBERS, call, from_numpy, has_integers, is_symbolic, operand, plain, widens_fractions

_OPTIONS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
_CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")

#: The functions whose operators have other names.
_RENAMED = {
    "abs": "absolute",
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "bitwise_invert": "bitwise_not",
    "deg2rad": "radians",
    "divide": "true_divide",
    "fabs": "absolute",
    "invert": "bitwise_not",
    "left_shift": "bitwise_left_shift",
    "pow": "power",
    "rad2deg": "degrees",
    "remainder": "mod",
    "right_shift": "bitwise_right_shift",
}
#: What a comparison becomes when its operands change sides.
_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}
#: In MXNet 2.0, every other operator gives float64 for an array of integers and a float.
_NEVER_WIDENED = ("_npi_true_divide_scalar", "_npi_rtrue_divide_scalar")


class UnsupportedOption(NotImplementedError, TypeError):
    """A keyword of NumPy's that has no effect here. MXNet's functions raise either class for it."""


def check_options(name: str, options: dict[str, Any]) -> None:
    """Refuses the keywords of NumPy's universal functions, unless they have their default values."""
    for key, value in options.items():
        if key not in _OPTIONS or (key == "casting" and value not in _CASTINGS):
            raise TypeError(f"{name} does not understand {key}={value!r}")
        if key == "dtype":
            onp.dtype(value)
        if value is not _OPTIONS[key] and not (isinstance(value, str) and value == _OPTIONS[key]):
            raise UnsupportedOption(f"mx.np.{name} supports only {key}={_OPTIONS[key]!r}. Use astype or np.where")


def _named(function: Callable, name: str, op: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = operator(op).summary.strip()
    return function


def _of_one(name: str) -> Any:
    stem = _RENAMED.get(name, name)
    op = f"_npi_{stem}"

    def function(x: Any, out: Any = None, **kwargs: Any) -> Any:
        check_options(name, kwargs)
        if out is None:
            return getattr(onp, stem)(x) if isinstance(x, NUMBERS) else call(op, x)
        if name.startswith("is") and out.dtype != bool:
            raise TypeError(f"{name} gives truth values, but out has the dtype {out.dtype}")
        return call(op, x, out=out)

    return _named(function, name, op)


def _is_weak(x: Any) -> bool:
    """Whether this is a number that takes the type of an array. A truth value has its own, and so has a `uint64`."""
    if isinstance(x, INTEGERS):
        return not isinstance(x, bool) and not 2**63 <= int(x) < 2**64
    return isinstance(x, float | onp.floating)


def _with_number(op: str, x: Any, number: Any, out: Any) -> Any:
    number = plain(number)
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        number = float(number)
    if isinstance(number, float) and defaults.is_2() and has_integers(x) and op not in _NEVER_WIDENED:
        x = x.astype(onp.float64)
    return call(op, x, scalar=number, is_int=isinstance(number, int), out=out)


def _of_two(name: str) -> Any:
    stem = _RENAMED.get(name, name)
    op = f"_npi_{stem}"
    is_quotient = stem == "true_divide"
    number_second = f"_npi_{stem}_scalar"
    number_first = f"_npi_r{stem}_scalar"
    if number_first not in NAMES:
        number_first = f"_npi_{_MIRRORED.get(stem, stem)}_scalar"

    def function(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs:
            check_options(name, kwargs)
        if isinstance(x2, NUMBERS) and isinstance(x1, NUMBERS) and out is None:
            return getattr(onp, stem.replace("bitwise_left", "left").replace("bitwise_right", "right"))(x1, x2)
        if is_quotient and widens_fractions(x1, x2):
            x1, x2 = (x.astype(onp.float64) if has_integers(x) else x for x in (x1, x2))
        if _is_weak(x2):
            return _with_number(number_second, x1, x2, out)
        return _with_number(number_first, x2, x1, out) if _is_weak(x1) else call(op, x1, x2, out=out)

    return _named(function, name, op)


_OF_ONE = """
    abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh bitwise_invert
    bitwise_not cbrt ceil cos cosh deg2rad degrees exp expm1 fabs fix floor invert isfinite isinf isnan isneginf
    isposinf log log10 log1p log2 logical_not negative rad2deg radians reciprocal rint sign sin sinh sqrt square tan
    tanh trunc
"""
_OF_TWO = """
    add arctan2 atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal
    floor_divide fmax fmin fmod gcd greater greater_equal hypot lcm ldexp left_shift less less_equal logaddexp
    logical_and logical_or logical_xor maximum minimum mod multiply not_equal pow power remainder right_shift subtract
    true_divide
"""

#: The universal functions by name.
UFUNCS: dict[str, Any] = {name: _of_one(name) for name in _OF_ONE.split()}
UFUNCS |= {name: _of_two(name) for name in _OF_TWO.split()}
globals().update(UFUNCS)


def positive(x: Any, out: Any = None, **kwargs: Any) -> Any:
    """A copy."""
    check_options("positive", kwargs)
    return call("_np_copy", x, out=out)


def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    """Limits each element to a range. Either limit may be an array, or `None`."""
    if a_min is None and a_max is None:
        raise ValueError("clip needs a lower or an upper limit")
    if all(isinstance(limit, NUMBERS) for limit in (a_min, a_max)) and not isinstance(a, NUMBERS):
        return call("_npi_clip", a, a_min=plain(a_min), a_max=plain(a_max), out=out)
    if a_min is None:
        return UFUNCS["minimum"](a, a_max, out)
    if a_max is None:
        return UFUNCS["maximum"](a, a_min, out)
    if not isinstance(out, _core.Array):
        # A graph gets only operators that MXNet has.
        return UFUNCS["minimum"](UFUNCS["maximum"](a, a_min), a_max, out)
    operands = [from_numpy(onp.asarray(x), out.ctx) if isinstance(x, NUMBERS) else x for x in (a, a_min, a_max)]
    return call("_npi_clip_between", *operands, out=out)


def around(x: Any, decimals: int = 0, out: Any = None) -> Any:
    """Rounds to a number of digits after the point. Halves go to the even neighbour."""
    return onp.around(x, decimals) if isinstance(x, NUMBERS) else call("_npi_around", x, decimals=decimals, out=out)


round = round_ = around


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """The value at each `x` of the straight lines between the points `(xp, fp)`."""
    attrs = {"left": plain(left), "right": plain(right), "period": plain(period)}
    if isinstance(x, NUMBERS):
        return call("_npi_interp", xp, fp, x_scalar=plain(x), x_is_scalar=True, **attrs)
    return call("_npi_interp", xp, fp, x, **attrs)


def nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """Replaces NaN and the infinities with finite numbers. Without `copy`, an array is changed in place."""
    out = x if not copy and isinstance(x, _core.Array) else None
    return call("_npi_nan_to_num", x, nan=plain(nan), posinf=plain(posinf), neginf=plain(neginf), out=out)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Takes `x` where the condition holds and `y` elsewhere. With neither, it is `nonzero`."""
    if x is None and y is None:
        return operand(condition).nonzero()
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither")
    if isinstance(condition, NUMBERS) and not is_symbolic((x, y)):
        return x if condition else y
    if _is_weak(x) and _is_weak(y):
        return call("_npi_where_scalar2", condition, x=float(x), y=float(y))
    if _is_weak(x):
        return call("_npi_where_lscalar", condition, y, scalar=plain(x))
    return (
        call("_npi_where_rscalar", condition, x, scalar=plain(y))
        if _is_weak(y)
        else call("_npi_where", condition, x, y)
    )


__all__ = ["around", "clip", "interp", "nan_to_num", "positive", "round", "round_", "where"]
__all__ += UFUNCS
