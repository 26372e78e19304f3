"""Continuous distributions of values that are never negative."""

import math
from typing import Any

from .._math import (
    EULER,
    LOG_ROOT_TAU,
    above_zero,
    arctan,
    cauchy_noise,
    digamma,
    either,
    erf,
    erfinv,
    exp,
    expm1,
    exponential_noise,
    gammaln,
    inside_unit_interval,
    log,
    log1p,
    log_beta,
    log_gamma_noise,
    maximum,
    noise,
    power,
    ratio_if,
    sigmoid,
    tan,
    where,
    xlog1my,
    xlogy,
)
from .constraint import GreaterThanEq, NonNegative, Positive, UnitInterval
from .distribution import ExponentialFamily, Parametric, derived
from .location_scale import LocationScale


class _Scaled(LocationScale):
    """`scale · z`, where the standard variable `z` is never below `_least`."""

    support: Any = NonNegative()
    arg_constraints = {"scale": Positive()}
    loc = 0.0
    _least = 0.0

    def __init__(self, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        Parametric.__init__(self, validate_args, scale=scale)

    def log_prob(self, value: Any) -> Any:
        z = self._value(value) / self.scale
        # A value from inside stands in for those outside, whose NaN would otherwise spoil the gradient.
        inside = self._standard_log_prob(where(z < self._least, 1.0, z)) - log(self.scale)
        return where(z < self._least, -math.inf, inside)

    def cdf(self, value: Any) -> Any:
        return self._standard_cdf(maximum(self._value(value) / self.scale, self._least))


class Exponential(_Scaled, ExponentialFamily):
    """The waiting time with mean `scale`."""

    _standard_mean = _standard_variance = _standard_entropy = 1.0

    @property
    def rate(self) -> Any:
        """One over the mean."""
        return 1 / self.scale

    def _standard_draw(self, zeros: Any) -> Any:
        return exponential_noise(zeros)

    def _standard_log_prob(self, z: Any) -> Any:
        return -z

    def _standard_cdf(self, z: Any) -> Any:
        return -expm1(-z)

    def _standard_icdf(self, p: Any) -> Any:
        return -log1p(-p)


class HalfNormal(_Scaled):
    """The absolute value of a `Normal` with mean 0 and this `scale`."""

    _standard_mean = math.sqrt(2 / math.pi)
    _standard_variance = 1 - 2 / math.pi
    _standard_entropy = 0.5 + LOG_ROOT_TAU - math.log(2)

    def _standard_draw(self, zeros: Any) -> Any:
        return abs(noise("normal", zeros))

    def _standard_log_prob(self, z: Any) -> Any:
        return math.log(2) - LOG_ROOT_TAU - 0.5 * z**2

    def _standard_cdf(self, z: Any) -> Any:
        return erf(z / math.sqrt(2))

    def _standard_icdf(self, p: Any) -> Any:
        return math.sqrt(2) * erfinv(p)


class HalfCauchy(_Scaled):
    """The absolute value of a `Cauchy` with median 0 and this `scale`."""

    _standard_mean = _standard_variance = math.inf
    _standard_entropy = math.log(math.tau)

    def _standard_draw(self, zeros: Any) -> Any:
        return abs(cauchy_noise(zeros))

    def _standard_log_prob(self, z: Any) -> Any:
        return math.log(2 / math.pi) - log1p(z**2)

    def _standard_cdf(self, z: Any) -> Any:
        return arctan(z) * (2 / math.pi)

    def _standard_icdf(self, p: Any) -> Any:
        return where(p == 1, math.inf, tan(p * (math.pi / 2)))


class Weibull(_Scaled):
    """The distribution for which `(x / scale) ** concentration` is a standard exponential."""

    arg_constraints = {"concentration": Positive(), "scale": Positive()}
    concentration: Any

    def __init__(self, concentration: Any, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        Parametric.__init__(self, validate_args, concentration=concentration, scale=scale)

    def _standard_draw(self, zeros: Any) -> Any:
        return power(exponential_noise(zeros), 1 / self.concentration)

    def _standard_log_prob(self, z: Any) -> Any:
        return log(self.concentration) + xlogy(self.concentration - 1, z) - power(z, self.concentration)

    def _standard_cdf(self, z: Any) -> Any:
        return -expm1(-power(z, self.concentration))

    def _standard_icdf(self, p: Any) -> Any:
        return power(-log1p(-p), 1 / self.concentration)

    @property
    def _standard_mean(self) -> Any:
        return exp(gammaln(1 + 1 / self.concentration))

    @property
    def _standard_variance(self) -> Any:
        return exp(gammaln(1 + 2 / self.concentration)) - self._standard_mean**2

    @property
    def _standard_entropy(self) -> Any:
        return EULER * (1 - 1 / self.concentration) - log(self.concentration) + 1


class Pareto(_Scaled):
    """Values from `scale` upwards, which exceed `x` with a probability of `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": Positive(), "scale": Positive()}
    alpha: Any
    _least = 1.0

    def __init__(self, alpha: Any, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        Parametric.__init__(self, validate_args, alpha=alpha, scale=scale)

    @property
    def support(self) -> GreaterThanEq:
        return GreaterThanEq(self.scale)

    def _standard_draw(self, zeros: Any) -> Any:
        return exp(exponential_noise(zeros) / self.alpha)

    def _standard_log_prob(self, z: Any) -> Any:
        return log(self.alpha) - (self.alpha + 1) * log(z)

    def _standard_cdf(self, z: Any) -> Any:
        return -expm1(-self.alpha * log(z))

    def _standard_icdf(self, p: Any) -> Any:
        return exp(-log1p(-p) / self.alpha)

    @property
    def _standard_mean(self) -> Any:
        return ratio_if(self.alpha > 1, self.alpha, self.alpha - 1, math.inf)

    @property
    def _standard_variance(self) -> Any:
        return ratio_if(self.alpha > 2, self.alpha, (self.alpha - 1) ** 2 * (self.alpha - 2), math.inf)

    @property
    def _standard_entropy(self) -> Any:
        return 1 + 1 / self.alpha - log(self.alpha)


class Gamma(_Scaled, ExponentialFamily):
    """The gamma distribution, whose mean is `shape · scale`."""

    has_grad = False
    arg_constraints = {"shape": Positive(), "scale": Positive()}
    shape: Any

    def __init__(self, shape: Any, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        Parametric.__init__(self, validate_args, shape=shape, scale=scale)

    def _draw(self, zeros: Any) -> Any:
        return above_zero(self.scale * exp(log_gamma_noise(self.shape, zeros))).detach()

    def _standard_log_prob(self, z: Any) -> Any:
        return xlogy(self.shape - 1, z) - z - gammaln(self.shape)

    @property
    def _standard_mean(self) -> Any:
        return self.shape

    _standard_variance = _standard_mean

    @property
    def _standard_entropy(self) -> Any:
        return self.shape + gammaln(self.shape) + (1 - self.shape) * digamma(self.shape)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal variables."""

    arg_constraints = {"df": Positive()}
    df: Any
    scale = 2.0

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        Parametric.__init__(self, validate_args, df=df)

    @derived
    def shape(self) -> Any:
        """Its shape as a `Gamma`."""
        return self.df / 2


class FisherSnedecor(_Scaled):
    """The F distribution: the ratio of two `Chi2` variables, each divided by its degrees of freedom."""

    has_grad = False
    arg_constraints = {"df1": Positive(), "df2": Positive()}
    df1: Any
    df2: Any
    scale = 1.0

    def __init__(self, df1: Any, df2: Any, validate_args: bool | None = None) -> None:
        Parametric.__init__(self, validate_args, df1=df1, df2=df2)

    def _draw(self, zeros: Any) -> Any:
        log_ratio = log_gamma_noise(self.df1 / 2, zeros) - log_gamma_noise(self.df2 / 2, zeros)
        return above_zero(exp(log_ratio) * self.df2 / self.df1).detach()

    def _standard_log_prob(self, z: Any) -> Any:
        a, b = self.df1 / 2, self.df2 / 2
        return a * log(a / b) + xlogy(a - 1, z) - (a + b) * log1p(z * a / b) - log_beta(a, b)

    @property
    def _standard_mean(self) -> Any:
        return self._over_batch(ratio_if(self.df2 > 2, self.df2, self.df2 - 2, math.inf))

    @property
    def _standard_variance(self) -> Any:
        m, n = self.df1, self.df2
        return ratio_if(n > 4, 2 * n**2 * (m + n - 2), m * (n - 2) ** 2 * (n - 4), math.inf)

    @property
    def _standard_entropy(self) -> Any:
        a, b = self.df1 / 2, self.df2 / 2
        return log(b / a) + log_beta(a, b) + (1 - a) * digamma(a) - (1 + b) * digamma(b) + (a + b) * digamma(a + b)


class Beta(Parametric, ExponentialFamily):
    """Values from 0 to 1, with a density in proportion to `x ** (alpha - 1) · (1 - x) ** (beta - 1)`."""

    support = UnitInterval()
    arg_constraints = {"alpha": Positive(), "beta": Positive()}
    alpha: Any
    beta: Any

    def __init__(self, alpha: Any, beta: Any, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, alpha=alpha, beta=beta)

    def _draw(self, zeros: Any) -> Any:
        return inside_unit_interval(sigmoid(log_gamma_noise(self.alpha, zeros) - log_gamma_noise(self.beta, zeros)))

    def log_prob(self, value: Any) -> Any:
        value = self._value(value)
        is_outside = either(value < 0, value > 1)
        x = where(is_outside, 0.5, value)
        inside = xlogy(self.alpha - 1, x) + xlog1my(self.beta - 1, x) - log_beta(self.alpha, self.beta)
        return where(is_outside, -math.inf, inside)

    @property
    def mean(self) -> Any:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Any:
        total = self.alpha + self.beta
        return self.alpha * self.beta / (total**2 * (total + 1))

    def entropy(self) -> Any:
        a, b = self.alpha, self.beta
        return log_beta(a, b) - (a - 1) * digamma(a) - (b - 1) * digamma(b) + (a + b - 2) * digamma(a + b)
