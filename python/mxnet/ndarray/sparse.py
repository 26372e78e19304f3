"""Row-sparse and CSR arrays, and the operators that have a rule for them.

Any other operator takes sparse arrays too, and treats them as dense. SciPy is needed only to exchange matrices with it.
"""

import builtins
import sys
from typing import Any

import numpy as np

from .. import _core
from .._internal import common
from .._internal.registry import missing, namespace, operator
from ..base import DTYPES, NotSupportedForSparseNDArray, dtype_code, integer_types, numeric_types, storage_code
from ..context import Context, current_context
from . import ndarray
from .ndarray import NDArray, _shape

# Some of these, such as `slice` and `sum`, hide Python's own.
_operators = namespace("_sparse_", symbolic=False)
globals().update(_operators)
__all__ = ["BaseSparseNDArray", "CSRNDArray", "RowSparseNDArray", "csr_matrix", "row_sparse_array"]
__all__ += ["add", "divide", "multiply", "subtract", *sorted(_operators)]
__getattr__ = missing(__name__)


def _arithmetic(general: Any, same_shape: str) -> Any:
    """One of `nd`'s functions, but with another operator for equal shapes: broadcasting makes most results dense."""

    def function(lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, NDArray) and isinstance(rhs, NDArray) and lhs.shape == rhs.shape:
            return operator(same_shape)(lhs, rhs)
        return general(lhs, rhs)

    function.__name__ = general.__name__
    function.__qualname__ = general.__name__
    function.__doc__ = general.__doc__
    return function


def _in_place(general: Any, same_shape: str) -> Any:
    """The same for an update such as `+=`. It is one call, so that no other thread's write is lost."""

    def update(self: Any, other: Any) -> Any:
        if isinstance(other, NDArray) and self.shape == other.shape:
            return operator(same_shape)(self, other, out=self)
        return general(self, other)

    return update


add = _arithmetic(common.add, "elemwise_add")
subtract = _arithmetic(common.subtract, "elemwise_sub")
multiply = _arithmetic(common.multiply, "elemwise_mul")
divide = _arithmetic(common.divide, "elemwise_div")


def _is_everything(key: Any) -> bool:
    return isinstance(key, builtins.slice) and key == builtins.slice(None)


class BaseSparseNDArray(NDArray):
    """An array that stores only some of its elements. The rest are zero."""

    __slots__ = ()

    @property
    def data(self) -> Any:
        """A copy of the stored rows or elements."""
        return self._parts()[0]

    @property
    def indices(self) -> Any:
        """A copy of the number of each stored row, or of the column of each stored element."""
        return self._parts()[1]

    @property
    def _num_aux(self) -> int:
        return len(self._parts()) - 1

    @property
    def _aux_types(self) -> list:
        return [np.int64] * self._num_aux

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """A sparse copy with elements of another type; or without `copy`, the array itself if it has that type."""
        if dtype_code(dtype) == self._dtype_code:
            return self.copy() if copy else self
        return operator("_cast_stored")(self, dtype=DTYPES[dtype_code(dtype)])

    def check_format(self, full_check: bool = True) -> None:
        """Raises if the indices are out of range or out of order.

        Without `full_check` only the shapes of the parts count, and those were checked when the array was made.
        """
        if full_check:
            operator("_check_format")(self)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """Raises, since a sparse array has no views. `nd.reshape` makes a dense copy."""
        raise NotSupportedForSparseNDArray(self.reshape)

    def __getitem__(self, key: Any) -> Any:
        if not _is_everything(key):
            raise ValueError(f"a {type(self).__name__} cannot be indexed with {key!r}. Convert with tostype('default')")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        if not _is_everything(key):
            raise ValueError(f"a {type(self).__name__} can only be assigned to as a whole, with [:]")
        if isinstance(value, numeric_types) and value == 0:
            value = zeros(self.stype, self.shape, self.context, self.dtype)
        super().__setitem__(key, value.astype(self.dtype, copy=False) if isinstance(value, NDArray) else value)

    def __add__(self, other: Any) -> Any:
        return add(self, other)

    def __sub__(self, other: Any) -> Any:
        return subtract(self, other)

    def __mul__(self, other: Any) -> Any:
        return multiply(self, other)

    __iadd__ = _in_place(NDArray.__iadd__, "elemwise_add")
    __isub__ = _in_place(NDArray.__isub__, "elemwise_sub")
    __imul__ = _in_place(NDArray.__imul__, "elemwise_mul")

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores some positions along its first axis, as the gradient of an embedding does."""

    __slots__ = ()

    def retain(self, indices: Any, **kwargs: Any) -> Any:
        """A copy that stores the rows with these numbers, and no others."""
        return operator("_sparse_retain")(self, indices, **kwargs)


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed sparse row form. `x[i]` and `x[i:j]` are CSR copies of those rows."""

    __slots__ = ()

    @property
    def indptr(self) -> Any:
        """A copy of where each row starts among the stored elements, and of where the last ends."""
        return self._parts()[2]

    def asscipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_matrix`."""
        # SciPy trusts the indices, so they go through an operator that checks them.
        parts = tuple(part.asnumpy() for part in operator("_check_format")(self, ordered=False)._parts())
        return _scipy().csr_matrix(parts, shape=self.shape)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, integer_types):
            if not -len(self) <= key < len(self):
                raise IndexError(f"index {key} is out of bounds for a matrix with {len(self)} rows")
            key = builtins.slice(key, key + 1 or None)
        if not isinstance(key, builtins.slice) or key.step not in (None, 1) or _is_everything(key):
            return super().__getitem__(key)
        return operator("slice")(self, begin=(key.start,), end=(key.stop,))


def _scipy() -> Any:
    try:
        import scipy.sparse
    except ImportError as error:
        raise ImportError("this needs SciPy, which is not installed: pip install scipy") from error
    return scipy.sparse


def _is_sparse(source: Any) -> bool:
    """Whether this is a sparse array of remx's or of SciPy's. There is none of SciPy's before it is imported."""
    scipy = sys.modules.get("scipy.sparse")
    return isinstance(source, BaseSparseNDArray) or (scipy is not None and scipy.issparse(source))


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    """An array of zeros in some storage. A sparse one stores nothing."""
    if storage_code(stype) == storage_code("default"):
        return ndarray.zeros(shape, ctx, dtype, **kwargs)
    result = _core.Array._zeros(stype, dtype_code(dtype), _shape(shape), ctx or current_context())
    return operator("_copyto")(result, **kwargs) if kwargs else result


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """An array in some storage, to be written to."""
    return zeros(stype, shape, ctx, dtype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse array, or of a sparse matrix of SciPy's as CSR. By default it keeps its dtype."""
    if not _is_sparse(source_array):
        raise ValueError(f"{type(source_array).__name__} is not sparse. Use nd.array, and then tostype")
    if isinstance(source_array, NDArray):
        return ndarray.array(source_array, ctx, dtype)
    matrix = source_array.tocsr(copy=True)
    matrix.sum_duplicates()
    return csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape, ctx, dtype)


def _dense(source: Any, ctx: Context | None, dtype: Any) -> Any:
    """A dense copy. Unlike `nd.array`, it keeps the dtype of a NumPy array."""
    return ndarray.array(source, ctx, source.dtype if dtype is None and isinstance(source, np.ndarray) else dtype)


def _length(indices: Any, what: str) -> int:
    """The least length of an axis that has these positions."""
    if not indices.size:
        raise ValueError(f"with nothing stored, the number of {what} is unknown. Give the shape")
    return int(indices.max().asscalar()) + 1


def _converted(stype: str, source: Any, shape: Any, ctx: Context | None, dtype: Any) -> Any:
    """An array from a shape, or from a whole array."""
    if isinstance(source, tuple):
        if not all(isinstance(length, integer_types) for length in source):
            raise ValueError(f"a tuple of {len(source)} items is neither a shape nor the parts of a {stype} array")
        result = zeros(stype, source, ctx, dtype)
    elif not _is_sparse(source):
        result = _dense(source, ctx, dtype).tostype(stype)
    elif (result := array(source, ctx, dtype)).stype != stype:
        raise ValueError(f"the array is {result.stype}, not {stype}. Convert it with tostype")
    if shape is not None and result.shape != _shape(shape):
        raise ValueError(f"shape is {shape}, but the array has shape {result.shape}")
    return result


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """Makes a `CSRNDArray` from one of these:

    - a dense matrix, another `CSRNDArray`, or a sparse matrix of SciPy's;
    - `(rows, columns)`, for zeros of that shape;
    - `(data, indices, indptr)`, where `data[indptr[i]:indptr[i + 1]]` belong to row `i`, in the columns that the
      same stretch of `indices` gives;
    - `(data, (rows, columns))`, with the coordinates of each element. This needs SciPy.

    `shape` is by default just large enough, and `dtype` that of the data, or float32 for lists.
    """
    match arg1:
        case tuple((data, tuple((rows, columns)))):
            data, rows, columns = (x.asnumpy() if isinstance(x, NDArray) else x for x in (data, rows, columns))
            data = np.asarray(data, DTYPES[dtype_code(data.dtype)]) if isinstance(data, np.ndarray) else data
            coordinates = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
            return array(_scipy().coo_matrix((data, coordinates), shape), ctx, dtype)
        case tuple((data, indices, indptr)):
            parts = [_dense(data, ctx, dtype), _dense(indices, ctx, np.int64), _dense(indptr, ctx, np.int64)]
            shape = (parts[2].size - 1, _length(parts[1], "columns")) if shape is None else shape
            return _core.Array._from_parts(_shape(shape), parts)
    return _converted("csr", arg1, shape, ctx, dtype)


def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """Makes a `RowSparseNDArray` from one of these:

    - a dense array, or another `RowSparseNDArray`;
    - a tuple of lengths, for zeros of that shape;
    - `(data, indices)`, where `data[i]` is row `indices[i]`, and the indices rise.

    `shape` is by default just large enough, and `dtype` that of the data, or float32 for lists.
    """
    match arg1:
        case tuple((data, indices)) if not isinstance(data, integer_types):
            parts = [_dense(data, ctx, dtype), _dense(indices, ctx, np.int64)]
            shape = (_length(parts[1], "rows"), *parts[0].shape[1:]) if shape is None else shape
            return _core.Array._from_parts(_shape(shape), parts)
    return _converted("row_sparse", arg1, shape, ctx, dtype)
