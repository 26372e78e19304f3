"""The symbol class, and the functions that make symbols from nothing or from files."""

import importlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _core, executor
from .._internal import common
from .._internal.common import histogram, hypot, power, split_v2
from .._internal.registry import USER_ATTRS, nearest, operator, stored_name
from .._internal.text import read_graph
from ..attribute import AttrScope
from ..base import _LIB, DTYPES, MXNetError, NotImplementedForSymbol, _as_list, dtype_code, integer_types, storage_code
from ..context import Context, current_context
from . import _internal, _text, op

if TYPE_CHECKING:
    from .._internal.operator_methods import SymbolMethods as _Base
else:
    _Base = _core.Symbol

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "arange",
    "eye",
    "fromjson",
    "full",
    "histogram",
    "hypot",
    "linspace",
    "load",
    "load_json",
    "maximum",
    "minimum",
    "ones",
    "pow",
    "power",
    "split_v2",
    "var",
    "zeros",
]

pow = power

#: The back ends that only fused operators for the CPU, which remx does for every graph.
_FUSING_BACKENDS = ("default", "default_v2", "MKLDNN", "ONEDNN")


def _reflected(function: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: function(other, self)


def _only_for_arrays(name: str) -> Any:
    def refuse(self: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedForSymbol(refuse, name)

    return refuse


def _subgraph_operators(backend: str, op_names: Sequence[str] | None) -> list[str]:
    """The operators that a back end gathers into subgraphs. One that would change the results is refused."""
    if backend not in _FUSING_BACKENDS:
        raise MXNetError(f"remx has no back end '{backend}'. It accepts {', '.join(_FUSING_BACKENDS)}")
    return _LIB.subgraph_op_names.get(backend, []) if op_names is None else list(_as_list(op_names))


def _with_plain_names(attrs: dict[str, str]) -> dict[str, str]:
    return attrs | {name: attrs[stored_name(name)] for name in USER_ATTRS if stored_name(name) in attrs}


class Symbol(_Base):
    """One or more outputs of a graph of operators. It has no values until it is bound to arrays.

    Examples
    --------
    >>> x, y = sym.var("x"), sym.var("y")
    >>> (x * y + x - 1).eval(x=nd.array([3]), y=nd.array([10]))[0].tolist()
    [32.0]
    """

    __slots__ = ()
    __array_priority__ = 1000.0
    _is_numpy = False

    __add__ = __radd__ = common.add
    __mul__ = __rmul__ = common.multiply
    __sub__, __rsub__ = common.subtract, _reflected(common.subtract)
    __truediv__, __rtruediv__ = common.divide, _reflected(common.divide)
    __mod__, __rmod__ = common.modulo, _reflected(common.modulo)
    __pow__, __rpow__ = common.power, _reflected(common.power)
    __matmul__ = common.matmul
    __eq__, __ne__ = common.equal, common.not_equal
    __lt__, __le__, __gt__, __ge__ = common.lesser, common.lesser_equal, common.greater, common.greater_equal
    __hash__ = _core.Symbol.__hash__

    __bool__, __iadd__ = _only_for_arrays("bool"), _only_for_arrays("+=")
    __isub__, __imul__, __itruediv__ = _only_for_arrays("-="), _only_for_arrays("*="), _only_for_arrays("/=")
    asnumpy, asscalar, backward = map(_only_for_arrays, ["asnumpy", "asscalar", "backward"])
    as_in_context, copy, detach = map(_only_for_arrays, ["as_in_context", "copy", "detach"])
    wait_to_read = _only_for_arrays("wait_to_read")

    reshape, astype = op.reshape, op.cast

    def flatten(self, inplace: bool = False, **kwargs: Any) -> Any:
        """Merges every axis after the first into one."""
        return op.flatten(self, **kwargs)

    def expand_dims(self, axis: int, inplace: bool = False, **kwargs: Any) -> Any:
        """Inserts an axis of length one."""
        return op.expand_dims(self, axis=axis, **kwargs)

    def squeeze(self, axis: Any = None, inplace: bool = False, **kwargs: Any) -> Any:
        """Removes axes of length one."""
        return op.squeeze(self, axis=axis, **kwargs)

    def as_nd_ndarray(self) -> Any:
        """The symbol itself."""
        return self

    def as_np_ndarray(self) -> Any:
        """The same symbol, with the operators and methods of `mx.np`."""
        return importlib.import_module("mxnet.symbol.numpy")._Symbol(self)

    def __neg__(self) -> Any:
        return self * -1.0

    def __abs__(self) -> Any:
        return op.abs(self)

    @property
    def handle(self) -> "Symbol":
        """What `Symbol(handle)` takes to make another name for this symbol."""
        return self

    def __repr__(self) -> str:
        name = self.name or f"group [{', '.join(output.name for output in self)}]"
        return f"<{type(self).__name__} {name}>"

    def __len__(self) -> int:
        return self._output_count

    def __iter__(self) -> Iterator[Any]:
        """Gives a symbol for each output.

        Examples
        --------
        >>> [output.name for output in sym.Group([sym.var("x"), sym.var("y")])]
        ['x', 'y']
        """
        return (self[output] for output in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """One output by its position or its name, or a slice of them."""
        if isinstance(index, str):
            names = self.list_outputs()
            if names.count(index) != 1:
                advice = "" if index in names else nearest(index, names)
                raise ValueError(f"{names.count(index)} outputs are named '{index}', where one is needed{advice}")
            index = names.index(index)
        if not isinstance(index, (slice, *integer_types)):
            raise TypeError(f"an output is chosen by an integer, a slice or a name, not by {type(index)}")
        if not isinstance(index, slice) and not -len(self) <= index < len(self):
            raise IndexError(f"there is no output {index}: the symbol has {len(self)}")
        chosen = range(len(self))[index]
        return type(self)(self._select(list(chosen) if isinstance(chosen, range) else [chosen]))

    def __call__(self, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        """A copy of the graph with other symbols in place of its arguments, given in order or by name."""
        arguments = self.list_arguments()
        if args and kwargs:
            raise TypeError("give the inputs in order or by name, not both")
        if len(args) > len(arguments) or not set(kwargs) <= set(self.list_inputs()):
            raise MXNetError(f"the inputs {list(kwargs) or args} do not fit the arguments {arguments}")
        return type(self)(self._substitute(name, kwargs or dict(zip(arguments, args, strict=False))))

    def _compose(self, *args: Any, **kwargs: Any) -> None:
        self._become(self(*args, **kwargs))

    def __copy__(self) -> Any:
        return self()

    def __deepcopy__(self, _: object) -> Any:
        return self()

    def __reduce__(self) -> tuple:
        return type(self), (None,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {"handle": self._to_json() if len(self) else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["handle"] is not None:
            self._become(self._from_json(state["handle"]))

    def attr(self, key: str) -> str | None:
        """An attribute of the node, or `None`."""
        return self._attrs().get(stored_name(key))

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """The attributes of the node."""
        if recursive:
            raise DeprecationWarning("list_attr(recursive=True) is gone. Use attr_dict()")
        return _with_plain_names(self._attrs())

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of every node that has any, by its name."""
        return {name: _with_plain_names(attrs) for name, _, attrs in self._nodes() if attrs}

    def _set_attr(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                raise ValueError(f"the attribute {key} is {value!r}, but needs to be a string")
            if key == "name":
                self._become(self._renamed(value))
            else:
                self._set(stored_name(key), value)

    def get_inputs(self) -> Any:
        """A group of the variables."""
        internals = self.get_internals()
        return Group([internals[name] for name in self.list_inputs()])

    def get_internals(self) -> Any:
        """A group of every output of every node."""
        return type(self)(self._internals())

    def get_children(self) -> Any:
        """A group of the node's inputs, or `None` if it has none."""
        children = type(self)(self._children())
        return children if len(children) else None

    def list_inputs(self) -> list[str]:
        """The names of the arguments and the auxiliary states, in the order of their first use."""
        return [name for name, _ in self._variables()]

    def list_arguments(self) -> list[str]:
        """The names of the variables that no operator updates: data, labels and weights."""
        return [name for name, aux in self._variables() if not aux]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update, such as moving averages."""
        return [name for name, aux in self._variables() if aux]

    def _for_variables(self, args: Sequence, kwargs: dict[str, Any]) -> list:
        """A value for each variable, or `None`, from those given for the arguments in order, or by name."""
        if args and kwargs:
            raise ValueError("give the known values in order or by name, not both")
        if len(args) > len(self.list_arguments()):
            raise MXNetError(f"{len(args)} values are too many for the arguments {self.list_arguments()}")
        given = kwargs or dict(zip(self.list_arguments(), args, strict=False))
        return [given.get(name) for name in self.list_inputs()]

    def _by_role(self, variables: list, outputs: list) -> tuple:
        roles = [aux for _, aux in self._variables()]
        arguments, states = ([x for x, aux in zip(variables, roles, strict=True) if aux == role] for role in (0, 1))
        return arguments, outputs, states

    def _infer_shapes(self, args: Sequence, kwargs: dict[str, Any]) -> tuple:
        shapes = self._for_variables(args, kwargs)
        if wrong := [shape for shape in shapes if not isinstance(shape, tuple | list | None)]:
            raise TypeError(f"a shape needs to be a tuple, not {wrong[0]!r}")
        return self._by_role(*([shape for shape, _ in found] for found in self._infer(shapes, [None] * len(shapes))))

    def infer_shape(self, *args: Any, **kwargs: Any) -> tuple:
        """The shapes of the arguments, the outputs and the auxiliary states, from those of some arguments.

        If any stays unknown, this warns and gives `None` for all three.
        """
        found = self._infer_shapes(args, kwargs)
        names = self.list_arguments() + self.list_outputs() + self.list_auxiliary_states()
        shapes = [shape for role in found for shape in role]
        if unknown := [name for name, shape in zip(names, shapes, strict=True) if shape is None or None in shape]:
            strays = [f". There is no '{name}'{nearest(name, names)}" for name in kwargs if name not in names]
            advice = "".join(strays) or ". Give more"
            warnings.warn(f"the shapes of {', '.join(unknown[:10])} cannot be inferred{advice}", stacklevel=2)
            return None, None, None
        return tuple([tuple(shape) for shape in role] for role in found)

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> tuple:
        """`infer_shape`, with 0 for an unknown length and `()` for an unknown rank; or -1 and `None` in NumPy mode."""
        no_len, no_rank = (-1, None) if _core.is_np_shape() else (0, ())
        return tuple(
            [no_rank if shape is None else tuple(no_len if n is None else n for n in shape) for shape in role]
            for role in self._infer_shapes(args, kwargs)
        )

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> tuple:
        """`infer_type`, with `None` for each type that stays unknown."""
        codes = [None if dtype is None else dtype_code(dtype) for dtype in self._for_variables(args, kwargs)]
        found = self._infer_types(codes)
        return self._by_role(*([None if code is None else DTYPES[code] for code in codes] for codes in found))

    def infer_type(self, *args: Any, **kwargs: Any) -> tuple:
        """The dtypes of the arguments, the outputs and the auxiliary states; or if any stays unknown, three `None`."""
        found = self.infer_type_partial(*args, **kwargs)
        return (None, None, None) if any(dtype is None for role in found for dtype in role) else found

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The graph in MXNet's JSON, by default without the casts that automatic mixed precision puts in."""
        return (self._without_amp_casts() if remove_amp_cast else self)._to_json()

    def debug_str(self) -> str:
        """A list of the nodes, with their inputs and attributes."""
        return _text.describe(self)

    def get_backend_symbol(self, backend: str) -> Any:
        """`optimize_for` with no options."""
        return self.optimize_for(backend)

    def optimize_for(
        self,
        backend: str,
        args: Any = None,
        aux: Any = None,
        ctx: Context | None = None,
        shape_dict: Any = None,
        type_dict: Any = None,
        stype_dict: Any = None,
        skip_infer: bool = False,
        *,
        op_names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> Any:
        """A copy of the graph, in which `_CachedOp` nodes hold the calls of `op_names` as subgraphs.

        That may change the names of the outputs and the order of the arguments. remx fuses every graph when it runs,
        which is all else that MXNet's CPU back ends did. The other arguments only told them about shapes and types.

        Examples
        --------
        >>> graph = sym.sin(sym.exp(sym.var("x")) * 2).optimize_for("default", op_names=["exp", "_mul_scalar"])
        >>> graph.get_children().name
        'subgraph0'
        """
        return type(self)(self._partition(_subgraph_operators(backend, op_names)))

    def _gen_atomic_symbol(self) -> Any:
        """The node alone, with a new variable for each of its inputs."""
        op_name, attrs = self._nodes()[-1][1:]
        return type(self)(operator(op_name, True)(name=self.name, **attrs))

    def save(self, fname: str | os.PathLike, remove_amp_cast: bool = True) -> None:
        """Saves `tojson`. An existing file is replaced only once the new one is whole."""
        _core.save_bytes(fname, self.tojson(remove_amp_cast).encode())

    def gradient(self, wrt: Sequence[str]) -> Any:
        """Raises `MXNetError`, as in MXNet, where no graph of a gradient can be made either."""
        raise MXNetError("a Symbol has no gradient as a graph. Bind it and call backward, or use autograd.grad")

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: dict[str, Context] | None = None,
        shared_exec: Any = None,
    ) -> executor.Executor:
        """An executor over these arrays. Each collection is a list in order, or a dict by name.

        An output lives where `group2ctx` puts its operator's `ctx_group`. `shared_exec` only shared MXNet's memory.
        """
        return executor.Executor(self, ctx, args, args_grad, grad_req, aux_states, group2ctx)

    def _bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        static_alloc: bool = False,
    ) -> executor.Executor:
        """MXNet 2.0's name for `bind`. `static_alloc` tuned its speed."""
        return self.bind(ctx, args, args_grad, grad_req, aux_states)

    def _simple_bind(self, *args: Any, **kwargs: Any) -> executor.Executor:
        """MXNet 2.0's name for `simple_bind`."""
        return self.simple_bind(*args, **kwargs)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: dict[str, Any] | None = None,
        stype_dict: dict[str, str] | None = None,
        group2ctx: dict[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Any = None,
        shared_buffer: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> executor.Executor:
        """An executor over new arrays of zeros, from the shapes of some arguments.

        An array lives where `group2ctx` puts the `ctx_group` of its variable or operator, or else in `ctx`.
        The arguments in `shared_arg_names`, their gradients and all auxiliary states are those of `shared_exec`.
        Other arrays are taken from `shared_buffer` where they fit, and new ones are put there.
        """
        sharing = executor.Sharing(shared_exec, shared_arg_names or (), shared_buffer, group2ctx or {})
        return executor.allocate(self, ctx, grad_req, kwargs, type_dict or {}, stype_dict or {}, sharing)

    def eval(self, ctx: Context | None = None, **kwargs: Any) -> list:
        """The outputs for these arrays."""
        return self.bind(ctx or current_context(), kwargs).forward()


common.add_operator_methods(Symbol, symbolic=True)


def maximum(left: Any, right: Any) -> Any:
    """The larger, element by element. Either operand may be a number."""
    return common.maximum(left, right)


def minimum(left: Any, right: Any) -> Any:
    """The smaller, element by element. Either operand may be a number."""
    return common.minimum(left, right)


def var(
    name: str,
    attr: dict[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Any:
    """An input of a graph. The other arguments are stored as its attributes, as are any named like `__this__`."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a variable is {name!r}, but needs to be a string")
    if plain := [key for key in kwargs if not (key.startswith("__") and key.endswith("__"))]:
        raise ValueError(f"a variable has no attribute {plain[0]}. Name your own like __{plain[0]}__")
    declared = {
        "__shape__": tuple(map(int, shape)) if isinstance(shape, tuple | list) else shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else dtype_code(dtype),
        "__init__": init if isinstance(init, str | None) else init.dumps(),
        "__storage_type__": None if stype is None else storage_code(stype),
    }
    symbol = Symbol(_core.Symbol._variable(name))
    symbol._set_attr(**AttrScope._active().get(attr))
    symbol._set_attr(**{key: str(value) for key, value in (declared | kwargs).items() if value is not None})
    return symbol


Variable = var


def Group(symbols: Sequence[Symbol], create_fn: Callable[[Any], Any] = Symbol) -> Any:
    """One symbol with all the outputs of several."""
    if isinstance(symbols, Symbol):
        symbols = [symbols]
    if not symbols:
        raise TypeError("a group needs at least one symbol")
    return create_fn(_core.Symbol._group(list(symbols)))


def load_json(json_str: str) -> Any:
    """The symbol that `tojson` wrote, in any release of MXNet."""
    return Symbol(_core.Symbol._from_json(json_str))


def load(fname: str | os.PathLike) -> Any:
    """The symbol that `save` wrote, in any release of MXNet."""
    try:
        return load_json(read_graph(fname))
    except (OSError, UnicodeError, MXNetError) as error:
        raise MXNetError(f"cannot load '{fname}': {error}") from None


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """Zeros. A length of 0 in `shape` is inferred from where they are used."""
    return _internal._zeros(shape=shape, dtype=dtype or "float32", **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """Ones. A length of 0 in `shape` is inferred from where they are used."""
    return _internal._ones(shape=shape, dtype=dtype or "float32", **kwargs)


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Any:
    """`val` throughout. A length of 0 in `shape` is inferred from where it is used."""
    return _internal._full(shape=shape, dtype=dtype or "float32", value=val, **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
) -> Any:
    """Evenly spaced numbers from `start` up to `stop`, or from 0 up to `start`, each given `repeat` times."""
    return _internal._arange(start, stop, step, repeat, infer_range, dtype=dtype or "float32", name=name)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: Any = None
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, which is the last unless `endpoint` is off."""
    return _internal._linspace(start, stop, num, endpoint, dtype=dtype or "float32", name=name)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Any:
    """A matrix of `N` rows and `M` columns, square by default, with ones on the diagonal `k` above the main one."""
    return _internal._eye(N, M, k, dtype=dtype or "float32", **kwargs)


#: MXNet 2.0's name for it.
fromjson = load_json
