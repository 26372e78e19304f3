"""A block as a graph and its parameters, for an exporter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import autograd, ndarray, util
from .._kinds import as_kind, is_numpy
from .hybrid import HybridBlock
from .nesting import leaves, restore
from .symbolic import SymbolBlock


class Standalone(NamedTuple):
    """What a block computes in inference."""

    graph: Any
    parameters: dict[str, Any]
    #: Whether its shapes are meant as NumPy means them.
    numpy_shapes: bool
    #: Whether `forward` read a shape, which the graph then holds as a number.
    reads_shapes: bool


class _Caller(HybridBlock):
    """Calls a block as a user would. Its `__call__` may add arguments, as that of a recurrent layer adds states."""

    def __init__(self, block: HybridBlock) -> None:
        super().__init__(prefix="")
        self.block = block

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return self.block(*args)


def input_names(block: Any, count: int) -> list[str]:
    """The variables that stand for the arrays of a call, in order."""
    if not isinstance(block, HybridBlock):
        raise ValueError(f"a plain {type(block).__name__} has no graph to export. Make it a HybridBlock")
    if isinstance(block, SymbolBlock):
        return [variable.name for variable in block._cached_graph[0]]
    return ["data"] if count == 1 else [f"data{number}" for number in range(count)]


def standalone(block: Any, shapes: Sequence[tuple[int, ...]], types: Sequence[Any]) -> Standalone:
    """Traces a call on arrays of these shapes and types. They are nested as in the last hybridized call, if any."""
    numpy = util.is_np_array() or any(getattr(inner, "_traces_forward", False) for _, inner in block._walk())
    if block._cached_graph and not isinstance(block, SymbolBlock):
        numpy = is_numpy(block._cached_graph[0])
    numpy_shapes = numpy or util.is_np_shape()
    with util.np_shape(numpy_shapes):
        arrays = [as_kind(ndarray.zeros(shape, dtype=dtype), numpy) for shape, dtype in zip(shapes, types, strict=True)]
    is_nested = block._in_format is not None and list(leaves(block._in_format)).count(0) == len(arrays)
    args = tuple(restore(iter(arrays), block._in_format) if is_nested else arrays)
    caller = block if isinstance(block, SymbolBlock) else _Caller(block)
    with autograd.pause():
        caller._rehearse(args)
        if isinstance(block, SymbolBlock):
            graph, extras, reads_shapes = block._cached_graph[1], {}, False
        else:
            trace, graph, _ = caller._trace(args)
            extras, reads_shapes = trace.extras, trace.reads_shapes
        known = dict(block._params_by_name().items()) | extras
        params = {name: known[name] for name in graph.list_inputs() if name in known}
        caller._finish_init(params.values(), args)
    return Standalone(graph, {name: param._reduce() for name, param in params.items()}, numpy_shapes, reads_shapes)
