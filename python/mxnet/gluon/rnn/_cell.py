"""The base classes of recurrent cells."""

from collections.abc import Callable
from typing import Any

from ... import ndarray
from ..._internal import recurrent
from ..block import Block, HybridBlock
from ._sequences import _format_sequence, _get_begin_state, _mask_sequence_variable_length, last_valid, make_state


class RecurrentCell(Block):
    """One step of a recurrent network: `output, new_states = cell(input, states)`."""

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Forgets the steps taken, before another sequence."""
        self._init_counter = self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> list:
        """The `shape` and the `__layout__` of each state."""
        raise NotImplementedError(f"{type(self).__name__} needs a state_info method")

    def infer_shape(self, *args: Any) -> None:
        """Fills in the shapes of the parameters from the inputs and the states.

        Or as in MXNet 2.0, from `(i, x, is_bidirect)`: the cell is layer `i` of a stack whose input is `x`.
        """
        if not isinstance(args[0], int):
            return super().infer_shape(*args)  # type: ignore[misc]
        layer, x, is_bidirectional = args
        below = self.state_info()[0]["shape"][-1] * (2 if is_bidirectional else 1) if layer else x.shape[-1]
        self._take_features(below)

    def _take_features(self, count: int) -> int:
        """Fills in the shapes for inputs of so many features, and gives the number that its outputs have."""
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                count = child._take_features(count)
        return count

    def _refuse_if_modified(self) -> None:
        if self._modified:
            raise AssertionError(f"{self.name} is inside a modifier cell, such as ZoneoutCell. Use that one instead")

    def begin_state(self, batch_size: int = 0, func: Callable = ndarray.zeros, **kwargs: Any) -> list:
        """The states before the first step, which `func` makes from their shapes and `kwargs`."""
        self._refuse_if_modified()
        states = []
        for info in self.state_info(batch_size):
            self._init_counter += 1
            states.append(make_state(func, f"{self._prefix}begin_state_{self._init_counter}", info, kwargs))
        return states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list]:
        """The outputs of `length` steps, and the last states. `inputs` is one array in `layout`, or a list of steps.

        The outputs are one array if `merge_outputs`, a list if it is false, and whichever is quicker if it is `None`.
        After an example's `valid_length`, its outputs are zero and its states stay.
        """
        self.reset()
        return self._unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid_length: Any) -> tuple:
        steps, axis, F, batch_size = _format_sequence(length, inputs, layout, False)
        states = _get_begin_state(self, F, states, steps, batch_size)
        if valid_length is None:
            outputs, states = recurrent.unroll(self, steps, states)
        else:
            history: list = []
            outputs, _ = recurrent.unroll(self, steps, states, history)
            states = [last_valid(F, values, valid_length) for values in zip(*history, strict=True)]
            outputs = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, True)
        return _format_sequence(length, outputs, layout, merge)[0], states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        if isinstance(activation, Block):
            return F.identity(activation(inputs), **kwargs)
        return activation(inputs, **kwargs)

    def forward(self, inputs: Any, states: Any) -> Any:
        """Takes one step."""
        vars(self)["_counter"] += 1
        return super().forward(inputs, states)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that can be compiled."""
