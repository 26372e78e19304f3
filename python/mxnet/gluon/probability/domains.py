"""The transformation that takes any real values into a constraint's set, so that an optimizer needs no bounds."""

import functools
from collections.abc import Callable
from typing import Any

from .distributions import constraint as sets
from .transformation import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftmaxTransform,
    Transformation,
)

Factory = Callable[[Any], Transformation]


class domain_map:
    """A table from the classes of constraints to transformations. Call it with a constraint."""

    def __init__(self) -> None:
        self._factories: dict[type, Factory] = {}

    def register(self, constraint: Any, factory: Factory | None = None) -> Any:
        """Has `factory(constraint)` serve a class of constraints and its subclasses. Without one, it decorates."""
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, sets.Constraint):
            raise TypeError(f"{constraint!r} is neither a Constraint nor a class of them")
        if factory is None:
            return functools.partial(self.register, kind)
        self._factories[kind] = factory
        return factory

    def __call__(self, constraint: sets.Constraint) -> Transformation:
        for kind in type(constraint).__mro__:
            if kind in self._factories:
                return self._factories[kind](constraint)
        raise NotImplementedError(f"no transformation is registered for {type(constraint).__name__}")


def _above(constraint: Any) -> Transformation:
    return ComposeTransform([ExpTransform(), AffineTransform(constraint._lower_bound, 1)])


def _below(constraint: Any) -> Transformation:
    return ComposeTransform([ExpTransform(), AffineTransform(constraint._upper_bound, -1)])


def _between(constraint: Any) -> Transformation:
    low, high = constraint._lower_bound, constraint._upper_bound
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


_BIJECTIONS: dict[type, Factory] = {
    sets.Real: lambda _: ComposeTransform([]),
    sets.Positive: lambda _: ExpTransform(),
    **dict.fromkeys((sets.GreaterThan, sets.GreaterThanEq), _above),
    **dict.fromkeys((sets.LessThan, sets.LessThanEq), _below),
    **dict.fromkeys((sets.Interval, sets.OpenInterval, sets.HalfOpenInterval), _between),
}

#: Gives bijections, which have a `log_det_jacobian`.
biject_to = domain_map()
biject_to._factories |= _BIJECTIONS
#: Gives transformations that need not be bijective.
transform_to = domain_map()
transform_to._factories |= _BIJECTIONS
transform_to.register(sets.Simplex, lambda _: SoftmaxTransform())
