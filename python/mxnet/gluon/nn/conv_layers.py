"""Convolution and pooling, over one, two or three axes.

Wherever a layer takes a size for each of its axes, one number stands for all of them.
"""

from typing import Any

from ...base import numeric_types
from .._kinds import classic
from ..block import HybridBlock
from .basic_layers import _activation, _mapping, _weight

__all__ = [
    "AvgPool1D", "AvgPool2D", "AvgPool3D", "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D",
    "Conv3DTranspose", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D", "GlobalMaxPool1D", "GlobalMaxPool2D",
    "GlobalMaxPool3D", "MaxPool1D", "MaxPool2D", "MaxPool3D", "ReflectionPad2D",
]  # fmt: skip


def _per_axis(name: str, value: Any, rank: int) -> tuple[int, ...]:
    values: tuple = (value,) * rank if isinstance(value, numeric_types) else tuple(value)
    if len(values) != rank:
        raise AssertionError(f"{name} is {value}, but needs to be one number or {rank} of them")
    return values


def _layout(layout: str | None, rank: int) -> str:
    """The order of the axes, which has the channels first by default."""
    known = f"NC{'DHW'[-rank:]}", f"N{'DHW'[-rank:]}C"
    if layout not in (None, *known):
        raise AssertionError(f"layout is {layout!r}, but needs to be {known[0]} or {known[1]}")
    return layout or known[0]


def _kernel_shape(first: int, second: int, kernel: tuple[int, ...], layout: str) -> tuple[int, ...]:
    return (first, *kernel, second) if layout.endswith("C") else (first, second, *kernel)


class _Conv(HybridBlock):
    """A convolution or its transpose, of any rank."""

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        layout: str | None,
        in_channels: int = 0,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        op_name: str = "Convolution",
        adj: Any = None,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        rank = getattr(self, "_rank", None) or len(kernel_size)
        if groups < 1 or channels % groups or max(in_channels, 0) % groups:
            raise ValueError(f"{groups} groups do not divide {in_channels} input and {channels} output channels")
        self._channels = channels
        self._in_channels = in_channels
        self._op_name = op_name
        sizes = {"kernel": kernel_size, "stride": strides, "dilate": dilation, "pad": padding, "adj": adj}
        self._kwargs: dict[str, Any] = {
            key: _per_axis(key, size, rank) for key, size in sizes.items() if size is not None
        }
        self._kwargs.update(num_filter=channels, num_group=groups, no_bias=not use_bias, layout=_layout(layout, rank))
        first, second = (in_channels, channels) if op_name == "Deconvolution" else (channels, in_channels)
        shape = _kernel_shape(first, second // groups, self._kwargs["kernel"], self._kwargs["layout"])
        self.weight = _weight(self, "weight", shape, weight_initializer)
        self.bias = _weight(self, "bias", (channels,), bias_initializer) if use_bias else None
        self.act = _activation(self, activation)

    def _alias(self) -> str:
        return "conv"

    @classic
    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        options = self._kwargs
        shape = self.weight.shape
        inner = shape[-1 if options["layout"].endswith("C") else 1] * options["num_group"]
        parts = [_mapping(shape[0] if self._op_name == "Deconvolution" else inner, self._channels)]
        parts += [f"kernel_size={options['kernel']}", f"stride={options['stride']}"]
        for name, key, plain in (("padding", "pad", 0), ("dilation", "dilate", 1), ("output_padding", "adj", 0)):
            parts += [f"{name}={options[key]}"] if set(options.get(key, ())) - {plain} else []
        parts += [f"groups={options['num_group']}"] if options["num_group"] > 1 else []
        parts += ["bias=False"] * (self.bias is None) + [str(self.act)] * (self.act is not None)
        return f"{type(self).__name__}({', '.join(parts)})"


class _Forward(_Conv):
    """The arguments that convolutions of every rank take.

    Parameters
    ----------
    channels
        The number of filters, and so of output channels.
    kernel_size
        The lengths of a filter. Here and below, one number stands for every axis.
    strides
        The distance between one window and the next.
    padding
        The zeros that are added at both ends of each axis.
    dilation
        The distance between a filter's taps.
    groups
        Cuts the input and output channels into so many groups, each convolved alone. It has to divide both.
    layout
        The order of the axes. The channels come second by default, as in `'NCHW'`, or last, as in `'NHWC'`. They then
        come last in the weight and the output too.
    activation
        The name of an `Activation` for the output, or `None`.
    use_bias
        Whether a learned number is added to each output channel.
    weight_initializer, bias_initializer
        What fills the parameters. `None` leaves that to the argument of `initialize`.
    in_channels
        The number of input channels. At 0, the first input tells it.
    """

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        geometry = channels, kernel_size, strides, padding, dilation, groups, layout, in_channels
        super().__init__(*geometry, activation, use_bias, weight_initializer, bias_initializer, **kwargs)


class _Transposed(_Forward):
    """The arguments in which a transposed convolution differs.

    Parameters
    ----------
    strides
        The distance in the output between the windows of neighbouring inputs.
    padding
        What is cut from both ends of each axis of the output.
    output_padding
        What is added to the far end of each axis of the output. The other arguments follow it by position, from
        `dilation` on.
    """

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        kwargs = {"op_name": "Deconvolution", "adj": output_padding} | kwargs
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self.outpad = self._kwargs["adj"]


class Conv1D(_Forward):
    """Slides `channels` learned filters along (batch, channels, width).

    Shapes
    ------
    input
        (batch, in_channels, width)
    weight
        (channels, in_channels / groups, kernel's lengths...)
    output
        (batch, channels, new width). A length n becomes `(n + 2 * padding - dilation * (kernel_size - 1) - 1) //
        strides + 1`.

    Examples
    --------
    >>> layer = nn.Conv1D(6, kernel_size=3, strides=2, padding=1, activation="relu")
    >>> layer.initialize()
    >>> layer(nd.ones((8, 3, 10))).shape
    (8, 6, 5)
    """

    _rank = 1


class Conv2D(_Forward):
    """Slides `channels` learned filters over (batch, channels, height, width).

    Shapes
    ------
    input
        (batch, in_channels, height, width)
    weight
        (channels, in_channels / groups, kernel's lengths...)
    output
        (batch, channels, new height, new width). A length n becomes `(n + 2 * padding - dilation * (kernel_size - 1) -
        1) // strides + 1`.

    Examples
    --------
    >>> layer = nn.Conv2D(6, kernel_size=3, strides=2, padding=1, activation="relu")
    >>> layer.initialize()
    >>> layer(nd.ones((8, 3, 10, 10))).shape
    (8, 6, 5, 5)
    """

    _rank = 2


class Conv3D(_Forward):
    """Slides `channels` learned filters through (batch, channels, depth, height, width).

    Shapes
    ------
    input
        (batch, in_channels, depth, height, width)
    weight
        (channels, in_channels / groups, kernel's lengths...)
    output
        (batch, channels, new depth, new height, new width). A length n becomes `(n + 2 * padding - dilation *
        (kernel_size - 1) - 1) // strides + 1`.

    Examples
    --------
    >>> layer = nn.Conv3D(6, kernel_size=3, strides=2, padding=1, activation="relu")
    >>> layer.initialize()
    >>> layer(nd.ones((8, 3, 10, 10, 10))).shape
    (8, 6, 5, 5, 5)
    """

    _rank = 3


class Conv1DTranspose(_Transposed):
    """The transpose of `Conv1D`: it spreads each input position over a window, and so enlarges by `strides`.

    Shapes
    ------
    input
        (batch, in_channels, width)
    weight
        (in_channels, channels / groups, kernel's lengths...)
    output
        (batch, channels, new width). A length n becomes `(n - 1) * strides - 2 * padding + dilation * (kernel_size - 1)
        + 1 + output_padding`.

    Examples
    --------
    >>> layer = nn.Conv1DTranspose(6, kernel_size=4, strides=2, padding=1)
    >>> layer.initialize()
    >>> layer(nd.ones((8, 3, 5))).shape
    (8, 6, 10)
    """

    _rank = 1


class Conv2DTranspose(_Transposed):
    """The transpose of `Conv2D`: it spreads each input position over a window, and so enlarges by `strides`.

    Shapes
    ------
    input
        (batch, in_channels, height, width)
    weight
        (in_channels, channels / groups, kernel's lengths...)
    output
        (batch, channels, new height, new width). A length n becomes `(n - 1) * strides - 2 * padding + dilation *
        (kernel_size - 1) + 1 + output_padding`.

    Examples
    --------
    >>> layer = nn.Conv2DTranspose(6, kernel_size=4, strides=2, padding=1)
    >>> layer.initialize()
    >>> layer(nd.ones((8, 3, 5, 5))).shape
    (8, 6, 10, 10)
    """

    _rank = 2


class Conv3DTranspose(_Transposed):
    """The transpose of `Conv3D`: it spreads each input position over a window, and so enlarges by `strides`.

    Shapes
    ------
    input
        (batch, in_channels, depth, height, width)
    weight
        (in_channels, channels / groups, kernel's lengths...)
    output
        (batch, channels, new depth, new height, new width). A length n becomes `(n - 1) * strides - 2 * padding +
        dilation * (kernel_size - 1) + 1 + output_padding`.

    Examples
    --------
    >>> layer = nn.Conv3DTranspose(6, kernel_size=4, strides=2, padding=1)
    >>> layer.initialize()
    >>> layer(nd.ones((8, 3, 5, 5, 5))).shape
    (8, 6, 10, 10, 10)
    """

    _rank = 3


class _Pooling(HybridBlock):
    """Pooling of any rank. The stride is the window's size by default, and `ceil_mode` keeps a last partial window."""

    _rank: int

    def __init__(
        self,
        pool_size: Any,
        strides: Any,
        padding: Any,
        ceil_mode: bool,
        global_pool: bool,
        pool_type: str,
        layout: str | None,
        count_include_pad: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        rank = getattr(self, "_rank", None) or len(pool_size)
        sizes = {"kernel": pool_size, "stride": pool_size if strides is None else strides, "pad": padding}
        self._kwargs: dict[str, Any] = {key: _per_axis(key, size, rank) for key, size in sizes.items()}
        self._kwargs.update(global_pool=global_pool, pool_type=pool_type, layout=_layout(layout, rank))
        self._kwargs["pooling_convention"] = "full" if ceil_mode else "valid"
        if count_include_pad is not None:
            self._kwargs["count_include_pad"] = count_include_pad

    def _alias(self) -> str:
        return "pool"

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        options = self._kwargs
        shown = {"size": options["kernel"], "stride": options["stride"], "padding": options["pad"]}
        shown["ceil_mode"] = options["pooling_convention"] == "full"
        shown |= {key: options[key] for key in ("global_pool", "pool_type", "layout")}
        return f"{type(self).__name__}({', '.join(f'{key}={value}' for key, value in shown.items())})"


class _Windows(_Pooling):
    """The arguments of pooling in windows.

    Parameters
    ----------
    pool_size
        The lengths of a window. Here and below, one number stands for every axis.
    strides
        The distance between one window and the next, which is `pool_size` by default.
    padding
        What is added at both ends of each axis.
    layout
        The order of the axes: channels second by default, as in `'NCHW'`, or last, as in `'NHWC'`.
    ceil_mode
        Whether a last window that sticks out is kept, which rounds the output's lengths up.
    """

    _type: str
    #: The arguments after `padding`, whose order MXNet varies from layer to layer.
    _more: tuple[str, ...]

    def __init__(self, pool_size: Any = 2, strides: Any = None, padding: Any = 0, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(self._more):
            raise TypeError(f"after padding, {type(self).__name__} takes only {', '.join(self._more)}")
        defaults: dict[str, Any] = {"ceil_mode": False, "layout": None, "count_include_pad": True}
        options = {key: defaults[key] for key in self._more} | dict(zip(self._more, args, strict=False)) | kwargs
        super().__init__(pool_size, strides, padding, global_pool=False, pool_type=self._type, **options)


class _Whole(_Pooling):
    """The argument of pooling over all positions.

    Parameters
    ----------
    layout
        The order of the axes: channels second by default, as in `'NCHW'`, or last, as in `'NHWC'`.
    """

    _type: str

    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, None, 0, True, True, self._type, layout, **kwargs)


class MaxPool1D(_Windows):
    """The largest value in each window along one axis.

    By position, `layout` and `ceil_mode` follow `padding`.

    Shapes
    ------
    input
        (batch, channels, width)
    output
        (batch, channels, new width). A length n becomes `(n + 2 * padding - pool_size) // strides + 1`.

    Examples
    --------
    >>> nn.MaxPool1D(2)(nd.ones((8, 3, 10))).shape
    (8, 3, 5)
    """

    _rank = 1
    _type = "max"
    _more = ("layout", "ceil_mode")


class MaxPool2D(_Windows):
    """The largest value in each window over two axes.

    By position, `layout` and `ceil_mode` follow `padding`.

    Shapes
    ------
    input
        (batch, channels, height, width)
    output
        (batch, channels, new height, new width). A length n becomes `(n + 2 * padding - pool_size) // strides + 1`.

    Examples
    --------
    >>> nn.MaxPool2D(2)(nd.ones((8, 3, 10, 10))).shape
    (8, 3, 5, 5)
    """

    _rank = 2
    _type = "max"
    _more = ("layout", "ceil_mode")


class MaxPool3D(_Windows):
    """The largest value in each window over three axes.

    By position, `ceil_mode` and `layout` follow `padding`.

    Shapes
    ------
    input
        (batch, channels, depth, height, width)
    output
        (batch, channels, new depth, new height, new width). A length n becomes `(n + 2 * padding - pool_size) //
        strides + 1`.

    Examples
    --------
    >>> nn.MaxPool3D(2)(nd.ones((8, 3, 10, 10, 10))).shape
    (8, 3, 5, 5, 5)
    """

    _rank = 3
    _type = "max"
    _more = ("ceil_mode", "layout")


class AvgPool1D(_Windows):
    """The mean of each window along one axis.

    By position, `layout`, `ceil_mode` and `count_include_pad` follow `padding`.

    Parameters
    ----------
    count_include_pad
        Whether the padding counts towards a window's size, as it does by default.

    Shapes
    ------
    input
        (batch, channels, width)
    output
        (batch, channels, new width). A length n becomes `(n + 2 * padding - pool_size) // strides + 1`.

    Examples
    --------
    >>> nn.AvgPool1D(2)(nd.ones((8, 3, 10))).shape
    (8, 3, 5)
    """

    _rank = 1
    _type = "avg"
    _more = ("layout", "ceil_mode", "count_include_pad")


class AvgPool2D(_Windows):
    """The mean of each window over two axes.

    By position, `ceil_mode`, `layout` and `count_include_pad` follow `padding`.

    Parameters
    ----------
    count_include_pad
        Whether the padding counts towards a window's size, as it does by default.

    Shapes
    ------
    input
        (batch, channels, height, width)
    output
        (batch, channels, new height, new width). A length n becomes `(n + 2 * padding - pool_size) // strides + 1`.

    Examples
    --------
    >>> nn.AvgPool2D(2)(nd.ones((8, 3, 10, 10))).shape
    (8, 3, 5, 5)
    """

    _rank = 2
    _type = "avg"
    _more = ("ceil_mode", "layout", "count_include_pad")


class AvgPool3D(_Windows):
    """The mean of each window over three axes.

    By position, `ceil_mode`, `layout` and `count_include_pad` follow `padding`.

    Parameters
    ----------
    count_include_pad
        Whether the padding counts towards a window's size, as it does by default.

    Shapes
    ------
    input
        (batch, channels, depth, height, width)
    output
        (batch, channels, new depth, new height, new width). A length n becomes `(n + 2 * padding - pool_size) //
        strides + 1`.

    Examples
    --------
    >>> nn.AvgPool3D(2)(nd.ones((8, 3, 10, 10, 10))).shape
    (8, 3, 5, 5, 5)
    """

    _rank = 3
    _type = "avg"
    _more = ("ceil_mode", "layout", "count_include_pad")


class GlobalMaxPool1D(_Whole):
    """The largest value of each channel of a sequence.

    Shapes
    ------
    input
        (batch, channels, width)
    output
        (batch, channels, 1)
    """

    _rank = 1
    _type = "max"


class GlobalMaxPool2D(_Whole):
    """The largest value of each channel of an image.

    Shapes
    ------
    input
        (batch, channels, height, width)
    output
        (batch, channels, 1, 1)
    """

    _rank = 2
    _type = "max"


class GlobalMaxPool3D(_Whole):
    """The largest value of each channel of a volume.

    Shapes
    ------
    input
        (batch, channels, depth, height, width)
    output
        (batch, channels, 1, 1, 1)
    """

    _rank = 3
    _type = "max"


class GlobalAvgPool1D(_Whole):
    """The mean of each channel of a sequence.

    Shapes
    ------
    input
        (batch, channels, width)
    output
        (batch, channels, 1)
    """

    _rank = 1
    _type = "avg"


class GlobalAvgPool2D(_Whole):
    """The mean of each channel of an image.

    Shapes
    ------
    input
        (batch, channels, height, width)
    output
        (batch, channels, 1, 1)
    """

    _rank = 2
    _type = "avg"


class GlobalAvgPool3D(_Whole):
    """The mean of each channel of a volume.

    Shapes
    ------
    input
        (batch, channels, depth, height, width)
    output
        (batch, channels, 1, 1, 1)
    """

    _rank = 3
    _type = "avg"


class ReflectionPad2D(HybridBlock):
    """Extends images with their mirror images, without repeating the edge.

    Parameters
    ----------
    padding
        One width for every side; or eight, before and after each axis, of which the first four are 0.

    Shapes
    ------
    input
        (batch, channels, height, width)
    output
        (batch, channels, height + 2 × padding, width + 2 × padding)
    """

    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = (0,) * 4 + (padding,) * 4 if isinstance(padding, numeric_types) else padding
        self._padding = _per_axis("padding", widths, 8)

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
