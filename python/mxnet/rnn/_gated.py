"""The plain, LSTM and GRU cells, with linear maps that are dense or are convolutions."""

import functools
from collections.abc import Sequence
from typing import Any

from .. import symbol
from .._internal import recurrent
from ..initializer import LSTMBias
from ._base import BaseRNNCell, RNNParams

#: MXNet's names for the nodes of a step, after the prefix of that step.
_NODE_NAMES = {
    "lstm": {
        "gates": "slice",
        "input_gate": "i",
        "forget_gate": "f",
        "candidate": "c",
        "output_gate": "o",
        "memory": "state",
        "output": "out",
    },
    "gru": {
        "i2h_gates": "_i2h_slice",
        "h2h_gates": "_h2h_slice",
        "reset_gate": "_r_act",
        "update_gate": "_z_act",
        "candidate": "_h_act",
        "output": "out",
    },
    "rnn_tanh": {"output": "out"},
}

_LEAKY = functools.partial(symbol.LeakyReLU, act_type="leaky", slope=0.2)
Pair = Sequence[int]


class _Gated(BaseRNNCell):
    _mode: str
    _activation: Any = "tanh"
    _state_layout = "NC"

    def _declare(self, num_hidden: int, **initializers: Any) -> None:
        self._num_hidden = num_hidden
        self._state_shape: tuple[int, ...] = (0, num_hidden)
        names = "i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias"
        self._iW, self._iB, self._hW, self._hB = (self.params.get(name, init=initializers.get(name)) for name in names)

    @property
    def _gate_names(self) -> Sequence[str]:
        return recurrent.GATES[self._mode]

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    @property
    def state_info(self) -> list:
        info = {"shape": self._state_shape, "__layout__": self._state_layout}
        return [dict(info) for _ in range(recurrent.state_count(self._mode))]

    def _linear_maps(self, inputs: Any, states: list, name: str) -> tuple[Any, Any]:
        """What the input and the last output each contribute to the gates."""
        units = self._num_hidden * self._num_gates
        return (
            symbol.FullyConnected(inputs, self._iW, self._iB, units, name=f"{name}i2h"),
            symbol.FullyConnected(states[0], self._hW, self._hB, units, name=f"{name}h2h"),
        )

    def __call__(self, inputs: Any, states: list) -> tuple[Any, list]:
        self._counter += 1
        prefix = f"{self._prefix}t{self._counter}_"
        i2h, h2h = self._linear_maps(inputs, states, f"{prefix}_" if self._mode == "gru" else prefix)
        step = recurrent.Step(
            symbol,
            activate=self._get_activation,
            activation=self._activation,
            gate_activation="sigmoid",
            channel_axis=self._state_layout.index("C"),
            names={value: prefix + name for value, name in _NODE_NAMES[self._mode].items()},
        )
        states = step.run(self._mode, i2h, h2h, states)
        return states[0], states


class RNNCell(_Gated):
    """The plain cell: an `activation`, by name or as a function, of a linear map of the input and the last output.

    Parameters
    ----------
    num_hidden
        The features of the output and the state, which have the shape (batch, num_hidden).
    activation
        A name that `Activation` takes, or a function of a symbol.
    """

    _mode = "rnn_tanh"

    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden)
        self._activation = activation


class LSTMCell(_Gated):
    """Long short-term memory. Its states are the output and the memory; its forget gate starts at `forget_bias`.

    Parameters
    ----------
    num_hidden
        The features of the output and of both states, which have the shape (batch, num_hidden).
    forget_bias
        The first value of the forget gate's bias.
    """

    _mode = "lstm"

    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: RNNParams | None = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden, i2h_bias=LSTMBias(forget_bias))


class GRUCell(_Gated):
    """The gated recurrent unit, in cuDNN's form: the reset gate applies after the product with the last output.

    Parameters
    ----------
    num_hidden
        The features of the output and the state, which have the shape (batch, num_hidden).
    """

    _mode = "gru"

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden)


class BaseConvRNNCell(_Gated):
    """A cell on images of `input_shape`, batch included, that uses convolutions with `num_hidden` channels.

    Parameters
    ----------
    input_shape
        The shape of the input at one step, in the order of `conv_layout`.
    num_hidden
        The channels of the output and the states. Their lengths are those that the input's convolution gives.
    h2h_kernel, h2h_dilate
        The filter's size, which is odd, and the dilation of the state's convolution.
    i2h_kernel, i2h_stride, i2h_pad, i2h_dilate
        The geometry of the input's convolution.
    i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        What fills the parameters of the two convolutions.
    activation
        A name that `Activation` takes, or a function of a symbol.
    conv_layout
        The order of the axes.
    """

    _default_prefix = ""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Pair = (3, 3),
        h2h_dilate: Pair = (1, 1),
        i2h_kernel: Pair = (3, 3),
        i2h_stride: Pair = (1, 1),
        i2h_pad: Pair = (1, 1),
        i2h_dilate: Pair = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(self._default_prefix if prefix is None else prefix, params)
        if any(length % 2 == 0 for length in h2h_kernel):
            raise ValueError(f"h2h_kernel is {h2h_kernel}, but needs odd lengths for the state to keep its size")
        weights = {"i2h_weight": i2h_weight_initializer, "h2h_weight": h2h_weight_initializer}
        self._declare(num_hidden, i2h_bias=i2h_bias_initializer, h2h_bias=h2h_bias_initializer, **weights)
        self._activation = activation
        self._state_layout = conv_layout
        margin = recurrent.same_padding(h2h_kernel, h2h_dilate)
        self._h2h: dict[str, Any] = {"kernel": h2h_kernel, "pad": margin, "dilate": h2h_dilate, "layout": conv_layout}
        self._i2h: dict[str, Any] = dict(
            self._h2h, kernel=i2h_kernel, pad=i2h_pad, dilate=i2h_dilate, stride=i2h_stride
        )
        # As in MXNet this uses up a default name, which those of later layers and their saved weights depend on.
        probe = symbol.Convolution(symbol.var("data"), num_filter=num_hidden, **self._i2h)
        self._state_shape = (0, *probe.infer_shape(data=input_shape)[1][0][1:])

    def _linear_maps(self, inputs: Any, states: list, name: str) -> tuple[Any, Any]:
        channels = self._num_hidden * self._num_gates
        return (
            symbol.Convolution(inputs, self._iW, self._iB, num_filter=channels, name=f"{name}i2h", **self._i2h),
            symbol.Convolution(states[0], self._hW, self._hB, num_filter=channels, name=f"{name}h2h", **self._h2h),
        )


class ConvRNNCell(BaseConvRNNCell):
    """`RNNCell` with convolutions."""

    _mode = "rnn_tanh"
    _default_prefix = "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell):
    """`LSTMCell` with convolutions."""

    _mode = "lstm"
    _default_prefix = "ConvLSTM_"


class ConvGRUCell(BaseConvRNNCell):
    """`GRUCell` with convolutions."""

    _mode = "gru"
    _default_prefix = "ConvGRU_"
