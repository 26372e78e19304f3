"""Chains of layers, dense layers, embeddings, dropout and normalisation."""

import importlib
import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ... import ndarray
from ..._internal import defaults
from ..._internal.tracing import untraced
from ...base import dtype_name
from .._kinds import classic, is_numpy
from ..block import Block, HybridBlock
from ..block.trace import building
from .activations import Activation

__all__ = [
    "BatchNorm", "BatchNormReLU", "Concatenate", "Dense", "Dropout", "Embedding", "Flatten", "GroupNorm",
    "HybridConcatenate", "HybridLambda", "HybridSequential", "Identity", "InstanceNorm", "Lambda", "LayerNorm",
    "Sequential",
]  # fmt: skip


class _Chain:
    """What the blocks that hold their children in order have in common."""

    _is_chain = True
    _children: Any
    _prefix: str
    register_child: Any

    def add(self, *blocks: Any) -> None:
        """Appends blocks.

        Examples
        --------
        >>> net = nn.HybridSequential()
        >>> net.add(nn.Dense(32), nn.Dense(10))
        >>> len(net)
        2
        """
        for block in blocks:
            self.register_child(block)

    def __getitem__(self, key: int | slice) -> Any:
        chosen = list(self._children.values())[key]
        if not isinstance(key, slice):
            return chosen
        part = type(self)(prefix=self._prefix)  # type: ignore[call-arg]
        part.add(*chosen)
        return part

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __len__(self) -> int:
        return len(self._children)

    def _in_turn(self, x: Any, args: Any) -> Any:
        """Runs the children. As in MXNet 2.0, a chain that is given several inputs passes several outputs on."""
        if not args:
            for block in self._children.values():
                x = block(x)
            return x
        for block in self._children.values():
            x = block(x, *args)
            x, *args = x if isinstance(x, list | tuple) else [x]
        return (x, *args) if args else x


class Sequential(_Chain, Block):
    """Runs blocks one after the other.

    Each gets the output of the one before, so the shapes are theirs. `net[i]` is a child, and `net[i:j]` a chain that
    shares those children.

    Examples
    --------
    >>> net = nn.Sequential()
    >>> net.add(nn.Dense(32, activation="relu"), nn.Lambda(lambda x: x[:, :10]))
    >>> net.initialize()
    >>> net(nd.ones((8, 5))).shape
    (8, 10)
    """

    def forward(self, x: Any, *args: Any) -> Any:
        return self._in_turn(x, args)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Compiles each `HybridBlock` in the chain on its own."""
        if self._children and all(isinstance(child, HybridBlock) for child in self):
            warnings.warn(f"{self.name} holds only HybridBlocks, so a HybridSequential would be faster", stacklevel=2)
        super().hybridize(active, **kwargs)


class HybridSequential(_Chain, HybridBlock):
    """Runs hybrid blocks one after the other, and can be compiled as a whole.

    Each gets the output of the one before, so the shapes are theirs. `net[i]` is a child, and `net[i:j]` a chain that
    shares those children.

    Examples
    --------
    >>> net = nn.HybridSequential()
    >>> net.add(nn.Conv2D(4, 3), nn.GlobalAvgPool2D(), nn.Dense(10))
    >>> net.initialize()
    >>> net.hybridize()
    >>> net(nd.ones((8, 3, 16, 16))).shape
    (8, 10)
    """

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return self._in_turn(x, args)


class _SideBySide(_Chain):
    """The argument of the blocks that join their children's outputs.

    Parameters
    ----------
    axis
        The axis along which the outputs are joined. Their shapes have to agree on the others.
    """

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)  # type: ignore[call-arg]
        self.axis = axis

    @classic
    def _join(self, F: Any, outputs: list) -> Any:
        return F.concat(*outputs, dim=self.axis)


class Concatenate(_SideBySide, Sequential):
    """Gives its input to each child, and joins their outputs along `axis`."""

    def forward(self, x: Any) -> Any:
        return self._join(ndarray, [block(x) for block in self])


class HybridConcatenate(_SideBySide, HybridSequential):
    """A `Concatenate` that can be compiled."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._join(F, [block(x) for block in self])


class Identity(HybridBlock):
    """Returns its input, of any shape. It is the skip branch of a `HybridConcatenate`, or stands in for a layer."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


def _weight(block: Block, name: str, shape: Any, init: Any, **options: Any) -> Any:
    """A parameter of a block, whose shape may wait for the first input."""
    return block.params.get(name, shape=shape, init=init, allow_deferred_init=True, **options)


def _activation(block: Block, name: str | None) -> Activation | None:
    with block.name_scope():
        return None if name is None else Activation(name, prefix=f"{name}_")


def _mapping(inputs: int, outputs: int) -> str:
    return f"{inputs if inputs > 0 else None} -> {outputs}"


class Dense(HybridBlock):
    """Gives `activation(x · weightᵀ + bias)`, with `units` features.

    Parameters
    ----------
    units
        The number of output features.
    activation
        The name of an `Activation` for the output, or `None`.
    use_bias
        Whether a learned number is added to each output feature.
    flatten
        Whether every axis after the first holds input features. Otherwise only the last does.
    dtype
        The type of the parameters.
    weight_initializer, bias_initializer
        What fills the parameters. `None` leaves that to the argument of `initialize`.
    in_units
        The number of input features. At 0, the first input tells it.

    Shapes
    ------
    input
        (batch, ...), or without `flatten` (..., in_units)
    weight
        (units, in_units)
    output
        (batch, units), or without `flatten` (..., units)

    Examples
    --------
    >>> layer = nn.Dense(10, activation="relu", flatten=False)
    >>> layer.initialize()
    >>> layer(nd.ones((8, 20, 64))).shape, layer.weight.shape
    ((8, 20, 10), (10, 64))
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units = units
        self._in_units = in_units
        self._flatten = flatten
        self.weight = _weight(self, "weight", (units, in_units), weight_initializer, dtype=dtype)
        self.bias = _weight(self, "bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
        self.act = _activation(self, activation)

    @classic
    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(x, weight, bias, self._units, bias is None, self._flatten, name="fwd")
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_mapping(*self.weight.shape[::-1])}, {self.act or 'linear'})"


class Dropout(HybridBlock):
    """In training, zeroes elements at random and divides the rest by `1 - rate`. In inference it changes nothing.

    The output has the shape of the input.

    Parameters
    ----------
    rate
        The chance that an element is zeroed.
    axes
        The axes along which one draw is shared, so that `(2, 3)` drops whole channels of images.

    Examples
    --------
    >>> with autograd.record():
    ...     y = nn.Dropout(0.5)(nd.ones(1000))
    >>> sorted(set(y.tolist()))
    [0.0, 2.0]
    """

    def __init__(self, rate: float, axes: tuple[int, ...] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate = rate
        self._axes = axes

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate > 0 else F.identity(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class Embedding(HybridBlock):
    """Looks up a learned vector for each index.

    Parameters
    ----------
    input_dim
        The number of rows in the table. Indices run from 0 to one less.
    output_dim
        The length of a vector.
    dtype
        The type of the table and the output.
    weight_initializer
        What fills the table. `None` leaves that to the argument of `initialize`.
    sparse_grad
        Whether the gradient holds only the rows that were used. Most optimizers then update only those.

    Shapes
    ------
    input
        Any, of an integer or a floating-point type
    output
        That of the input, and then output_dim

    Examples
    --------
    >>> layer = nn.Embedding(1000, 16)
    >>> layer.initialize()
    >>> layer(nd.array([[4, 999, 0]])).shape
    (1, 3, 16)
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype, "sparse_grad": sparse_grad}
        options = {"dtype": dtype, "grad_stype": "row_sparse" if sparse_grad else "default"}
        self.weight = _weight(self, "weight", (input_dim, output_dim), weight_initializer, **options)

    def cast(self, dtype: Any) -> None:
        """Converts the table, and so the outputs, to another type."""
        super().cast(dtype)
        self._kwargs["dtype"] = dtype

    @classic
    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_mapping(*self.weight.shape)}, {dtype_name(self.weight.dtype)})"


class Flatten(HybridBlock):
    """Merges every axis after the first into one.

    Shapes
    ------
    input
        (batch, ...)
    output
        (batch, the product of the other lengths)
    """

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__


class _Normalization(HybridBlock):
    """A layer that standardizes its input, multiplies by `gamma` and adds `beta`.

    Parameters
    ----------
    epsilon
        Added to the variance, to keep the divisor away from zero.
    center
        Whether `beta` is learned.
    scale
        Whether `gamma` is learned.
    beta_initializer, gamma_initializer
        What fills the shift and the factor.
    in_channels
        The length of `axis`. At 0, the first input tells it.
    """

    _kwargs: dict[str, Any]

    def _make_affine(self, size: int, scale: bool, center: bool, gamma: Any, beta: Any, for_good: bool = False) -> None:
        """Makes `gamma` and `beta`. One that is switched off is not learned, and if `for_good`, never can be."""
        for name, learned, init in (("gamma", scale, gamma), ("beta", center, beta)):
            options = {"grad_req": "write" if learned else "null", "differentiable": learned or not for_good}
            setattr(self, name, _weight(self, name, (size,), init, **options))

    def __repr__(self) -> str:
        settings = self._kwargs | {"in_channels": max(self._reg_params["gamma"].shape[0], 0) or None}
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in settings.items())})"


class BatchNorm(_Normalization):
    """Standardizes each channel along `axis`: by the batch's statistics in training, else by their moving averages.

    The output has the shape of the input, and each parameter has one number for each channel. The averages move in the
    backward pass.

    Parameters
    ----------
    axis
        The axis of the channels. The statistics are taken over all the others.
    momentum
        The share of its value that a moving average keeps at each step.
    use_global_stats
        Whether training uses the averages too, and leaves them as they are. It freezes the statistics for fine-tuning.
    running_mean_initializer, running_variance_initializer
        What fills the moving averages.

    Examples
    --------
    >>> layer = nn.BatchNorm()
    >>> layer.initialize()
    >>> with autograd.record():
    ...     y = layer(nd.array([[10], [30]]))
    >>> y.round().tolist()
    [[-1.0], [1.0]]
    """

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon, "momentum": momentum, "fix_gamma": not scale}
        self._kwargs["use_global_stats"] = use_global_stats
        self.in_channels, self.fuse_relu = in_channels, isinstance(self, BatchNormReLU)
        self._make_affine(in_channels, scale, center, gamma_initializer, beta_initializer, for_good=True)
        fixed = {"grad_req": "null", "differentiable": False}
        self.running_mean = _weight(self, "running_mean", (in_channels,), running_mean_initializer, **fixed)
        self.running_var = _weight(self, "running_var", (in_channels,), running_variance_initializer, **fixed)

    def cast(self, dtype: Any) -> None:
        """Converts the parameters to another type. Beside float16 data they stay float32."""
        super().cast("float32" if dtype_name(dtype) in ("float16", "bfloat16") else dtype)

    @classic
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        y = F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)
        return F.relu(y) if self.fuse_relu else y


class BatchNormReLU(BatchNorm):
    """A `BatchNorm` and then a ReLU. The output has the shape of the input."""


class InstanceNorm(_Normalization):
    """Standardizes each channel, along `axis`, of each example.

    The input and the output have the shape (batch, channels, ...), and the statistics are taken over the further axes.

    Parameters
    ----------
    axis
        The axis of the channels.
    """

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis = axis
        self._epsilon = epsilon
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._make_affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    @classic
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        y = F.InstanceNorm(x if self._axis == 1 else x.swapaxes(1, self._axis), gamma, beta, self._epsilon, name="fwd")
        return y if self._axis == 1 else y.swapaxes(1, self._axis)


class LayerNorm(_Normalization):
    """Standardizes each line along an axis, then scales and shifts it. The output has the shape of the input.

    Parameters
    ----------
    axis
        The axis that the statistics are taken over, and along which `gamma` and `beta` lie.

    Examples
    --------
    >>> layer = nn.LayerNorm()
    >>> layer.initialize()
    >>> layer(nd.array([[10, 30]])).round().tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._axis = axis
        self._epsilon = epsilon
        self._center = center
        self._scale = scale
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._make_affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    @classic
    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_Normalization):
    """Standardizes each of `num_groups` groups of channels of each example.

    The input and the output have the shape (batch, channels, ...).

    Parameters
    ----------
    num_groups
        The number of groups, which has to divide that of the channels.
    in_channels
        With `None`, each group has one `gamma` and `beta`. With the number of channels, or 0 for the first input to
        tell it, each channel has, as in MXNet 2.0.
    """

    _by_channel = False

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
        *,
        in_channels: int | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._num_groups = num_groups
        self._epsilon = epsilon
        if in_channels is None and defaults.is_2("GroupNorm without in_channels"):
            in_channels = 0
        self._by_channel = in_channels is not None
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        size = num_groups if in_channels is None else in_channels
        self._make_affine(size, scale, center, gamma_initializer, beta_initializer)

    def infer_shape(self, *args: Any) -> None:
        """Fills in the number of channels."""
        for param in self._reg_params.values() if self._by_channel else ():
            param.shape = args[0].shape[1:2]

    @classic
    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        if not self._by_channel:
            return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)
        ones = F.ones_like(F.slice_axis(gamma, 0, 0, self._num_groups))
        y = F.GroupNorm(data, ones, F.zeros_like(ones), num_groups=self._num_groups, eps=self._epsilon)
        y = F.broadcast_mul(y.reshape((0, 0, -1)), gamma.reshape((1, -1, 1)))
        return F.reshape_like(F.broadcast_add(y, beta.reshape((1, -1, 1))), data)


def _numpy_function(name: str) -> Callable:
    for module in map(importlib.import_module, ["mxnet.numpy", "mxnet.numpy_extension"]):
        if hasattr(module, name):
            return getattr(module, name)
    raise AssertionError(f"neither mx.np nor mx.npx has a function named '{name}'")


class _Function:
    """What the layers that wrap a function, or the name of an operator, have in common."""

    #: The attribute in which MXNet's pickles hold the function.
    _pickled_as: str

    def __init__(self, function: str | Callable, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)  # type: ignore[call-arg]
        if not (callable(function) or isinstance(function, str)):
            raise ValueError(f"the function is {function!r}, but needs to be callable or the name of an operator")
        if isinstance(function, str) and defaults.is_2():
            function = _numpy_function(function)
        if isinstance(function, str) and not hasattr(ndarray, function):
            raise AssertionError(f"mx.nd has no operator named '{function}'")
        self._function: Any = function

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        if isinstance(self._function, str):
            return state
        return state | {self._pickled_as: self._function, "_func_name": getattr(self._function, "__name__", "")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_function": state.get(self._pickled_as)} | state)  # type: ignore[misc]

    @classic
    def _named(self, F: Any, *args: Any) -> Any:
        return getattr(F, self._function)(*args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self._function, '__name__', self._function)})"


class Lambda(_Function, Block):
    """Applies a function of arrays, or the operator of that name.

    Parameters
    ----------
    function
        A function of the layer's inputs, or a name in `mx.nd`. The shapes are its own.
    """

    _pickled_as = "_func_impl"

    def forward(self, *args: Any) -> Any:
        return self._named(ndarray, *args) if isinstance(self._function, str) else self._function(*args)


class HybridLambda(_Function, HybridBlock):
    """Applies `function(F, x, ...)`, or the operator of that name. On `mx.np` arrays it may leave out `F`.

    Parameters
    ----------
    function
        A function of `F` and the layer's inputs, or a name in both `mx.nd` and `mx.sym`. The shapes are its own.
    """

    _pickled_as = "_func"

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        if isinstance(self._function, str):
            return self._named(F, x, *args)
        if is_numpy(x) and (defaults.is_2() or not _takes(self._function, 2 + len(args))):
            with untraced() if F is ndarray or building.trace is None else building.trace.active():
                return self._function(x, *args)
        return self._function(F, x, *args)


def _takes(function: Callable, count: int) -> bool:
    """Whether a function needs at least `count` arguments."""
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind != each.VAR_KEYWORD for each in parameters) >= count
