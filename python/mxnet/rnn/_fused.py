"""The cell that runs whole sequences through several layers in one operator."""

from collections.abc import Sequence
from typing import Any

from .. import ndarray, symbol
from .._internal.recurrent import GATES, FlatLayout, check_mode, state_count
from ..initializer import FusedRNN
from ..model import Arrays
from ._base import BaseRNNCell, RNNParams, arranged, time_axis
from ._composed import BidirectionalCell, DropoutCell, SequentialRNNCell
from ._gated import GRUCell, LSTMCell, RNNCell


class FusedRNNCell(BaseRNNCell):
    """Several layers as one `RNN` operator. It is quicker than a stack of cells, but cannot take single steps.

    Parameters
    ----------
    num_hidden
        The features of a state, which has the shape (num_layers × directions, batch, num_hidden).
    num_layers
        The number of layers.
    mode
        `'lstm'`, `'gru'`, `'rnn_tanh'` or `'rnn_relu'`.
    bidirectional
        Whether each layer also reads backwards, which doubles the features of the output.
    dropout
        The rate of dropout between layers.
    get_next_state
        Whether `unroll` gives the last states.
    forget_bias
        The first value of the bias of an LSTM's forget gates.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        check_mode(mode)
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden = num_hidden
        self._num_layers = num_layers
        self._mode = mode
        self._dropout = dropout
        self._bidirectional = bidirectional
        self._directions = "lr" if bidirectional else "l"
        self._get_next_state = get_next_state
        initializer = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=initializer)

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATES[self._mode]

    @property
    def state_info(self) -> list:
        shape = len(self._directions) * self._num_layers, 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(state_count(self._mode))]

    @property
    def _flat_layout(self) -> FlatLayout:
        return FlatLayout(self._mode, self._num_hidden, self._num_layers, self._directions)

    def unpack_weights(self, args: Arrays) -> Arrays:
        result = dict(args)
        flat = result.pop(self._parameter.name)
        parts = self._flat_layout.split(flat, by_gate=True)
        if parts is None:
            raise ValueError(f"'{self._parameter.name}' has {flat.size} elements, which fits no size of input")
        return result | {self._prefix + name: part.copy() for name, part in parts.items()}

    def pack_weights(self, args: Arrays) -> Arrays:
        result = dict(args)
        input_size = args[f"{self._prefix}l0_i2h{self._gate_names[0]}_weight"].shape[1]
        parts = []
        for name, shape in self._flat_layout.gate_shapes(input_size).items():
            part = result.pop(self._prefix + name)
            if part.shape != shape:
                raise ValueError(f"'{self._prefix}{name}' has shape {part.shape}, but the cell needs {shape}")
            parts.append(part.reshape(-1))
        result[self._parameter.name] = ndarray.concatenate(parts)
        return result

    def _unroll(self, length: int, inputs: Any, states: list, layout: str, merged: bool | None) -> tuple[Any, list]:
        def time_first(sequence: Any) -> Any:
            return symbol.swapaxes(sequence, 0, time_axis(layout)) if time_axis(layout) else sequence

        outputs, *last = symbol.RNN(
            data=time_first(arranged(inputs, length, layout, True)),
            parameters=self._parameter,
            **dict(zip(("state", "state_cell"), states, strict=False)),
            mode=self._mode,
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            name=f"{self._prefix}rnn",
        )
        for state in last:
            state._set_attr(__layout__="LNC")
        return time_first(outputs), last

    def unfuse(self) -> SequentialRNNCell:
        """The same network as a stack of plain cells. `unpack_weights` and its `pack_weights` convert the weights."""

        def cell(direction: str, layer: int) -> BaseRNNCell:
            prefix = f"{self._prefix}{direction}{layer}_"
            if self._mode.startswith("rnn_"):
                return RNNCell(self._num_hidden, self._mode.removeprefix("rnn_"), prefix)
            return (LSTMCell if self._mode == "lstm" else GRUCell)(self._num_hidden, prefix)

        stack = SequentialRNNCell()
        for layer in range(self._num_layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer - 1}_"))
            if self._bidirectional:
                stack.add(BidirectionalCell(cell("l", layer), cell("r", layer), None, f"{self._prefix}bi_l{layer}_"))
            else:
                stack.add(cell("l", layer))
        return stack
