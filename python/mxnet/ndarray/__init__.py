"""Arrays, and the operators that run on them at once.

Examples
--------
>>> nd.relu(nd.array([[1, -2], [-3, 4]])).sum(axis=0).tolist()
[1.0, 4.0]
"""

from .._internal import lazy as _lazy
from .._internal import registry as _registry
from . import _internal, contrib, image, linalg, ndarray, op, random, sparse, utils
from .exchange import *
from .ndarray import *
from .ndarray import NDArray
from .sparse import CSRNDArray, RowSparseNDArray
from .utils import array, empty, imdecode, load, load_frombuffer, save, zeros

globals().update({name: function for name, function in op._operators.items() if name not in globals()})

__getattr__ = _lazy.submodules(__name__, _registry.missing(__name__), np="numpy", npx="numpy_extension")
