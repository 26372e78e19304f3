"""Branches, a sparse embedding, BatchNorm for several devices, and pixel shuffling."""

import functools
from typing import Any

from .... import ndarray
from ... import nn
from ..._kinds import classic
from ...block.trace import building
from ...nn import Identity
from ...nn.conv_layers import _per_axis

__all__ = [
    "Concurrent", "HybridConcurrent", "Identity", "PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D",
    "SparseEmbedding", "SyncBatchNorm",
]  # fmt: skip


class Concurrent(nn.Concatenate):
    """MXNet 1's name for `nn.Concatenate`."""


class HybridConcurrent(nn.HybridConcatenate):
    """MXNet 1's name for `nn.HybridConcatenate`."""


class SparseEmbedding(nn.Block):
    """An `nn.Embedding` whose table is row-sparse and kept by its Trainer, which hands out the rows of each batch.

    Parameters
    ----------
    input_dim, output_dim
        The number of rows in the table, and the length of each.
    dtype
        The type of the table and the output.
    weight_initializer
        What fills the table. `None` leaves that to the argument of `initialize`.

    Shapes
    ------
    input
        Any, holding indices
    output
        That of the input, and then output_dim
    """

    def __init__(
        self, input_dim: int, output_dim: int, dtype: Any = "float32", weight_initializer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        options = {"init": weight_initializer, "dtype": dtype, "stype": "row_sparse", "grad_stype": "row_sparse"}
        self.weight = self.params.get("weight", shape=(input_dim, output_dim), **options)

    def forward(self, x: Any) -> Any:
        table = self.weight.row_sparse_data(x)
        return ndarray.Embedding(x, table, table.shape[0], table.shape[1], dtype=table.dtype, sparse_grad=True)

    __repr__ = nn.Embedding.__repr__


def _count_contexts(param: Any) -> int:
    return len(param.list_ctx()) if param._data or param._deferred_init else 1


def _has_contexts(param: Any, count: int) -> bool:
    return _count_contexts(param) == count


class SyncBatchNorm(nn.BatchNorm):
    """A `BatchNorm` whose statistics are shared by several devices. The output has the shape of the input.

    In training, each device has to call it. They may do so one after another or in threads, and a result can be read
    once all have. By position, the arguments of `BatchNorm` follow `num_devices`, from `momentum` on.

    Parameters
    ----------
    num_devices
        How many devices take part. By default they are the contexts that hold its parameters.
    axis
        It is always 1, and cannot be given.
    """

    gamma: Any
    #: A layer from a pickle may lack this.
    _follows_contexts = False

    def __init__(self, in_channels: int = 0, num_devices: int | None = None, *args: Any, **kwargs: Any) -> None:
        kwargs["in_channels"] = in_channels
        super().__init__(1, *args, **kwargs)
        del self._kwargs["axis"]
        self._kwargs.update(ndev=num_devices or 1, key=self.prefix)
        self._follows_contexts = num_devices is None

    @classic
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        if self._follows_contexts:
            self._kwargs["ndev"] = count = _count_contexts(self.gamma)
            if trace := building.trace:
                trace.require(functools.partial(_has_contexts, self.gamma, count))
        return F.contrib.SyncBatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class _PixelShuffle(nn.HybridBlock):
    """The argument of pixel shuffling.

    Parameters
    ----------
    factor
        By how much each axis grows, in the shapes above: one number for all, or one for each.
    """

    _rank: int

    def __init__(self, factor: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._factors = _per_axis("factor", factor, self._rank)

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # The last factor varies fastest along the channels, so it is the first to be split off and moved.
        for axis in reversed(range(self._rank)):
            order = [0, 1, *range(3, 3 + self._rank)]
            order.insert(3 + axis, 2)
            x = F.transpose(F.reshape(x, (0, -4, -1, self._factors[axis], *[0] * self._rank)), order)
            x = F.reshape(x, (0, 0, *[0] * axis, -3, -2))
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"


class PixelShuffle1D(_PixelShuffle):
    """Trades channels for length: (N, C·f, W) becomes (N, C, W·f)."""

    _rank = 1

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_factor": self._factors[0]}  # What MXNet calls it.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_factors": (state["_factor"],)})


class PixelShuffle2D(_PixelShuffle):
    """Trades channels for size: (N, C·f·g, H, W) becomes (N, C, H·f, W·g)."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """Trades channels for size: (N, C·f·g·h, D, H, W) becomes (N, C, D·f, H·g, W·h)."""

    _rank = 3
