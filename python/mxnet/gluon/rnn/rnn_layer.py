"""Recurrent layers, which take a whole sequence in one operator.

`layer(x)` gives the outputs, from states of zeros. `layer(x, states)` gives the outputs and the last states.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ... import initializer, ndarray, symbol
from ..._internal import defaults
from ..._internal.recurrent import GATES, FlatLayout
from ...base import MXNetValueError
from ...util import is_np_shape
from .._kinds import as_kind, classic, is_numpy, tensor_types
from .._loading import CheckpointMismatch
from ..block import HybridBlock
from ..nn.basic_layers import _mapping, _weight
from ..parameter import Parameter
from . import rnn_cell
from ._sequences import make_state

__all__ = ["GRU", "LSTM", "RNN"]


class _RNNLayer(HybridBlock):
    """The arguments that all recurrent layers take.

    Parameters
    ----------
    hidden_size
        The features of the state, in each direction.
    num_layers
        The number of layers, each of which reads the outputs of the one below.
    layout
        `'TNC'` for time first, or `'NTC'` for the batch first. It does not apply to the states.
    dropout
        The rate of dropout between layers, in training.
    bidirectional
        Whether each layer also reads backwards. The outputs of both directions are joined.
    input_size
        The features of the input. At 0, the first input tells them.
    i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        What fills the maps from the input (i2h) and from the state (h2h). `None` leaves that to `initialize`.
    dtype
        The type of the parameters and the states.
    use_sequence_length
        Whether a call takes `sequence_length`, of shape (batch,), after which an example is padding.
    """

    #: Whether it has the one parameter `rnn_param`, as under MXNet 2.0's defaults, and not one for each part.
    _is_flat = False

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        dtype: Any,
        initializers: tuple,
        projection_size: int | None = None,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        if layout not in ("TNC", "NTC"):
            raise AssertionError(f"layout is {layout!r}, but needs to be TNC or NTC")
        if mode not in GATES:
            raise ValueError(f"the activation is {mode.removeprefix('rnn_')!r}, but needs to be relu or tanh")
        super().__init__(**kwargs)
        self._mode = mode
        self._gates = len(GATES[mode])
        self._layout = layout
        self._dtype = dtype
        self._hidden_size = hidden_size
        self._input_size = input_size
        self._projection_size = projection_size or None
        self._num_layers = num_layers
        self._dir = 2 if bidirectional else 1
        self._dropout = dropout
        self._use_sequence_length = use_sequence_length
        self._lstm_state_clip_min = self._lstm_state_clip_max = None
        self._lstm_state_clip_nan = False
        self._initializers = dict(zip(self._flat_layout.cell_shapes(0, input_size), initializers, strict=False))
        if defaults.is_2():
            self._is_flat = True
            parts = {f"{part}_initializer": init for part, init in self._initializers.items()}
            init = initializer.RNNFused(mode, num_layers, hidden_size, bidirectional, projection_size, **parts)
            size = self._flat_layout._size(input_size) if input_size > 0 else 0
            self.rnn_param = _weight(self, "rnn_param", (size,), init, dtype=dtype)
            return
        for layer, side in self._cells():
            for part, shape in self._flat_layout.cell_shapes(layer, input_size).items():
                name = f"{side}{layer}_{part}"
                setattr(self, name, _weight(self, name, shape, self._initializers[part], dtype=dtype))

    def _cells(self) -> Iterator[tuple[int, str]]:
        """Each layer with each of its directions: `l` reads from the left and `r` from the right."""
        return ((layer, side) for layer in range(self._num_layers) for side in "lr"[: self._dir])

    @property
    def _flat_layout(self) -> FlatLayout:
        return FlatLayout(self._mode, self._hidden_size, self._num_layers, "lr"[: self._dir], self._projection_size)

    def _unpack(self, flat: Any) -> dict[Parameter, Any]:
        """The part of a flat array, as MXNet 2.0 saves it, that belongs to each parameter."""
        parts = self._flat_layout.split(flat)
        if parts is None:
            raise CheckpointMismatch(f"an rnn_param of {flat.size} numbers does not fit {self}")
        return {self._reg_params[name]: part for name, part in parts.items()}

    def _packed(self, saved: dict[str, Any], path: str) -> dict[str, Any]:
        """Saved arrays, with the flat one at `path` in place of this layer's parts, if they are all there."""
        stem = path.removesuffix("rnn_param")
        paths = self._saved_paths()
        keys = [stem + paths[name] for name in self._flat_layout.shapes(0)]
        if not all(key in saved for key in keys):
            return saved
        flat = ndarray.concat(*(as_kind(saved[key], False).reshape(-1) for key in keys), dim=0)
        return {key: array for key, array in saved.items() if key not in keys} | {path: flat}

    def _saved_paths(self) -> dict[str, str]:
        """The path of each part in a file, which is from when a layer held its cells as children."""
        paths: dict[str, str] = {}
        for layer, side in self._cells():
            cell = f"_unfused.{layer}.{side}_cell." if self._dir == 2 else f"_unfused.{layer}."
            paths |= {f"{side}{layer}_{part}": cell + part for part in self._initializers}
        return paths

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        paths = self._saved_paths()
        start = f"{prefix}." if prefix else ""
        return {start + paths.get(path, path): param for path, param in super()._collect_params_with_prefix().items()}

    def __repr__(self) -> str:
        inputs = self._input_size if self._is_flat else self._reg_params["l0_i2h_weight"].shape[1]
        parts = [_mapping(inputs, self._hidden_size), self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers > 1)
        parts += [f"dropout={self._dropout}"] * bool(self._dropout) + ["bidirectional"] * (self._dir - 1)
        return f"{type(self).__name__}({', '.join(parts)})"

    def cast(self, dtype: Any) -> None:
        """Converts the parameters, and the states that `begin_state` makes, to another type."""
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> list:
        """The `shape`, the `__layout__` and the `dtype` of each state."""
        sizes = [self._projection_size or self._hidden_size, *[self._hidden_size] * (self._mode == "lstm")]
        shapes = [(self._num_layers * self._dir, batch_size, size) for size in sizes]
        return [{"shape": shape, "__layout__": "LNC", "dtype": self._dtype} for shape in shapes]

    def begin_state(self, batch_size: int = 0, func: Callable = ndarray.zeros, **kwargs: Any) -> list:
        """The states before the first step, which `func` makes from their shapes and `kwargs`."""
        infos = enumerate(self.state_info(batch_size))
        return [make_state(func, f"{self.prefix}h0_{number}", info, kwargs) for number, info in infos]

    def _unfuse(self) -> rnn_cell.HybridSequentialRNNCell:
        """A stack of cells that computes the same, and shares the parameters."""
        if self._projection_size or self._lstm_state_clip_min is not None:
            raise AssertionError("no stack of cells matches a layer that projects its outputs or clips its states")
        if self._is_flat:
            raise AssertionError("cells cannot share rnn_param. Copy its parts out with gluon.utils.split_rnn_params")
        kind: Any = {"lstm": rnn_cell.LSTMCell, "gru": rnn_cell.GRUCell}.get(self._mode, rnn_cell.RNNCell)
        options = {"activation": self._mode.removeprefix("rnn_")} if kind is rnn_cell.RNNCell else {}
        options |= {f"{part}_initializer": init for part, init in self._initializers.items()}
        stack = rnn_cell.HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout:
                    stack.add(rnn_cell.DropoutCell(self._dropout))
                cells = [kind(self._hidden_size, prefix=f"{side}{layer}_", **options) for side in "lr"[: self._dir]]
                stack.add(rnn_cell.BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if self._use_sequence_length != (sequence_length is not None):
            raise ValueError("sequence_length and a layer made with use_sequence_length=True go only together")
        if states is not None:
            first = [states] if isinstance(states, tensor_types) else states
        elif isinstance(inputs, ndarray.NDArray):
            batch_size = inputs.shape[self._layout.index("N")]
            first = self.begin_state(batch_size, ctx=inputs.context, dtype=inputs.dtype)
        else:
            first = self.begin_state(-is_np_shape(), func=symbol.zeros)
        lengths = [sequence_length] if self._use_sequence_length else []
        result = super().__call__(inputs, as_kind(first, is_numpy(inputs)), *lengths)
        return result[0] if states is None else result

    def infer_shape(self, *args: Any) -> None:
        """Fills in the size of the input's features."""
        if self._is_flat:
            self._input_size = args[0].shape[-1]
            self.rnn_param.shape = (self._flat_layout._size(self._input_size),)
            return
        for name, shape in self._flat_layout.shapes(args[0].shape[-1]).items():
            self._reg_params[name].shape = shape

    @classic
    def hybrid_forward(self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **params: Any) -> Any:
        sequence = inputs if self._layout == "TNC" else inputs.swapaxes(0, 1)
        if F is ndarray:
            needed = [info["shape"] for info in self.state_info(sequence.shape[1])]
            if (given := [state.shape for state in states]) != needed:
                raise MXNetValueError(
                    f"the states have shapes {given}, but inputs of shape {inputs.shape} need {needed}"
                )
        if self._is_flat:
            packed = params["rnn_param"]
        else:
            parts = [params[name].reshape(-1) for name in self._flat_layout.shapes(self._input_size)]
            packed = F._internal._rnn_param_concat(*parts, dim=0)
        outputs, *states = F.RNN(
            sequence,
            packed,
            *states,
            sequence_length=sequence_length,
            use_sequence_length=self._use_sequence_length,
            mode=self._mode,
            state_size=self._hidden_size,
            projection_size=self._projection_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            p=self._dropout,
            state_outputs=True,
            lstm_state_clip_min=self._lstm_state_clip_min,
            lstm_state_clip_max=self._lstm_state_clip_max,
            lstm_state_clip_nan=self._lstm_state_clip_nan,
        )
        return outputs if self._layout == "TNC" else outputs.swapaxes(0, 1), states


class RNN(_RNNLayer):
    """Layers of `RNNCell`, with the activation `'relu'` or `'tanh'`, and `dropout` between them.

    `layer(x)` gives the outputs, from a state of zeros. `layer(x, states)` also gives the last states.

    Parameters
    ----------
    activation
        `'relu'` or `'tanh'`.

    Shapes
    ------
    input
        (time, batch, input_size)
    states
        A list of one array of (num_layers × directions, batch, hidden_size)
    output
        (time, batch, hidden_size × directions)
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        sizes = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__(f"rnn_{activation}", *sizes, dtype, inits, **kwargs)


class GRU(_RNNLayer):
    """Layers of `GRUCell`, with `dropout` between them.

    `layer(x)` gives the outputs, from a state of zeros. `layer(x, states)` also gives the last states.

    Shapes
    ------
    input
        (time, batch, input_size)
    states
        A list of one array of (num_layers × directions, batch, hidden_size)
    output
        (time, batch, hidden_size × directions)
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(
            "gru", hidden_size, num_layers, layout, dropout, bidirectional, input_size, dtype, inits, **kwargs
        )


class LSTM(_RNNLayer):
    """Layers of `LSTMCell`, with `dropout` between them.

    `layer(x)` gives the outputs, from states of zeros. `layer(x, states)` also gives the last states.

    Parameters
    ----------
    projection_size
        If it is given, the output of each step is mapped to so many features, as in `LSTMPCell`.
    h2r_weight_initializer
        What fills that projection.
    state_clip_min, state_clip_max
        Bounds for the memory.
    state_clip_nan
        Whether clipping also replaces NaN.

    Shapes
    ------
    input
        (time, batch, input_size)
    states
        The output and the memory, each (num_layers × directions, batch, hidden_size)
    output
        (time, batch, hidden_size × directions). Here and in the first state, a `projection_size` replaces hidden_size.

    Examples
    --------
    >>> layer = gluon.rnn.LSTM(16, num_layers=2, bidirectional=True)
    >>> layer.initialize()
    >>> outputs, (last, memory) = layer(nd.ones((20, 8, 5)), layer.begin_state(batch_size=8))
    >>> outputs.shape, memory.shape
    ((20, 8, 32), (4, 8, 16))
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: Any = None,
        state_clip_max: Any = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        sizes = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__("lstm", *sizes, dtype, (*inits, h2r_weight_initializer), projection_size, **kwargs)
        self._lstm_state_clip_min = state_clip_min
        self._lstm_state_clip_max = state_clip_max
        self._lstm_state_clip_nan = state_clip_nan
