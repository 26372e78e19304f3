"""remx, the successor to Apache MXNet. It keeps MXNet's interface, and so its name for imports.

The examples in its docstrings assume `import mxnet as mx`, `import numpy as np`, `from mxnet import autograd, gluon,
nd, sym` and `from mxnet.gluon import nn`.

Examples
--------
>>> mx.__version__
'1.9.1'
>>> (mx.nd.arange(3) * 2).tolist()
[0.0, 2.0, 4.0]
"""

from . import _core
from ._internal import hooks as _hooks
from ._internal import lazy as _lazy
from ._internal import threads as _threads
from ._internal import worker as _worker

_hooks.register()
_worker.configure()
_threads.configure()

from . import autograd, base, context, ndarray, random, symbol
from . import ndarray as nd
from . import symbol as sym
from ._internal import defaults as _defaults
from ._internal import pickle_paths as _pickle_paths
from ._internal.defaults import DefaultsWarning, set_defaults
from .attribute import AttrScope
from .base import MXNetError
from .context import Context, cpu, cpu_pinned, current_context, gpu, num_gpus
from .util import (
    is_np_array,
    is_np_default_dtype,
    is_np_shape,
    np_array,
    np_default_dtype,
    np_shape,
    set_np_shape,
    use_np,
    use_np_array,
    use_np_default_dtype,
    use_np_shape,
)

_pickle_paths.register()
_lazy.standard_submodules("multiprocessing", "connection", "pool", "queues", "util")
_lazy.standard_submodules("urllib", "error", "parse", "request")

# MXNet 2.0's names.
Device, current_device = Context, current_context
_lazy.aliases(__name__, device=context)

#: The release of MXNet that programs can expect. Libraries check it.
__version__ = "1.9.1"
#: The release of remx itself.
__remx_version__: str = _core.__version__

_defaults.configure()

__getattr__ = _lazy.submodules(
    __name__,
    img="image",
    init="initializer",
    kv="kvstore",
    mod="module",
    mon="monitor",
    np="numpy",
    npx="numpy_extension",
    rnd="random",
    viz="visualization",
)
