"""Functions that rearrange, join, split and select elements."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as onp

from .. import _core
from ._dispatch import INTEGERS, NUMBERS, VALUES, call, call_for_list, only, operand, plain
from .creation import _shape, full


def shape(a: Any) -> tuple[int, ...]:
    """The length of each axis."""
    return a.shape if isinstance(a, VALUES) else onp.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> int:
    """The number of elements, or the length of one axis."""
    return int(onp.prod(shape(a), dtype=object)) if axis is None else shape(a)[axis]


def copy(a: Any, out: Any = None) -> Any:
    """A copy."""
    return call("_np_copy", a, out=out)


def reshape(a: Any, newshape: Any, order: str = "C", out: Any = None) -> Any:
    """The elements under another shape, of which one length may be -1."""
    return call("_np_reshape", a, newshape=newshape, order=order, out=out)


def ravel(x: Any, order: str = "C") -> Any:
    """The elements along one axis."""
    return reshape(x, -1, order)


def resize(a: Any, new_shape: Any) -> Any:
    """Fills a shape with the elements in row-major order, again and again."""
    return call("_npi_resize", a, new_shape=new_shape)


def squeeze(a: Any, axis: Any = None, out: Any = None) -> Any:
    """Removes the given axes, which have length one, or all such axes."""
    return call("_np_squeeze", a, axis=axis, out=out)


def expand_dims(a: Any, axis: Any) -> Any:
    """Inserts axes of length one at these positions of the result."""
    axes = _shape(axis)
    if axes and min(axes) < 0 <= max(axes):
        axes = tuple(at + (ndim(a) + len(axes)) * (at < 0) for at in axes)
    if len(set(axes)) < len(axes):
        raise ValueError(f"the axes {axis} name one twice")
    for at in sorted(axes, key=abs):
        a = call("expand_dims", a, axis=at)
    return a


def transpose(a: Any, axes: Any = None, out: Any = None) -> Any:
    """Puts the axes in the given order, or reverses them."""
    if axes is None:
        return call("_np_transpose", a, out=out)
    if len(set(_shape(axes))) < len(_shape(axes)):
        raise ValueError(f"the axes {axes} name one twice")
    return call("_np_transpose", a, axes=axes, out=out)


permute_dims = transpose


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """Exchanges two axes."""
    return call("SwapAxis", a, dim1=axis1, dim2=axis2)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """Moves axes to new positions, and keeps the order of the others."""
    return call("_np_moveaxis", a, source=source, destination=destination)


def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    """Moves an axis in front of the one at `start`."""
    return call("_npi_rollaxis", a, axis=axis, start=start)


def matrix_transpose(a: Any) -> Any:
    """Exchanges the last two axes."""
    if isinstance(a, _core.Array) and a.ndim < 2:
        raise ValueError(f"an array of shape {a.shape} holds no matrices")
    return swapaxes(a, -1, -2)


def flip(m: Any, axis: Any = None, out: Any = None) -> Any:
    """Reverses the order of the elements along the given axes, or along all."""
    return call("_npi_flip", m, axis=axis, out=out)


def flipud(m: Any) -> Any:
    """Reverses the first axis."""
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    """Reverses the second axis."""
    return flip(m, 1)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """Moves the elements along axes. Those that leave at one end come back at the other."""
    return call("_np_roll", a, shift=shift, axis=axis)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """Turns an array by `k` quarter turns, from the first of two axes towards the second."""
    return call("_npi_rot90", m, k=k, axes=axes)


def broadcast_to(array: Any, shape: Any) -> Any:
    """Repeats the elements along new leading axes, and along axes of length one."""
    return full(shape, array)


def broadcast_arrays(*args: Any) -> list:
    """Each array, broadcast to the shape that they all have together."""
    whole = onp.broadcast_shapes(*map(shape, args))
    return [broadcast_to(x, whole) for x in args]


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list:
    """For each vector, its values along one axis of the grid that they all span."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is {indexing!r}, but needs to be 'xy' or 'ij'")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    lines = [reshape(x, [-1 if at == axis else 1 for at in range(len(xi))]) for x, axis in zip(xi, axes, strict=True)]
    return lines if sparse else broadcast_arrays(*lines)


def tile(A: Any, reps: Any) -> Any:
    """Repeats the whole array a number of times along each axis."""
    return call("tile", A, reps=_shape(reps))


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeats each position along an axis, all equally often or each its own number of times."""
    if isinstance(repeats, INTEGERS):
        return call("repeat", a, repeats=repeats, axis=axis)
    return call("_npi_repeats", a, repeats=onp.asarray(repeats, onp.int64).reshape(-1), axis=axis)


def _at_least(rank: int) -> Any:
    def widen(*arys: Any) -> Any:
        return call(f"_np_atleast_{rank}d", *arys)

    widen.__name__ = widen.__qualname__ = f"atleast_{rank}d"
    widen.__doc__ = f"Each array with at least {rank} axes. Several come as a list."
    return widen


atleast_1d, atleast_2d, atleast_3d = map(_at_least, [1, 2, 3])


def concatenate(seq: Sequence, axis: int | None = 0, out: Any = None) -> Any:
    """Joins arrays along an axis. With `axis=None` they are flattened first."""
    return call("_npi_concatenate", *seq, axis=axis, out=out)


concat = concatenate


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """Joins two arrays along an axis. Without one they are flattened first."""
    return concatenate((arr, values), axis)


def stack(arrays: Sequence, axis: int = 0, out: Any = None) -> Any:
    """Joins arrays of one shape along a new axis."""
    return call("_npi_stack", *arrays, axis=axis, out=out)


def vstack(arrays: Sequence, out: Any = None) -> Any:
    """Joins arrays along their first axis, with vectors as rows."""
    return call("_npi_vstack", *arrays, out=out)


row_stack = vstack


def hstack(arrays: Sequence) -> Any:
    """Joins arrays along their second axis, or vectors end to end."""
    return call("_npi_hstack", *arrays)


def dstack(arrays: Sequence) -> Any:
    """Joins arrays along their third axis."""
    return call("_npi_dstack", *arrays)


def column_stack(tup: Sequence) -> Any:
    """Joins arrays along their second axis, with vectors as columns."""
    return call("_npi_column_stack", *tup)


def _cut(op: str, x: Any, cuts: Any, axis: int, rank: int = 1) -> list:
    if isinstance(x, _core.Array) and x.ndim < rank:
        raise ValueError(f"an array of shape {x.shape} has too few axes to be split in this way")
    if not isinstance(cuts, INTEGERS):
        return call_for_list(op, x, indices=(0, *map(int, cuts)), axis=axis)
    if cuts <= 0:
        raise ValueError(f"an array cannot be cut into {cuts} parts")
    return call_for_list(op, x, indices=(), axis=axis, sections=cuts)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list:
    """Cuts an axis into a number of equal parts, or at given positions."""
    return _cut("_npi_split", ary, indices_or_sections, axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list:
    """`split`, in which the first parts may be longer by one."""
    return _cut("_npi_array_split", ary, indices_or_sections, axis)


def vsplit(ary: Any, indices_or_sections: Any) -> list:
    """`split` along the first of at least two axes."""
    return _cut("_npi_split", ary, indices_or_sections, 0, rank=2)


def hsplit(ary: Any, indices_or_sections: Any) -> list:
    """`split` along the second axis, or the only one."""
    return _cut("_npi_hsplit", ary, indices_or_sections, 1)


def dsplit(ary: Any, indices_or_sections: Any) -> list:
    """`split` along the third axis."""
    return _cut("_npi_split", ary, indices_or_sections, 2, rank=3)


def _bounds(part: slice) -> dict[str, Any]:
    return {"start": part.start, "stop": part.stop, "step": 1 if part.step is None else part.step}


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """Removes a position, a slice or several positions along an axis."""
    if isinstance(obj, slice):
        return call("_npi_delete", arr, axis=axis, **_bounds(obj))
    if isinstance(obj, VALUES) or onp.asarray(obj).dtype == bool:
        return call("_npi_delete", arr, obj, axis=axis)
    return call("_npi_delete", arr, int_ind=obj, axis=axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """Inserts values along an axis, before a position, those of a slice, or several."""
    inputs, attrs = ([arr], {"val": plain(values)}) if isinstance(values, NUMBERS) else ([arr, values], {})
    if isinstance(obj, slice):
        return call("_npi_insert_slice", *inputs, axis=axis, **attrs, **_bounds(obj))
    if isinstance(obj, INTEGERS):
        return call("_npi_insert_scalar", *inputs, axis=axis, int_ind=obj, **attrs)
    return call("_npi_insert_tensor", *inputs, obj, axis=axis, **attrs)


def pad(x: Any, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Any:
    """Adds elements before and after each axis.

    The modes are `constant`, which takes one number as `constant_values`, `edge`, `reflect`, `symmetric`, `wrap`,
    `maximum`, `minimum` and `mean`.
    """
    widths = onp.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width is {pad_width}, but needs to be integers")
    attrs = {"constant_value": plain(kwargs.pop("constant_values", 0))} if mode == "constant" else {}
    only("reflect_type", kwargs.pop("reflect_type", "even"), "even")
    only("stat_length", kwargs.pop("stat_length", None), None)
    if kwargs:
        raise ValueError(f"the mode {mode!r} does not take {', '.join(kwargs)}")
    pairs = onp.broadcast_to(widths, (len(widths) if widths.ndim == 2 else 1, 2))
    return call("_npi_pad", x, pad_width=tuple(map(tuple, pairs)), mode=mode, **attrs)


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None) -> Any:
    """The elements at positions along an axis. Those outside it are refused, or with `mode` clipped or wrapped."""
    return call("take", ravel(a) if axis is None else a, indices, axis=axis or 0, mode=mode, out=out)


def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Any:
    """Takes its own positions from each line along an axis."""
    return call("_npi_take_along_axis", arr, indices, axis=axis)


def diag(v: Any, k: int = 0) -> Any:
    """Diagonal `k` of a matrix, or the matrix that has a vector there."""
    return call("_np_diag", v, k=k)


def diagflat(v: Any, k: int = 0) -> Any:
    """The matrix that has all the elements on diagonal `k`."""
    return call("_np_diagflat", v, k=k)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """Replaces two axes with a last one, which runs along a diagonal."""
    return call("_np_diagonal", a, offset=offset, axis1=axis1, axis2=axis2)


def tril(m: Any, k: int = 0) -> Any:
    """Sets the elements above diagonal `k` to zero."""
    return call("_npi_tril", m, k=k)


def triu(m: Any, k: int = 0) -> Any:
    """Sets the elements below diagonal `k` to zero."""
    return call("_npi_triu", m, k=k)


def _rows(x: Any) -> Any:
    """The rows as a tuple; or the symbol itself, where their number is unknown."""
    return tuple(x) if hasattr(x, "shape") else x


def nonzero(a: Any) -> Any:
    """For each axis, the coordinates of the elements that are not zero."""
    coordinates = transpose(argwhere(a))
    return tuple(coordinates[axis] for axis in range(builtins.max(operand(a).ndim, 1)))


def argwhere(a: Any) -> Any:
    """The coordinates of the elements that are not zero, with a row for each."""
    return call("_npx_nonzero", a)


def flatnonzero(a: Any) -> Any:
    """The row-major positions of the elements that are not zero."""
    return ravel(argwhere(ravel(a)))


def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    """For each axis of a shape, the coordinates of row-major positions."""
    only("order", order, "C")
    return _rows(call("_npi_unravel_index", indices, shape=shape))


def diag_indices_from(arr: Any) -> Any:
    """For each axis, the coordinates of the main diagonal."""
    return _rows(call("_npi_diag_indices_from", arr))


def shares_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    """Whether two arrays are views that have an element in common."""
    if isinstance(a, _core.Symbol) or isinstance(b, _core.Symbol):
        raise TypeError("a symbol has no memory, so shares_memory cannot be part of a graph")
    for ours, theirs in ((a, b), (b, a)):
        if isinstance(ours, _core.Array) and isinstance(theirs, onp.ndarray):
            return ours.ctx.device_type != "gpu" and bool(onp.shares_memory(onp.from_dlpack(ours), theirs))
    return isinstance(a, _core.Array) and isinstance(b, _core.Array) and a._overlaps(b)


may_share_memory = shares_memory
