"""Functions of parameters, each of which is a Python number or an array.

A number stays a number, so that it takes on the type and the device of whichever array it meets.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as onp

from ... import autograd
from ... import numpy as np
from ... import numpy_extension as npx
from ..._internal.tracing import untraced
from ...context import cpu
from ...numpy._dispatch import NUMBERS, operand, plain
from ...numpy.random import _draw

EULER = float(onp.euler_gamma)
LOG_ROOT_TAU = math.log(math.tau) / 2


def is_number(x: Any) -> bool:
    return isinstance(x, NUMBERS)


def number_or_array(x: Any) -> Any:
    """A Python number, or an `mx.np` array of whatever else is given."""
    return plain(x) if is_number(x) else operand(x)


def _for_numbers_too(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if not all(map(is_number, operands)):
            return function(*operands)
        # `math` lacks some of these, and raises where arrays give an infinity.
        with untraced(), autograd.pause():
            return function(*(np.array(x, "float64", cpu()) for x in operands)).item()

    return apply


def _real(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """For an operator that would round its result if it were given integers."""
    return _for_numbers_too(lambda x: function(x * 1.0))


log, log1p, exp, expm1, sqrt = map(_for_numbers_too, (np.log, np.log1p, np.exp, np.expm1, np.sqrt))
tan, arctan, sign, floor = map(_for_numbers_too, (np.tan, np.arctan, np.sign, np.floor))
power, divide, maximum = map(_for_numbers_too, (np.power, np.true_divide, np.maximum))
gammaln, digamma, erf, erfinv, sigmoid = map(_real, (npx.gammaln, npx.digamma, npx.erf, npx.erfinv, npx.sigmoid))
softplus = _real(lambda x: npx.activation(x, "softrelu"))


def both(first: Any, second: Any) -> Any:
    if is_number(first):
        return first and second
    return second and first if is_number(second) else np.logical_and(first, second)


def either(first: Any, second: Any) -> Any:
    return first or second if is_number(first) and is_number(second) else np.logical_or(first, second)


def where(condition: Any, yes: Any, no: Any) -> Any:
    if is_number(condition):
        return (yes if condition else no) + zeros_like(no if condition else yes)
    return np.where(condition, yes, no)


def clip(x: Any, low: float, high: float) -> Any:
    return min(max(x, low), high) if is_number(x) else np.clip(x, low, high)


def zeros_like(x: Any) -> Any:
    return 0.0 if is_number(x) else np.zeros_like(detach(x))


def detach(x: Any) -> Any:
    return x if is_number(x) else x.detach()


def log_beta(a: Any, b: Any) -> Any:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def xlogy(x: Any, y: Any) -> Any:
    """`x · log(y)`, which is 0 if both are. Its gradient there is finite too."""
    return x * log(where(both(x == 0, y == 0), 1.0, y))


def xlog1my(x: Any, y: Any) -> Any:
    """`xlogy(x, 1 - y)`, without rounding a small `y` away."""
    return x * log1p(-where(both(x == 0, y == 1), 0.0, y))


def weighted(weight: Any, log_prob: Any) -> Any:
    """`weight · log_prob`, to which an impossible outcome of no weight adds nothing."""
    return weight * where(both(weight == 0, log_prob == -math.inf), 0.0, log_prob)


def ratio_if(exists: Any, numerator: Any, denominator: Any, otherwise: float) -> Any:
    """A moment that only some values of the parameters have."""
    return where(exists, numerator / where(exists, denominator, 1.0), otherwise)


def sum_last(x: Any, axes: int) -> Any:
    return x.sum(tuple(range(-axes, 0))) if axes else x


def _limits(x: Any) -> Any:
    return onp.finfo(float if is_number(x) else (x * 1.0).dtype)


def above_zero(x: Any) -> Any:
    """Keeps rounding from reaching 0, where a logarithm would be infinite."""
    return maximum(x, float(_limits(x).tiny))


def inside_unit_interval(x: Any) -> Any:
    """Keeps rounding from reaching 0 or 1."""
    limits = _limits(x)
    return clip(x * 1.0, float(limits.tiny), 1 - float(limits.epsneg))


def require(condition: Any, message: str) -> Any:
    """True, or a `ValueError`. For arrays, that comes when something that was computed from the result is read."""
    if not is_number(condition):
        return npx.constraint_check(condition, message)
    if not condition:
        raise ValueError(message)
    return True


def noise(kind: str, zeros: Any) -> Any:
    """Standard samples of one of `np.random`'s location-scale families, with the shape, type and device of `zeros`."""
    return _draw(kind, {"loc": zeros, "scale": 1}, None, None, None, dtype=zeros.dtype)


def exponential_noise(zeros: Any) -> Any:
    """Standard exponential samples, none of which is 0."""
    return exp(-noise("gumbel", zeros))


def cauchy_noise(zeros: Any) -> Any:
    """Standard Cauchy samples, all of which are finite."""
    return tan(np.random.uniform(zeros - math.pi / 2, math.pi / 2, dtype=zeros.dtype))


def log_gamma_noise(shape: Any, zeros: Any) -> Any:
    """The logarithms of standard gamma samples, which for a small shape would themselves underflow."""
    shape = detach(shape) + zeros
    return log(np.random.gamma(shape + 1, 1, dtype=zeros.dtype)) - exponential_noise(zeros) / shape
