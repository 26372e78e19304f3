"""The layers of neural networks.

Examples
--------
>>> net = nn.HybridSequential()
>>> net.add(nn.Dense(32, activation="relu"), nn.Dropout(0.1), nn.Dense(10))
>>> net.initialize()
>>> net(nd.ones((8, 64))).shape
(8, 10)
"""

from ..block import Block, HybridBlock, SymbolBlock
from . import activations, basic_layers, conv_layers, transformer_layers
from .activations import *
from .basic_layers import *
from .conv_layers import *
from .transformer_layers import *

#: The layers that MXNet 2.0 moved here, by their place in `gluon.contrib`, which is built on this package.
_MOVED = dict.fromkeys(["PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D", "SyncBatchNorm"], "nn")
_MOVED |= dict.fromkeys(["DeformableConvolution", "ModulatedDeformableConvolution"], "cnn")


def __dir__() -> list[str]:
    return sorted({*globals(), *_MOVED})


def __getattr__(name: str) -> type:
    if name not in _MOVED:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from .. import contrib

    return getattr(getattr(contrib, _MOVED[name]), name)
