"""Counts, and the trials with two outcomes that most of them count."""

import math
from typing import Any

from .... import numpy as np
from .... import numpy_extension as npx
from .._math import (
    detach,
    divide,
    either,
    exp,
    exponential_noise,
    floor,
    gammaln,
    inside_unit_interval,
    log,
    log1p,
    log_gamma_noise,
    noise,
    sigmoid,
    softplus,
    weighted,
    where,
    xlog1my,
    xlogy,
)
from .constraint import (
    Boolean,
    IntegerInterval,
    NonNegative,
    NonNegativeInteger,
    OpenInterval,
    Positive,
    Real,
    UnitInterval,
)
from .distribution import ExponentialFamily, Parametric, derived, one_of
from .utils import prob2logit


def _poisson_draw(rate: Any, zeros: Any) -> Any:
    return npx.tensor_poisson(detach(rate) + zeros, dtype=zeros.dtype)


class Trials(Parametric):
    """A distribution of trials, each of which succeeds with a probability `prob` whose log-odds are `logit`."""

    arg_constraints = {"prob": UnitInterval(), "logit": Real()}

    @derived
    def prob(self) -> Any:
        """The probability of a success."""
        return sigmoid(self.logit)

    @derived
    def logit(self) -> Any:
        """The log-odds of a success."""
        return prob2logit(self.prob)

    @property
    def _failure_prob(self) -> Any:
        return sigmoid(-self.logit) if "logit" in vars(self) else 1 - self.prob

    def _log_likelihood(self, successes: Any, failures: Any) -> Any:
        """The logarithm of the probability of one sequence of trials. It is computed from the form that was given."""
        if "logit" in vars(self):
            return weighted(successes, -softplus(-self.logit)) + weighted(failures, -softplus(self.logit))
        return xlogy(successes, self.prob) + xlog1my(failures, self.prob)


class Bernoulli(Trials, ExponentialFamily):
    """1 with the probability `prob`, and otherwise 0. Give that or `logit`. `log_prob` also takes soft labels."""

    has_enumerate_support = True
    support = Boolean()

    def __init__(self, prob: Any = None, logit: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, **one_of(prob=prob, logit=logit))

    def _draw(self, zeros: Any) -> Any:
        given = {name: detach(value) + zeros for name, value in self._parameters().items()}
        return npx.random.bernoulli(**given, dtype=zeros.dtype)

    def log_prob(self, value: Any) -> Any:
        value = self._value(value) * 1.0
        return where(either(value < 0, value > 1), -math.inf, self._log_likelihood(value, 1 - value))

    def enumerate_support(self) -> Any:
        return np.stack([self._zeros(), self._zeros() + 1])

    @property
    def mean(self) -> Any:
        return self.prob

    @property
    def variance(self) -> Any:
        return self.prob * self._failure_prob

    def entropy(self) -> Any:
        return -self._log_likelihood(self.prob, self._failure_prob)


class Binomial(Trials):
    """The number of successes in `n` trials. Give `prob` or `logit`."""

    arg_constraints = {"n": NonNegativeInteger(), **Trials.arg_constraints}
    n: Any

    def __init__(self, n: Any = 1, prob: Any = None, logit: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, n=n, **one_of(prob=prob, logit=logit))

    @property
    def support(self) -> IntegerInterval:
        return IntegerInterval(0, self.n)

    def _draw(self, zeros: Any) -> Any:
        outcomes = np.stack([self.prob + zeros, self._failure_prob + zeros], -1)
        return npx.random.multinomial(self.n + zeros, outcomes).detach()[..., 0]

    def log_prob(self, value: Any) -> Any:
        value = self._value(value)
        is_outside = either(value < 0, value > self.n)
        k = where(is_outside, 0.0, value * 1.0)
        orders = gammaln(self.n + 1) - gammaln(k + 1) - gammaln(self.n - k + 1)
        return where(is_outside, -math.inf, orders + self._log_likelihood(k, self.n - k))

    @property
    def mean(self) -> Any:
        return self.n * self.prob

    @property
    def variance(self) -> Any:
        return self.mean * self._failure_prob


class Geometric(Trials):
    """The number of failures before the first success. Give `prob` or `logit`."""

    support = NonNegativeInteger()

    def __init__(self, prob: Any = None, logit: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, **one_of(prob=prob, logit=logit))

    def _draw(self, zeros: Any) -> Any:
        return floor(exponential_noise(zeros) / abs(self._log_likelihood(0, 1))).detach()

    def log_prob(self, value: Any) -> Any:
        value = self._value(value)
        return where(value < 0, -math.inf, self._log_likelihood(1, value))

    @property
    def mean(self) -> Any:
        return divide(self._failure_prob, self.prob)

    @property
    def variance(self) -> Any:
        return divide(self.mean, self.prob)

    def entropy(self) -> Any:
        return -self._log_likelihood(1, self.mean)


class NegativeBinomial(Trials):
    """The number of successes before `n` trials have failed. Give `prob` or `logit`. SciPy's `p` is `1 - prob`."""

    support = NonNegativeInteger()
    arg_constraints = {"n": Positive(), **Trials.arg_constraints}
    n: Any

    def __init__(self, n: Any, prob: Any = None, logit: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, n=n, **one_of(prob=prob, logit=logit))

    def _draw(self, zeros: Any) -> Any:
        return _poisson_draw(exp(log_gamma_noise(self.n, zeros)) * divide(self.prob, self._failure_prob), zeros)

    def log_prob(self, value: Any) -> Any:
        value = self._value(value)
        k = where(value < 0, 0.0, value * 1.0)
        orders = gammaln(self.n + k) - gammaln(k + 1) - gammaln(self.n)
        return where(value < 0, -math.inf, orders + self._log_likelihood(k, self.n))

    @property
    def mean(self) -> Any:
        return self.n * divide(self.prob, self._failure_prob)

    @property
    def variance(self) -> Any:
        return divide(self.mean, self._failure_prob)


class Poisson(Parametric, ExponentialFamily):
    """The number of independent events, of which `rate` are expected."""

    support = NonNegativeInteger()
    arg_constraints = {"rate": NonNegative()}
    rate: Any

    def __init__(self, rate: Any = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    def _draw(self, zeros: Any) -> Any:
        return _poisson_draw(self.rate, zeros)

    def log_prob(self, value: Any) -> Any:
        value = self._value(value)
        return where(value < 0, -math.inf, xlogy(value, self.rate) - self.rate - gammaln(value + 1))

    @property
    def mean(self) -> Any:
        return self.rate

    variance = mean


class RelaxedBernoulli(Trials):
    """Values between 0 and 1 that have a gradient, and become a `Bernoulli`'s as the temperature `T` falls to 0."""

    has_grad = True
    support = OpenInterval(0, 1)
    arg_constraints = {"T": Positive(), **Trials.arg_constraints}
    T: Any

    def __init__(self, T: Any, prob: Any = None, logit: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, T=T, **one_of(prob=prob, logit=logit))

    def _draw(self, zeros: Any) -> Any:
        return inside_unit_interval(sigmoid((self.logit + noise("logistic", zeros)) / self.T))

    def log_prob(self, value: Any) -> Any:
        value = self._value(value)
        x = inside_unit_interval(value)
        z = self.T * prob2logit(x) - self.logit
        inside = log(self.T) - softplus(z) - softplus(-z) - log(x) - log1p(-x)
        return where(either(value < 0, value > 1), -math.inf, inside)
