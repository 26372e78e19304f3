"""Cells that stack, pair or modify other cells."""

from collections.abc import Callable
from typing import Any

from ... import symbol
from ..._internal import recurrent
from ...base import _check_lengths, numeric_types
from .._kinds import classic, tensor_types
from ._cell import HybridRecurrentCell, RecurrentCell
from ._sequences import _format_sequence, _get_begin_state, _mask_sequence_variable_length, _reverse_sequences

_dropout_mask = classic(recurrent.dropout_mask)
_join_directions = classic(recurrent.join_directions)
_zoneout = classic(recurrent.zoneout)


@classic
def _dropout(F: Any, x: Any, rate: float, axes: tuple[int, ...] = (), name: str | None = None) -> Any:
    return F.Dropout(x, p=rate, axes=axes, name=name) if rate else x


@classic
def _sum(F: Any, first: Any, second: Any, name: str | None = None) -> Any:
    return F.elemwise_add(first, second, name=name)


class _Several(RecurrentCell):
    """A cell whose states are those of its children, one after the other."""

    def state_info(self, batch_size: int = 0) -> list:
        """The `shape` and the `__layout__` of each child's states."""
        return [info for cell in self._children.values() for info in cell.state_info(batch_size)]

    def begin_state(self, batch_size: int = 0, *args: Any, **kwargs: Any) -> list:
        """The first states of each child."""
        self._refuse_if_modified()
        cells = self._children.values()
        return [state for cell in cells for state in cell.begin_state(*args, batch_size=batch_size, **kwargs)]

    def _states_by_cell(self, states: list) -> list:
        return recurrent.split_states(states, (len(cell.state_info()) for cell in self._children.values()))


class _Stack(_Several):
    def add(self, cell: RecurrentCell) -> None:
        """Puts a cell on top."""
        self.register_child(cell)

    def __getitem__(self, index: int) -> Any:
        return list(self._children.values())[index]

    def __len__(self) -> int:
        return len(self._children)

    def _step(self, inputs: Any, states: list) -> tuple:
        return recurrent.run_stack(self._children.values(), inputs, self._states_by_cell(states))

    def forward(self, inputs: Any, states: list) -> Any:
        """Takes one step through every cell. As in MXNet, `hybridize` compiles each cell on its own."""
        vars(self)["_counter"] += 1
        return self._step(inputs, states)

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid_length: Any) -> tuple:
        inputs, _, F, batch_size = _format_sequence(length, inputs, layout, None)
        states = _get_begin_state(self, F, states, inputs, batch_size)

        def unrolled(number: int) -> Callable:
            options = {"merge_outputs": merge if number == len(self) - 1 else None, "valid_length": valid_length}
            return lambda x, own: self[number].unroll(length, x, own, layout=layout, **options)

        return recurrent.run_stack(map(unrolled, range(len(self))), inputs, self._states_by_cell(states))


class SequentialRNNCell(_Stack):
    """A stack of cells, each of which takes the output of the one below.

    Its states are those of its cells in one list, from the bottom up, and the shapes are theirs.
    """


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A `SequentialRNNCell` of hybrid cells, which can be part of a `HybridBlock`."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class BidirectionalCell(_Several, HybridRecurrentCell):
    """Unrolls one cell forwards and one backwards. It cannot take single steps.

    The outputs are joined along the features, and the states are those of both cells in one list.

    Parameters
    ----------
    l_cell, r_cell
        The cell that reads from the first step, and the one that reads from the last.
    output_prefix
        What the names of the joined symbols begin with.
    """

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self._output_prefix = output_prefix
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._children.values())

    def _take_features(self, count: int) -> int:
        return sum(cell._take_features(count) for cell in self._children.values())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell needs the whole sequence at once. Use unroll")

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid_length: Any) -> tuple:
        steps, axis, F, batch_size = _format_sequence(length, inputs, layout, False)
        left, right = self._children.values()
        l_states, r_states = self._states_by_cell(_get_begin_state(self, F, states, steps, batch_size))
        forwards, l_states = left.unroll(length, steps, l_states, layout, merge, valid_length)
        steps = _reverse_sequences(steps, length, valid_length)
        backwards, r_states = right.unroll(length, steps, r_states, layout, False, valid_length)
        merge = isinstance(forwards, tensor_types)
        backwards = _format_sequence(length, _reverse_sequences(backwards, length, valid_length), layout, merge)[0]
        outputs = _join_directions(F, forwards, backwards, self._output_prefix)
        if valid_length is not None:
            outputs = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, merge)
        return outputs, [*l_states, *r_states]


class DropoutCell(HybridRecurrentCell):
    """`nn.Dropout` as a cell, for use between the cells of a stack.

    It has no states, and its output has the shape of its input.

    Parameters
    ----------
    rate
        The chance that an element is zeroed in training.
    axes
        The axes along which one draw is shared.
    """

    def __init__(self, rate: float, axes: tuple[int, ...] = (), prefix: str | None = None, params: Any = None) -> None:
        if not isinstance(rate, numeric_types):
            raise AssertionError(f"the rate of dropout needs to be a number, not {rate!r}")
        super().__init__(prefix, params)
        self._rate = rate
        self._axes = axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> list:
        """Nothing, since it has no states."""
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return _dropout(F, inputs, self._rate, self._axes, f"t{self._counter}_fwd"), states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid_length: Any) -> tuple:
        inputs, _, F, _ = _format_sequence(length, inputs, layout, merge)
        if isinstance(inputs, tensor_types):
            return self.hybrid_forward(F, inputs, states or [])
        return super()._unroll(length, inputs, states, layout, merge, None)


class ModifierCell(HybridRecurrentCell):
    """The base class of cells that wrap another, and have its parameters and states. Use only the wrapper then.

    Parameters
    ----------
    base_cell
        The wrapped cell, whose shapes the wrapper has.
    """

    def __init__(self, base_cell: Any) -> None:
        base_cell._refuse_if_modified()
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell
        base_cell._modified = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"

    @property
    def params(self) -> Any:
        """The parameters of the wrapped cell."""
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> list:
        """That of the wrapped cell."""
        return self.base_cell.state_info(batch_size)

    def begin_state(self, func: Callable | None = None, **kwargs: Any) -> list:  # type: ignore[override]
        """The first states of the wrapped cell. Without `func` or a `batch_size` they are symbols."""
        self._refuse_if_modified()
        if func is not None or not kwargs.get("batch_size"):
            kwargs["func"] = func or symbol.zeros
        with recurrent.unmodified(self.base_cell) as cell:
            return cell.begin_state(**kwargs)


def _refuse_bidirectional(cell: RecurrentCell, what: str) -> None:
    if any(isinstance(block, BidirectionalCell) for _, block in cell._walk()):
        raise AssertionError(f"{what} works step by step, so apply it to the two cells inside the BidirectionalCell")


class ZoneoutCell(ModifierCell):
    """In training, keeps each element of the output, and of the states, from the step before with these chances.

    Parameters
    ----------
    zoneout_outputs, zoneout_states
        The chance that an element of the output, and of a state, keeps its last value.
    """

    def __init__(self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        _refuse_bidirectional(base_cell, "zoneout")
        super().__init__(base_cell)
        self.zoneout_outputs = zoneout_outputs
        self.zoneout_states = zoneout_states

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out={self.zoneout_outputs}, p_state={self.zoneout_states}, {self.base_cell})"

    def _alias(self) -> str:
        return "zoneout"

    def reset(self) -> None:
        """Forgets the steps taken, and the last output."""
        super().reset()
        self._prev_output: Any = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, new_states = self.base_cell(inputs, states)
        self._prev_output = output = _zoneout(F, output, self._prev_output, self.zoneout_outputs)
        _check_lengths(states=states, new_states=new_states)
        pairs = zip(new_states, states, strict=True)
        return output, [_zoneout(F, new, old, self.zoneout_states) for new, old in pairs]


class ResidualCell(ModifierCell):
    """Adds a cell's input to its output.

    The two need the same shape.
    """

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return _sum(F, output, inputs, f"t{self._counter}_fwd"), states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid_length: Any) -> tuple:
        with recurrent.unmodified(self.base_cell) as cell:
            outputs, states = cell.unroll(length, inputs, states, layout, merge, valid_length)
        merge = isinstance(outputs, tensor_types)
        inputs, axis, F, _ = _format_sequence(length, inputs, layout, merge)
        if valid_length is not None:
            inputs = _mask_sequence_variable_length(F, inputs, length, valid_length, axis, merge)
        if merge:
            return _sum(F, outputs, inputs), states
        return [_sum(F, *pair) for pair in zip(outputs, inputs, strict=True)], states


class VariationalDropoutCell(ModifierCell):
    """Dropout on a cell's input, first state and output, with masks that stay the same until `reset`.

    Parameters
    ----------
    drop_inputs, drop_states, drop_outputs
        The three rates of dropout.
    """

    def __init__(
        self, base_cell: Any, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        if drop_states:
            _refuse_bidirectional(base_cell, "dropout on states")
        super().__init__(base_cell)
        self.drop_inputs = drop_inputs
        self.drop_states = drop_states
        self.drop_outputs = drop_outputs

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def _alias(self) -> str:
        return "vardrop"

    def reset(self) -> None:
        """Forgets the steps taken, and the masks."""
        super().reset()
        self.drop_inputs_mask = self.drop_states_mask = self.drop_outputs_mask = None

    def _drop(self, F: Any, which: str, x: Any) -> Any:
        if not (rate := getattr(self, which)):
            return x
        if getattr(self, f"{which}_mask") is None:
            setattr(self, f"{which}_mask", _dropout_mask(F, x, rate))
        return x * getattr(self, f"{which}_mask")

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        states = [*(self._drop(F, "drop_states", first) for first in states[:1]), *states[1:]]
        output, states = self.base_cell(self._drop(F, "drop_inputs", inputs), states)
        return self._drop(F, "drop_outputs", output), states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid_length: Any) -> tuple:
        if self.drop_states:
            return super()._unroll(length, inputs, states, layout, merge, valid_length)
        inputs, axis, F, _ = _format_sequence(length, inputs, layout, True)
        with recurrent.unmodified(self.base_cell) as cell:
            inputs = _dropout(F, inputs, self.drop_inputs, (axis,))
            outputs, states = cell.unroll(length, inputs, states, layout, True, valid_length)
        return _format_sequence(length, _dropout(F, outputs, self.drop_outputs, (axis,)), layout, merge)[0], states
