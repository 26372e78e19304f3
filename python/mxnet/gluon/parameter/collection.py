"""Parameters by name."""

import os
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

from ... import initializer, ndarray
from ...base import dtype_code, integer_types
from ...context import Context
from .. import _loading
from .single import Constant, Parameter


class ParameterDict:
    """The parameters of a block, whose names begin with `prefix`. `get` looks in `shared` before it makes one."""

    #: A weak reference to the block that `collect_params` gathered it from.
    _source: Any = None

    def __init__(self, prefix: str = "", shared: "ParameterDict | None" = None) -> None:
        self._prefix = prefix
        self._shared = shared
        self._params: dict[str, Any] = {}

    def __repr__(self) -> str:
        return "\n".join([f"{self._prefix} (".lstrip(), *(f"  {param}" for param in self.values()), ")"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}

    def __getitem__(self, key: str) -> Any:
        return self._params[key] if key in self._params else self._by_path()[key]

    def _by_path(self) -> dict[str, Any]:
        """The parameters under MXNet 2.0's keys, which are paths of attributes."""
        source = self._source and self._source()
        found = source._params_by_attribute() if source else {}
        return {path: param for path, param in found.items() if self._params.get(param.name) is param}

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        # A path without a dot could be taken for a name.
        return key in self._params or (isinstance(key, str) and "." in key and key in self._by_path())

    def __len__(self) -> int:
        return len(self._params)

    def __bool__(self) -> bool:
        # MXNet's has no length, so programs that test `if params:` count on an empty one being true.
        return True

    def items(self) -> ItemsView[str, Any]:
        """The names and the parameters."""
        return self._params.items()

    def keys(self) -> KeysView[str]:
        """The full names."""
        return self._params.keys()

    def values(self) -> ValuesView[Any]:
        """The parameters."""
        return self._params.values()

    @property
    def prefix(self) -> str:
        """What `get` puts before a name."""
        return self._prefix

    def _get_impl(self, name: str) -> Any:
        if name not in self._params and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def _list(self, param: Parameter) -> Any:
        param._loose = False
        self._params[param.name] = param
        return param

    def get(self, name: str, **kwargs: Any) -> Any:
        """The parameter `prefix + name`. It is made from `kwargs` if it is new, and otherwise has to agree.

        Examples
        --------
        >>> params = gluon.ParameterDict("head_")
        >>> weight = params.get("weight", shape=(10, 64))
        >>> weight.name, params.get("weight") is weight
        ('head_weight', True)
        """
        param = self._get_impl(self._prefix + name)
        if param is None:
            return self._list(Parameter(self._prefix + name, **kwargs))
        for key, wanted in kwargs.items():
            present = getattr(param, key, None)
            if wanted is None:
                continue
            if key == "shape":
                param.shape = (wanted,) if isinstance(wanted, integer_types) else wanted
            elif present is None:
                setattr(param, key, wanted)
            elif dtype_code(wanted) != dtype_code(present) if key == "dtype" else wanted != present:
                raise AssertionError(f"'{param.name}' is asked for with {key}={wanted}, but exists with {present}")
        return param

    def get_constant(self, name: str, value: Any = None) -> Any:
        """The constant `prefix + name`. It is made from `value` if it is new, and otherwise has to agree."""
        param = self._get_impl(name := self._prefix + name)
        if param is None:
            if value is None:
                raise KeyError(f"there is no constant '{name}'. Give a value to make one")
            return self._list(Constant(name, value))
        if value is not None and not (
            isinstance(param, Constant) and np.array_equal(param.value.asnumpy(), Constant(name, value).value.asnumpy())
        ):
            raise AssertionError(f"'{name}' exists, and is not a constant of this value")
        return param

    def update(self, other: Any) -> None:
        """Adds the parameters of another collection."""
        if clashes := [name for name, param in other.items() if self._params.get(name, param) is not param]:
            raise AssertionError(f"two different parameters are named '{clashes[0]}'. Give their blocks other prefixes")
        self._params.update(other.items())

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        verbose: bool = False,
        force_reinit: bool = False,
        *,
        device: Any = None,
    ) -> None:
        """Initializes every parameter. `init`, by default `Uniform()`, serves those without one of their own."""
        if verbose:
            init = initializer.create(init or "uniform")
            init.set_verbosity(verbose=verbose)
        for param in self.values():
            param.initialize(None, ctx or device, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        """Sets every gradient to zero."""
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        """Moves every parameter to one context, or to several."""
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        """The contexts that hold any of the parameters."""
        return list(dict.fromkeys(ctx for param in self.values() for ctx in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Sets an attribute of every parameter, such as `grad_req` or `lr_mult`."""
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: str | os.PathLike, strip_prefix: str = "") -> None:
        """Saves the values under their names, less `strip_prefix`."""
        if strays := [param.name for param in self.values() if not param.name.startswith(strip_prefix)]:
            raise ValueError(f"'{strays[0]}' lacks the prefix '{strip_prefix}'. Make its block inside name_scope()")
        ndarray.save(filename, {param.name.removeprefix(strip_prefix): param._reduce() for param in self.values()})

    def load(
        self,
        filename: str | os.PathLike,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """`load_dict`, from a file."""
        saved = _loading.read(filename)
        self.load_dict(saved, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Any,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: str | os.PathLike | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Loads arrays by name, with `restore_prefix` put before each. If any does not fit, none is loaded.

        With `cast_dtype` the types may differ, and `dtype_source` says which stays: `'current'` or `'saved'`.
        """
        saved = {restore_prefix + name: array for name, array in _loading.without_roles(param_dict).items()}
        _loading.fill(self._params, saved, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
