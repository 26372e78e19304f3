"""Errors, and the types that the whole package agrees on."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32
NDArrayHandle = SymbolHandle = ctypes.c_void_p
mx_int, mx_uint, mx_float = ctypes.c_int, ctypes.c_uint, ctypes.c_float

#: NumPy has no bfloat16, so MXNet stands this in for it.
bfloat16 = np.dtype([("bfloat16", np.uint16)])

#: The dtype of each of MXNet's codes.
DTYPES: tuple[Any, ...] = (
    *(np.float32, np.float64, np.float16, np.uint8, np.int32, np.int8, np.int64, np.bool_),
    *(np.int16, np.uint16, np.uint32, np.uint64, bfloat16),
)
_CODES = {np.dtype(dtype): code for code, dtype in enumerate(DTYPES)}
_NAMES = [*(dtype.__name__.rstrip("_") for dtype in DTYPES[:-1]), "bfloat16"]

#: The name of each of MXNet's storage codes.
STORAGE_TYPES = ("default", "row_sparse", "csr")


class MXNetError(RuntimeError):
    """A failure in an operator, a graph or a file."""


class MXNetIndexError(MXNetError, IndexError):
    """An index outside its axis."""


class MXNetValueError(MXNetError, ValueError):
    """A value that an operator cannot take."""


class MXNetMemoryError(MXNetError, MemoryError):
    """An allocation that could not be made."""


_OWN_ERRORS: dict[str, type[MXNetError]] = {
    "MXNetError": MXNetError,
    "IndexError": MXNetIndexError,
    "ValueError": MXNetValueError,
    "MemoryError": MXNetMemoryError,
}
_raised_errors: dict[str, type] = dict(_OWN_ERRORS)


def register_error(func_name: Any = None, cls: Any = None) -> Any:
    """Makes the errors of one name instances of a class, as well as of their own. It can decorate the class.

    The name is that of the class by default. Operators raise `MXNetError`, `IndexError`, `ValueError` and
    `MemoryError`, and a class of any other name is for the program itself to raise.
    """
    if isinstance(func_name, type):
        return register_error(None, func_name)
    if cls is None:
        return functools.partial(register_error, func_name)
    name = func_name or cls.__name__
    if own := _OWN_ERRORS.get(name):
        _raised_errors[name] = own if issubclass(own, cls) else type(cls.__name__, (cls, own), {})
    return cls


def _error_named(name: str) -> Callable[[str], BaseException]:
    return lambda message: _raised_errors[name](message)


_error, _index_error, _value_error, _memory_error = map(_error_named, _OWN_ERRORS)


class NotImplementedForSymbol(MXNetError):
    """A method of arrays that means nothing for a symbol, which has no values."""

    def __init__(self, function: Any, alias: str | None = None, *args: Any) -> None:
        super().__init__(f"{alias or function.__name__} is only for an NDArray: a Symbol has no values")


class NotSupportedForSparseNDArray(MXNetError):
    """A method of dense arrays that sparse ones lack."""

    def __init__(self, function: Any, alias: str | None = None, *args: Any) -> None:
        super().__init__(f"{alias or function.__name__} is only for a dense array. Convert with tostype('default')")


class _NullType:
    """The default of an argument that the operator itself has a default for."""

    def __repr__(self) -> str:
        return "_Null"


_Null: Any = _NullType()


def dtype_code(dtype: Any) -> int:
    """MXNet's code for anything that NumPy takes as a dtype, in either byte order, or for an array's own type.

    `None` means float32.
    """
    if dtype is None or (isinstance(dtype, str) and dtype in _NAMES):
        return _NAMES.index(dtype or "float32")
    if not isinstance(dtype, type) and hasattr(dtype, "_dtype_code"):
        return dtype._dtype_code
    try:
        found = np.dtype(dtype)
        return _CODES[found if found.isnative else found.newbyteorder("=")]
    except (KeyError, TypeError):
        raise MXNetError(f"dtype is {dtype!r}, but needs to be one of {', '.join(_NAMES)}") from None


def dtype_name(dtype: Any) -> str:
    """The name that operators and files give a dtype."""
    return "None" if isinstance(dtype, str) and dtype == "None" else _NAMES[dtype_code(dtype)]


def storage_code(stype: str) -> int:
    """MXNet's code for a kind of storage."""
    if stype not in STORAGE_TYPES:
        raise ValueError(f"stype is {stype!r}, but needs to be 'default', 'row_sparse' or 'csr'")
    return STORAGE_TYPES.index(stype)


def py_str(x: bytes) -> str:
    """Decodes UTF-8."""
    return x.decode()


def c_str(string: str) -> ctypes.c_char_p:
    """Text as a C string."""
    return ctypes.c_char_p(string.encode())


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    """Values as a C array."""
    return (ctype * len(values))(*values)


def c_str_array(strings: Sequence[str]) -> Any:
    """Texts as an array of C strings."""
    return c_array(ctypes.c_char_p, [string.encode() for string in strings])


def check_call(ret: int) -> None:
    """Raises unless a C function returned zero."""
    if ret != 0:
        raise MXNetError(f"a C function failed with status {ret}")


class _NoLibrary:
    """Stands where MXNet has its C library, so that modules which import it without calling it still load.

    It has only the functions that choose operators for partitioning, which MXNet offers in no other way.
    """

    def __init__(self) -> None:
        #: The `op_names` of `optimize_for` that each back end has by default.
        self.subgraph_op_names: dict[str, list[str]] = {}

    def MXSetSubgraphPropertyOpNames(self, backend: ctypes.c_char_p, count: ctypes.c_uint, names: Any) -> int:
        self.subgraph_op_names[py_str(backend.value or b"")] = [py_str(name) for name in names[: count.value]]
        return 0

    def MXRemoveSubgraphPropertyOpNames(self, backend: ctypes.c_char_p) -> int:
        self.subgraph_op_names.pop(py_str(backend.value or b""), None)
        return 0

    MXSetSubgraphPropertyOpNamesV2 = MXSetSubgraphPropertyOpNames
    MXRemoveSubgraphPropertyOpNamesV2 = MXRemoveSubgraphPropertyOpNames

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"remx's Python package has no C library to call {name} in. Use the Python interface")


_LIB: Any = _NoLibrary()


def data_dir_default() -> str:
    """The folder for downloaded models and data sets if `MXNET_HOME` is not set."""
    if sys.platform == "win32":
        return os.path.join(os.environ["APPDATA"], "mxnet")
    return os.path.expanduser("~/.mxnet")


def data_dir() -> str:
    """The folder for downloaded models and data sets."""
    return os.environ.get("MXNET_HOME") or data_dir_default()


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_lengths(**lists: Sized) -> None:
    """Raises unless these arguments, which go together item by item, are equally long."""
    if len({len(values) for values in lists.values()}) > 1:
        *others, last = (f"{name} has {len(values)}" for name, values in lists.items())
        raise MXNetValueError(f"{', '.join(others)} and {last} items, but they need equally many")
