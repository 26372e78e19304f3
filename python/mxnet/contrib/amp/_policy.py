"""Which type each operator computes in. The lists themselves, and the casts, are in Rust."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from ... import _core
from ...base import dtype_code, dtype_name

#: An operator, one of its attributes, and the values for which it needs float32.
Condition = tuple[str, str, Sequence[str]]
Names = Collection[str] | None

#: Once `amp.lists` is imported: for each 16-bit dtype, what gives its three lists that users may change.
user_lists: dict[str, Callable[[], tuple[Any, Any, Any]]] = {}


def make_policy(
    target_dtype: Any,
    low_precision: Names = None,
    full_precision: Names = None,
    conditions: Iterable[Condition] | None = None,
) -> Any:
    """The default policy, except where a list is given, or has been changed in `amp.lists`."""
    if listed := user_lists.get(dtype_name(target_dtype)):
        default = _core.AmpPolicy(dtype_code(target_dtype), None, None, None)
        low, full, conditional = listed()
        # An operator that was added to one list leaves the other, unless that was changed too.
        if low_precision is None and low != default.low_precision_operators():
            low_precision = low
        if full_precision is None and full != default.full_precision_operators():
            full_precision = full
        if conditions is None:
            conditions = conditional
    return _core.AmpPolicy(
        dtype_code(target_dtype),
        None if low_precision is None else list(low_precision),
        None if full_precision is None else list(full_precision),
        None if conditions is None else [_as_text(*condition) for condition in conditions],
    )


def _as_text(operator: str, attribute: str, values: Sequence[Any]) -> Condition:
    return operator, attribute, [values] if isinstance(values, str) else [str(value) for value in values]


def list_lp16_ops(target_dtype: Any) -> list[str]:
    """The operators that compute in 16 bits."""
    return make_policy(target_dtype).low_precision_operators()


def list_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators that compute in float32."""
    return make_policy(target_dtype).full_precision_operators()


def list_widest_type_cast(target_dtype: Any) -> list[str]:
    """The operators that compute in the widest type among their inputs."""
    return make_policy(target_dtype).widening_operators()


def list_lp16_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators that take their inputs as they come."""
    return make_policy(target_dtype).unchanged_operators()


def list_conditional_fp32_ops(target_dtype: Any) -> list[Condition]:
    """The operators that compute in float32 for some values of an attribute: each with its name and those values."""
    return make_policy(target_dtype).default_conditions()


def list_loss_output_functions(target_dtype: Any) -> list[str]:
    """The loss layers, whose gradients `scale_loss` cannot scale."""
    return make_policy(target_dtype).loss_layers()
