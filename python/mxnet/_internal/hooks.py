"""What the extension needs from this package. `hooks.rs` in the extension says what each is for."""

import importlib
import os
import sys
from typing import Any

from .. import _core

#: The module and the name of each. A module is imported when the extension first asks for something in it.
_HOOKS = {
    "DENSE_ARRAY_CLASS": ("ndarray.ndarray", "NDArray"),
    "ROW_SPARSE_ARRAY_CLASS": ("ndarray.sparse", "RowSparseNDArray"),
    "CSR_ARRAY_CLASS": ("ndarray.sparse", "CSRNDArray"),
    "NUMPY_ARRAY_CLASS": ("numpy", "ndarray"),
    "SYMBOL_CLASS": ("symbol.symbol", "Symbol"),
    "NUMPY_SYMBOL_CLASS": ("symbol.numpy", "_Symbol"),
    "CUSTOM_OP_CLASS": ("operator", "_Bridge"),
    "REMOTE_CLASS": ("_internal.remote", "Remote"),
    "ERROR_CLASS": ("base", "_error"),
    "INDEX_ERROR_CLASS": ("base", "_index_error"),
    "MEMORY_ERROR_CLASS": ("base", "_memory_error"),
    "VALUE_ERROR_CLASS": ("base", "_value_error"),
    "NUMBER_CLASSES": ("base", "numeric_types"),
    "UNSET": ("base", "_Null"),
    "DTYPE_NAME": ("base", "dtype_name"),
    "ARRAY_OF_POINTER": ("_internal.monitoring", "array_of_pointer"),
    "ARRAY_FOR_SUBSCRIPT": ("ndarray.ndarray", "_for_subscript"),
    "NAME_AND_ATTRS": ("_internal.registry", "name_and_attrs"),
    "NOTE_USE": ("_internal.tracing", "note_use"),
    "DEFERRED_COMPUTE": ("_internal.deferred_compute", "find"),
    "SIGNATURE": ("_internal.registry", "signature"),
}


def _provide(hook: str) -> Any:
    module, name = _HOOKS[hook]
    return getattr(importlib.import_module(f"mxnet.{module}"), name)


def register() -> None:
    """Lets the extension find its hooks, and NVIDIA's wheels."""
    _core.register_hooks(_provide)
    _core.set_package_folders([folder for folder in sys.path if isinstance(folder, str) and os.path.isabs(folder)])
