"""Experimental optimizers."""

from typing import Any

from .. import ndarray as nd
from ._adaptive import AdaGrad
from ._base import register

__all__ = ["GroupAdaGrad"]


@register
class GroupAdaGrad(AdaGrad):
    """AdaGrad with one learning rate for each row of a matrix, which suits embeddings. It has no weight decay."""

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(eps=eps, **kwargs)

    def create_state(self, index: Any, weight: Any) -> Any:
        if weight.ndim != 2:
            raise ValueError(f"weight {index} has shape {weight.shape}, but GroupAdaGrad needs a matrix")
        return nd.zeros((len(weight), 1), weight.context, weight.dtype, weight.stype)

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        if wd := options.pop("wd"):
            raise ValueError(f"weight {index} has a decay of {wd}, but GroupAdaGrad supports none")
        options |= self._rule()
        nd.contrib.group_adagrad_update(weight, grad, state, out=weight, epsilon=self.float_stable_eps, **options)
