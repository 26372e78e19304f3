"""The sets that parameters and samples lie in."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .... import numpy as np
from .._math import both, detach, either, floor, is_number, number_or_array, require

__all__ = [
    "Boolean", "Cat", "Constraint", "GreaterThan", "GreaterThanEq", "HalfOpenInterval", "IntegerGreaterThan",
    "IntegerGreaterThanEq", "IntegerHalfOpenInterval", "IntegerInterval", "IntegerLessThan", "IntegerLessThanEq",
    "IntegerOpenInterval", "Interval", "LessThan", "LessThanEq", "LowerCholesky", "LowerTriangular", "NonNegative",
    "NonNegativeInteger", "OpenInterval", "Positive", "PositiveDefinite", "PositiveInteger", "Real", "Simplex", "Stack",
    "UnitInterval",
]  # fmt: skip

#: What rounding may do to the sum of a simplex, and to the symmetry of a matrix in proportion to its largest element.
_TOLERANCE = 1e-4


class Constraint:
    """A set of values. A subclass defines `check`."""

    def check(self, value: Any) -> Any:
        """The value, with its gradient. If it lies outside the set, reading anything made from it is a `ValueError`."""
        raise NotImplementedError(f"{type(self).__name__} needs a check method")


class _Tested(Constraint):
    """A set that is given by a test, and by the words that complete "needs to be"."""

    _words = ""

    def check(self, value: Any, name: str = "a value") -> Any:
        value = number_or_array(value)
        return value * require(self._contains(detach(value)), f"{name} needs to be {self._words}")

    def _contains(self, value: Any) -> Any:
        raise NotImplementedError


def checked(constraint: Constraint, value: Any, name: str) -> Any:
    """`constraint.check`, whose error names the value where it can."""
    if isinstance(constraint, _Tested) and type(constraint).check is _Tested.check:
        return constraint.check(value, name)
    return constraint.check(value)


class Real(_Tested):
    """Anything but NaN."""

    _words = "a number, not NaN"

    def _contains(self, value: Any) -> Any:
        return value == value


class Boolean(_Tested):
    """0 and 1."""

    _words = "0 or 1"

    def _contains(self, value: Any) -> Any:
        return either(value == 0, value == 1)


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "above": operator.gt,
    "at least": operator.ge,
    "below": operator.lt,
    "at most": operator.le,
}


class _Bounded(_Tested):
    """Numbers with a bound on one side or both. A bound is a number or an array."""

    _is_whole = False
    #: How a value compares with each bound that there is, as a key of `_COMPARISONS`.
    _lower: ClassVar[str] = ""
    _upper: ClassVar[str] = ""
    _lower_bound: Any = None
    _upper_bound: Any = None

    def _sides(self) -> list[tuple[str, Any]]:
        sides = (self._lower, self._lower_bound), (self._upper, self._upper_bound)
        return [side for side in sides if side[0]]

    @property
    def _words(self) -> str:  # type: ignore[override]
        sides = [f"{words} {bound if is_number(bound) else 'its bound'}" for words, bound in self._sides()]
        return ("a whole number " if self._is_whole else "") + " and ".join(sides)

    def _contains(self, value: Any) -> Any:
        inside = floor(value) == value if self._is_whole else True
        for words, bound in self._sides():
            inside = both(inside, _COMPARISONS[words](value, detach(bound)))
        return inside


class _Between(_Bounded):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self._lower_bound = number_or_array(lower_bound)
        self._upper_bound = number_or_array(upper_bound)


class _Above(_Bounded):
    def __init__(self, lower_bound: Any) -> None:
        self._lower_bound = number_or_array(lower_bound)


class _Below(_Bounded):
    def __init__(self, upper_bound: Any) -> None:
        self._upper_bound = number_or_array(upper_bound)


class Interval(_Between):
    """The numbers from one bound to the other, with both."""

    _lower = "at least"
    _upper = "at most"


class OpenInterval(_Between):
    """The numbers between two bounds, without either."""

    _lower = "above"
    _upper = "below"


class HalfOpenInterval(_Between):
    """The numbers from one bound up to, but not including, the other."""

    _lower = "at least"
    _upper = "below"


class GreaterThan(_Above):
    """The numbers above a bound."""

    _lower = "above"


class GreaterThanEq(_Above):
    """The numbers from a bound upwards."""

    _lower = "at least"


class LessThan(_Below):
    """The numbers below a bound."""

    _upper = "below"


class LessThanEq(_Below):
    """The numbers up to and including a bound."""

    _upper = "at most"


class IntegerInterval(_Between):
    """The whole numbers from one bound to the other, with both."""

    _is_whole = True
    _lower = "at least"
    _upper = "at most"


class IntegerOpenInterval(_Between):
    """The whole numbers between two bounds, without either."""

    _is_whole = True
    _lower = "above"
    _upper = "below"


class IntegerHalfOpenInterval(_Between):
    """The whole numbers from one bound up to, but not including, the other."""

    _is_whole = True
    _lower = "at least"
    _upper = "below"


class IntegerGreaterThan(_Above):
    """The whole numbers above a bound."""

    _is_whole = True
    _lower = "above"


class IntegerGreaterThanEq(_Above):
    """The whole numbers from a bound upwards."""

    _is_whole = True
    _lower = "at least"


class IntegerLessThan(_Below):
    """The whole numbers below a bound."""

    _is_whole = True
    _upper = "below"


class IntegerLessThanEq(_Below):
    """The whole numbers up to and including a bound."""

    _is_whole = True
    _upper = "at most"


class UnitInterval(Interval):
    """The numbers from 0 to 1."""

    def __init__(self) -> None:
        super().__init__(0, 1)


class Positive(GreaterThan):
    """The numbers above 0."""

    def __init__(self) -> None:
        super().__init__(0)


class NonNegative(GreaterThanEq):
    """0 and the numbers above it."""

    def __init__(self) -> None:
        super().__init__(0)


class PositiveInteger(IntegerGreaterThan):
    """1, 2, 3 and so on."""

    def __init__(self) -> None:
        super().__init__(0)


class NonNegativeInteger(IntegerGreaterThanEq):
    """0, 1, 2 and so on."""

    def __init__(self) -> None:
        super().__init__(0)


class Simplex(_Tested):
    """Probabilities along the last axis."""

    _words = "probabilities that sum to 1 along the last axis"

    def _contains(self, value: Any) -> Any:
        return both(value >= 0, abs(value.sum(-1, keepdims=True) - 1) < _TOLERANCE)


class LowerTriangular(_Tested):
    """Matrices with zeros above the diagonal."""

    _words = "lower triangular"

    def _contains(self, value: Any) -> Any:
        return np.tril(value) == value


class LowerCholesky(_Tested):
    """Lower triangular matrices with a positive diagonal."""

    _words = "lower triangular, with a positive diagonal"

    def _contains(self, value: Any) -> Any:
        return both(np.tril(value) == value, np.expand_dims(np.diagonal(value, 0, -2, -1) > 0, -1))


class PositiveDefinite(_Tested):
    """Symmetric matrices whose eigenvalues are positive."""

    _words = "symmetric and positive definite"

    def _contains(self, value: Any) -> Any:
        largest = abs(value).max((-2, -1), keepdims=True)
        is_symmetric = abs(value - np.swapaxes(value, -2, -1)) <= _TOLERANCE * largest
        return both(is_symmetric, np.expand_dims(np.linalg.eigvalsh(value) > 0, -1))


class Cat(Constraint):
    """A constraint for each run of positions along an axis. The runs have these `lengths`, which are 1 by default."""

    def __init__(
        self, constraint_seq: Sequence[Constraint], axis: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self._constraints = list(constraint_seq)
        self._axis = axis
        self._lengths = [1] * len(self._constraints) if lengths is None else list(lengths)
        if len(self._lengths) != len(self._constraints):
            raise ValueError(f"there are {len(self._lengths)} lengths for {len(self._constraints)} constraints")

    def _parts(self, value: Any) -> list[tuple[Constraint, Any]]:
        *starts, total = itertools.accumulate(self._lengths)
        if value.shape[self._axis] != total:
            raise ValueError(f"the value has shape {value.shape}, but needs a length of {total} on axis {self._axis}")
        parts = np.split(value, starts, self._axis) if starts else [value]
        return list(zip(self._constraints, parts, strict=True))

    def check(self, value: Any) -> Any:
        return np.concatenate([constraint.check(part) for constraint, part in self._parts(value)], self._axis)


class Stack(Cat):
    """A constraint for each position along an axis, which its value does not have."""

    def __init__(self, constraint_seq: Sequence[Constraint], axis: int = 0) -> None:
        super().__init__(constraint_seq, axis)

    def check(self, value: Any) -> Any:
        parts = [constraint.check(part.squeeze(self._axis)) for constraint, part in self._parts(value)]
        return np.stack(parts, self._axis)
