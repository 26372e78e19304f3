"""The functions to which MXNet 2.0 gave other defaults or keywords than their operators have."""

from typing import Any

from .. import _core
from .._internal import tracing
from ..numpy._dispatch import flexible

batch_dot = flexible("_npx_batch_dot", "batch_dot", a="lhs", b="rhs")
batch_norm = flexible("_npx_batch_norm", "batch_norm", x="data", running_mean="moving_mean", running_var="moving_var")
batch_norm_with_relu = flexible(
    "_npx_batch_norm_with_relu", "batch_norm_with_relu", x="data", running_mean="moving_mean", running_var="moving_var"
)
constraint_check = flexible("_npx_constraint_check", "constraint_check", x="input")

_activation = flexible("_npx_activation", "activation")
_fully_connected = flexible("_npx_fully_connected", "fully_connected", x="data")
_group_norm = flexible("_npx_group_norm", "group_norm")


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
    """`data · weightᵀ + bias`. With `flatten`, which is the default, every axis after the first holds features."""
    # Outside a trace, a symbol gets a new variable for each input that is left out.
    if no_bias is None and bias is None and (tracing.state.tracer or isinstance(weight, _core.Array)):
        no_bias = True
    inputs = {"data": data, "weight": weight, "bias": None if no_bias else bias}
    return _fully_connected(**inputs, num_hidden=num_hidden, no_bias=no_bias, flatten=flatten, **kwargs)


def group_norm(data: Any, gamma: Any, beta: Any, num_groups: int = 1, eps: float = 1e-3, **kwargs: Any) -> Any:
    """Standardises each group of channels of each example, then scales it by `gamma` and shifts it by `beta`."""
    return _group_norm(data, gamma, beta, num_groups=num_groups, eps=eps, **kwargs)
