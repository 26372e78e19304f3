"""Puts saved arrays into parameters: all of them, or if any does not fit, none."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import _core, ndarray
from ..base import MXNetError
from ..context import cpu
from ..util import is_np_shape, np_shape
from .utils import _brief_print_list


class CheckpointMismatch(MXNetError, ValueError, AssertionError):
    """Saved arrays that do not fit a network. It is each of the classes that MXNet raises for that."""


def read(filename: str | os.PathLike) -> dict[str, Any]:
    """The named arrays in a file of any release."""
    arrays, names = _core.load_arrays(filename)
    if len(names) != len(arrays):
        raise CheckpointMismatch(f"'{filename}' holds a list of arrays, but parameters need names")
    return {name: array for name, array in zip(names, arrays, strict=True) if array is not None}


def without_roles(saved: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Arrays by name, less the `arg:` or `aux:` that `export` and Module put first. NumPy's become MXNet's."""
    return {name[4:] if name.startswith(("arg:", "aux:")) else name: _converted(x) for name, x in dict(saved).items()}


def _converted(array: Any) -> Any:
    """A copy of one of NumPy's arrays of numbers, in its own type. Anything else stays as it is."""
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.kind not in "biuf":
        return array
    with np_shape(is_np_shape() or not array.ndim):
        return ndarray.array(array, ctx=cpu(), dtype=array.dtype)


def fill(
    params: Mapping[str, Any],
    saved: Mapping[str, Any],
    filename: str | os.PathLike | None,
    ctx: Any,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    """Loads each parameter from the array of the same name. One that has several names needs only one array."""
    matched = {name: params[name] for name in saved if name in params}
    found = set(matched.values())
    faults = []
    if not allow_missing and (missing := [name for name, param in params.items() if param not in found]):
        faults.append(f"missing: {_brief_print_list(missing, 20)} (allow_missing=True leaves them as they are)")
    if not ignore_extra and (extra := [name for name in saved if name not in params]):
        faults.append(f"extra: {_brief_print_list(extra, 20)} (ignore_extra=True skips them)")
    for name, param in matched.items():
        if not isinstance(saved[name], ndarray.NDArray):
            faults.append(f"'{name}' is a {type(saved[name]).__name__}, but needs to be an array of numbers")
        elif misfit := param._misfit(saved[name], ctx, cast_dtype):
            faults.append(f"'{name}' {misfit}")
    if faults:
        source = "the saved parameters do" if filename is None else f"'{filename}' does"
        raise CheckpointMismatch("\n  ".join([f"{source} not fit the network, so nothing was loaded:", *faults]))
    for name, param in matched.items():
        param._load_init(saved[name], ctx, cast_dtype=cast_dtype, dtype_source=dtype_source)
