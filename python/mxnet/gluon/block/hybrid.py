"""Blocks that can run as one compiled graph."""

import functools
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ... import _core, autograd, ndarray, symbol
from ..._internal import defaults
from ..._internal.tracing import state as tracing
from ...base import MXNetError, _check_lengths
from ...context import current_context
from ...ndarray import NDArray
from ...symbol import Symbol
from ...symbol.symbol import _subgraph_operators
from .._kinds import as_kind, is_numpy, tensor_types
from ..parameter import Parameter, ParameterDict
from . import guards
from .base import Block
from .compiled import CompiledGraph, signature
from .nesting import _flatten, leaves
from .trace import Trace, building, setting

#: How many graphs a block keeps, if its `forward` reads shapes and so needs one for each.
_MAX_GRAPHS = 32

#: Held while a block changes itself on a first call, which several threads may make at once.
_first_call = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_first_call.acquire, after_in_parent=_first_call.release, after_in_child=_first_call.release
    )


def _first_tensor(args: tuple) -> Any:
    tensors = [value for value in leaves(args) if isinstance(value, tensor_types)]
    if not tensors:
        raise ValueError(f"a HybridBlock needs an NDArray or a Symbol among its inputs, but got {args}")
    symbols = [value for value in tensors if isinstance(value, Symbol)]
    if 0 < len(symbols) < len(tensors) and tracing.tracer is None:
        raise MixedInputsError("the inputs of a HybridBlock need to be all arrays or all symbols, not some of each")
    return (symbols or tensors)[0]


def _lifted(value: Any) -> Any:
    """A value with a symbol of the trace in place of each array in it."""
    if type(value) in (list, tuple):
        return type(value)(map(_lifted, value))
    return tracing.tracer.lift(value) if tracing.tracer and isinstance(value, NDArray) else value


def _traceable(forward: Callable) -> Callable:
    """Gives a `forward` method on `mx.np` arrays what MXNet 2.0 does: shapes from `infer_shape`, and compilation."""

    @functools.wraps(forward)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        first: Any = next((value for value in leaves(args) if isinstance(value, tensor_types)), None)
        if tracing.tracer is not None and isinstance(first, NDArray):
            return run(self, *_lifted(args), **kwargs)
        if first is None and args and not kwargs and defaults.is_2() and all(value is None for value in args):
            raise ValueError(f"{self.name} needs an array among its inputs, but all are None")
        if not (self._traces_forward and is_numpy(first)):
            return forward(self, *args, **kwargs)
        if isinstance(first, Symbol):
            trace = building.trace or Trace(args, self._params_by_name())
            with trace.active(), self.name_scope():
                return forward(self, *args, **kwargs)
        if not self._has_numpy_params:
            defaults.only_in_2("a HybridBlock that defines forward")
            self._has_numpy_params = True
            for param in self._params_by_name().values():
                param._become_numpy()
        if self._active and not building.rehearsing:
            if kwargs:
                raise TypeError(f"a hybridized block takes its inputs by position, not as {', '.join(kwargs)}")
            return self._call_cached_op(*args)
        if type(self).infer_shape is not HybridBlock.infer_shape:
            self._finish_init(self._reg_params.values(), args)
        with first.context:
            outputs = forward(self, *args, **kwargs)
        return outputs if isinstance(outputs, NDArray) else self._of_one_kind(outputs)

    return run


class HybridBlock(Block):
    """A block that `hybridize` can compile and `export` can save as a graph.

    Define `hybrid_forward(F, x, ..., **params)`, where `F` is `mx.nd` or `mx.sym` and each parameter arrives under
    the name of its attribute. Or as in MXNet 2.0, define `forward` with `mx.np` and `mx.npx`.

    Examples
    --------
    >>> class Scale(gluon.HybridBlock):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = self.params.get("factor", shape=1, init=mx.init.Constant(3))
    ...     def hybrid_forward(self, F, x, factor):
    ...         return F.broadcast_mul(x, factor)
    >>> net = Scale()
    >>> net.initialize()
    >>> net.hybridize()
    >>> net(nd.array([1, 2])).tolist()
    [3.0, 6.0]
    """

    #: Whether a call on `mx.np` arrays has made those of the parameters, as MXNet 2.0 does without `set_np`.
    _has_numpy_params = False
    #: The operators whose calls its graph holds in subgraphs.
    _op_names: Sequence[str] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "hybrid_forward" in vars(cls):
            cls._traces_forward = False
        elif "forward" in vars(cls):
            cls._traces_forward = True
            cls.forward = _traceable(cls.forward)  # type: ignore[method-assign]

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._active = False
        self._in_format: Any = None
        self._out_format: Any = None
        self._callback: Callable | None = None
        self._monitor_all = False
        self._cached_graph: tuple = ()
        #: The parameters that the last trace met, which may include some that the block does not own.
        self._traced_params: dict[str, Parameter] = {}
        #: The compiled graph, if it serves inputs of every shape.
        self._cached_op: CompiledGraph | None = None
        #: Otherwise, the graphs by the `signature` of their inputs, oldest first.
        self._specialized_ops: dict[tuple, CompiledGraph] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A copy compiles itself on its first call. The last four are what MXNet expects to find.
        state: dict[str, Any] = super().__getstate__() | {"_cached_op": None, "_specialized_ops": {}}
        return state | {"_cached_op_args": [], "_flags": [], "_backend": None, "_backend_opts": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_specialized_ops": {}, "_traced_params": {}, "_callback": None} | state)

    def _clear_cached_op(self) -> None:
        vars(self).update(_cached_graph=(), _cached_op=None, _specialized_ops={}, _traced_params={})

    def register_child(self, block: Any, name: str | None = None) -> None:
        """Adds a child, which has to be a `HybridBlock` too."""
        if not isinstance(block, HybridBlock):
            raise ValueError(f"a HybridBlock cannot hold a plain {type(block).__name__}. Use Block or Sequential")
        super().register_child(block, name)
        self._has_numpy_params = False
        self._clear_cached_op()

    def _register_parameter(self, param: Parameter, name: str) -> None:
        super()._register_parameter(param, name)
        self._clear_cached_op()

    def cast(self, dtype: Any) -> None:
        """Converts every parameter to another type."""
        self._clear_cached_op()
        super().cast(dtype)

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        *_: Any,
        op_names: Sequence[str] | None = None,
        **__: Any,
    ) -> None:
        """Compiles the block on its next call; or with `active=False`, stops doing so.

        `backend` and `op_names` are as for `Symbol.optimize_for`, and hold for `export` too.
        `static_alloc`, `static_shape` and the other options tuned MXNet's speed. Every graph here is planned and fused.
        """
        self._op_names = _subgraph_operators(backend or "default", op_names) if backend or op_names else ()
        self._active = active
        if clear:
            self._clear_cached_op()
        if active and any(child._forward_hooks or child._forward_pre_hooks for child in self._children.values()):
            warnings.warn(f"the hooks of the blocks inside {self.name} will run only once, on symbols", stacklevel=2)
        super().hybridize(active)

    def optimize_for(self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any) -> None:
        """Hybridizes the block and traces it for these inputs, so that it can be exported without a call."""
        self.hybridize(True, backend, clear, **kwargs)
        self._build_cache(x, *args)

    def register_op_hook(self, callback: Callable, monitor_all: bool = False) -> None:
        """Calls `callback(name, operator, array)` for each output inside the compiled graph; or for inputs too."""
        self._callback = callback
        self._monitor_all = monitor_all
        self._cached_op = None
        self._specialized_ops = {}
        super().register_op_hook(callback, monitor_all)

    def forward(self, x: Any, *args: Any) -> Any:
        """Runs the compiled graph, or `hybrid_forward` on arrays or on symbols."""
        first = x
        if not isinstance(x, NDArray) or (args and not all(isinstance(value, NDArray) for value in args)):
            first = _first_tensor((x, *args))
            if isinstance(first, Symbol):
                return self._on_symbols(x, *args)
        if tracing.tracer is not None:
            return self._on_symbols(x, *args)
        if self._active and not building.rehearsing:
            return self._call_cached_op(x, *args)
        device = first._device
        params = {}
        try:
            for name, param in self._reg_params.items():
                params[name] = param._data[param._slots[device]]
        except (KeyError, TypeError):
            params = None  # type: ignore[assignment]
        if params is None:
            self._finish_init(self._reg_params.values(), (x, *args))
            params = {name: param.data(first.context) for name, param in self._reg_params.items()}
        # Arrays that `hybrid_forward` makes from nothing belong on the context of its input.
        ctx = current_context()
        if device == (ctx.device_typeid, ctx.device_id):
            outputs = self.hybrid_forward(ndarray, x, *args, **params)
        else:
            with first.context:
                outputs = self.hybrid_forward(ndarray, x, *args, **params)
        return self._of_one_kind(outputs) if first._is_numpy else outputs

    def _on_symbols(self, *args: Any) -> Any:
        numpy = is_numpy(_first_tensor(args))
        params = {name: as_kind(param.var(), numpy) for name, param in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *_lifted(args), **params)

    def hybrid_forward(self, *args: Any, **kwargs: Any) -> Any:
        """Takes `F`, the inputs and the parameters, and computes the outputs with the operators of `F`."""
        raise NotImplementedError(f"{type(self).__name__} needs a hybrid_forward or a forward method")

    def _trace(self, args: tuple) -> tuple[Trace, Any, Any]:
        """The trace of a call, its outputs as one symbol, and their nesting."""
        trace = Trace(args, self._params_by_name())
        with setting(building, "trace", trace):
            run = self.forward if self._traces_forward and is_numpy(trace.inputs) else self._on_symbols
            outputs, out_format = _flatten(run(*trace.args), "output")
        outputs = [trace.lift(x) if isinstance(x, NDArray) else x for x in outputs if x is not None]
        return trace, as_kind(symbol.Group(self._of_one_kind(outputs)), is_numpy(outputs)), out_format

    def _of_one_kind(self, outputs: Any) -> Any:
        if len({is_numpy(output) for output in leaves(outputs) if isinstance(output, tensor_types)}) > 1:
            raise TypeError(f"{self.name} returns both mx.np and mx.nd values. Convert with as_np_ndarray()")
        return outputs

    def _get_graph(self, *args: Any) -> tuple:
        if not self._cached_graph:
            self._retrace(args)
        return self._cached_graph

    def _retrace(self, args: tuple) -> tuple[bool, list[guards.Guard]]:
        """Replaces the cached graph. Returns whether it needs inputs of these shapes and types, and its guards."""
        trace, graph, self._out_format = self._trace(args)
        self._in_format = trace.in_format
        self._traced_params = trace.extras
        self._cached_graph = (trace.inputs, graph)
        return trace.specialized, trace.conditions(block for _, block in self._walk())

    def _infer(self, method: str, attribute: str, args: tuple) -> None:
        """Sets an attribute of each parameter to what the graph implies from the inputs and the other parameters."""
        inputs, graph = self._graph_for_inference(args)
        params = self._params_by_name()
        used = graph.list_inputs()
        arrays = [value for value in leaves(args) if value is not None]
        known = {name: getattr(params[name], attribute) for name in used if name in params and params[name]._data}
        _check_lengths(inputs=inputs, arguments=arrays)
        for variable, value in zip(inputs, arrays, strict=True):
            known[variable.name] = getattr(value, attribute) if isinstance(value, NDArray) else None
        arguments, _, states = getattr(graph, method)(**{name: known.get(name) for name in used})
        for name, found in zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states, strict=True):
            if name in params and not params[name]._data and found is not None and (found or not params[name]._shape):
                setattr(params[name], attribute, found)

    def _graph_for_inference(self, args: tuple) -> tuple:
        trace, graph, _ = self._trace(args)
        return trace.inputs, graph

    def infer_shape(self, *args: Any) -> None:
        """Fills in the shapes of the parameters from the inputs. A block that defines `forward` overrides this."""
        self._infer("infer_shape_partial", "shape", args)

    def infer_type(self, *args: Any) -> None:
        """Sets the types of the parameters that have no values yet from those of the inputs."""
        self._infer("infer_type_partial", "dtype", args)

    def _finish_init(self, params: Any, args: tuple) -> None:
        """Makes the values of any of these parameters that waited for the shapes of the inputs."""
        if not any(param._deferred_init for param in params):
            return
        with _first_call:
            if not all(param._has_shape() for param in params if param._deferred_init):
                try:
                    self.infer_shape(*args)
                except MXNetError as error:
                    raise ShapeInferenceError(f"{self.name} cannot take these inputs: {error}") from None
            if unknown := [param for param in params if param._deferred_init and not param._has_shape()]:
                raise ShapeInferenceError(f"the inputs do not tell the shape of {unknown[0]}. Give it in full")
            for param in params:
                param._finish_deferred_init()

    def _rehearse(self, args: tuple) -> None:
        """Runs the block uncompiled, if parameters wait for shapes that an `infer_shape` may read from arrays."""
        waiting = any(param._deferred_init for param in self._params_by_name().values())
        if waiting and is_numpy(args) and any(block._traces_forward for _, block in self._walk()):
            with setting(building, "rehearsing", True), autograd.pause():
                self.forward(*args)

    def _build_cache(self, *args: Any) -> CompiledGraph:
        with _first_call:
            self._rehearse(args)
            known = set(self._params_by_name())
            specialized, conditions = self._retrace(args)
            # The traced call may have made children.
            params = dict(self._params_by_name().items())
            inputs, graph = traced = self._cached_graph
            extras = self._traced_params
            formats = (self._in_format, self._out_format)
            hook = (self._callback, self._monitor_all)
            op = CompiledGraph(
                inputs, self._partitioned(_core.autocast_graph(graph)), params | extras, *formats, *hook, conditions
            )
            used = set(graph.list_inputs())
            if unused := [name for name in (*(variable.name for variable in inputs), *params) if name not in used]:
                warnings.warn(f"the outputs of {self.name} do not depend on {', '.join(unused)}", stacklevel=5)
            if any(param._deferred_init for name, param in params.items() if name not in known):
                self._rehearse(args)
            self._finish_init(op.params, args)
            # Finding shapes calls the block again, and one that assigns a child on each call drops its graph.
            self._cached_graph = traced
            self._traced_params = extras
            if specialized:
                kept = list(self._specialized_ops.items())[1 - _MAX_GRAPHS :]
                self._specialized_ops = dict([*kept, (signature(op.arrays(args)), op)])
            else:
                self._cached_op = op
            return op

    def _partitioned(self, graph: Any) -> Any:
        return type(graph)(graph._partition(self._op_names)) if self._op_names else graph

    def _known_op(self, args: tuple) -> CompiledGraph | None:
        return self._cached_op or self._specialized_ops.get(
            signature([value for value in leaves(args) if isinstance(value, NDArray)])
        )

    def _compile(self, args: tuple) -> CompiledGraph:
        """A graph for a call that found none that holds. A new one serves that call, whatever its trace has changed."""
        with _first_call:
            if op := self._known_op(args):
                if op.holds():
                    return op
                self._clear_cached_op()
            return self._build_cache(*args)

    def _call_cached_op(self, *args: Any) -> Any:
        op = self._cached_op or self._known_op(args)
        if op is None or (op.guards and not op.holds()):
            op = self._compile(args)
        return op(op.arrays(args))

    def _saved_graph(self) -> dict[str, Any]:
        if not self._cached_graph:
            return {"hybridized": False}
        inputs, graph = self._cached_graph
        formats = {"in_format": self._in_format, "out_format": self._out_format}
        return {"hybridized": True, "inputs": [x.tojson() for x in inputs], "symbol": graph.tojson()} | formats

    def export(self, path: str | os.PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """Saves the graph to `path-symbol.json` and its parameters to `path-NNNN.params`, and returns both names.

        The block needs `hybridize` and one call first. `SymbolBlock.imports` and Module read the files.
        """
        if not self._cached_graph:
            raise RuntimeError(f"{self.name} has no graph to export yet. Call hybridize(), then run it once")
        graph = self._cached_graph[1]
        params = dict(self._params_by_name().items()) | self._traced_params
        roles = {name: "aux" if is_state else "arg" for name, is_state in graph._variables()}
        arrays = {f"{role}:{name}": params[name]._reduce() for name, role in roles.items() if name in params}
        files = f"{path}-symbol.json", f"{path}-{epoch:04d}.params"
        _core.save_arrays(files[1], list(arrays.values()), list(arrays))
        graph = Symbol(graph._without_amp_casts()) if remove_amp_cast else _core.autocast_graph(graph)
        self._partitioned(graph).save(files[0], remove_amp_cast=False)
        return files


class MixedInputsError(ValueError, TypeError):
    """Arrays and symbols in one call of a block, for which MXNet 1.9 has the first class and 2.0 the second."""


class ShapeInferenceError(MXNetError, ValueError):
    """Inputs from which the parameters of a block cannot get their shapes."""
