"""Choices among `num_events` classes, whose probabilities lie along the last axis."""

import math
from typing import Any

from .... import numpy as np
from .... import numpy_extension as npx
from .._math import above_zero, gammaln, is_number, log, noise, weighted, where, xlogy
from .constraint import Boolean, IntegerInterval, NonNegativeInteger, Positive, Real, Simplex
from .distribution import Parametric, derived, one_of
from .utils import logit2prob, prob2logit


def per_class(x: Any) -> Any:
    """A figure for each distribution, with an axis along which it broadcasts over the classes."""
    return x if is_number(x) else np.expand_dims(x, -1)


class Classes(Parametric):
    """A distribution with a probability for each class. Neither `prob` nor `logit` needs to be normalised."""

    arg_constraints = {"prob": Simplex(), "logit": Real()}
    _own_axes = {"prob": 1, "logit": 1}

    def __init__(
        self, num_events: int, prob: Any, logit: Any, validate_args: bool | None, event_dim: int = 1, **others: Any
    ) -> None:
        given = one_of(prob=prob, logit=logit)
        super().__init__(validate_args, event_dim, **given, **others)
        self.num_events = int(num_events)
        shape = getattr(self, *given).shape
        if not 0 < self.num_events == shape[-1]:
            raise ValueError(f"num_events is {num_events}, but needs to be the positive last length of shape {shape}")

    @derived
    def prob(self) -> Any:
        """The probability of each class."""
        return logit2prob(self.logit, binary=False)

    @derived
    def logit(self) -> Any:
        """The logarithm of each class's probability, give or take a constant."""
        return prob2logit(self.prob, binary=False)

    @property
    def _shares(self) -> Any:
        return self.prob if "logit" in vars(self) else self.prob / self.prob.sum(-1, keepdims=True)

    def _log_likelihood(self, counts: Any) -> Any:
        """The logarithm of the probability of one sequence with so many of each class."""
        if "logit" in vars(self):
            return weighted(counts, npx.log_softmax(self.logit * 1.0, axis=-1)).sum(-1)
        return xlogy(counts, self._shares).sum(-1)

    def _gumbel_noise(self, zeros: Any) -> Any:
        return noise("gumbel", per_class(zeros) + np.zeros(self.num_events, zeros.dtype, ctx=zeros.ctx))

    def _choose(self, zeros: Any) -> Any:
        scores = self.logit if "logit" in vars(self) else log(self.prob)
        return np.argmax(scores.detach() + self._gumbel_noise(zeros), -1)

    def _one_hot(self, classes: Any) -> Any:
        zeros = self._zeros()
        return (np.arange(self.num_events, dtype="int64", ctx=zeros.ctx) == per_class(classes)).astype(zeros.dtype)

    def _every_class(self) -> Any:
        zeros = self._zeros()
        return np.arange(self.num_events, dtype=zeros.dtype, ctx=zeros.ctx).reshape(-1, *[1] * zeros.ndim) + zeros


class Categorical(Classes):
    """The number of a class, from 0. Give `prob` or `logit`."""

    has_enumerate_support = True

    def __init__(self, num_events: int, prob: Any = None, logit: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(num_events, prob, logit, validate_args, event_dim=0)

    @property
    def support(self) -> IntegerInterval:
        return IntegerInterval(0, self.num_events - 1)

    def _draw(self, zeros: Any) -> Any:
        return self._choose(zeros)

    def log_prob(self, value: Any) -> Any:
        chosen = self._one_hot(self._value(value))
        return where(chosen.sum(-1) == 0, -math.inf, self._log_likelihood(chosen))

    def enumerate_support(self) -> Any:
        return self._every_class()

    def entropy(self) -> Any:
        return -self._log_likelihood(self._shares)


class OneHotCategorical(Classes):
    """A vector with a 1 for the chosen class, and otherwise zeros. Give `prob` or `logit`."""

    has_enumerate_support = True
    support = Boolean()

    def __init__(self, num_events: int, prob: Any = None, logit: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(num_events, prob, logit, validate_args)

    def _draw(self, zeros: Any) -> Any:
        return self._one_hot(self._choose(zeros))

    def log_prob(self, value: Any) -> Any:
        return self._log_likelihood(self._value(value))

    def enumerate_support(self) -> Any:
        return self._one_hot(self._every_class())

    @property
    def mean(self) -> Any:
        return self._shares

    @property
    def variance(self) -> Any:
        return self._shares * (1 - self._shares)

    def entropy(self) -> Any:
        return -self._log_likelihood(self._shares)


class Multinomial(Classes):
    """How often each class comes up in `total_count` choices. Give `prob` or `logit`.

    `log_prob` takes the number of choices from its value, so that examples may differ in it.
    """

    arg_constraints = {"total_count": NonNegativeInteger(), **Classes.arg_constraints}
    total_count: Any

    def __init__(
        self,
        num_events: int,
        prob: Any = None,
        logit: Any = None,
        total_count: Any = 1,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(num_events, prob, logit, validate_args, total_count=total_count)

    @property
    def support(self) -> IntegerInterval:
        return IntegerInterval(0, per_class(self.total_count))

    def _draw(self, zeros: Any) -> Any:
        return npx.random.multinomial(self.total_count + zeros, self.prob).detach()

    def log_prob(self, value: Any) -> Any:
        counts = self._value(value)
        return gammaln(counts.sum(-1) + 1) - gammaln(counts + 1).sum(-1) + self._log_likelihood(counts)

    @property
    def mean(self) -> Any:
        return per_class(self.total_count) * self._shares

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self._shares)


class RelaxedOneHotCategorical(Classes):
    """The Gumbel-softmax: probabilities that have a gradient, and become one-hot as the temperature `T` falls to 0."""

    has_grad = True
    support = Simplex()
    arg_constraints = {"T": Positive(), **Classes.arg_constraints}
    T: Any

    def __init__(
        self, T: Any, num_events: int, prob: Any = None, logit: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(num_events, prob, logit, validate_args, T=T)

    def _draw(self, zeros: Any) -> Any:
        return above_zero(npx.softmax((self.logit + self._gumbel_noise(zeros)) / per_class(self.T), axis=-1))

    def log_prob(self, value: Any) -> Any:
        log_value = log(above_zero(self._value(value)))
        scores = npx.log_softmax(self.logit - per_class(self.T) * log_value, axis=-1)
        return math.lgamma(self.num_events) + (self.num_events - 1) * log(self.T) + (scores - log_value).sum(-1)
