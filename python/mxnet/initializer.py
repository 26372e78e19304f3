"""Ways to give parameters their first values.

Examples
--------
>>> layer = nn.Dense(2, in_units=1, bias_initializer=mx.init.Constant(5))
>>> layer.initialize(mx.init.One())
>>> layer.weight.data().tolist(), layer.bias.data().tolist()
([[1.0], [1.0]], [5.0, 5.0])
"""

import json
import logging
import math
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from . import _core, ndarray, registry
from ._internal.recurrent import FlatLayout
from .base import _check_lengths

#: The method that fills a parameter, by how its name ends.
_BY_ENDING = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
    "weight_quantize": "_init_quantized_weight",
    "bias_quantize": "_init_quantized_bias",
}

#: The same for a bare string, which has no attributes to say how a state starts. These patterns are tried first.
_BY_PATTERN = {
    "upsampling.*": "_init_bilinear",
    "stn_loc.*weight|.*moving_(mean|inv_var|avg)": "_init_zero",
    "stn_loc.*bias": "_init_loc_bias",
    ".*moving_var": "_init_one",
}


class InitDesc(str):
    """A parameter's name, with the attributes of its variable and the initializer that the whole model was given."""

    attrs: dict[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: dict[str, Any] | None = None, global_init: Any = None) -> Self:
        desc = super().__new__(cls, name)
        desc.attrs = attrs or {}
        desc.global_init = global_init
        return desc


def _plain(value: Any) -> Any:
    """An array or a NumPy scalar as JSON can hold it."""
    return np.asarray(value.asnumpy() if isinstance(value, _core.Array) else value).tolist()


def _choose(name: str, value: str, options: dict[str, Any]) -> Any:
    if value not in options:
        raise ValueError(f"{name} is {value!r}, but needs to be one of {list(options)}")
    return options[value]


def _uniform(arr: Any, bound: float) -> None:
    ndarray.random.uniform(-bound, bound, out=arr.as_nd_ndarray())


def _normal(arr: Any, sigma: float) -> None:
    ndarray.random.normal(0, sigma, out=arr.as_nd_ndarray())


def _fill(arr: Any, value: Any) -> None:
    value = value.as_nd_ndarray() if isinstance(value, _core.Array) else value
    arr.as_nd_ndarray()[slice(None) if arr.ndim else ()] = value


class Initializer:
    """Fills a parameter in the way that its name calls for: biases with zeros, say. Subclasses define `_init_weight`.

    The keyword arguments are what `dumps` records.

    Examples
    --------
    >>> class Diagonal(mx.init.Initializer):
    ...     def _init_weight(self, name, arr):
    ...         arr[:] = nd.eye(*arr.shape)
    >>> layer = nn.Dense(2, in_units=2)
    >>> layer.initialize(Diagonal())
    >>> layer.weight.data().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    _verbose = False
    _print_func: Callable[[Any], str] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs
        self._verbose = False
        self._print_func = None

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[Any], str] | None = None) -> Self:
        """Logs each parameter that is filled, with `print_func` of it, or else the root of its mean square."""
        self._verbose = verbose
        self._print_func = print_func
        return self

    def _verbose_print(self, desc: str, init: Any, arr: Any) -> None:
        if self._verbose:
            summary = self._print_func(arr) if self._print_func else np.sqrt(np.mean(arr.asnumpy() ** 2))
            logging.info("Initialized %s as %s: %s", desc, init, summary)

    def dumps(self) -> str:
        """The JSON that `create` makes this initializer from again."""
        self._kwargs = json.loads(json.dumps(self._kwargs, default=_plain))
        return json.dumps([type(self).__name__.lower(), self._kwargs])

    def __call__(self, desc: str, arr: Any) -> None:
        """Fills `arr`. An `__init__` among the attributes of `desc` takes the place of this initializer."""
        if not isinstance(desc, InitDesc):
            return self._legacy_init(desc, arr)
        if desc.global_init is None:
            desc.global_init = self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
            return self._verbose_print(desc, own, arr)
        self._by_ending(desc, arr)

    def _by_ending(self, name: str, arr: Any) -> None:
        ending = next(filter(name.endswith, _BY_ENDING), "default")
        getattr(self, _BY_ENDING.get(ending, "_init_default"))(name, arr)
        self._verbose_print(name, ending, arr)

    def _legacy_init(self, name: str, arr: Any) -> None:
        if not (isinstance(name, str) and isinstance(arr, _core.Array)):
            raise TypeError(f"an initializer needs a name and an NDArray, not {type(name)} and {type(arr)}")
        warnings.warn("give an initializer mx.init.InitDesc(name), not the bare name", DeprecationWarning, stacklevel=3)
        method = next((method for pattern, method in _BY_PATTERN.items() if re.fullmatch(pattern, name)), "_by_ending")
        getattr(self, method)(name, arr)

    def _init_weight(self, name: Any, arr: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs to define _init_weight")

    def _init_default(self, name: str, arr: Any) -> None:
        raise ValueError(
            f"there is no rule for initializing '{name}': its name ends in none of {', '.join(_BY_ENDING)}. "
            "Rename it, or give its variable an initializer with init="
        )

    def _init_zero(self, name: str, arr: Any) -> None:
        _fill(arr, 0)

    def _init_one(self, name: str, arr: Any) -> None:
        _fill(arr, 1)

    _init_bias = _init_beta = _init_quantized_bias = _init_zero
    _init_gamma = _init_one

    def _init_quantized_weight(self, name: str, arr: Any) -> None:
        _fill(arr, ndarray.random.uniform(-127, 127, arr.shape).floor())

    def _init_loc_bias(self, name: str, arr: Any) -> None:
        _fill(arr, np.eye(2, 3).ravel())

    def _init_bilinear(self, name: str, arr: Any) -> None:
        if arr.ndim != 4:
            raise ValueError(f"'{name}' has shape {arr.shape}, but a kernel for upsampling needs four axes")
        half = math.ceil(arr.shape[3] / 2)
        centre = half - (1 + half % 2) / 2
        down, across = (1 - abs(np.arange(length) - centre) / half for length in arr.shape[2:])
        _fill(arr, np.broadcast_to(np.outer(down, across), arr.shape))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Initializer):
            return NotImplemented
        return type(other) is type(self) and other.dumps() == self.dumps()

    def __hash__(self) -> int:
        return hash(type(self))


register = registry.get_register_func(Initializer, "initializer")
alias = registry.get_alias_func(Initializer, "initializer")
create = registry.get_create_func(Initializer, "initializer")


class Load:
    """Copies saved values into the parameters of their names, whose shapes they need.

    Parameters
    ----------
    param
        A dict of arrays, or the name of a file of them. `arg:` and `aux:` before a name are dropped.
    default_init
        What fills the other parameters. Without it, one of those is an error.
    verbose
        Whether each parameter is logged.
    """

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = ndarray.load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, dict):
            raise TypeError(f"Load needs arrays that have names, not {type(arrays)}")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init = default_init
        self.verbose = verbose

    def __call__(self, name: str, arr: Any) -> None:
        saved = self.param.get(name)
        if saved is None and self.default_init is None:
            raise ValueError(f"'{name}' is not among the loaded arrays, and there is no default_init")
        if saved is None:
            self.default_init(name, arr)
        elif saved.shape != arr.shape:
            raise ValueError(f"'{name}' has shape {arr.shape}, but the loaded array has {saved.shape}")
        else:
            _fill(arr, saved)
        if self.verbose:
            logging.info("Initialized %s by %s", name, "default" if saved is None else "loading")


class Mixed:
    """Uses the initializer of the first regular expression that matches the start of a parameter's name.

    Parameters
    ----------
    patterns
        The regular expressions, in order. A name that none matches is an error, so `'.*'` often comes last.
    initializers
        One for each pattern.
    """

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        _check_lengths(patterns=patterns, initializers=initializers)
        self.map = [(re.compile(pattern), init) for pattern, init in zip(patterns, initializers, strict=True)]

    def __call__(self, name: str, arr: Any) -> None:
        chosen = next((init for pattern, init in self.map if pattern.match(name)), None)
        if chosen is None:
            raise ValueError(f"no pattern matches '{name}'. End the patterns with '.*' to have a default")
        chosen(name, arr)


@register
@alias("zeros")
class Zero(Initializer):
    """Fills weights with zeros.

    Examples
    --------
    >>> layer = nn.Dense(1, in_units=2)
    >>> layer.initialize(mx.init.Zero())
    >>> layer.weight.data().tolist()
    [[0.0, 0.0]]
    """

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """Fills weights with ones."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """Fills weights with given values.

    Parameters
    ----------
    value
        A number, or an array that broadcasts to each weight's shape.

    Examples
    --------
    >>> layer = nn.Dense(1, in_units=2)
    >>> layer.initialize(mx.init.Constant(0.5))
    >>> layer.weight.data().tolist()
    [[0.5, 0.5]]
    """

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: Any) -> None:
        _fill(arr, self.value)


@register
class Uniform(Initializer):
    """Draws weights evenly from between `-scale` and `scale`.

    Parameters
    ----------
    scale
        The largest size of a value.

    Examples
    --------
    >>> layer = nn.Dense(100, in_units=100)
    >>> layer.initialize(mx.init.Uniform(0.5))
    >>> round(layer.weight.data().max().item(), 1)
    0.5
    """

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: Any) -> None:
        _uniform(arr, self.scale)


@register
class Normal(Initializer):
    """Draws weights from a normal distribution around zero.

    Parameters
    ----------
    sigma
        The standard deviation.

    Examples
    --------
    >>> layer = nn.Dense(100, in_units=100)
    >>> layer.initialize(mx.init.Normal(0.5))
    >>> round(layer.weight.data().asnumpy().std().item(), 1)
    0.5
    """

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: Any) -> None:
        _normal(arr, self.sigma)


@register
class Orthogonal(Initializer):
    """Makes each weight `scale` times a random matrix with orthonormal rows, or columns if those are fewer.

    The matrix has a row for each position of the weight's first axis, and the other axes make its columns.

    Parameters
    ----------
    scale
        The length of those rows or columns.
    rand_type
        The noise that the matrix is made from: `'uniform'` or `'normal'`.
    """

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = scale
        self.rand_type = rand_type

    def _init_weight(self, name: str, arr: Any) -> None:
        noise = ndarray.zeros((arr.shape[0], math.prod(arr.shape[1:])))
        _choose("rand_type", self.rand_type, {"uniform": _uniform, "normal": _normal})(noise, 1.0)
        left, _, right = np.linalg.svd(noise.asnumpy(), full_matrices=False)
        _fill(arr, self.scale * (left if left.shape == noise.shape else right).reshape(arr.shape))


@register
class Xavier(Initializer):
    """Draws weights on the scale `sqrt(magnitude / fan)`, which keeps signals the same size from layer to layer.

    A weight has the shape (outputs, inputs, ...). Any further axes are a window, whose size multiplies the fan.

    Parameters
    ----------
    rnd_type
        `'uniform'`, for which the scale is the largest size, or `'gaussian'`, for which it is the deviation.
    factor_type
        What the fan counts: a unit's inputs (`'in'`), its outputs (`'out'`) or the mean of both (`'avg'`).
    magnitude
        The numerator under the root.

    Examples
    --------
    >>> layer = nn.Dense(100, in_units=50)
    >>> layer.initialize(mx.init.Xavier("gaussian", "in", magnitude=2))
    >>> round(layer.weight.data().asnumpy().std().item(), 1)
    0.2
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = rnd_type
        self.factor_type = factor_type
        self.magnitude = float(magnitude)

    def _init_weight(self, name: str, arr: Any) -> None:
        if arr.ndim < 2:
            raise ValueError(f"'{name}' has shape {arr.shape}, but {type(self).__name__} needs at least two axes")
        outputs, inputs, *window = arr.shape
        fan = _choose("factor_type", self.factor_type, {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs})
        draw = _choose("rnd_type", self.rnd_type, {"uniform": _uniform, "gaussian": _normal})
        if arr.size:
            draw(arr, math.sqrt(self.magnitude / (fan * math.prod(window))))


@register
class MSRAPrelu(Xavier):
    """He's form of `Xavier`, for layers that are followed by a rectifier with some `slope` below zero.

    Parameters
    ----------
    factor_type
        What the fan counts: `'in'`, `'out'` or `'avg'`.
    slope
        The rectifier's slope, which is 0 for a ReLU. The variance is `2 / ((1 + slope²) * fan)`.
    """

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope * slope))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """Makes the kernel with which a deconvolution does bilinear upsampling.

    The weight has four axes, and each of its filters, in the last two, becomes the same pyramid.
    """

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_bilinear


@register
class LSTMBias(Initializer):
    """Fills the bias of an LSTM with zeros, except for `forget_bias` at the forget gate.

    Parameters
    ----------
    forget_bias
        The value of the second quarter of the bias. Above 0, the cell starts out keeping its memory.
    """

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: Any) -> None:
        gate = arr.shape[0] // 4
        _fill(arr, 0)
        arr[gate : 2 * gate] = self.forget_bias


@register
class FusedRNN(Initializer):
    """Fills the flat parameters of the `RNN` operator gate by gate, with `init` or else the model's initializer.

    Parameters
    ----------
    init
        An initializer, its name, or `None`.
    num_hidden, num_layers, mode, bidirectional
        The operator's `state_size` and its other attributes, from which the shape of each piece follows.
    forget_bias
        The value of the biases of an LSTM's forget gates.
    """

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        self._layers: dict[str, Any] = {"num_hidden": num_hidden, "num_layers": num_layers, "mode": mode}
        self._layers |= {"bidirectional": bidirectional, "forget_bias": forget_bias}
        super().__init__(init=self._init and self._init.dumps(), **self._layers)

    def _init_weight(self, name: InitDesc, arr: Any) -> None:
        layers = self._layers
        directions = "lr" if layers["bidirectional"] else "l"
        layout = FlatLayout(layers["mode"], layers["num_hidden"], layers["num_layers"], directions)

        def fill(key: str, piece: Any) -> None:
            if key.endswith("_f_bias"):
                _fill(piece, self._layers["forget_bias"])
            else:
                (self._init or name.global_init)(InitDesc(key, global_init=name.global_init), piece)

        _fill_pieces(name, arr, layout, True, fill)


@register
class RNNFused(Initializer):
    """Fills the flat parameter of a recurrent layer part by part. A part with no initializer takes the model's.

    Parameters
    ----------
    mode
        `'rnn_relu'`, `'rnn_tanh'`, `'lstm'` or `'gru'`.
    num_layers, state_size, bidirectional, projection_size
        Those of the layer.
    i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer, h2r_weight_initializer
        What fills each kind of part.
    """

    def __init__(
        self,
        mode: str,
        num_layers: int,
        state_size: int,
        bidirectional: bool = False,
        projection_size: int | None = None,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = None,
        h2h_bias_initializer: Any = None,
        h2r_weight_initializer: Any = None,
    ) -> None:
        self._layout = FlatLayout(mode, state_size, num_layers, "lr" if bidirectional else "l", projection_size or None)
        self._parts = {
            "i2h_weight": i2h_weight_initializer,
            "h2h_weight": h2h_weight_initializer,
            "i2h_bias": i2h_bias_initializer,
            "h2h_bias": h2h_bias_initializer,
            "h2r_weight": h2r_weight_initializer,
        }
        sizes = {"num_layers": num_layers, "state_size": state_size, "projection_size": projection_size}
        texts = {f"{part}_initializer": init and create(init).dumps() for part, init in self._parts.items()}
        super().__init__(mode=mode, bidirectional=bidirectional, **sizes, **texts)

    def _init_weight(self, name: InitDesc, arr: Any) -> None:
        shared = getattr(name, "global_init", None)
        if shared is None or shared is self:
            shared = Uniform()

        def fill(key: str, piece: Any) -> None:
            shared(InitDesc(key, {"__init__": self._parts[key.partition("_")[2]]}), piece)

        _fill_pieces(name, arr, self._layout, False, fill)


def _fill_pieces(name: str, arr: Any, layout: FlatLayout, by_gate: bool, fill: Callable[[str, Any], None]) -> None:
    """Fills a flat array of a recurrent layer's parameters, one part or one gate at a time."""
    # The pieces are views of this copy, so a failure leaves `arr` as it was.
    flat = arr.as_nd_ndarray().copy()
    pieces = layout.split(flat, by_gate)
    if pieces is None:
        raise ValueError(f"'{name}' has {arr.size} elements, which fits no size of input")
    for key, piece in pieces.items():
        fill(key, piece)
    _fill(arr, flat)
