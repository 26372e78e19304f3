"""Functions of samples that know their inverses, and how they change a density."""

import math
from collections.abc import Sequence
from typing import Any

from ... import numpy_extension as npx
from ..block import HybridBlock
from ._math import (
    exp,
    inside_unit_interval,
    log,
    log1p,
    number_or_array,
    power,
    sigmoid,
    sign,
    softplus,
    sum_last,
    xlogy,
    zeros_like,
)

__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform", "PowerTransform", "SigmoidTransform",
    "SoftmaxTransform", "TransformBlock", "Transformation",
]  # fmt: skip


class Transformation:
    """A function of values. A subclass defines `_forward_compute`, `_inverse_compute` and `log_det_jacobian`."""

    bijective = False
    #: How many last axes of its input it mixes.
    event_dim = 0

    def __call__(self, x: Any) -> Any:
        return self._forward_compute(number_or_array(x))

    @property
    def inv(self) -> "Transformation":
        """The inverse."""
        return _Inverse(self)

    @property
    def sign(self) -> Any:
        """1 where it rises and -1 where it falls, if it is monotonic."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def _forward_compute(self, x: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a _forward_compute method")

    def _inverse_compute(self, y: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_det_jacobian(self, x: Any, y: Any) -> Any:
        """The logarithm of the factor by which it stretches a volume at `x`, which it takes to `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_det_jacobian")


class _Inverse(Transformation):
    def __init__(self, forward: Transformation) -> None:
        self._forward = forward
        self.bijective = forward.bijective
        self.event_dim = forward.event_dim

    @property
    def inv(self) -> Transformation:
        return self._forward

    @property
    def sign(self) -> Any:
        return self._forward.sign

    def _forward_compute(self, x: Any) -> Any:
        return self._forward._inverse_compute(x)

    def log_det_jacobian(self, x: Any, y: Any) -> Any:
        return -self._forward.log_det_jacobian(y, x)


class TransformBlock(Transformation, HybridBlock):
    """A `Transformation` that has parameters and children, such as a layer of a normalizing flow."""


class ComposeTransform(Transformation):
    """Several transformations, each applied to the result of the one before."""

    def __init__(self, parts: Sequence[Transformation]) -> None:
        self._parts = list(parts)
        self.bijective = all(part.bijective for part in self._parts)
        self.event_dim = max((part.event_dim for part in self._parts), default=0)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self._parts)

    def _forward_compute(self, x: Any) -> Any:
        for part in self._parts:
            x = part(x)
        return x

    def _inverse_compute(self, y: Any) -> Any:
        for part in reversed(self._parts):
            y = part.inv(y)
        return y

    def log_det_jacobian(self, x: Any, y: Any) -> Any:
        total = sum_last(zeros_like(x), self.event_dim)
        for part in self._parts:
            result = part(x)
            total = total + sum_last(part.log_det_jacobian(x, result), self.event_dim - part.event_dim)
            x = result
        return total


class AffineTransform(Transformation):
    """`loc + scale · x`. The last `event_dim` axes count as one event."""

    bijective = True

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0) -> None:
        self._loc = number_or_array(loc)
        self._scale = number_or_array(scale)
        self.event_dim = event_dim

    @property
    def sign(self) -> Any:
        return sign(self._scale)

    def _forward_compute(self, x: Any) -> Any:
        return self._loc + self._scale * x

    def _inverse_compute(self, y: Any) -> Any:
        return (y - self._loc) / self._scale

    def log_det_jacobian(self, x: Any, y: Any) -> Any:
        return sum_last(log(abs(self._scale)) + zeros_like(y), self.event_dim)


class ExpTransform(Transformation):
    """`exp(x)`."""

    bijective = True
    sign = 1

    def _forward_compute(self, x: Any) -> Any:
        return exp(x)

    def _inverse_compute(self, y: Any) -> Any:
        return log(y)

    def log_det_jacobian(self, x: Any, y: Any) -> Any:
        return x


class PowerTransform(Transformation):
    """`x ** exponent`, for positive `x`."""

    bijective = True

    def __init__(self, exponent: Any) -> None:
        self._exponent = number_or_array(exponent)

    @property
    def sign(self) -> Any:
        return sign(self._exponent)

    def _forward_compute(self, x: Any) -> Any:
        return power(x, self._exponent)

    def _inverse_compute(self, y: Any) -> Any:
        return power(y, 1 / self._exponent)

    def log_det_jacobian(self, x: Any, y: Any) -> Any:
        return log(abs(self._exponent)) + xlogy(self._exponent - 1, x)


class SigmoidTransform(Transformation):
    """`1 / (1 + exp(-x))`. Rounding never takes it to 0 or 1, so its inverse is finite."""

    bijective = True
    sign = 1

    def _forward_compute(self, x: Any) -> Any:
        return inside_unit_interval(sigmoid(x))

    def _inverse_compute(self, y: Any) -> Any:
        y = inside_unit_interval(y)
        return log(y) - log1p(-y)

    def log_det_jacobian(self, x: Any, y: Any) -> Any:
        return -softplus(x) - softplus(-x)


class SoftmaxTransform(Transformation):
    """The softmax along the last axis. Of all the inputs that give a result, `inv` finds its logarithm."""

    event_dim = 1

    def _forward_compute(self, x: Any) -> Any:
        return npx.softmax(x, axis=-1)

    def _inverse_compute(self, y: Any) -> Any:
        return log(y)


class AbsTransform(Transformation):
    """`|x|`. Of the two inputs that give a result, `inv` finds the positive one."""

    def _forward_compute(self, x: Any) -> Any:
        return abs(x)

    def _inverse_compute(self, y: Any) -> Any:
        return y
