"""Blocks: trees of layers that own parameters."""

import itertools
import json
import os
import re
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Self

from ... import _core, ndarray
from ..._internal import defaults
from ..._internal.docstrings import inherit_parameters
from ..._internal.remote import read_bytes
from ...base import MXNetError
from .. import _loading
from ..parameter import Parameter, ParameterDict
from ..utils import HookHandle, _indent
from . import summary
from .scope import _BlockScope


def _blocks_in(value: Any) -> Iterator["Block"]:
    if isinstance(value, Block):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _blocks_in(item)


def _name_layer(error: MXNetError, block: "Block") -> None:
    """Ends an error's message with the innermost block that it has left, and that one's path from this block."""
    if len(error.args) != 1:
        return
    # Only text and a number are kept, since a loader's worker pickles its error.
    first = (str(error), f"{type(block).__name__} '{block.name}'", id(block))
    message, layer, identity = vars(error).setdefault("_layer", first)
    path = next((path for path, inner in block._walk() if id(inner) == identity), None)
    if path is not None:
        place = f", at {path.removesuffix('.')} in {type(block).__name__}" if path else ""
        error.args = (f"{message}\nThe layer is {layer}{place}.",)


class Block:
    """A layer or a network. Assign its children and parameters to attributes, and define `forward`.

    Parameters
    ----------
    prefix
        What the names of its parameters begin with. By default it is the class's name and a number.
    params
        The parameters of another block, which it then shares.

    Examples
    --------
    >>> class Residual(gluon.Block):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.inner = nn.Dense(5)
    ...     def forward(self, x):
    ...         return x + self.inner(x)
    >>> net = Residual()
    >>> net.initialize()
    >>> net(nd.ones((8, 5))).shape
    (8, 5)
    """

    #: Whether it is a `HybridBlock` in MXNet 2.0's style, which defines `forward` for `hybridize` to trace.
    _traces_forward = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherit_parameters(cls)

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._empty_prefix = prefix == ""
        self._prefix, self._params = _BlockScope.create(prefix, params, self._alias())
        self._name = self._prefix.removesuffix("_")
        self._child_counts: dict[str, int] = {}
        self._children: OrderedDict[str, Any] = OrderedDict()
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: OrderedDict[int, Callable] = OrderedDict()
        self._forward_pre_hooks: OrderedDict[int, Callable] = OrderedDict()

    def __repr__(self) -> str:
        lines = (f"  ({key}): {_indent(repr(child), 2)}" for key, child in self._children.items())
        return "{}(\n{}\n)".format(type(self).__name__, "\n".join(lines))

    def __setattr__(self, name: str, value: Any) -> None:
        """Sets an attribute. A block becomes a child, and a parameter one of its own.

        Examples
        --------
        >>> net = gluon.Block()
        >>> net.head = nn.Dense(10, prefix="head_")
        >>> list(net.collect_params())
        ['head_weight', 'head_bias']
        """
        present = vars(self).get(name)
        if isinstance(present, Block | Parameter) and not isinstance(value, type(present)):
            raise TypeError(f"{name} is a {type(present).__name__}, and cannot become a {type(value).__name__}")
        if isinstance(value, Block | Parameter) and "_children" not in vars(self):
            raise AttributeError(f"{type(self).__name__} needs to call super().__init__() before it sets {name}")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._register_parameter(value, name)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        # MXNet keeps the scope in the block. That cycle would delay freeing a network, so only pickles have it.
        return vars(self) | {"_scope": self.name_scope()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        scope = vars(self).pop("_scope", None)
        vars(self).setdefault("_child_counts", getattr(scope, "_counter", {}))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, between the hooks.

        Examples
        --------
        >>> nn.Flatten()(nd.ones((8, 4, 5))).shape
        (8, 20)
        """
        try:
            if not (self._forward_pre_hooks or self._forward_hooks):
                return self.forward(*args, **kwargs)
            for hook in list(self._forward_pre_hooks.values()):
                hook(self, args)
            out = self.forward(*args, **kwargs)
        except MXNetError as error:
            _name_layer(error, self)
            raise
        for hook in list(self._forward_hooks.values()):
            hook(self, args, out)
        return out

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Computes the outputs from arrays."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        """What the names of its parameters and children begin with."""
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix without its last underscore."""
        return self._name

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without those of its children.

        Examples
        --------
        >>> list(nn.Dense(10, prefix="head_").params)
        ['head_weight', 'head_bias']
        """
        return self._params

    def name_scope(self) -> _BlockScope:
        """A `with` block in which new blocks get this one's prefix.

        Examples
        --------
        >>> net = gluon.Block(prefix="encoder_")
        >>> with net.name_scope():
        ...     net.head = nn.Dense(10)
        >>> net.head.weight.name
        'encoder_dense0_weight'
        """
        return _BlockScope(self, self._child_counts)

    def register_child(self, block: Any, name: str | None = None) -> None:
        """Adds a child, as assigning it to an attribute does. Without a name it is known by its position."""
        self._children[str(len(self._children)) if name is None else name] = block

    def _register_parameter(self, param: Parameter, name: str) -> None:
        if (replaced := self._reg_params.get(name)) is not None:
            self.params._params.pop(replaced.name, None)
            if not param._loose:
                self.params.update({param.name: param})
        self._reg_params[name] = param

    def _adopt_loose_parameters(self) -> None:
        """Lists the parameters that are only attributes, as in MXNet 2.0, under names that are unique.

        In 1.9 such a parameter belongs to no block, so one that a classic program has initialized is left alone.
        """
        for attribute, param in self._reg_params.items():
            if param._loose and param not in self.params.values():
                param._numpy |= self._traces_forward
                if param._data is None or param._numpy:
                    param.name = self.params.prefix + attribute
                    param._var = None
                    self.params._list(param)

    def _walk(self, path: str = "") -> Iterator[tuple[str, Any]]:
        """The block and all below it, each with its path of attributes, which ends in a dot."""
        yield path, self
        for name, child in self._children.items():
            yield from child._walk(f"{path}{name}.")

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """Calls `fn` on every block below this one, children first, and then on this one."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def collect_params(self, select: str | None = None) -> Any:
        """The parameters of the block and all below it; or those whose names match the regular expression.

        Under MXNet 2.0's defaults they come as a dict, by their paths of attributes, and `select` matches those.

        Examples
        --------
        >>> net = nn.Sequential()
        >>> net.add(nn.Dense(32, prefix="body_"), nn.Dense(10, prefix="head_"))
        >>> list(net.collect_params(".*weight"))
        ['body_weight', 'head_weight']
        """
        if defaults.is_2("what collect_params selects" if select else None):
            return {path: param for path, param in self._params_by_path().items() if re.match(select or "", path)}
        self._warn_of_stray_blocks()
        self._adopt_loose_parameters()
        found = ParameterDict(self._params.prefix)
        found._source = weakref.ref(self)
        found.update({name: param for name, param in self.params.items() if not select or re.match(select, name)})
        for child in self._children.values():
            found.update(child.collect_params(select=select))
        return found

    def _warn_of_stray_blocks(self) -> None:
        children = set(self._children.values())
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | dict) and not children.issuperset(_blocks_in(value)):
                where = f"{type(self).__name__}.{name}"
                warnings.warn(f"the blocks in {where} are not children. Use Sequential or register_child", stacklevel=3)

    def _params_by_path(self) -> dict[str, Parameter]:
        """Every parameter by its path, or by its name if it is no attribute. Each gets a name of its own."""
        for _, block in self._walk():
            block._warn_of_stray_blocks()
            block._adopt_loose_parameters()
        found = self._params_by_attribute()
        known = set(found.values())
        found |= {p.name: p for _, block in self._walk() for p in block.params.values() if p not in known}
        # Names mean nothing to such a program, so it may hold copies of one block. But a graph tells variables by them.
        named: dict[str, Parameter] = {}
        for param in found.values():
            while named.setdefault(param.name, param) is not param:
                param.name = f"copy_{param.name}"
                param._var = None
        return found

    def _params_by_name(self) -> ParameterDict:
        """What `collect_params` gives under MXNet 1.9's defaults."""
        found = self.collect_params()
        if isinstance(found, ParameterDict):
            return found
        named = ParameterDict(self._params.prefix)
        named.update({param.name: param for param in found.values()})
        return named

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        start = f"{prefix}." if prefix else ""
        found = {start + name: param for name, param in self._reg_params.items()}
        for name, child in self._children.items():
            found |= child._collect_params_with_prefix(start + name)
        return found

    def _flat_parameters(self) -> dict[str, Any]:
        """The recurrent layers, by the path of the one flat array that MXNet 2.0 keeps for each."""
        return {f"{path}rnn_param": block for path, block in self._walk() if hasattr(block, "_unpack")}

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
        if device is not None:
            defaults.only_in_2("device=")
        self._params_by_name().initialize(init, ctx or device, verbose, force_reinit)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Compiles every `HybridBlock` below this one, from its next call on."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        """Converts every parameter to another type."""
        self._adopt_loose_parameters()
        for owner in (*self._children.values(), *self.params.values()):
            owner.cast(dtype)

    def zero_grad(self) -> None:
        """Sets every gradient to zero."""
        self._params_by_name().zero_grad()

    def setattr(self, name: str, value: Any) -> None:
        """Sets an attribute of every parameter, such as `grad_req` or `lr_mult`."""
        self._params_by_name().setattr(name, value)

    def reset_ctx(self, ctx: Any) -> None:
        """Moves every parameter to one context, or to several."""
        self._params_by_name().reset_ctx(ctx)

    def reset_device(self, device: Any) -> None:
        """MXNet 2.0's name for `reset_ctx`."""
        self.reset_ctx(device)

    def share_parameters(self, shared: Any) -> Self:
        """Uses the parameters of another block's `collect_params()`, or of a dict by path, in place of its own."""
        if source := isinstance(shared, ParameterDict) and shared._source and shared._source():
            shared = {path: param for path, param in source._params_by_attribute().items() if param.name in shared}
        elif isinstance(shared, ParameterDict):
            shared = {name.removeprefix(shared.prefix): param for name, param in shared.items()}
        if unknown := set(shared or ()) - set(self._params_by_attribute()):
            warnings.warn(f"{self.name} has no parameters {sorted(unknown)} to share", stacklevel=2)
        for path, block in self._walk():
            for name in [name for name in block._reg_params if path + name in (shared or ())]:
                setattr(block, name, shared[path + name])
        return self

    def _params_by_attribute(self) -> dict[str, Parameter]:
        return {path + name: param for path, block in self._walk() for name, param in block._reg_params.items()}

    def save_parameters(self, filename: str | os.PathLike, deduplicate: bool = False) -> None:
        """Saves the parameters by their paths of attributes. With `deduplicate`, a shared one is saved once."""
        params = self._collect_params_with_prefix()
        if deduplicate:
            params = {path: param for param, path in {param: path for path, param in params.items()}.items()}
        ndarray.save(filename, {path: param._reduce() for path, param in params.items()})

    def load_parameters(
        self,
        filename: str | os.PathLike,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        device: Any = None,
    ) -> None:
        """Loads what `save_parameters`, `save_params` or `export` wrote, in any release: all of it, or nothing.

        With `cast_dtype` the types may differ, and `dtype_source` says which stays: `'current'` or `'saved'`.
        """
        params, saved = self._match(_loading.read(filename))
        _loading.fill(params, saved, filename, ctx or device, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: dict[str, Any],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        device: Any = None,
    ) -> None:
        """`load_parameters`, from arrays by name."""
        params, saved = self._match(param_dict)
        _loading.fill(params, saved, None, ctx or device, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def _match(self, saved: dict[str, Any]) -> tuple[dict[str, Parameter], dict[str, Any]]:
        """The parameters, named in the way that fits the saved arrays best, and those arrays."""
        saved = _loading.without_roles(saved)
        named = dict(self._params_by_name().items())
        by_path = self._collect_params_with_prefix()
        for path, layer in self._flat_parameters().items():
            if layer._is_flat:
                saved = layer._packed(saved, path)
            elif path in saved:
                paths = {param: own for own, param in by_path.items()}
                saved |= {paths[param]: part for param, part in layer._unpack(saved.pop(path)).items()}
        if any("." in name for name in saved):
            return by_path, saved
        short = {name.removeprefix(self.prefix): param for name, param in named.items()}
        return max(short, by_path, named, key=lambda params: len(params.keys() & saved.keys())), saved

    def save_params(self, filename: str | os.PathLike) -> None:
        """The older `save_parameters`, which saves by name."""
        warnings.warn("save_params is the older form of save_parameters", stacklevel=2)
        self._params_by_name().save(filename, strip_prefix=self.prefix)

    def load_params(
        self, filename: str | os.PathLike, ctx: Any = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        """The older name of `load_parameters`."""
        warnings.warn("load_params is the older name of load_parameters", stacklevel=2)
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)

    def _outline(self, numbers: Iterator[int]) -> dict[str, Any]:
        """The tree as `save` writes it, with the blocks numbered in order."""
        key = f"{type(self).__name__.lower()}{next(numbers)}"
        entry = {"orig_name": self.name, "children": {child.name: name for name, child in self._children.items()}}
        for child in self._children.values():
            entry |= child._outline(numbers)
        return {key: entry | self._saved_graph()}

    def _saved_graph(self) -> dict[str, Any]:
        return {}

    def _follow(self, outline: dict[str, Any], numbers: Iterator[int]) -> None:
        """Gives the children the keys that they have in an outline, and hybridizes what was hybridized there."""
        entry = outline.get(f"{type(self).__name__.lower()}{next(numbers)}")
        if entry is None or len(entry["children"]) > len(self._children):
            raise _loading.CheckpointMismatch(f"the saved model has other layers than {self.name}")
        for child in self._children.values():
            child._follow(entry, numbers)
        # The outline lists children by name, so it has too few keys where several share one.
        if len(entry["children"]) == len(self._children):
            self._children = OrderedDict(zip(entry["children"].values(), self._children.values(), strict=True))
        if entry.get("hybridized"):
            self.hybridize()

    def save(self, prefix: str | os.PathLike) -> None:
        """Saves the tree of blocks to `prefix-model.json`, and its parameters to `prefix-model.params`."""
        self.save_parameters(f"{prefix}-model.params")
        _core.save_bytes(f"{prefix}-model.json", json.dumps(self._outline(itertools.count())).encode())

    def load(self, prefix: str | os.PathLike) -> None:
        """Loads what `save` wrote into a network that the same code built, even if its blocks got other names."""
        self._follow(json.loads(read_bytes(f"{prefix}-model.json")), itertools.count())
        self.load_parameters(f"{prefix}-model.params")

    def register_forward_pre_hook(self, hook: Callable) -> HookHandle:
        """Calls `hook(block, inputs)` before each `forward`, until the handle is detached."""
        return HookHandle().attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable) -> HookHandle:
        """Calls `hook(block, inputs, outputs)` after each `forward`, until the handle is detached."""
        return HookHandle().attach(self._forward_hooks, hook)

    def register_op_hook(self, callback: Callable, monitor_all: bool = False) -> None:
        """Calls `callback(name, operator, array)` for each output inside hybridized blocks; or for inputs too."""
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def summary(self, *inputs: Any) -> None:
        """Runs the block, and prints each layer's output shape and parameter count. A notebook shows a table."""
        summary.show(self, inputs)
