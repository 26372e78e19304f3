"""Gluon: networks as Python objects, which run at once or, after `hybridize`, as compiled graphs.

Examples
--------
>>> net = gluon.nn.Dense(10)
>>> net.initialize()
>>> gluon.loss.SoftmaxCrossEntropyLoss()(net(nd.ones((8, 64))), nd.arange(8)).shape
(8,)
"""

from .._internal import lazy as _lazy
from . import block, loss, nn, parameter, trainer, utils
from .block import Block, HybridBlock, SymbolBlock
from .parameter import Constant, DeferredInitializationError, Parameter, ParameterDict, tensor_types
from .trainer import Trainer

__all__ = [
    "Block", "Constant", "DeferredInitializationError", "HybridBlock", "Parameter", "ParameterDict", "SymbolBlock",
    "Trainer", "loss", "nn", "tensor_types", "utils",
]  # fmt: skip

__getattr__ = _lazy.submodules(__name__)
