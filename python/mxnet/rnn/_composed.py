"""Cells that are made of other cells, or that change what one does."""

from collections.abc import Callable
from typing import Any

from .. import symbol
from .._internal import recurrent
from ..base import _check_lengths
from ..model import Arrays
from ._base import BaseRNNCell, RNNParams, arranged, time_axis


class _Group(BaseRNNCell):
    """Cells whose states are listed one after another."""

    _cells: list[BaseRNNCell]

    def __init__(self, params: RNNParams | None) -> None:
        self._cells = []
        super().__init__("", params)

    def _include(self, cell: BaseRNNCell) -> None:
        if not self._own_params:
            if not cell._own_params:
                raise ValueError("give params to a group of cells or to the cells in it, but not to both")
            cell.params._params |= self.params._params
        self.params._params |= cell.params._params
        self._cells.append(cell)

    def _states_by_cell(self, states: list) -> list:
        return recurrent.split_states(list(states), (len(cell.state_info) for cell in self._cells))

    @property
    def state_info(self) -> list:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list:
        self._check_unmodified()
        return [state for cell in self._cells for state in cell.begin_state(func=func, **kwargs)]

    def unpack_weights(self, args: Arrays) -> Arrays:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return args

    def pack_weights(self, args: Arrays) -> Arrays:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return args


class SequentialRNNCell(_Group):
    """A stack of cells, each of which takes the output of the one before."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__(params)

    def add(self, cell: BaseRNNCell) -> None:
        """Puts a cell on top of the stack."""
        self._include(cell)

    def __call__(self, inputs: Any, states: list) -> tuple[Any, list]:
        return recurrent.run_stack(self._cells, inputs, self._states_by_cell(states))

    def _unroll(self, length: int, inputs: Any, states: list, layout: str, merged: bool | None) -> tuple[Any, list]:
        def unrolled(cell: BaseRNNCell) -> Callable:
            merge = merged if cell is self._cells[-1] else None
            return lambda x, own: cell.unroll(length, inputs=x, begin_state=own, layout=layout, merge_outputs=merge)

        return recurrent.run_stack(map(unrolled, self._cells), inputs, self._states_by_cell(states))


class BidirectionalCell(_Group):
    """Runs one cell forwards and one backwards, and joins their outputs. Its last states are a list for each.

    Parameters
    ----------
    l_cell, r_cell
        The cell that reads from the first step, and the one that reads from the last.
    output_prefix
        What the names of the joined symbols begin with.
    """

    def __init__(
        self, l_cell: BaseRNNCell, r_cell: BaseRNNCell, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(params)
        self._include(l_cell)
        self._include(r_cell)
        self._output_prefix = output_prefix

    def _unroll(self, length: int, inputs: Any, states: list, layout: str, merged: bool | None) -> tuple[Any, list]:
        steps = arranged(inputs, length, layout, False)
        left, right = self._cells
        left_states, right_states = self._states_by_cell(states)
        forwards, left_states = left.unroll(length, steps, left_states, layout, merged)
        backwards, right_states = right.unroll(length, steps[::-1], right_states, layout, merged)
        if isinstance(forwards, symbol.Symbol) and isinstance(backwards, symbol.Symbol):
            backwards = symbol.reverse(backwards, axis=time_axis(layout))
        else:
            forwards = arranged(forwards, length, layout, False)
            backwards = arranged(backwards, length, layout, False)[::-1]
        return recurrent.join_directions(symbol, forwards, backwards, self._output_prefix), [left_states, right_states]


class DropoutCell(BaseRNNCell):
    """Dropout on the inputs, as a cell for a stack.

    Parameters
    ----------
    dropout
        The chance that an element is zeroed in training. The shape stays.
    """

    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self.dropout = float(dropout)

    @property
    def state_info(self) -> list:
        return []

    def __call__(self, inputs: Any, states: list) -> tuple[Any, list]:
        return symbol.Dropout(inputs, p=self.dropout) if self.dropout else inputs, states

    def _unroll(self, length: int, inputs: Any, states: list, layout: str, merged: bool | None) -> tuple[Any, list]:
        if isinstance(inputs, symbol.Symbol):
            return self(inputs, states)
        return super()._unroll(length, inputs, states, layout, merged)


class ModifierCell(BaseRNNCell):
    """A base for cells that wrap another, and have its parameters and states. The wrapped cell is not used directly.

    Parameters
    ----------
    base_cell
        The wrapped cell, whose shapes the wrapper has.
    """

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__("", base_cell.params)
        self.base_cell = base_cell
        self._own_params = base_cell._own_params
        base_cell._modified = True

    @property
    def state_info(self) -> list:
        return self.base_cell.state_info

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list:
        self._check_unmodified()
        with recurrent.unmodified(self.base_cell) as cell:
            return cell.begin_state(kwargs.pop("init_sym", func), **kwargs)

    def unpack_weights(self, args: Arrays) -> Arrays:
        return self.base_cell.unpack_weights(args)

    def pack_weights(self, args: Arrays) -> Arrays:
        return self.base_cell.pack_weights(args)


class ZoneoutCell(ModifierCell):
    """In training, keeps each element of the output and of the states at its last value, with some probability.

    Parameters
    ----------
    zoneout_outputs, zoneout_states
        That probability for the output, and for the states.
    """

    def __init__(self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if type(base_cell).__call__ is BaseRNNCell.__call__:
            raise ValueError(f"zoneout needs single steps, which {type(base_cell).__name__} cannot take")
        super().__init__(base_cell)
        self.zoneout_outputs = zoneout_outputs
        self.zoneout_states = zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Any = None

    def __call__(self, inputs: Any, states: list) -> tuple[Any, list]:
        output, new_states = self.base_cell(inputs, states)
        self.prev_output = recurrent.zoneout(symbol, output, self.prev_output, self.zoneout_outputs)
        _check_lengths(states=states, new_states=new_states)
        pairs = zip(new_states, states, strict=True)
        return self.prev_output, [recurrent.zoneout(symbol, new, old, self.zoneout_states) for new, old in pairs]


def _plus_input(output: Any, inputs: Any) -> Any:
    return symbol.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    """Adds a cell's input to its output."""

    def __call__(self, inputs: Any, states: list) -> tuple[Any, list]:
        output, states = self.base_cell(inputs, states)
        return _plus_input(output, inputs), states

    def _unroll(self, length: int, inputs: Any, states: list, layout: str, merged: bool | None) -> tuple[Any, list]:
        with recurrent.unmodified(self.base_cell) as cell:
            outputs, states = cell.unroll(length, inputs, states, layout, merged)
        merged = isinstance(outputs, symbol.Symbol)
        inputs = arranged(inputs, length, layout, merged)
        return _plus_input(outputs, inputs) if merged else list(map(_plus_input, outputs, inputs)), states
