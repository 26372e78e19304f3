"""The functions that `mx.np` leaves to NumPy itself. They take and give `mx.np` arrays, and have no gradients."""

import functools
import os
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as onp

from .. import _core
from ..base import DTYPES
from ._dispatch import call, constant, from_numpy, is_symbolic, store


def _convert(value: Any, leaf: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        items = [_convert(item, leaf) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return leaf(value)


def run(function: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Calls one of NumPy's functions on copies of the arrays, and converts its results back."""
    if function.__name__ not in _IN_PLACE:
        return _run(function, args, kwargs)
    with _updating:
        return _run(function, args, kwargs)


def _write_changes(array: Any, before: onp.ndarray, after: onp.ndarray) -> None:
    """Writes only the elements that differ, so that what other threads have written to the rest stays."""
    bits = f"u{before.itemsize}"
    changed = from_numpy(onp.asarray(before.view(bits) != after.view(bits)), array.ctx)
    call("_npi_where", changed, from_numpy(after, array.ctx), array, out=array)


def _run(function: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    arrays = []

    def to_numpy(value: Any) -> Any:
        if isinstance(value, _core.Symbol):
            raise TypeError(f"{name} runs in NumPy itself, so it cannot be part of a graph. Do not hybridize it")
        if not isinstance(value, _core.Array):
            return value
        arrays.append((value, value.asnumpy()))
        return arrays[-1][1]

    def from_result(value: Any) -> Any:
        if (
            arrays
            and _core.is_recording()
            and isinstance(value, onp.ndarray | onp.floating)
            and value.dtype.kind == "f"
        ):
            raise ValueError(f"{name} runs in NumPy itself and has no gradient. Call it inside autograd.pause()")
        if not isinstance(value, onp.ndarray) or value.dtype not in DTYPES:
            return value
        return from_numpy(value, arrays[0][0].ctx if arrays else None)

    out = kwargs.get("out")
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    copies = _convert(args, to_numpy)
    is_update = name in _IN_PLACE and args and isinstance(args[0], _core.Array)
    before = copies[0].copy() if is_update else None
    result = function(*copies, **{key: _convert(value, to_numpy) for key, value in kwargs.items()})
    if before is not None:
        _write_changes(args[0], before, copies[0])
    if out is not None:
        return store(from_numpy(result), out) if isinstance(out, _core.Array) else result
    result = _convert(result, from_result)
    return _convert(result, _lifted) if is_symbolic(()) else result


def _lifted(value: Any) -> Any:
    return constant(value.asnumpy()) if isinstance(value, _core.Array) else value


#: The functions that change their first argument.
_IN_PLACE = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
#: Held during one of those, since `add.at` in two threads has to count both, as it does in NumPy.
_updating = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_updating.acquire, after_in_parent=_updating.release, after_in_child=_updating.release)


def finder(source: types.ModuleType, home: str) -> Callable[[str], Any]:
    """A `__getattr__` for the module `home`, which finds the rest of its names in one of NumPy's."""

    @functools.cache
    def find(name: str) -> Any:
        found = getattr(source, name, None) if name in source.__all__ and name[0] != "_" else None
        if found is None or isinstance(found, types.ModuleType):
            raise AttributeError(f"module '{home}' has no attribute '{name}'")
        if isinstance(found, type) or not callable(found):
            return found

        @functools.wraps(found, updated=[])
        def in_numpy(*args: Any, **kwargs: Any) -> Any:
            return run(found, args, kwargs)

        return in_numpy

    return find
