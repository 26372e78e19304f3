"""`F.np` where `F` is `mx.nd`, which is `mx.np` itself."""

from .. import numpy
from .._internal import lazy

__getattr__ = lazy.forwarded(__name__, numpy)
lazy.aliases(__name__, "_op", _internal=numpy._internal, linalg=numpy.linalg, random=numpy.random)
