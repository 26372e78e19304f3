"""NumPy's interface, for arrays that can be differentiated and for symbols.

Each function takes either, and follows NumPy's of the same name. A name that is not defined here is NumPy's own.
"""

import builtins as _builtins

import numpy as _onp

from .._internal import lazy as _lazy
from . import _internal, creation, fallback, linalg, manipulation, products, random, statistics, ufuncs
from .multiarray import ndarray

_functions = {name: getattr(ufuncs, name) for name in ufuncs.__all__} | {
    name: function
    for module in (creation, manipulation, products, statistics)
    for name, function in vars(module).items()
    if getattr(function, "__module__", None) == module.__name__ and name[0].islower()
}

# NumPy 2 has dropped some of these names, which MXNet's programs use.
bool = _builtins.bool
bool_, newaxis = _onp.bool_, None
NAN = NaN = nan = _onp.nan
PINF, NINF, PZERO, NZERO = _onp.inf, -_onp.inf, 0.0, -0.0

integer_dtypes = [_onp.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
floating_dtypes = [_onp.dtype(f"float{bits}") for bits in (16, 32, 64)]
numeric_dtypes = integer_dtypes + floating_dtypes
boolean_dtypes = [_onp.dtype(bool)]

globals().update(_functions)
__all__ = ["linalg", "ndarray", "random"]
__all__ += _functions
__getattr__ = fallback.finder(_onp, __name__)
_lazy.aliases(
    __name__, "_op", "arrayprint", "function_base", "io", "set_functions", "stride_tricks", "type_functions", "utils"
)
