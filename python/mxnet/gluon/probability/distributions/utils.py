"""Helpers for those who write distributions of their own."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from .... import numpy_extension as npx
from .. import _math

__all__ = [
    "cached_property", "constraint_check", "digamma", "erf", "erfinv", "gammaln", "logit2prob", "prob2logit",
    "sample_n_shape_converter",
]  # fmt: skip


def constraint_check() -> Callable[[Any, str], Any]:
    """The function of a condition and a message that gives true, or else a `ValueError`."""
    return _math.require


def gammaln() -> Callable[[Any], Any]:
    """The logarithm of the gamma function, as a function of a number or an array."""
    return _math.gammaln


def digamma() -> Callable[[Any], Any]:
    """The derivative of `gammaln()`."""
    return _math.digamma


def erf() -> Callable[[Any], Any]:
    """The error function, as a function of a number or an array."""
    return _math.erf


def erfinv() -> Callable[[Any], Any]:
    """The inverse of `erf()`."""
    return _math.erfinv


def prob2logit(prob: Any, binary: bool = True) -> Any:
    """Log-odds, or unless `binary` logarithms. They stay finite at 0 and 1."""
    if not binary:
        return _math.log(_math.above_zero(prob))
    prob = _math.inside_unit_interval(prob)
    return _math.log(prob) - _math.log1p(-prob)


def logit2prob(logit: Any, binary: bool = True) -> Any:
    """The sigmoid, or unless `binary` the softmax along the last axis."""
    return _math.sigmoid(logit) if binary else npx.softmax(logit * 1.0, axis=-1)


def as_shape(size: Any) -> tuple[int, ...]:
    """A length or several as a tuple, which is empty for `None`."""
    if size is None:
        return ()
    return (int(size),) if _math.is_number(size) else tuple(map(int, size))


def sample_n_shape_converter(size: Any) -> tuple[int, ...] | None:
    """The `size` for which a sampler of `np.random` puts these axes before those of its parameters."""
    return (-2, *as_shape(size)) if as_shape(size) else None


def sum_right_most(x: Any, ndim: int) -> Any:
    """Sums over the last `ndim` axes."""
    return _math.sum_last(x, ndim)
