"""Functions for arrays of any storage, and their files."""

import os
from typing import Any

from .. import _core
from ..base import MXNetError
from ..context import Context
from . import ndarray, sparse
from .ndarray import NDArray

__all__ = ["array", "empty", "imdecode", "load", "load_frombuffer", "save", "zeros"]


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of an array, of nested lists or of a sparse matrix of SciPy's. A sparse source gives a sparse array.

    Without `dtype`, NumPy arrays and lists become float32, and the others keep their type.

    Examples
    --------
    >>> nd.array(np.arange(3)).tolist(), nd.array(np.arange(3), dtype="int64").tolist()
    ([0.0, 1.0, 2.0], [0, 1, 2])
    """
    return (sparse.array if sparse._is_sparse(source_array) else ndarray.array)(source_array, ctx, dtype)


def zeros(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **kwargs: Any) -> Any:
    """An array of zeros, which is dense and float32 by default.

    Examples
    --------
    >>> nd.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return sparse.zeros(stype or "default", shape, ctx, dtype, **kwargs)


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """An array to be written to. It holds zeros, which cost nothing until then.

    Examples
    --------
    >>> result = nd.empty(2)
    >>> nd.sqrt(nd.array([4, 9]), out=result).tolist()
    [2.0, 3.0]
    """
    return zeros(shape, ctx, dtype, stype)


def _collection(arrays: list, names: list[str]) -> Any:
    arrays = [NDArray(None) if array is None else array for array in arrays]
    return dict(zip(names, arrays, strict=True)) if names else arrays


def load(fname: str | os.PathLike) -> Any:
    """The list or the dict of arrays that `save` wrote, in any release of MXNet."""
    return _collection(*_core.load_arrays(fname))


def load_frombuffer(buf: bytes) -> Any:
    """`load`, from the bytes of a file."""
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise TypeError(f"load_frombuffer needs bytes, not {type(buf)}")
    return _collection(*_core.parse_arrays(bytes(buf)))


def save(fname: str | os.PathLike, data: Any) -> None:
    """Saves an array, a list of arrays or a dict of them. An existing file is replaced only once the new is whole.

    The format is MXNet's, unless the name ends in `.safetensors`.

    Examples
    --------
    >>> nd.save("arrays.params", {"counts": nd.arange(2)})
    >>> nd.load("arrays.params")["counts"].tolist()
    [0.0, 1.0]
    """
    if isinstance(data, dict):
        if wrong := [key for key in data if not isinstance(key, str)]:
            raise TypeError(f"the name of a saved array needs to be a string, not {wrong[0]!r}")
        _core.save_arrays(fname, list(data.values()), list(data))
    elif isinstance(data, NDArray | list | tuple):
        _core.save_arrays(fname, [data] if isinstance(data, NDArray) else data, [])
    else:
        raise ValueError(f"save needs an NDArray, a list of them or a dict of them, not {type(data)}")


def imdecode(
    str_img: bytes,
    clip_rect: tuple[int, int, int, int] = (0, 0, 0, 0),
    out: Any = None,
    index: int = 0,
    channels: int = 3,
    mean: Any = None,
) -> Any:
    """The older form of `image.imdecode`: real numbers as channels, rows and columns, with blue first, less `mean`.

    `clip_rect` has the left, top, right and bottom of the part to keep, unless it has no height. An `out` with four
    axes gets the picture at `index`.
    """
    picture = _core.decode_picture(bytes(str_img), {1: 128, 3: 129}.get(channels, -1), False)
    rows, columns, stored = picture.shape
    if channels != stored:
        raise MXNetError(f"channels is {channels}, but the picture has {stored}")
    left, top, right, bottom = clip_rect if clip_rect[1] != clip_rect[3] else (0, 0, columns, rows)
    if not (0 <= left < right <= columns and 0 <= top < bottom <= rows):
        raise MXNetError(f"clip_rect is {clip_rect}, which is not inside a picture of {columns}x{rows}")
    dtype = next((given.dtype for given in (mean, out) if given is not None), "float32")
    result = picture[top:bottom, left:right].transpose((2, 0, 1)).astype(dtype)
    if mean is not None:
        result = result - mean
    if out is None:
        return result
    result.copyto(out[index] if out.ndim == 4 else out)
    return out
