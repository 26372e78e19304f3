"""What all distributions share."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn, Self

from .... import numpy as np
from .._math import exp, is_number, number_or_array, sqrt, sum_last, zeros_like
from .constraint import Constraint, checked
from .utils import as_shape


class Distribution:
    """A batch of distributions. The last `event_dim` axes of a value belong to one event, and the others to the batch.

    With `validate_args`, a parameter outside its entry in `arg_constraints` or a value outside `support` is a
    `ValueError`. A subclass sets its parameters as attributes, then calls this constructor.
    """

    #: Whether a gradient flows from a sample to all the parameters.
    has_grad = False
    has_enumerate_support = False
    #: The `Constraint` that samples meet.
    support: Any = None
    arg_constraints: ClassVar[Mapping[str, Constraint]] = {}
    _validate_args = False

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Sets what `validate_args=None` means. It is false at first."""
        if value not in (True, False):
            raise ValueError(f"value is {value!r}, but needs to be True or False")
        Distribution._validate_args = value

    def __init__(self, event_dim: int | None = None, validate_args: bool | None = None) -> None:
        self.event_dim = event_dim
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, value in self._parameters().items():
                setattr(self, name, checked(self.arg_constraints[name], value, f"{name} of {type(self).__name__}"))

    def _parameters(self) -> dict[str, Any]:
        """Those that were given, and not derived from others."""
        return {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}

    def _validate_samples(self, value: Any) -> Any:
        return checked(self.support, value, f"a value of {type(self).__name__}")

    def _value(self, value: Any) -> Any:
        """A value from the user, ready to compute with."""
        value = number_or_array(value)
        return self._validate_samples(value) if self._validate_args and self.support is not None else value

    def _lacks(self, name: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} has no {name}")

    def sample(self, size: Any = None) -> Any:
        """One sample of each distribution, after the batch has been broadcast to `size`."""
        self._lacks("sample")

    def sample_n(self, size: Any = None) -> Any:
        """Samples of the whole batch, along new first axes of this size."""
        self._lacks("sample_n")

    def log_prob(self, value: Any) -> Any:
        """The logarithm of the density, or of the probability for a discrete distribution."""
        self._lacks("log_prob")

    def pdf(self, value: Any) -> Any:
        """The density, or the probability for a discrete distribution."""
        return exp(self.log_prob(value))

    def cdf(self, value: Any) -> Any:
        """The probability of a sample that is at most this value."""
        self._lacks("cdf")

    def icdf(self, value: Any) -> Any:
        """The value whose `cdf` is this probability."""
        self._lacks("icdf")

    def broadcast_to(self, batch_shape: Any) -> "Distribution":
        """The same distributions, repeated to fill a larger batch."""
        self._lacks("broadcast_to")

    def enumerate_support(self) -> Any:
        """Every possible value along a new first axis, for each distribution of the batch."""
        self._lacks("enumerate_support")

    @property
    def mean(self) -> Any:
        """The mean, which is infinite or NaN where there is none."""
        self._lacks("mean")

    @property
    def variance(self) -> Any:
        """The variance of each element, which is infinite or NaN where there is none."""
        self._lacks("variance")

    @property
    def stddev(self) -> Any:
        """The square root of the variance."""
        return sqrt(self.variance)

    def entropy(self) -> Any:
        """The entropy, in nats."""
        self._lacks("entropy")

    def perplexity(self) -> Any:
        """The exponential of the entropy."""
        return exp(self.entropy())

    def __repr__(self) -> str:
        def described(value: Any) -> str:
            return str(value) if is_number(value) else f"shape {getattr(value, 'shape', 'unknown')}"

        parameters = ", ".join(f"{name}: {described(value)}" for name, value in self._parameters().items())
        return f"{type(self).__name__}({parameters})"


class ExponentialFamily(Distribution):
    """Marks the distributions whose log-density is linear in some statistics of the value."""


class derived:
    """A parameter that is computed from the others unless it was given.

    It is not cached, since a result belongs to the recording or the trace that it was computed in.
    """

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)


class Parametric(Distribution):
    """A distribution whose batch is that of its parameters. A subclass states how to draw, and this finds the shapes.

    It reads ranks and types but no lengths, so that a traced graph serves batches of any size.
    """

    #: For a parameter that is a vector or a matrix, how many of its last axes are not the batch's.
    _own_axes: ClassVar[Mapping[str, int]] = {}

    def __init__(self, validate_args: bool | None, event_dim: int = 0, **parameters: Any) -> None:
        for name, value in parameters.items():
            value = number_or_array(value)
            if name in self._own_axes and (is_number(value) or value.ndim < self._own_axes[name]):
                kind = "a vector" if self._own_axes[name] == 1 else "a matrix"
                raise ValueError(f"{name} of {type(self).__name__} needs to be {kind}, or a batch of them")
            setattr(self, name, value)
        super().__init__(event_dim, validate_args)

    def _draw(self, zeros: Any) -> Any:
        """A sample for each element of an array, to whose shape the batch broadcasts."""
        raise NotImplementedError

    def _over_batch(self, figure: Any) -> Any:
        """A figure for each distribution, from one that depends on only some of the parameters."""
        for name, value in self._parameters().items():
            figure = figure + sum_last(zeros_like(value), self._own_axes.get(name, 0))
        return figure

    def _zeros(self) -> Any:
        """Real zeros with the shape and the device of the batch."""
        zeros = self._over_batch(0.0)
        return np.zeros(()) if is_number(zeros) else zeros * 1.0

    def _zeros_of(self, batch_shape: Any) -> Any:
        return np.broadcast_to(self._zeros(), as_shape(batch_shape)) if as_shape(batch_shape) else self._zeros()

    def sample(self, size: Any = None) -> Any:
        return self._draw(self._zeros_of(size))

    def sample_n(self, size: Any = None) -> Any:
        zeros = self._zeros()
        return self._draw(zeros + np.zeros(as_shape(size) + (1,) * zeros.ndim, zeros.dtype, ctx=zeros.ctx))

    def broadcast_to(self, batch_shape: Any) -> Self:
        zeros = self._zeros_of(batch_shape)
        wider = copy.copy(self)
        for name, value in self._parameters().items():
            setattr(wider, name, value + zeros.reshape(zeros.shape + (1,) * self._own_axes.get(name, 0)))
        return wider


def one_of(**choices: Any) -> dict[str, Any]:
    """The only one of several forms of a parameter that is not `None`."""
    given = {name: value for name, value in choices.items() if value is not None}
    if len(given) != 1:
        raise ValueError(f"exactly one of {', '.join(choices)} is needed, but {len(given)} were given")
    return given
