"""The functions to which MXNet 2.0 gave other defaults or keywords than their operators have."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._internal import defaults, tracing
from ..numpy._dispatch import flexible

batch_dot = flexible("_npx_batch_dot", "batch_dot", a="lhs", b="rhs")
batch_norm = flexible("_npx_batch_norm", "batch_norm", x="data", running_mean="moving_mean", running_var="moving_var")
batch_norm_with_relu = flexible(
    "_npx_batch_norm_with_relu", "batch_norm_with_relu", x="data", running_mean="moving_mean", running_var="moving_var"
)
constraint_check = flexible("_npx_constraint_check", "constraint_check", x="input")

one_hot = flexible("_npx_one_hot", "one_hot", data="indices")

#: Where `no_bias` comes among the attributes of a deconvolution, counted from 1.
_NO_BIAS_POSITION = 10

_deconvolution = flexible("_npx_deconvolution", "deconvolution")
_activation = flexible("_npx_activation", "activation")
_fully_connected = flexible("_npx_fully_connected", "fully_connected", x="data")
_group_norm = flexible("_npx_group_norm", "group_norm")


def _reordered(name: str, order: str) -> Callable:
    """An operator's function, whose arguments by position are those in `order` under MXNet 2.0's defaults."""
    function = flexible(f"_npx_{name}", name)
    names = order.split()

    @functools.wraps(function)
    def reordered(*args: Any, **kwargs: Any) -> Any:
        if defaults.is_2() and len(args) <= len(names):
            return function(**dict(zip(names, args, strict=False)), **kwargs)
        return function(*args, **kwargs)

    return reordered


log_softmax = _reordered("log_softmax", "data axis length temperature use_length dtype")
pick = _reordered("pick", "data index axis mode keepdims")
pooling = _reordered(
    "pooling",
    "data kernel stride pad pool_type pooling_convention global_pool cudnn_off p_value count_include_pad layout",
)
rnn = _reordered(
    "rnn",
    "data parameters state state_cell sequence_length mode state_size num_layers bidirectional state_outputs p "
    "use_sequence_length projection_size lstm_state_clip_min lstm_state_clip_max lstm_state_clip_nan",
)


@functools.wraps(_deconvolution)
def deconvolution(data: Any = None, weight: Any = None, bias: Any = None, *args: Any, **kwargs: Any) -> Any:
    # The operator has no bias by default, and MXNet 2.0's function has one.
    if bias is not None and len(args) < _NO_BIAS_POSITION:
        kwargs.setdefault("no_bias", False)
    return _deconvolution(data, weight, bias, *args, **kwargs)


def activation(data: Any, act_type: str = "relu", **kwargs: Any) -> Any:
    """Applies a function such as `'relu'`, `'sigmoid'`, `'tanh'`, `'softrelu'` or `'mish'` to each element."""
    return _activation(data, act_type, **kwargs)


def fully_connected(
    data: Any = None,
    weight: Any = None,
    bias: Any = None,
    num_hidden: int | None = None,
    no_bias: bool | None = None,
    flatten: bool | None = None,
    **kwargs: Any,
) -> Any:
    """`data · weightᵀ + bias`. With `flatten`, which is the default, every axis after the first holds features.

    Under MXNet 2.0's defaults, the bias is added only with `no_bias=False`.
    """
    # Outside a trace, a symbol gets a new variable for each input that is left out.
    if no_bias is None and bias is None and (tracing.state.tracer or isinstance(weight, _core.Array)):
        no_bias = True
    elif no_bias is None and bias is not None:
        no_bias = defaults.is_2("npx.fully_connected with a bias and no no_bias") or None
    inputs = {"data": data, "weight": weight, "bias": None if no_bias else bias}
    return _fully_connected(**inputs, num_hidden=num_hidden, no_bias=no_bias, flatten=flatten, **kwargs)


def group_norm(data: Any, gamma: Any, beta: Any, num_groups: int = 1, eps: float = 1e-3, **kwargs: Any) -> Any:
    """Standardises each group of channels of each example, then scales it by `gamma` and shifts it by `beta`."""
    return _group_norm(data, gamma, beta, num_groups=num_groups, eps=eps, **kwargs)
