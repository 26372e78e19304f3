"""The cells with weights. `conv_rnn_cell` replaces their linear maps with convolutions."""

import functools
from typing import Any, ClassVar

from ... import ndarray
from ..._internal import recurrent
from ...name import NameManager, Prefix
from .._kinds import classic
from ..nn.basic_layers import _mapping, _weight
from ._cell import HybridRecurrentCell


class _Gated(HybridRecurrentCell):
    """A cell that maps its input (`i2h`) and its first state (`h2h`) linearly to `_gates` parts, and combines them.

    Parameters
    ----------
    hidden_size
        The features of the state.
    i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        What fills the maps from the input (i2h) and from the state (h2h). `None` leaves that to `initialize`.
    input_size
        The features of the input. At 0, the first input tells them.
    activation
        What squashes the new state: the name of an `Activation`, a block or a function.
    recurrent_activation
        The same for the gates, if the cell has any.
    """

    #: One of the modes in `recurrent.GATES`. That of the plain cell serves for any activation.
    _mode: str
    _node_names: ClassVar[dict[str, str]] = {"memory": "state", "output": "out"}
    _activation: Any = "tanh"
    _recurrent_activation: Any = "sigmoid"
    _channel_axis = 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._activation = activation
        self._recurrent_activation = recurrent_activation
        self._hidden_size = hidden_size
        self._input_size = input_size
        i2h_shape, h2h_shape = self._weight_shapes(self._gates * hidden_size)
        self.i2h_weight = _weight(self, "i2h_weight", i2h_shape, i2h_weight_initializer)
        self.h2h_weight = _weight(self, "h2h_weight", h2h_shape, h2h_weight_initializer)
        self._make_projection()
        self.i2h_bias = _weight(self, "i2h_bias", i2h_shape[:1], i2h_bias_initializer)
        self.h2h_bias = _weight(self, "h2h_bias", h2h_shape[:1], h2h_bias_initializer)

    @property
    def _gates(self) -> int:
        return len(recurrent.GATES[self._mode])

    def _weight_shapes(self, outputs: int) -> tuple:
        return (outputs, self._input_size), (outputs, self._hidden_size)

    def _take_features(self, count: int) -> int:
        # A convolutional cell was given the shape of its input.
        if len(self.i2h_weight.shape) == 2:
            self.i2h_weight.shape = (0, count)
        return self.state_info()[0]["shape"][-1]

    def _make_projection(self) -> None:
        """Makes any further weight, at its place in the order that numbers the states of old Trainers."""

    def state_info(self, batch_size: int = 0) -> list:
        """The `shape` and the `__layout__` of each state."""
        return [self._one_state(batch_size) for _ in range(recurrent.state_count(self._mode))]

    def _one_state(self, batch_size: int) -> dict[str, Any]:
        return {"shape": (batch_size, self._hidden_size), "__layout__": "NC"}

    def _linear(self, F: Any, name: str, x: Any, weight: Any, bias: Any) -> Any:
        return F.FullyConnected(x, weight, bias, num_hidden=self._gates * self._hidden_size, name=name)

    def _combine(self, F: Any, i2h: Any, h2h: Any, states: list, **weights: Any) -> list:
        """The new states, of which the first is the output."""
        step = recurrent.Step(
            F,
            activate=functools.partial(self._get_activation, F),
            activation=self._activation,
            gate_activation=self._recurrent_activation,
            channel_axis=self._channel_axis,
            names=self._node_names,
        )
        return step.run(self._mode, i2h, h2h, states)

    def _step(self, F: Any, inputs: Any, states: list, weights: dict[str, Any]) -> tuple:
        i2h = self._linear(F, "i2h", inputs, weights.pop("i2h_weight"), weights.pop("i2h_bias"))
        h2h = self._linear(F, "h2h", states[0], weights.pop("h2h_weight"), weights.pop("h2h_bias"))
        states = self._combine(F, i2h, h2h, states, **weights)
        return states[0], states

    @classic
    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
        **more: Any,
    ) -> Any:
        weights = dict(more, i2h_weight=i2h_weight, h2h_weight=h2h_weight, i2h_bias=i2h_bias, h2h_bias=h2h_bias)
        if F is ndarray:
            return self._step(F, inputs, states, weights)
        with Prefix(f"{getattr(NameManager.current, '_prefix', '')}t{self._counter}_"):
            return self._step(F, inputs, states, weights)

    def _details(self) -> list:
        return [_mapping(self.i2h_weight.shape[self._channel_axis], self.i2h_weight.shape[0])]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._details()))})"


class RNNCell(_Gated):
    """The plain cell: `h = activation(i2h(x) + h2h(h))`.

    Shapes
    ------
    input
        (batch, input_size)
    states
        A list of one array of (batch, hidden_size)
    output
        (batch, hidden_size)
    """

    _mode = "rnn_tanh"

    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activation = activation

    def _alias(self) -> str:
        return "rnn"

    def _details(self) -> list:
        return [*super()._details(), self._activation]


class LSTMCell(_Gated):
    """A long short-term memory, with states [output, memory].

    The rows of its weights are the input gate, the forget gate, the candidate and the output gate.

    Shapes
    ------
    input
        (batch, input_size)
    states
        Two arrays of (batch, hidden_size)
    output
        (batch, hidden_size)
    """

    _mode = "lstm"

    def _alias(self) -> str:
        return "lstm"


class GRUCell(_Gated):
    """A gated recurrent unit. The rows of its weights are the reset gate, the update gate and the candidate.

    Shapes
    ------
    input
        (batch, input_size)
    states
        A list of one array of (batch, hidden_size)
    output
        (batch, hidden_size)

    Examples
    --------
    >>> cell = gluon.rnn.GRUCell(16)
    >>> cell.initialize()
    >>> output, states = cell(nd.ones((8, 5)), cell.begin_state(batch_size=8))
    >>> output.shape
    (8, 16)
    >>> cell.unroll(20, nd.ones((8, 20, 5)), merge_outputs=True)[0].shape
    (8, 20, 16)
    """

    _mode = "gru"

    def _alias(self) -> str:
        return "gru"


class LSTMPCell(_Gated):
    """An `LSTMCell` whose output is projected to `projection_size` features.

    Parameters
    ----------
    projection_size
        The features of the output, and of the first state.
    h2r_weight_initializer
        What fills the projection.

    Shapes
    ------
    input
        (batch, input_size)
    states
        The output, and the memory of (batch, hidden_size)
    output
        (batch, projection_size)
    """

    _mode = "lstm"
    _node_names: ClassVar[dict[str, str]] = {"memory": "state", "output": "hidden"}

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self._projection_size = projection_size
        self._projection_init = h2r_weight_initializer
        super().__init__(hidden_size, i2h_weight_initializer, h2h_weight_initializer, *args, **kwargs)

    def _alias(self) -> str:
        return "lstmp"

    def _weight_shapes(self, outputs: int) -> tuple:
        return (outputs, self._input_size), (outputs, self._projection_size)

    def _make_projection(self) -> None:
        self.h2r_weight = _weight(self, "h2r_weight", (self._projection_size, self._hidden_size), self._projection_init)

    def state_info(self, batch_size: int = 0) -> list:
        """The `shape` and the `__layout__` of the projected output and of the memory."""
        memory = self._one_state(batch_size)
        return [memory | {"shape": (batch_size, self._projection_size)}, memory]

    def _combine(self, F: Any, i2h: Any, h2h: Any, states: list, **weights: Any) -> list:
        hidden, memory = super()._combine(F, i2h, h2h, states, **weights)
        return [F.FullyConnected(hidden, weights["h2r_weight"], None, self._projection_size, True, name="out"), memory]

    def _details(self) -> list:
        return [f"{super()._details()[0]} -> {self._projection_size}"]
