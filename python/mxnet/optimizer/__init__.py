"""Rules that move weights against their gradients, and the `Updater` that keeps their states."""

import sys

from ..ndarray import abs as NDabs
from . import _defaults, contrib
from ._adam import FTML, LAMB, LANS, AdaBelief, Adam, Adamax, AdamW, Nadam
from ._adaptive import AdaDelta, AdaGrad, Ftrl, RMSProp
from ._base import Optimizer, Test, create, register
from ._descent import DCASGD, LARS, LBSGD, NAG, SGD, SGLD, Signum, ccSGD
from ._updater import Updater, get_updater

_classes = [value for value in globals().values() if isinstance(value, type)]
__all__ = ["NDabs", "contrib", "create", "get_updater", "register", *(value.__name__ for value in _classes)]

for _class in (*_classes, contrib.GroupAdaGrad):
    _defaults.adapt(_class)

# A saved state names the module of each class. MXNet 1.9 had one for them all, and 2.0 had one for each.
for _class in _classes:
    _class.__module__ = f"{__name__}.optimizer"
for _name in {"optimizer", "adamW", *(value.__name__.lower() for value in _classes)} - {"test", "ccsgd", "adamw"}:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
