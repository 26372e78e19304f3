"""Symbols, and the operators that build graphs from them.

Examples
--------
>>> scores = sym.FullyConnected(sym.var("data"), num_hidden=10)
>>> sym.softmax(scores).infer_shape(data=(8, 64))[1]
[(8, 10)]
"""

from .._internal import lazy as _lazy
from .._internal import registry as _registry
from . import _internal, contrib, image, linalg, op, random, sparse, symbol
from .symbol import *
from .symbol import Group, Symbol, Variable, load, load_json, var

globals().update({name: function for name, function in op._operators.items() if name not in globals()})

__getattr__ = _lazy.submodules(__name__, _registry.missing(__name__), np="numpy", npx="numpy_extension")
