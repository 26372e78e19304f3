"""Distributions that are made from another."""

from collections.abc import Sequence
from typing import Any

from .._math import number_or_array, sum_last, where
from ..transformation import ComposeTransform, Transformation
from .distribution import Distribution, Parametric
from .utils import as_shape


class Independent(Distribution):
    """A distribution whose last `reinterpreted_batch_ndims` batch axes belong to the event, so that they are summed.

    `Independent(Normal(loc, scale), 1)` is a normal vector with a diagonal covariance.
    """

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        if reinterpreted_batch_ndims < 0:
            raise ValueError(f"reinterpreted_batch_ndims is {reinterpreted_batch_ndims}, but cannot be negative")
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_grad = base_distribution.has_grad
        self.has_enumerate_support = base_distribution.has_enumerate_support and not reinterpreted_batch_ndims
        self.support = base_distribution.support
        super().__init__((base_distribution.event_dim or 0) + reinterpreted_batch_ndims, validate_args)

    def sample(self, size: Any = None) -> Any:
        """One sample of the base distribution. As in MXNet, `size` includes the axes that joined the event."""
        return self.base_dist.sample(size)

    def sample_n(self, size: Any = None) -> Any:
        return self.base_dist.sample_n(size)

    def log_prob(self, value: Any) -> Any:
        return sum_last(self.base_dist.log_prob(self._value(value)), self.reinterpreted_batch_ndims)

    def broadcast_to(self, batch_shape: Any) -> "Independent":
        joined = self.reinterpreted_batch_ndims
        shape = _batch_shape(self.base_dist)
        wider = self.base_dist.broadcast_to(as_shape(batch_shape) + shape[len(shape) - joined :])
        return Independent(wider, joined, self._validate_args)

    def enumerate_support(self) -> Any:
        return super().enumerate_support() if self.reinterpreted_batch_ndims else self.base_dist.enumerate_support()

    @property
    def mean(self) -> Any:
        return self.base_dist.mean

    @property
    def variance(self) -> Any:
        return self.base_dist.variance

    def entropy(self) -> Any:
        each = self.base_dist.entropy()
        if isinstance(self.base_dist, Parametric):
            each = self.base_dist._over_batch(each)
        return sum_last(each, self.reinterpreted_batch_ndims)


def _batch_shape(distribution: Distribution) -> tuple[int, ...]:
    if isinstance(distribution, Parametric):
        return distribution._zeros().shape
    shape = distribution.sample().shape
    return shape[: len(shape) - (distribution.event_dim or 0)]


class TransformedDistribution(Distribution):
    """The distribution of a sample of `base_dist` after a transformation, or after each of a list in turn.

    `log_prob` needs them to be bijective, and `cdf` and `icdf` need them to be monotonic too. The batch of `base_dist`
    has to be the whole batch: a transformation that broadcasts a sample repeats its noise.
    """

    def __init__(
        self,
        base_dist: Distribution,
        transforms: Transformation | Sequence[Transformation],
        validate_args: bool | None = None,
    ) -> None:
        self._base_dist = base_dist
        self._transforms = [transforms] if isinstance(transforms, Transformation) else list(transforms)
        self._whole = ComposeTransform(self._transforms)
        self.has_grad = base_dist.has_grad
        super().__init__(max(base_dist.event_dim or 0, self._whole.event_dim), validate_args)

    def sample(self, size: Any = None) -> Any:
        return self._whole(self._base_dist.sample(size))

    def sample_n(self, size: Any = None) -> Any:
        return self._whole(self._base_dist.sample_n(size))

    def log_prob(self, value: Any) -> Any:
        event_dim = self.event_dim or 0
        y = self._value(value)
        log_det = 0.0
        for transform in reversed(self._transforms):
            x = transform.inv(y)
            log_det = log_det + sum_last(transform.log_det_jacobian(x, y), event_dim - transform.event_dim)
            y = x
        return sum_last(self._base_dist.log_prob(y), event_dim - (self._base_dist.event_dim or 0)) - log_det

    def cdf(self, value: Any) -> Any:
        below = self._base_dist.cdf(self._whole.inv(self._value(value)))
        return where(self._whole.sign > 0, below, 1 - below)

    def icdf(self, value: Any) -> Any:
        p = number_or_array(value)
        return self._whole(self._base_dist.icdf(where(self._whole.sign > 0, p, 1 - p)))

    def broadcast_to(self, batch_shape: Any) -> "TransformedDistribution":
        joined = (self.event_dim or 0) - (self._base_dist.event_dim or 0)
        wider = Independent(self._base_dist, joined).broadcast_to(batch_shape).base_dist
        return TransformedDistribution(wider, self._transforms, self._validate_args)
