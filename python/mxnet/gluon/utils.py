"""Helpers for training loops, and downloads."""

import itertools
import math
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Self

from .. import ndarray
from .._internal.recurrent import FlatLayout, check_mode
from .._internal.registry import operator
from ..context import Context
from ..util import is_np_array, is_np_shape
from ._download import _get_repo_file_url, _get_repo_url, check_sha1, download, replace_file
from ._kinds import as_kind, is_numpy

__all__ = [
    "HookHandle", "_get_repo_file_url", "_get_repo_url", "check_sha1", "clip_global_norm", "download", "replace_file",
    "shape_is_known", "split_and_load", "split_data", "split_rnn_params",
]  # fmt: skip


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list:
    """Cuts a batch into slices along an axis. Without `even_split`, the first ones may be longer by one."""
    size, longer = divmod(data.shape[batch_axis], num_slice)
    if even_split and longer:
        raise ValueError(
            f"axis {batch_axis} of shape {data.shape} does not divide into {num_slice} slices. "
            f"Use a batch size that is a multiple of {num_slice}, or even_split=False"
        )
    before = (slice(None),) * (batch_axis % data.ndim)
    edges = (number * size + min(number, longer) for number in range(num_slice + 1))
    parts = itertools.starmap(slice, itertools.pairwise(edges))
    return [data[(*before, part) if before else part] for part in parts]


def split_and_load(
    data: Any,
    ctx_list: Sequence[Context] = (),
    batch_axis: int = 0,
    even_split: bool = True,
    *,
    device_list: Sequence[Context] = (),
) -> list:
    """Cuts a batch into a slice for each context, and puts it there."""
    contexts = ctx_list or device_list
    if not contexts:
        raise ValueError("split_and_load needs at least one context")
    if not isinstance(data, ndarray.NDArray):
        data = as_kind(ndarray.array(data, contexts[0]), is_np_array())
    slices = split_data(data, len(contexts), batch_axis, even_split) if len(contexts) > 1 else [data]
    moved = [part.as_in_context(ctx) for part, ctx in zip(as_kind(slices, False), contexts, strict=True)]
    return as_kind(moved, is_numpy(data))


def clip_global_norm(arrays: Sequence, max_norm: float, check_isfinite: bool = True) -> Any:
    """Scales arrays in place so that their joint 2-norm is at most `max_norm`, and returns the norm before.

    The norm is a number, with a warning if it is not finite; or without `check_isfinite`, an array.
    """
    if not arrays:
        raise AssertionError("clip_global_norm needs at least one array")
    classic = as_kind(list(arrays), False)
    on_gpu = any(array.context.device_type == "gpu" for array in classic)
    if on_gpu:
        square_sum = _clip_without_waiting(classic, max_norm)
        if not check_isfinite:
            return as_kind(square_sum.sqrt().astype("float32"), is_numpy(arrays))
        norm = math.sqrt(square_sum.asscalar())
    else:
        # The squares of float16 gradients overflow long before their norm does.
        widened = (array.astype("float32") if array.dtype.__name__ == "float16" else array for array in classic)
        norm = math.hypot(*(array.norm().asscalar() for array in widened))
    if check_isfinite and not math.isfinite(norm):
        warnings.warn(f"the norm of the arrays is {norm}, so clipping cannot mend them", stacklevel=2)
    if not on_gpu and (scale := max_norm / (norm + 1e-8)) < 1:
        for array in classic:
            array *= scale
    return norm if check_isfinite else as_kind(ndarray.array([norm], classic[0].context), is_numpy(arrays))


def _clip_without_waiting(arrays: Sequence, max_norm: float) -> Any:
    """Queues the scaling, and gives the sum of the squares before it, in the context of the first array."""
    groups: dict[Context, list] = {}
    for array in arrays:
        groups.setdefault(array.context, []).append(array)
    sums = [operator("_multi_square_sum")(*group, num_arrays=len(group)) for group in groups.values()]
    total = sum((part.as_in_context(sums[0].context) for part in sums[1:]), sums[0])
    for context, group in groups.items():
        inputs = *group, total.as_in_context(context)
        operator("_multi_clip_norm")(*inputs, num_arrays=len(group), max_norm=max_norm, out=group)
    return total


def split_rnn_params(
    param: Any,
    mode: str,
    num_layers: int,
    input_size: int,
    hidden_size: int,
    bidirectional: bool = False,
    projection_size: int | None = None,
) -> dict[str, Any]:
    """The weights and biases in the flat parameter of a recurrent layer, under names such as `l0_i2h_weight`."""
    check_mode(mode)
    layout = FlatLayout(mode, hidden_size, num_layers, "lr" if bidirectional else "l", projection_size or None)
    parts = layout.split(as_kind(param, False))
    if parts is None or parts["l0_i2h_weight"].shape[1] != input_size:
        raise ValueError(f"{param.size} numbers are not the parameters of such a layer with {input_size} inputs")
    return {name: as_kind(part, is_numpy(param)) for name, part in parts.items()}


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether a shape has no unknown part, in the present meaning of shapes."""
    return shape is not None and (-1 not in shape if is_np_shape() else len(shape) > 0 and 0 not in shape)


class HookHandle:
    """Removes a hook from its block, with `detach` or at the end of a `with` block."""

    def __init__(self) -> None:
        self._hooks: Any = None
        self._id = 0

    def attach(self, hooks_dict: OrderedDict, hook: Any) -> Self:
        """Adds a hook to a block's collection of them."""
        self._hooks, self._id = weakref.ref(hooks_dict), id(hook)
        hooks_dict[self._id] = hook
        return self

    def detach(self) -> None:
        """Removes the hook, if it is still there."""
        (self._hooks() or {}).pop(self._id, None)

    def __getstate__(self) -> tuple:
        return self._hooks(), self._id

    def __setstate__(self, state: tuple) -> None:
        self._hooks, self._id = weakref.ref(OrderedDict() if state[0] is None else state[0]), state[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()


def _indent(text: str, spaces: int) -> str:
    return text.replace("\n", "\n" + " " * spaces)


def _brief_print_list(items: Iterable, limit: int = 7) -> str:
    quoted = [f"'{item}'" for item in items]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if quoted[limit:] else "")
