"""Bringing `mx.np` arrays in and out: through files, or from NumPy."""

import io
import os
from typing import Any

from numpy.lib.format import MAGIC_PREFIX, write_array

from .. import _core
from .._internal import defaults
from ..ndarray import exchange
from ..numpy import array
from ..util import np_shape


def save(file: str | os.PathLike, arr: Any) -> None:
    """Saves an array, a list of arrays or a dict of them, in the format of MXNet 1.9 or of a `.safetensors` name.

    Under MXNet 2.0's defaults, a single array is saved in NumPy's `.npy` format.
    """
    is_npy = isinstance(arr, _core.Array) and arr.stype == "default" and not os.fspath(file).endswith(".safetensors")
    if is_npy and defaults.is_2("the format of npx.save"):
        content = io.BytesIO()
        write_array(content, arr.asnumpy())
        return _core.save_bytes(file, content.getvalue())
    names = list(arr) if isinstance(arr, dict) else []
    arrays = arr.values() if isinstance(arr, dict) else arr if isinstance(arr, list | tuple) else [arr]
    with np_shape():
        _core.save_arrays(file, list(arrays), names)


def savez(file: str | os.PathLike, *args: Any, **kwds: Any) -> None:
    """Saves arrays in NumPy's `.npz` format. Those without a name become `arr_0`, `arr_1` and so on."""
    numbered = {f"arr_{number}": value for number, value in enumerate(args)}
    if twice := numbered.keys() & kwds.keys():
        raise ValueError(f"the name {min(twice)} is already that of an array given by position")
    _core.save_npz(file, [*args, *kwds.values()], [*numbered, *kwds])


def load(file: str | os.PathLike) -> Any:
    """The list or dict of arrays in a file of any release of MXNet or an `.npz` file, or the array in an `.npy`."""
    # A stream is read only once. The index of a sharded file needs its path, to find the shards.
    content = _core.read_bytes(file) if _core.is_stream(file) and not os.fspath(file).endswith(".json") else None
    with np_shape():
        arrays, names = _core.load_arrays(file, True) if content is None else _core.parse_arrays(content, True)
    if names or len(arrays) != 1:
        return dict(zip(names, arrays, strict=True)) if names else arrays
    if content is None:
        with open(_core.local_path(file), "rb") as opened:
            content = opened.read(len(MAGIC_PREFIX))
    return arrays[0] if content.startswith(MAGIC_PREFIX) else arrays


def from_numpy(ndarray: Any, zero_copy: bool = True) -> Any:
    """An array that shares the memory of one of NumPy's, or without `zero_copy` a copy."""
    return exchange.from_numpy(ndarray).as_np_ndarray() if zero_copy else array(ndarray, ndarray.dtype)
