"""What the extension calls in place of an eager call, while a thread is in MXNet 2.0's deferred compute mode.

Nothing is put off. Each call computes at once, and is then made again on symbols, whose outputs become the `_node` of
its results. A call on arrays that have no nodes is left out of the graph.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _core, symbol
from ..base import MXNetError, _as_list, numeric_types
from ..symbol import Symbol
from .registry import operator
from .tracing import untraced

#: Gluon's parameters that have values, by their ids. Each stands in a graph as its variable.
parameters: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

#: The attribute of a variable that stands for an operand with no node. It holds the operand's shape.
UNMARKED = "__unmarked__"


def find(name: str) -> Callable:
    """One of the functions below."""
    return globals()[name]


def node(array: Any) -> Symbol | None:
    """The symbol that stands for an array, if any does."""
    if array._node is not None:
        return Symbol(array._node)
    for parameter in filter(None, (reference() for reference in parameters.valuerefs())):
        if any(array._shares_memory(data) and array.shape == data.shape for data in parameter._data or ()):
            return parameter.var().as_nd_ndarray()
    return None


def _with_nodes(operands: Sequence, compute: Callable[[], Any], build: Callable[..., Any]) -> Any:
    """The results of `compute()`, whose nodes are the outputs of `build`. That gets a symbol for each operand."""
    with untraced():
        results = compute()
        nodes = [node(operand) for operand in operands]
        if nodes and all(known is None for known in nodes):
            return results
        inputs = [
            symbol.var("unmarked", {UNMARKED: str(operand.shape)}) if known is None else known
            for known, operand in zip(nodes, operands, strict=True)
        ]
        for result, output in zip(_as_list(results), Symbol(build(*inputs)), strict=True):
            result._node = output
        return results


def _arrays(values: Any) -> list:
    return [value for value in values if isinstance(value, _core.Array)]


def _replaced(values: Any, symbols: Any) -> list:
    """Values with the next of an iterator's symbols in place of each array."""
    return [next(symbols) if isinstance(value, _core.Array) else value for value in values]


def check_write(array: Any) -> None:
    """Refuses to change an array that has a node, since the graph would not follow."""
    if array._node is not None:
        raise MXNetError("an array of the graph cannot be changed in deferred compute. Write x = x + y for x += y")


def call(name: str, numpy: bool, args: tuple, kwargs: dict[str, Any] | None) -> Any:
    """A call of an operator's function."""
    keywords = dict(kwargs or {})
    out = keywords.pop("out", None)
    outs = _arrays(_as_list(out))
    for array in outs:
        check_write(array)

    def build(*inputs: Symbol) -> Any:
        symbols = iter(inputs)
        positional = _replaced(args, symbols)
        named = dict(zip(keywords, _replaced(keywords.values(), symbols), strict=True))
        outputs = operator(name, True)(*positional, **named)
        # An array that is written to keeps its type.
        return symbol.Group([y.astype(x.dtype) for y, x in zip(outputs, outs, strict=True)]) if outs else outputs

    function = operator(name, False, numpy)
    return _with_nodes(_arrays([*args, *keywords.values()]), lambda: function(*args, out=out, **keywords), build)


def arithmetic(names: Sequence[str], array: Any, other: Any, is_reversed: bool) -> Any:
    """One of Python's operators. `names` are those for two arrays, and for a number on the right and on the left."""
    if isinstance(other, _core.Array):
        return call(names[0], False, (other, array) if is_reversed else (array, other), None)
    if not isinstance(other, numeric_types):
        raise TypeError(f"an NDArray cannot be combined with {type(other)}. Convert it with mx.nd.array")
    return call(names[2] if is_reversed else names[1], False, (array,), {"scalar": other})


def detach(array: Any, numpy: bool) -> Any:
    """A view through which no gradient flows."""
    return _with_nodes([array], lambda: array._detach(numpy), symbol.BlockGrad)


def reshape(array: Any, shape: Any, reverse: bool, numpy: bool) -> Any:
    """A view under another shape."""
    return _with_nodes(
        [array], lambda: array._reshape(shape, reverse, numpy), lambda x: x.reshape(shape=shape, reverse=reverse)
    )


def index(array: Any, key: Any, numpy: bool) -> Any:
    """`array[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    with untraced():
        result = array._index(key, True) if numpy else _core.Array.__getitem__(array, key)

    def build(*inputs: Symbol) -> Any:
        if any(isinstance(item, list | tuple | np.ndarray) for item in items):
            raise TypeError("in deferred compute an index cannot be a list or NumPy's array. Make it one of MXNet's")
        data, *indices = (x.as_np_ndarray() for x in inputs)
        part = Symbol(data[tuple(_replaced(items, iter(indices)))])
        # Without NumPy's shapes, a single element keeps one axis.
        return part.reshape(-1) if result.shape == (1,) and not numpy else part

    return _with_nodes([array, *_arrays(items)], lambda: result, build)


def graph(compiled: Any, body: Any, inputs: list, numpy: bool) -> list:
    """A call of a compiled symbol, such as a hybridized block's. Its nodes join the graph."""
    names = Symbol(body).list_inputs()
    return _with_nodes(
        inputs,
        lambda: compiled(inputs, numpy),
        lambda *symbols: body._substitute(None, dict(zip(names, symbols, strict=True))),
    )
