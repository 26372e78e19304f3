"""Distributions on the real line that shift and stretch a standard one."""

import math
from typing import Any

from .... import numpy as np
from .._math import (
    EULER,
    LOG_ROOT_TAU,
    arctan,
    cauchy_noise,
    clip,
    digamma,
    either,
    erf,
    erfinv,
    exp,
    log,
    log1p,
    log_beta,
    log_gamma_noise,
    noise,
    number_or_array,
    ratio_if,
    require,
    tan,
    where,
    zeros_like,
)
from .constraint import Interval, Positive, Real
from .distribution import ExponentialFamily, Parametric


class LocationScale(Parametric):
    """`loc + scale · z`. A subclass describes the standard variable `z`."""

    has_grad = True
    support: Any = Real()
    arg_constraints = {"loc": Real(), "scale": Positive()}
    loc: Any
    scale: Any
    _standard_mean: Any
    _standard_variance: Any
    _standard_entropy: Any

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _standard_draw(self, zeros: Any) -> Any:
        raise NotImplementedError

    def _standard_log_prob(self, z: Any) -> Any:
        raise NotImplementedError

    def _standard_cdf(self, z: Any) -> Any:
        self._lacks("cdf")

    def _standard_icdf(self, p: Any) -> Any:
        self._lacks("icdf")

    def _draw(self, zeros: Any) -> Any:
        return self.loc + self.scale * self._standard_draw(zeros)

    def log_prob(self, value: Any) -> Any:
        return self._standard_log_prob((self._value(value) - self.loc) / self.scale) - log(self.scale)

    def cdf(self, value: Any) -> Any:
        return self._standard_cdf((self._value(value) - self.loc) / self.scale)

    def icdf(self, value: Any) -> Any:
        return self.loc + self.scale * self._standard_icdf(number_or_array(value))

    @property
    def mean(self) -> Any:
        return self.loc + self.scale * self._standard_mean

    @property
    def variance(self) -> Any:
        return self._over_batch(self.scale**2 * self._standard_variance)

    def entropy(self) -> Any:
        return self._over_batch(log(self.scale) + self._standard_entropy)


class Normal(LocationScale, ExponentialFamily):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    _standard_mean = 0.0
    _standard_variance = 1.0
    _standard_entropy = 0.5 + LOG_ROOT_TAU

    def _standard_draw(self, zeros: Any) -> Any:
        return noise("normal", zeros)

    def _standard_log_prob(self, z: Any) -> Any:
        return -0.5 * z**2 - LOG_ROOT_TAU

    def _standard_cdf(self, z: Any) -> Any:
        return 0.5 + 0.5 * erf(z / math.sqrt(2))

    def _standard_icdf(self, p: Any) -> Any:
        return math.sqrt(2) * erfinv(2 * p - 1)


class Laplace(LocationScale):
    """The distribution whose density falls as `exp(-|x - loc| / scale)`."""

    _standard_mean = 0.0
    _standard_variance = 2.0
    _standard_entropy = 1 + math.log(2)

    def _standard_draw(self, zeros: Any) -> Any:
        return noise("laplace", zeros)

    def _standard_log_prob(self, z: Any) -> Any:
        return -abs(z) - math.log(2)

    def _standard_cdf(self, z: Any) -> Any:
        # `abs` would have no slope at 0.
        tail = 0.5 * exp(where(z < 0, z, -z))
        return where(z < 0, tail, 1 - tail)

    def _standard_icdf(self, p: Any) -> Any:
        distance = -log(2 * where(p < 0.5, p, 1 - p))
        return where(p < 0.5, -distance, distance)


class Cauchy(LocationScale):
    """The distribution with median `loc` and quartiles `scale` to either side. It has no mean and no variance."""

    _standard_mean = _standard_variance = math.nan
    _standard_entropy = math.log(4 * math.pi)

    def _standard_draw(self, zeros: Any) -> Any:
        return cauchy_noise(zeros)

    def _standard_log_prob(self, z: Any) -> Any:
        return -log1p(z**2) - math.log(math.pi)

    def _standard_cdf(self, z: Any) -> Any:
        return 0.5 + arctan(z) / math.pi

    def _standard_icdf(self, p: Any) -> Any:
        return where(p == 0, -math.inf, where(p == 1, math.inf, tan(math.pi * (p - 0.5))))


class Gumbel(LocationScale):
    """The distribution of a maximum, with mode `loc`."""

    _standard_mean = EULER
    _standard_variance = math.pi**2 / 6
    _standard_entropy = 1 + EULER

    def _standard_draw(self, zeros: Any) -> Any:
        return noise("gumbel", zeros)

    def _standard_log_prob(self, z: Any) -> Any:
        return -z - exp(-z)

    def _standard_cdf(self, z: Any) -> Any:
        return exp(-exp(-z))

    def _standard_icdf(self, p: Any) -> Any:
        return -log(-log(p))


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom. The gradient of a sample reaches `loc` and `scale`, but not `df`."""

    has_grad = False
    arg_constraints = {"df": Positive(), "loc": Real(), "scale": Positive()}
    df: Any

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        Parametric.__init__(self, validate_args, df=df, loc=loc, scale=scale)

    def _standard_draw(self, zeros: Any) -> Any:
        log_precision = log_gamma_noise(self.df / 2, zeros) - log(self.df / 2)
        return noise("normal", zeros) * exp(-0.5 * log_precision).detach()

    def _log_normalizer(self) -> Any:
        return 0.5 * log(self.df) + log_beta(self.df / 2, 0.5)

    def _standard_log_prob(self, z: Any) -> Any:
        return -(self.df + 1) / 2 * log1p(z**2 / self.df) - self._log_normalizer()

    @property
    def _standard_mean(self) -> Any:
        return where(self.df > 1, 0.0, math.nan)

    @property
    def _standard_variance(self) -> Any:
        return ratio_if(self.df > 2, self.df, self.df - 2, math.inf) + self._standard_mean

    @property
    def _standard_entropy(self) -> Any:
        half = (self.df + 1) / 2
        return half * (digamma(half) - digamma(self.df / 2)) + self._log_normalizer()


class Uniform(Parametric):
    """The same density everywhere from `low` to `high`."""

    has_grad = True
    arg_constraints = {"low": Real(), "high": Real()}
    low: Any
    high: Any

    def __init__(self, low: Any = 0.0, high: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, low=low, high=high)
        if self._validate_args:
            self.high = self.high * require(self.low < self.high, "high of Uniform needs to be above low")

    @property
    def support(self) -> Interval:
        return Interval(self.low, self.high)

    def _draw(self, zeros: Any) -> Any:
        return np.random.uniform(self.low + zeros, self.high, dtype=zeros.dtype)

    def log_prob(self, value: Any) -> Any:
        value = self._value(value)
        return where(either(value < self.low, value > self.high), -math.inf, zeros_like(value) - self.entropy())

    def cdf(self, value: Any) -> Any:
        return clip((self._value(value) - self.low) / (self.high - self.low), 0, 1)

    def icdf(self, value: Any) -> Any:
        return self.low + number_or_array(value) * (self.high - self.low)

    @property
    def mean(self) -> Any:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Any:
        return (self.high - self.low) ** 2 / 12

    def entropy(self) -> Any:
        return log(self.high - self.low)
