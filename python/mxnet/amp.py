"""MXNet 2.0's name for `contrib.amp`."""

import sys

from .contrib import amp

sys.modules[__name__] = amp
