"""The private operators, for arrays."""

from .._core import Array as NDArrayBase
from .._internal.registry import missing, namespace

_operators = namespace("_", symbolic=False)
globals().update(_operators)
__all__ = ["NDArrayBase", *sorted(_operators)]
__getattr__ = missing(__name__)
