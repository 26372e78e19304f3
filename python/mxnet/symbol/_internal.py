"""The private operators, for symbols."""

from .._core import Symbol as SymbolBase
from .._internal.registry import missing, namespace

_operators = namespace("_", symbolic=True)
globals().update(_operators)
__all__ = ["SymbolBase", *sorted(_operators)]
__getattr__ = missing(__name__)
