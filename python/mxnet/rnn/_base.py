"""What all cells share. A sequence is one symbol with an axis of time, or a list with a symbol for each step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import ndarray, symbol
from .._internal import recurrent
from .._internal.docstrings import inherit_parameters
from ..model import Arrays


def time_axis(layout: str) -> int:
    """The position of `T` in a layout."""
    if "T" not in layout:
        raise ValueError(f"layout is {layout!r}, but needs a T for the axis of time, as in 'NTC' or 'TNC'")
    return layout.index("T")


def arranged(sequence: Any, length: int, layout: str, merged: bool | None) -> Any:
    """A sequence as one symbol, or as a list; or as it is, if `merged` is `None`."""
    axis = time_axis(layout)
    if isinstance(sequence, symbol.Symbol):
        if merged is None or merged:
            return sequence
        return recurrent.unstack(symbol, sequence, axis, length)
    if sequence is None or length not in (None, len(sequence)):
        raise ValueError(f"the inputs need to be one symbol or a list of {length}, not {sequence}")
    return symbol.concat(*(symbol.expand_dims(step, axis) for step in sequence), dim=axis) if merged else sequence


class RNNParams:
    """Variables by name, which the cells that are given this share."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Any] = {}

    def get(self, name: str, **kwargs: Any) -> Any:
        """The variable of a name, after the prefix. The first call makes it, with the keyword arguments."""
        if (full_name := self._prefix + name) not in self._params:
            self._params[full_name] = symbol.var(full_name, **kwargs)
        return self._params[full_name]


class BaseRNNCell:
    """One step of a recurrent network, on symbols: `output, new_states = cell(input, states)`.

    Parameters
    ----------
    prefix
        What the names of its symbols begin with.
    params
        The `RNNParams` of another cell, whose variables it then shares.
    """

    _num_hidden: int
    _cells: Sequence["BaseRNNCell"] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherit_parameters(cls)

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix = prefix
        self._params = params or RNNParams(prefix)
        self._own_params = params is None
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Numbers the steps from zero again, for another graph."""
        self._counter = self._init_counter = -1
        for cell in self._cells:
            cell.reset()

    def __call__(self, inputs: Any, states: list) -> tuple[Any, list]:
        """The output and the new states after one step."""
        raise NotImplementedError(f"{type(self).__name__} cannot take single steps. Use unroll")

    @property
    def params(self) -> RNNParams:
        """The cell's variables."""
        return self._params

    @property
    def state_info(self) -> list:
        """The `shape` and `__layout__` of each state, with 0 for the batch size."""
        raise NotImplementedError(f"{type(self).__name__} needs to define state_info")

    @property
    def state_shape(self) -> list:
        """The shape of each state."""
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    def _check_unmodified(self) -> None:
        if self._modified:
            raise ValueError("the cell is inside a modifier, such as ZoneoutCell. Use the modifier in its place")

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list:
        """The states before the first step, each from `func`, which may be `sym.var`."""
        self._check_unmodified()
        first = self._init_counter + 1
        self._init_counter += len(self.state_info)
        numbered = enumerate(self.state_info, first)
        return [func(name=f"{self._prefix}begin_state_{at}", **kwargs | (info or {})) for at, info in numbered]

    def _packing(self) -> Iterator[tuple[str, list[str]]]:
        """The name of each parameter, with the names of its gates' parts."""
        for side in ("i2h", "h2h") if self._gate_names else ():
            for kind in "weight", "bias":
                parts = [f"{self._prefix}{side}{gate}_{kind}" for gate in self._gate_names]
                yield f"{self._prefix}{side}_{kind}", parts

    def unpack_weights(self, args: Arrays) -> Arrays:
        """A copy of `args` with a weight and a bias for each gate, a form that fused and plain cells share."""
        result = dict(args)
        for name, parts in self._packing():
            whole = result.pop(name)
            rows = self._num_hidden
            result |= {part: whole[at * rows : (at + 1) * rows].copy() for at, part in enumerate(parts)}
        return result

    def pack_weights(self, args: Arrays) -> Arrays:
        """The reverse of `unpack_weights`."""
        result = dict(args)
        for name, parts in self._packing():
            result[name] = ndarray.concatenate(list(map(result.pop, parts)))
        return result

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> tuple[Any, list]:
        """The outputs of `length` steps, and the last states.

        The outputs are one symbol if `merge_outputs`, a list if that is `False`, and otherwise whichever is quicker.
        """
        self.reset()
        states = self.begin_state() if begin_state is None else begin_state
        outputs, states = self._unroll(length, inputs, states, layout, merge_outputs)
        return arranged(outputs, length, layout, merge_outputs), states

    def _unroll(self, length: int, inputs: Any, states: list, layout: str, merged: bool | None) -> tuple[Any, list]:
        return recurrent.unroll(self, arranged(inputs, length, layout, False), states)

    def _get_activation(self, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Applies an activation that is a name or a function."""
        return activation(inputs, **kwargs) if callable(activation) else symbol.Activation(inputs, activation, **kwargs)
