"""Operators written in Python, and the catalogue of those that are built in."""

import ctypes  # noqa: F401  Programs get this and `NDArrayHandle` from `import *`, for their monitors.
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _core, symbol, util
from ._internal import registry as _registry
from .base import DTYPES, MXNetError, NDArrayHandle, _check_lengths, dtype_code  # noqa: F401
from .context import current_context
from .ndarray import NDArray

_REGISTERED: dict[str, Callable[..., "CustomOpProp"]] = {}


class CustomOp:
    """The computation of a custom operator. It runs on the caller's thread, and may use any of `nd`.

    Examples
    --------
    >>> class Halve(mx.operator.CustomOp):
    ...     def forward(self, is_train, req, in_data, out_data, aux):
    ...         self.assign(out_data[0], req[0], in_data[0] / 2)
    ...     def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
    ...         self.assign(in_grad[0], req[0], out_grad[0] / 2)
    >>> @mx.operator.register("halve")
    ... class HalveProp(mx.operator.CustomOpProp):
    ...     def create_operator(self, ctx, shapes, dtypes):
    ...         return Halve()
    >>> nd.Custom(nd.array([6]), op_type="halve").tolist()
    [3.0]
    """

    def forward(self, is_train: bool, req: list[str], in_data: list, out_data: list, aux: list) -> None:
        """Writes `out_data` with `assign`."""

    def backward(self, req: list[str], out_grad: list, in_data: list, out_data: list, in_grad: list, aux: list) -> None:
        """Writes `in_grad` with `assign`. What it leaves alone is zero."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Writes or adds `src` to `dst`, as `req` says."""
        if req == "add":
            src = dst + src
        if req != "null":
            dst[slice(None) if dst.ndim else ()] = src


class CustomOpProp:
    """Describes a custom operator. Its constructor gets the operator's attributes, as strings.

    Examples
    --------
    >>> @mx.operator.register("histogram_of_rows")
    ... class HistogramProp(mx.operator.CustomOpProp):
    ...     def __init__(self, bins):
    ...         super().__init__()
    ...         self.bins = int(bins)
    ...     def infer_shape(self, in_shape):
    ...         return in_shape, [(in_shape[0][0], self.bins)], []
    >>> sym.Custom(sym.var("x"), op_type="histogram_of_rows", bins=4).infer_shape(x=(8, 100))[1]
    [(8, 4)]
    """

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        """The names of the inputs."""
        return ["data"]

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the states that `forward` updates."""
        return []

    def infer_shape(self, in_shape: list) -> tuple:
        """The shapes of the inputs, the outputs and the states. By default the outputs follow the first input."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: list) -> tuple:
        """The dtypes of the inputs, the outputs and the states. By default all follow the first input."""
        return in_type, [in_type[0]] * len(self.list_outputs()), [in_type[0]] * len(self.list_auxiliary_states())

    def infer_storage_type(self, in_stype: list[str]) -> tuple:
        """The storage of the inputs, the outputs and the states. By default all are dense."""
        counts = len(in_stype), len(self.list_outputs()), len(self.list_auxiliary_states())
        return tuple(["default"] * count for count in counts)

    def infer_storage_type_backward(
        self, ograd_stype: list, in_stype: list, out_stype: list, igrad_stype: list, aux_stype: list
    ) -> tuple:
        """The same five lists, with the storage of the inputs' gradients settled. By default they are dense."""
        return ograd_stype, in_stype, out_stype, ["default"] * len(igrad_stype), aux_stype

    def declare_backward_dependency(self, out_grad: list, in_data: list, out_data: list) -> list:
        """What `backward` reads. It is given everything in any case."""
        return [*(out_grad if self.need_top_grad_ else []), *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: list, in_dtypes: list) -> CustomOp:
        """Makes the `CustomOp`."""
        return CustomOp()


def register(reg_name: str) -> Callable[[Any], Any]:
    """A decorator that lets `nd.Custom` and `sym.Custom` find a `CustomOpProp` as `op_type=reg_name`.

    Examples
    --------
    >>> @mx.operator.register("pair")
    ... class PairProp(mx.operator.CustomOpProp):
    ...     def list_arguments(self):
    ...         return ["left", "right"]
    >>> sym.Custom(op_type="pair", name="both").list_arguments()
    ['both_left', 'both_right']
    """

    def decorate(prop_cls: Any) -> Any:
        _REGISTERED[reg_name] = prop_cls
        return prop_cls

    return decorate


class _Bridge:
    """The Python half of one `Custom` node."""

    def __init__(self, attrs: list[tuple[str, str]]) -> None:
        options = dict(attrs)
        kind = options.pop("op_type", None)
        if kind not in _REGISTERED:
            raise MXNetError(f"op_type is {kind!r}, but only {sorted(_REGISTERED)} are registered")
        self.prop = _REGISTERED[kind](**options)
        self.arguments = list(self.prop.list_arguments())
        self.states = list(self.prop.list_auxiliary_states())
        self.outputs = list(self.prop.list_outputs())
        #: The last instance that was used, for the next call with the same shapes, since it may keep state.
        self.idle: dict[tuple, CustomOp] = {}

    def _ask(self, rule: Callable, known: list) -> tuple[list, list, list]:
        answer: list[Any] = [*rule(known), []]
        inputs, outputs, states = answer[:3]
        if (len(inputs), len(outputs)) != (len(self.arguments), len(self.outputs)):
            needed = f"{len(self.arguments)} and {len(self.outputs)}"
            raise MXNetError(f"{rule.__name__} gave {len(inputs)} inputs and {len(outputs)} outputs, not {needed}")
        return list(inputs), list(outputs), list(states)

    def infer_shapes(self, known: list) -> list[list]:
        if known and known[0] is None:
            return [[], []]
        inputs, outputs, states = self._ask(self.prop.infer_shape, [shape or [] for shape in known])
        return [[[int(length) for length in shape] for shape in shapes] for shapes in (inputs + states, outputs)]

    def infer_types(self, codes: list) -> list[int]:
        first = next((code for code in codes if code is not None), None)
        if codes and first is None:
            return []
        known = [DTYPES[first if code is None else code] for code in codes]  # type: ignore[index]
        inputs, outputs, states = self._ask(self.prop.infer_type, known)
        return [dtype_code(dtype) for dtype in inputs + states + outputs]

    def forward(self, training: bool, arrays: list) -> "_Call":
        inputs = arrays[: len(self.arguments)]
        states = arrays[len(self.arguments) :]
        shapes = [list(x.shape) for x in inputs]
        dtypes = [x.dtype for x in inputs]
        in_shapes, out_shapes, _ = self._ask(self.prop.infer_shape, [list(shape) for shape in shapes])
        _check_lengths(arguments=self.arguments, infer_shape=in_shapes)
        for name, x, shape in zip(self.arguments, inputs, in_shapes, strict=True):
            if tuple(shape) != x.shape:
                raise MXNetError(f"{name} has shape {x.shape}, but infer_shape asks for {tuple(shape)}")
        out_types = self._ask(self.prop.infer_type, list(dtypes))[1]
        in_stypes, out_stypes, _ = self._ask(self.prop.infer_storage_type, [x.stype for x in inputs])
        inputs = [x if x.stype == stype else x.tostype(stype) for x, stype in zip(inputs, in_stypes, strict=True)]
        outputs = list(map(_zeros, out_shapes, out_types, out_stypes))
        signature = tuple((x.shape, x.dtype) for x in inputs)
        op = self.idle.pop(signature, None) or self.prop.create_operator(current_context(), shapes, dtypes)
        op.forward(
            is_train=training, req=["write"] * len(outputs), **_in_style(in_data=inputs, out_data=outputs, aux=states)
        )
        return _Call(self, signature, op, inputs, outputs, states)


def _zeros(shape: Any, dtype: Any, stype: str) -> Any:
    lens = tuple(shape) or (() if util.is_np_shape() else (1,))
    return _core.Array._zeros("default" if stype == "undefined" else stype, dtype_code(dtype), lens, current_context())


def _in_style(**lists: list) -> dict[str, list]:
    """Lists of arrays, in the class that the program is written for."""
    return {key: [x.as_np_ndarray() for x in arrays] for key, arrays in lists.items()} if util.is_np_array() else lists


class _Call:
    """A finished forward pass, which has its `CustomOp` to itself for as long as a backward pass can follow."""

    def __init__(self, bridge: _Bridge, key: tuple, op: CustomOp, inputs: list, outputs: list, states: list) -> None:
        self.bridge = bridge
        self.key = key
        self.op = op
        self.inputs = inputs
        self.outputs = outputs
        self.states = states

    def __call__(self, out_grads: list) -> list:
        stypes = [[x.stype for x in arrays] for arrays in (out_grads, self.inputs, self.outputs, self.states)]
        stypes.insert(3, ["undefined"] * len(self.inputs))
        grad_stypes = self.bridge.prop.infer_storage_type_backward(*stypes)[3]
        grads = [_zeros(x.shape, x.dtype, stype) for x, stype in zip(self.inputs, grad_stypes, strict=True)]
        arrays = {"in_data": self.inputs, "out_data": self.outputs, "in_grad": grads, "aux": self.states}
        self.op.backward(req=["write"] * len(grads), **_in_style(out_grad=out_grads, **arrays))
        return grads

    def __del__(self) -> None:
        self.bridge.idle = {self.key: self.op}


class PythonOp(CustomOpProp):
    """The first kind of custom operator, which is its own description. Calling it gives a symbol.

    Define `forward(in_data, out_data)` and `backward(out_grad, in_data, out_data, in_grad)`, which write their results.
    """

    def forward(self, in_data: list, out_data: list) -> None:
        """Copies the first input."""
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: list, in_data: list, out_data: list, in_grad: list) -> None:
        """Gives the first input a gradient of one."""
        in_grad[0][:] = 1

    def need_top_grad(self) -> bool:
        """Whether `backward` reads `out_grad`."""
        return self.need_top_grad_

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        """Applies the operator to symbols. The graph cannot be loaded in another process."""
        kind = f"{type(self).__name__}@{id(self):x}"
        _REGISTERED[kind] = lambda: self
        return symbol.Custom(*args, op_type=kind, **kwargs)

    __call__ = get_symbol

    def _convert(self, array: NDArray) -> Any:
        return array

    def create_operator(self, ctx: Any, in_shapes: list, in_dtypes: list) -> CustomOp:
        """Adapts this operator to `CustomOp`."""
        return _Adapter(self)


class NDArrayOp(PythonOp):
    """A `PythonOp` on arrays."""


class NumpyOp(PythonOp):
    """A `PythonOp` on NumPy arrays."""

    def _convert(self, array: NDArray) -> Any:
        return array.asnumpy()


class _Adapter(CustomOp):
    def __init__(self, op: PythonOp) -> None:
        self.op = op

    def _run(self, method: Callable, written: str, **lists: list) -> None:
        converted = {key: list(map(self.op._convert, arrays)) for key, arrays in lists.items()}
        method(**converted)
        for target, result in zip(lists[written], converted[written], strict=True):
            self.assign(target, "write", result)

    def forward(self, is_train: bool, req: list[str], in_data: list, out_data: list, aux: list) -> None:
        self._run(self.op.forward, "out_data", in_data=in_data, out_data=out_data)

    def backward(self, req: list[str], out_grad: list, in_data: list, out_data: list, in_grad: list, aux: list) -> None:
        self._run(self.op.backward, "in_grad", out_grad=out_grad, in_data=in_data, out_data=out_data, in_grad=in_grad)


def get_all_registered_operators() -> list[str]:
    """The names and aliases of all built-in operators."""
    return sorted(_registry.NAMES)


class OperatorArguments(NamedTuple):
    """The inputs and attributes of an operator."""

    narg: int
    names: list[str]
    types: list[str]


def get_operator_arguments(op_name: str) -> OperatorArguments:
    """The names of an operator's inputs and attributes, and the values that each takes."""
    function = _core.Function(op_name)
    pairs = [(name, "NDArray-or-Symbol" + "[]" * is_list) for name, is_list in function.inputs]
    for name, values, default, _ in function.attributes:
        choices = values.removeprefix("one of ")
        kind = values if choices == values else "{" + ", ".join(sorted(choices.split(", "))) + "}"
        need = "required" if default is None else f"optional, default={default}" if default else "optional"
        pairs.append((name, f"{kind}, {need}"))
    return OperatorArguments(len(pairs), [name for name, _ in pairs], [values for _, values in pairs])
