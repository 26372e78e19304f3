"""Cells whose linear maps are convolutions, so that their states are sequences, images or volumes."""

from typing import Any

from ..._internal.recurrent import same_padding
from ..nn.conv_layers import _kernel_shape, _layout, _per_axis
from ._gated import _Gated

__all__ = [
    "Conv1DGRUCell", "Conv1DLSTMCell", "Conv1DRNNCell", "Conv2DGRUCell", "Conv2DLSTMCell", "Conv2DRNNCell",
    "Conv3DGRUCell", "Conv3DLSTMCell", "Conv3DRNNCell",
]  # fmt: skip


class _Convolutional(_Gated):
    """An input has the shape (batch, ...input_shape). The output and each state have `hidden_channels`, and the lengths
    that the input's convolution gives.

    Parameters
    ----------
    input_shape
        The shape of one example at one step: its channels and its lengths, in the order of `conv_layout`.
    hidden_channels
        The channels of the state.
    i2h_kernel, i2h_pad, i2h_dilate
        The filter's size, the padding and the dilation of the input's convolution.
    h2h_kernel, h2h_dilate
        The filter's size and the dilation of the state's. The size is odd, so that the state keeps its own.
    conv_layout
        The order of the axes: channels second by default, as in `'NCHW'`, or last, as in `'NHWC'`.
    """

    _rank: int

    def __init__(
        self,
        input_shape: tuple[int, ...],
        hidden_channels: int,
        i2h_kernel: Any,
        h2h_kernel: Any,
        i2h_pad: Any = 0,
        i2h_dilate: Any = 1,
        h2h_dilate: Any = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        given = {"i2h": {"kernel": i2h_kernel, "dilate": i2h_dilate, "pad": i2h_pad}}
        given["h2h"] = {"kernel": h2h_kernel, "dilate": h2h_dilate}
        self._windows = {
            name: {key: _per_axis(f"{name}_{key}", size, self._rank) for key, size in sizes.items()}
            for name, sizes in given.items()
        }
        i2h, h2h = self._windows.values()
        if any(size % 2 == 0 for size in h2h["kernel"]):
            raise AssertionError(f"h2h_kernel is {h2h_kernel}, but needs to be odd for the state to keep its size")
        h2h["pad"] = same_padding(h2h["kernel"], h2h["dilate"])
        self._conv_layout = _layout(conv_layout, self._rank)
        self._channel_axis = self._conv_layout.index("C")
        if len(input_shape) != self._rank + 1:
            raise ValueError(f"input_shape is {input_shape}, but needs the channels and {self._rank} more lengths")
        extent = list(input_shape)
        channels = extent.pop(self._channel_axis - 1)
        state = [n and n + 2 * pad - gap * (size - 1) for n, size, gap, pad in zip(extent, *i2h.values(), strict=True)]
        state.insert(self._channel_axis - 1, hidden_channels)
        self._state_shape = tuple(state)
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_channels, *inits, channels, prefix, params, activation)

    def _alias(self) -> str:
        return f"conv_{self._mode.removesuffix('_tanh')}"

    def _weight_shapes(self, outputs: int) -> tuple:
        shapes = zip(super()._weight_shapes(outputs), self._windows.values(), strict=True)
        return tuple(
            _kernel_shape(rows, columns, window["kernel"], self._conv_layout) for (rows, columns), window in shapes
        )

    def _one_state(self, batch_size: int) -> dict[str, Any]:
        return {"shape": (batch_size, *self._state_shape), "__layout__": self._conv_layout}

    def _linear(self, F: Any, name: str, x: Any, weight: Any, bias: Any) -> Any:
        options = {"num_filter": self._gates * self._hidden_size, "layout": self._conv_layout, **self._windows[name]}
        return F.Convolution(x, weight, bias, name=name, **options)

    def _details(self) -> list:
        return [*super()._details(), self._activation, self._conv_layout]


def _cell(mode: str, name: str, rank: int) -> Any:
    doc = f"`{name}Cell` with convolutions over {rank} {'axes' if rank > 1 else 'axis'}.\n\n{_Convolutional.__doc__}"
    attributes = {"_mode": mode, "_rank": rank, "__doc__": doc, "__module__": __name__}
    return type(f"Conv{rank}D{name}Cell", (_Convolutional,), attributes)


Conv1DRNNCell, Conv2DRNNCell, Conv3DRNNCell = (_cell("rnn_tanh", "RNN", rank) for rank in (1, 2, 3))
Conv1DLSTMCell, Conv2DLSTMCell, Conv3DLSTMCell = (_cell("lstm", "LSTM", rank) for rank in (1, 2, 3))
Conv1DGRUCell, Conv2DGRUCell, Conv3DGRUCell = (_cell("gru", "GRU", rank) for rank in (1, 2, 3))
