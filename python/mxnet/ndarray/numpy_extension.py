"""`F.npx` where `F` is `mx.nd`, which is `mx.npx` itself."""

from .. import numpy_extension
from .._internal import lazy

__getattr__ = lazy.forwarded(__name__, numpy_extension)
lazy.aliases(__name__, "_op", image=numpy_extension.image, random=numpy_extension.random)
