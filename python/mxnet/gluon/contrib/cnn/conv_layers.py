"""Convolutions that learn where each of their taps looks."""

import math
from typing import Any

from ..._kinds import classic
from ...block import HybridBlock
from ...nn.basic_layers import _activation, _mapping, _weight
from ...nn.conv_layers import _kernel_shape, _layout, _per_axis

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class DeformableConvolution(HybridBlock):
    """A `Conv2D` whose taps are moved by offsets, which a plain convolution of the input gives (Dai and others, 2017).

    Parameters
    ----------
    channels
        The number of filters, and so of output channels.
    kernel_size, strides, padding, dilation, groups, layout
        The geometry of both convolutions, as for `Conv2D`.
    num_deformable_group
        The number of groups of input channels that have offsets of their own.
    use_bias, offset_use_bias
        Whether the output, and the offsets, get a learned bias.
    in_channels
        The number of input channels. At 0, the first input tells it.
    activation
        The name of an `Activation` for the output, or `None`.
    weight_initializer, bias_initializer
        What fills the parameters of the output's convolution.
    offset_weight_initializer, offset_bias_initializer
        What fills those of the offsets' convolution. With zeros, the layer starts as a plain `Conv2D`.

    Shapes
    ------
    input
        (batch, in_channels, height, width)
    output
        (batch, channels, new height, new width), as for `Conv2D`
    """

    _modulated = False

    def __init__(
        self,
        channels: int,
        kernel_size: Any = 1,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        sizes = {"kernel": kernel_size, "stride": strides, "pad": padding, "dilate": dilation}
        self._window: dict[str, Any] = {key: _per_axis(key, size, 2) for key, size in sizes.items()}
        self._window.update(num_group=groups, layout=_layout(layout, 2))
        self._channels = channels
        self._offset_groups = num_deformable_group
        self._taps = num_deformable_group * math.prod(self._window["kernel"])
        parts = [
            (
                "offset",
                self._taps * (2 + self._modulated),
                offset_weight_initializer,
                offset_bias_initializer,
                offset_use_bias,
            ),
            ("deformable_conv", channels, weight_initializer, bias_initializer, use_bias),
        ]
        for name, rows, weight_init, bias_init, has_bias in parts[::-1] if self._modulated else parts:
            shape = _kernel_shape(rows, in_channels // groups, self._window["kernel"], layout)
            setattr(self, f"{name}_weight", _weight(self, f"{name}_weight", shape, weight_init))
            setattr(self, f"{name}_bias", _weight(self, f"{name}_bias", (rows,), bias_init) if has_bias else None)
        self.act = _activation(self, activation)

    def __getstate__(self) -> dict[str, Any]:
        # MXNet keeps the attributes of the two operators.
        offsets = {"num_filter": self._taps * (2 + self._modulated), "no_bias": "offset_bias" not in self._reg_params}
        main = {"num_filter": self._channels, "no_bias": "deformable_conv_bias" not in self._reg_params}
        return super().__getstate__() | {
            "_kwargs_offset": self._window | offsets,
            "_kwargs_deformable_conv": self._window | main | {"num_deformable_group": self._offset_groups},
            "offset_split_index": 2 * self._taps,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_window" not in state:
            self._window = dict(state["_kwargs_deformable_conv"])
            del self._window["num_filter"], self._window["no_bias"]
            self._offset_groups = self._window.pop("num_deformable_group")
            self._taps = self._offset_groups * math.prod(self._window["kernel"])

    def _alias(self) -> str:
        return "modulated_deformable_conv" if self._modulated else "deformable_conv"

    @classic
    def hybrid_forward(self, F: Any, x: Any, **params: Any) -> Any:
        weight = params["offset_weight"]
        bias = params.get("offset_bias")
        rows = self._taps * (2 + self._modulated)
        moves = [F.Convolution(x, weight, bias, num_filter=rows, no_bias=bias is None, **self._window)]
        convolve = F.contrib.ModulatedDeformableConvolution if self._modulated else F.contrib.DeformableConvolution
        if self._modulated:
            offset, strength = (
                F.slice_axis(moves[0], 1, *span) for span in ((0, 2 * self._taps), (2 * self._taps, rows))
            )
            moves = [offset, 2 * F.sigmoid(strength)]
        weight = params["deformable_conv_weight"]
        bias = params.get("deformable_conv_bias")
        options = {"num_filter": self._channels, "num_deformable_group": self._offset_groups, "no_bias": bias is None}
        y = convolve(x, *moves, weight, bias, name="fwd", **options, **self._window)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        inputs = self._reg_params["offset_weight"].shape[1] * self._window["num_group"]
        return f"{type(self).__name__}({_mapping(inputs, self._channels)}, kernel_size={self._window['kernel']})"


class ModulatedDeformableConvolution(DeformableConvolution):
    """A `DeformableConvolution` that also learns a strength from 0 to 2 for each tap (Zhu and others, 2018).

    Its shapes are those of `Conv2D`.
    """

    _modulated = True
