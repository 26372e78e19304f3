"""MXNet 2.0's deferred compute mode, which makes a symbol of what is done to arrays. Here they are computed at once.

Examples
--------
>>> from mxnet import _deferred_compute as dc
>>> x = nd.array([1, 2])
>>> dc.set_variable(x, sym.var("x"))
>>> with dc.context():
...     y = x[1:] * 3
>>> y.tolist(), dc.get_symbol(y).eval(x=nd.array([10, 20]))[0].tolist()
([6.0], [60.0])
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from . import _core
from ._internal import deferred_compute, tracing
from .base import MXNetError, _as_list, _check_lengths
from .symbol import Group, Symbol


def is_deferred_compute() -> bool:
    """Whether this thread is in the mode, or `hybridize` is tracing a `forward` method on it."""
    return _core.is_deferred_compute() or tracing.state.tracer is not None


def set_deferred_compute(state: bool) -> bool:
    """Switches the mode on or off for this thread, and returns the setting before."""
    if tracing.state.tracer is not None and not state:
        raise MXNetError("hybridize is tracing, which only a `with context(False)` block can pause")
    return _core.set_deferred_compute(bool(state))


@contextlib.contextmanager
def context(state: bool = True) -> Iterator[None]:
    """A `with` block in the mode; or with `state=False`, one that adds to no graph, even while `hybridize` traces."""
    if not state:
        with tracing.untraced():
            yield
        return
    before = _core.set_deferred_compute(True)
    try:
        yield
    finally:
        _core.set_deferred_compute(before)


def set_variable(arrays: Any, variables: Any) -> None:
    """Has a variable stand for an array in the graph, or one for each of several. Gluon's parameters have their own."""
    arrays, variables = _as_list(arrays), _as_list(variables)
    _check_lengths(arrays=arrays, variables=variables)
    for array, variable in zip(arrays, variables, strict=True):
        if array._node is not None:
            raise MXNetError(f"'{array._node.name}' already stands for this array. Call clear on it first")
        if len(variable._nodes()) != 1 or not variable._variables():
            raise MXNetError(f"{variable} is not a variable")
        array._node = variable


def get_symbol(output_arrays: Any, *, sym_cls: type = Symbol) -> Any:
    """The graph that computes an array, or several, from the variables."""
    nodes = [deferred_compute.node(array) for array in _as_list(output_arrays)]
    for position, node in enumerate(nodes):
        if node is None:
            raise MXNetError(f"output {position} was not computed in deferred compute from arrays that have variables")
    graph = Group([node for node in nodes if node is not None])
    for _, _, attrs in graph._nodes():
        if shape := attrs.get(deferred_compute.UNMARKED):
            raise MXNetError(f"the outputs depend on an array of shape {shape} with no variable. Call set_variable")
    return sym_cls(graph)


def clear(arrays: Any) -> None:
    """Takes arrays out of the graph. The nodes of what has been computed from them stay."""
    for array in _as_list(arrays):
        array._node = None
