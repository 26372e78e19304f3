"""Blocks that report losses from inside their `forward`, such as the divergence term of a variational autoencoder."""

import functools
from collections.abc import Callable
from typing import Any

from ..block import HybridBlock
from ..nn.basic_layers import _Chain


class StochasticBlock(HybridBlock):
    """A block whose `forward` calls `add_loss`, and is decorated with `StochasticBlock.collectLoss`.

    A call gives what `forward` returns, and leaves the losses in `losses`. In a compiled or exported graph they are
    further outputs. A block that is inside a hybridized one only has symbols there, for its parent's `add_loss`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._losses: list = []
        self._added: list | None = None

    @staticmethod
    def collectLoss(func: Callable) -> Callable:
        """Makes `forward` return the losses that it adds, beside its own result."""

        @functools.wraps(func)
        def collecting(self: StochasticBlock, *args: Any, **kwargs: Any) -> tuple[Any, list]:
            added: list = []
            outer, self._added = self._added, added
            try:
                return func(self, *args, **kwargs), added
            finally:
                self._added = outer

        vars(collecting)["_collects_losses"] = True
        return collecting

    def add_loss(self, loss: Any) -> None:
        """Adds an array, or a list of them, to the losses of this call."""
        if self._added is None:
            raise ValueError(f"{type(self).__name__} adds a loss outside a method with @StochasticBlock.collectLoss")
        self._added.append(loss)

    @property
    def losses(self) -> list:
        """What the last call added, in order."""
        return self._losses

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not any(hasattr(method, "_collects_losses") for method in (self.forward, self.hybrid_forward)):
            raise ValueError(f"the forward method of {type(self).__name__} needs @StochasticBlock.collectLoss")
        result, self._losses = super().__call__(*args, **kwargs)
        return result


class StochasticSequential(_Chain, StochasticBlock):
    """Runs blocks one after the other. `losses` has a list for each that is a `StochasticBlock`."""

    @StochasticBlock.collectLoss
    def forward(self, x: Any, *args: Any) -> Any:
        values = [x, *args]
        for block in self:
            result = block(*values)
            values = list(result) if isinstance(result, list | tuple) else [result]
            if isinstance(block, StochasticBlock):
                self.add_loss(block.losses)
        return values[0] if len(values) == 1 else tuple(values)
