"""A block's graph, compiled, and where each of its inputs comes from."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import _core
from ..._internal.monitoring import adapt_callback
from ...context import Context
from ...ndarray import NDArray
from .._kinds import is_numpy
from ..parameter import Constant, Parameter
from .guards import Guard
from .nesting import _flatten, restore, without_last_nones


def signature(arrays: Sequence) -> tuple:
    """What a trace that read shapes or types depends on."""
    return tuple((array.shape, array._dtype_code) for array in arrays)


class CompiledGraph:
    """Runs a graph on a call's arrays and its parameters' present values. It never changes, so threads share it."""

    def __init__(
        self,
        inputs: Sequence,
        graph: Any,
        params: dict[str, Parameter],
        in_format: Any,
        out_format: Any,
        hook: Callable | None,
        monitor_all: bool,
        guards: Sequence[Guard],
    ) -> None:
        positions = {variable.name: position for position, variable in enumerate(inputs)}
        names = graph.list_inputs()
        if unknown := [name for name in names if name not in positions and name not in params]:
            raise AssertionError(f"the graph needs '{unknown[0]}', which is not an input or a parameter of the block")
        self.guards = guards
        self.in_format = in_format
        self.out_format = out_format
        self.params = [params[name] for name in names if name not in positions]
        #: For each input that the graph uses, its place among the graph's variables and among the call's arrays.
        self._places = [(place, positions[name]) for place, name in enumerate(names) if name in positions]
        self._run = _core.Compiled(graph, hook and adapt_callback(hook, with_operator=True), bool(monitor_all))
        #: Whether the outputs are of the other kind than the inputs, classic or NumPy.
        self._converts = is_numpy(graph) != is_numpy(inputs)
        self._is_flat = in_format == [0] * len(inputs)

    def holds(self) -> bool:
        """Whether all that its trace assumed is still so."""
        return all(guard() for guard in self.guards)

    def arrays(self, args: tuple) -> Sequence:
        """The arrays in a call's arguments, which need the nesting of the first call."""
        if self._is_flat and len(args) == len(self.in_format) and all(isinstance(x, NDArray) for x in args):
            return args
        flat, found = _flatten(args, "input")
        if without_last_nones(found) != without_last_nones(self.in_format):
            raise ValueError(
                f"the block was compiled for arguments nested as {self.in_format}, but got {found}, "
                "where 0 is an array and -1 is None. Call hybridize() again to compile it anew"
            )
        return [value for value in flat if value is not None]

    def _values(self, arrays: Sequence) -> list:
        device = arrays[0]._device
        for array in arrays:
            if array._device != device:
                raise ValueError(f"the inputs of a hybridized block are on {arrays[0].context} and on {array.context}")
        try:
            slots = self.params[0]._slots
            slot = slots[device]
            values = [param._data[slot if param._slots is slots else param._slots[device]] for param in self.params]
        except (LookupError, TypeError):
            values = [_value(param, arrays[0].context) for param in self.params]
        for place, position in self._places:
            values.insert(place, arrays[position])
        return values

    def __call__(self, arrays: Sequence) -> Any:
        numpy = self._converts != (type(arrays[0]) is not NDArray and is_numpy(arrays[0]))
        outputs = self._run(self._values(arrays), numpy)
        return outputs[0] if self.out_format == 0 else restore(iter(outputs), self.out_format)


def _value(param: Parameter, ctx: Context) -> Any:
    # An array that a trace met follows the inputs from one context to another.
    if isinstance(param, Constant) and param._loose and param._data:
        return param._data[0].as_in_context(ctx)
    return param.data(ctx)
