"""Graphs that are bound to arrays."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core, ndarray
from ._internal import monitoring
from .base import DTYPES, STORAGE_TYPES, MXNetError, _as_list, dtype_code
from .context import Context
from .symbol import _text


def _in_order(what: str, given: Any, names: list[str], optional: bool = False) -> list:
    """A list or a dict, as a list with an entry for each name."""
    if given is None:
        given = {}
    if isinstance(given, dict):
        if not optional and (missing := [name for name in names if name not in given]):
            raise ValueError(f"{what} has nothing for {', '.join(missing)}")
        return [given.get(name) for name in names]
    if len(given) != len(names):
        raise ValueError(f"{what} has {len(given)} entries, but needs one for each of {names}")
    return list(given)


def _requests(grad_req: Any, names: list[str]) -> list[str]:
    if isinstance(grad_req, str):
        return [grad_req] * len(names)
    return [request or "null" for request in _in_order("grad_req", grad_req, names, optional=True)]


def _by_name(names: list[str], arrays: list) -> dict[str, Any]:
    if len(set(names)) < len(names):
        raise ValueError(f"some of the names {names} are the same, so they cannot be keys")
    return dict(zip(names, arrays, strict=True))


def _group_of(attrs: dict[str, str]) -> Any:
    return attrs.get("__ctx_group__", attrs.get("ctx_group"))


class Executor:
    """Runs a graph forwards and backwards. `Symbol.bind` and `Symbol.simple_bind` make one.

    Its arrays are live: each run reads what they hold then, and writes into `outputs` and `grad_arrays`.
    """

    def __init__(
        self,
        symbol: Any,
        ctx: Context,
        args: Any,
        args_grad: Any,
        grad_req: Any,
        aux_states: Any,
        group2ctx: dict[str, Context] | None = None,
    ) -> None:
        if not isinstance(ctx, Context):
            raise TypeError(f"ctx needs to be a Context, not {type(ctx)}")
        for group, place in (group2ctx or {}).items():
            if not isinstance(place, Context):
                raise TypeError(f"group2ctx needs a Context for '{group}', not {type(place)}")
        self._symbol = symbol
        self._group2ctx = group2ctx
        self._ctx = self._device = ctx
        self._grad_req = grad_req
        self._arg_names = symbol.list_arguments()
        self._aux_names = symbol.list_auxiliary_states()
        self.arg_arrays = _in_order("args", args, self._arg_names)
        self.grad_arrays = _in_order("args_grad", args_grad, self._arg_names, optional=True)
        self.aux_arrays = _in_order("aux_states", aux_states, self._aux_names)
        arguments = zip(self.arg_arrays, self.grad_arrays, _requests(grad_req, self._arg_names), strict=True)
        states = ((state, None, "null") for state in self.aux_arrays)
        bindings = [next(states if aux else arguments) for _, aux in symbol._variables()]
        self._bindings = bindings
        self._executor = _core.Executor(symbol, bindings, ctx)
        self._monitor: tuple | None = None
        if group2ctx:
            self._executor.place_outputs(dict(group2ctx))
        self.outputs: list = self._executor.outputs()

    @functools.cached_property
    def arg_dict(self) -> dict[str, Any]:
        """`arg_arrays` by name."""
        return _by_name(self._arg_names, self.arg_arrays)

    @functools.cached_property
    def grad_dict(self) -> dict[str, Any]:
        """`grad_arrays` by name."""
        return _by_name(self._arg_names, self.grad_arrays)

    @functools.cached_property
    def aux_dict(self) -> dict[str, Any]:
        """`aux_arrays` by name."""
        return _by_name(self._aux_names, self.aux_arrays)

    @property
    def output_dict(self) -> dict[str, Any]:
        """`outputs` by name."""
        return _by_name(self._symbol.list_outputs(), self.outputs)

    def forward(self, is_train: bool = False, **kwargs: Any) -> list:
        """Copies the keyword arguments into the arrays of those names, and computes `outputs`."""
        for name, value in kwargs.items():
            if name not in self._arg_names:
                raise TypeError(f"the graph has no argument '{name}', only {self._arg_names}")
            target = self.arg_arrays[self._arg_names.index(name)]
            if not isinstance(value, _core.Array | np.ndarray) or value.shape != target.shape:
                given = getattr(value, "shape", type(value))
                raise ValueError(f"'{name}' needs to be an array of shape {target.shape}, not {given}")
            target[:] = value
        self._executor.forward(bool(is_train))
        self.outputs[:] = self._executor.outputs()
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Computes `grad_arrays` for the last `forward`, from the outputs' gradients. Loss layers need none.

        They are the gradients of what that pass computed. So `is_train=False` is an error if that pass was for
        training and took statistics of its batch, as BatchNorm does. No other gradient depends on it.
        """
        if isinstance(out_grads, dict):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        # MXNet takes one for each output, and overlooks any more.
        heads = [] if out_grads is None else list(_as_list(out_grads))[: len(self.outputs)]
        self._executor.backward(heads, bool(is_train))

    def set_monitor_callback(self, callback: Callable, monitor_all: bool = False) -> None:
        """Has each pass call `callback(name, array)` for every output and gradient, and with `monitor_all` every input.

        The name is in bytes, as in MXNet. The graph then runs without fusion, so that all these values exist.
        """
        self._monitor = callback, monitor_all
        self._executor.set_monitor(monitoring.adapt_callback(callback, with_operator=False), bool(monitor_all))

    def get_optimized_symbol(self) -> Any:
        """The graph that was bound. remx optimizes the primitives beneath its operators, which no symbol can show."""
        return self._symbol

    def debug_str(self) -> str:
        """The graph, and a bound on the memory that a forward pass holds on to."""
        wanted = [grad is not None and request != "null" for _, grad, request in self._bindings]
        size = _text.held_bytes(self._symbol, [value for value, *_ in self._bindings], wanted)
        # Scripts find the figure three lines from the end.
        return f"{self._symbol.debug_str()}Total {size >> 20} MB allocated\nat most, before fusion\n"

    def copy_params_from(
        self, arg_params: dict[str, Any], aux_params: dict[str, Any] | None = None, allow_extra_params: bool = False
    ) -> None:
        """Copies values into the arguments and the auxiliary states of the same names."""
        for values, targets in ((arg_params, self.arg_dict), (aux_params or {}, self.aux_dict)):
            for name, value in values.items():
                if name in targets:
                    value.copyto(targets[name])
                elif not allow_extra_params:
                    raise ValueError(f"the graph has no variable '{name}'")

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any) -> "Executor":
        """An executor for new shapes of some arguments, whose arrays are views of these wherever they fit.

        Arrays that were not named may change only with `partial_shaping`, and any may grow only with `allow_up_sizing`.
        """

        def resized(name: str, array: Any, shape: tuple[int, ...]) -> Any:
            if array is None or array.shape == shape:
                return array
            if name not in kwargs and not partial_shaping:
                raise MXNetError(f"'{name}' would change from {array.shape} to {shape}. Allow it with partial_shaping")
            if math.prod(shape) > array.size and not allow_up_sizing:
                raise MXNetError(f"'{name}' would grow from {array.shape} to {shape}. Allow it with allow_up_sizing")
            return _reuse(array, shape, array.dtype, array.stype, array.context)

        arg_shapes, out_shapes, aux_shapes = self._symbol.infer_shape(**kwargs)
        if arg_shapes is None:
            raise MXNetError(f"the shapes {kwargs} are too few to infer the rest")
        args = list(map(resized, self._arg_names, self.arg_arrays, arg_shapes))
        grads = list(map(resized, self._arg_names, self.grad_arrays, arg_shapes))
        states = list(map(resized, self._aux_names, self.aux_arrays, aux_shapes))
        other = Executor(self._symbol, self._ctx, args, grads, self._grad_req, states, self._group2ctx)
        pairs = zip(self.outputs, out_shapes, strict=True)
        other.outputs[:] = [_reuse(old, shape, old.dtype, old.stype, old.context) for old, shape in pairs]
        other._executor.write_to(other.outputs)
        if self._monitor:
            other.set_monitor_callback(*self._monitor)
        return other


def _reuse(old: Any, shape: tuple[int, ...], dtype: Any, stype: str, ctx: Context) -> Any:
    """`old`, or a view of its first elements, if that has this shape and type; and otherwise new zeros."""
    if old is not None and (old.dtype, old.stype) == (dtype, stype):
        if old.shape == shape:
            return old
        if stype == "default" and old.size >= math.prod(shape) > 0:
            return old.reshape(-1)[: math.prod(shape)].reshape(shape)
    return ndarray.zeros(shape, ctx, dtype, stype)


class Sharing(NamedTuple):
    """The arrays that `allocate` takes instead of making new ones, and where it makes the rest."""

    executor: Executor | None
    names: Sequence[str]
    buffer: dict[str, Any] | None
    group2ctx: dict[str, Context]


def allocate(
    symbol: Any, ctx: Context, grad_req: Any, shapes: dict, types: dict, stypes: dict, sharing: Sharing
) -> Executor:
    """Does the work of `Symbol.simple_bind`."""
    variables = symbol._variables()
    attrs = symbol.attr_dict()
    arg_names = symbol.list_arguments()
    codes = [dtype_code(types[name]) if name in types else None for name, _ in variables]
    inferred, _ = symbol._infer([shapes.get(name) for name, _ in variables], codes)
    requests = iter(_requests(grad_req, arg_names))
    sparse_grads = symbol._row_sparse_gradients([stypes.get(name) for name, _ in variables])
    buffer = {} if sharing.buffer is None else sharing.buffer
    shared = sharing.executor
    shared_values, shared_grads = (shared.arg_dict | shared.aux_dict, shared.grad_dict) if shared else ({}, {})

    # These are shared only through an executor, never through the buffer.
    weights = {*sharing.names, *(name for name, aux in variables if aux)}

    def make(key: str, lent: Any, shape: tuple[int, ...], dtype: Any, stype: str, ctx: Context) -> Any:
        if lent is not None and (lent.shape, lent.dtype) != (shape, dtype):
            raise MXNetError(f"'{key}' needs shape {shape}, but the shared executor's has {lent.shape}")
        if key.removeprefix("grad of ") in weights:
            return _reuse(None, shape, dtype, stype, ctx) if lent is None else lent
        array = _reuse(buffer.get(key), shape, dtype, stype, ctx) if lent is None else lent
        if lent is None and (key not in buffer or buffer[key].size < array.size):
            buffer[key] = array
        return array

    args = []
    grads = []
    states = []
    for (name, aux), (lens, code), sparse_grad in zip(variables, inferred, sparse_grads, strict=True):
        if lens is None or None in lens:
            raise MXNetError(f"the shape of '{name}' cannot be inferred from the shapes {shapes}")
        stype = stypes.get(name) or STORAGE_TYPES[max(0, int(attrs.get(name, {}).get("__storage_type__", 0)))]
        is_shared = aux or name in sharing.names
        place = sharing.group2ctx.get(_group_of(attrs.get(name, {})), ctx)
        value = make(name, shared_values.get(name) if is_shared else None, tuple(lens), DTYPES[code], stype, place)
        if aux:
            states.append(value)
            continue
        args.append(value)
        lent = shared_grads.get(name) if is_shared else None
        stype = "row_sparse" if sparse_grad else "default"
        wanted = next(requests) != "null"
        grads.append(make(f"grad of {name}", lent, value.shape, value.dtype, stype, place) if wanted else None)
    return Executor(symbol, ctx, args, grads, grad_req, states, sharing.group2ctx)
