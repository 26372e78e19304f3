"""Importing this puts back names that NumPy and Python have dropped, and that libraries of MXNet's time still use.

Import it before those libraries, or start the program with `remx run`. It only adds what is missing, and the workers
that `multiprocessing` starts get the names too.

Examples
--------
>>> import subprocess, sys
>>> program = "import mxnet.old_names, numpy; print(numpy.zeros(1, numpy.float).dtype)"
>>> subprocess.check_output([sys.executable, "-c", program], text=True).strip()
'float64'
"""

import collections
import collections.abc
import inspect
import math
import multiprocessing
import multiprocessing.spawn
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_BUILTIN_TYPES = {"bool": bool, "complex": complex, "float": float, "int": int, "long": int, "object": object}
_BUILTIN_TYPES |= {"str": str, "unicode": str}
_CONSTANTS = dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], math.inf)
_CONSTANTS |= {"NINF": -math.inf, "NAN": math.nan, "NaN": math.nan, "PZERO": 0.0, "NZERO": -0.0}
#: What NumPy now calls each.
_RENAMED = {
    "alltrue": "all", "bool8": "bool_", "cfloat": "complex128", "complex_": "complex128", "cumproduct": "cumprod",
    "float_": "float64", "int0": "intp", "longfloat": "longdouble", "mat": "asmatrix", "product": "prod",
    "round_": "round", "row_stack": "vstack", "sometrue": "any", "string_": "bytes_", "trapz": "trapezoid",
    "uint0": "uintp", "unicode_": "str_",
}  # fmt: skip
_EXCEPTIONS = ["AxisError", "ComplexWarning", "RankWarning", "VisibleDeprecationWarning"]


def _asfarray(a: Any, dtype: Any = float) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


def _in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> np.ndarray:
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


class _ArgSpec(NamedTuple):
    """What `inspect.getargspec` gave."""

    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple | None


def _getargspec(func: Callable) -> _ArgSpec:
    return _ArgSpec(*inspect.getfullargspec(func)[:4])


def _add(module: Any, names: dict[str, Any]) -> None:
    # `hasattr` would make NumPy warn about some of these.
    for name, value in names.items():
        vars(module).setdefault(name, value)


def _restore() -> None:
    _add(np, _BUILTIN_TYPES | _CONSTANTS)
    _add(np, {old: getattr(np, new) for old, new in _RENAMED.items() if hasattr(np, new)})
    _add(np, {name: getattr(np.exceptions, name) for name in _EXCEPTIONS if not hasattr(np, name)})
    _add(np, {"asfarray": _asfarray, "asscalar": lambda a: a.item(), "in1d": _in1d})
    _add(collections, {name: getattr(collections.abc, name) for name in collections.abc.__all__})
    _add(inspect, {"ArgSpec": _ArgSpec, "getargspec": _getargspec})
    _add(time, {"clock": time.process_time})


def _pass_to_workers() -> None:
    """Has a worker that is not forked from this process import this module before it imports the program."""
    prepare = multiprocessing.spawn.get_preparation_data
    # A worker unpickles this data first, and unpickling a function imports its module.
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {__name__: _restore}
    if "forkserver" in multiprocessing.get_all_start_methods():
        # By default the server would import the program itself.
        multiprocessing.set_forkserver_preload([__name__])


_restore()
_pass_to_workers()
