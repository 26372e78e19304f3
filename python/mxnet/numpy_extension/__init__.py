"""What deep learning needs beyond NumPy's interface: layers as functions, devices, files and the switches."""

from typing import Any

from .._internal import lazy as _lazy
from .._internal.registry import NAMES
from ..context import Context, cpu, cpu_pinned, current_context, gpu, gpu_memory_info, num_gpus
from ..context import Context as Device
from ..context import current_context as current_device
from ..ndarray import to_dlpack_for_read, to_dlpack_for_write, waitall
from ..numpy._dispatch import flexible
from ..numpy.creation import from_dlpack
from ..util import (
    get_cuda_compute_capability,
    is_np_array,
    is_np_default_dtype,
    is_np_shape,
    reset_np,
    set_np,
    set_np_default_dtype,
)
from . import random
from .control_flow import cond, foreach, while_loop
from .files import from_numpy, load, save, savez
from .layers import (
    activation,
    batch_dot,
    batch_norm,
    batch_norm_with_relu,
    constraint_check,
    deconvolution,
    fully_connected,
    group_norm,
    log_softmax,
    one_hot,
    pick,
    pooling,
    rnn,
)
from .random import seed

_OPERATORS = {op.removeprefix("_npx_"): op for op in NAMES if op.startswith("_npx_") and "__" not in op}

_submodule = _lazy.submodules(__name__)
_lazy.aliases(__name__, "_op", "utils")


def __getattr__(name: str) -> Any:
    return globals().setdefault(name, flexible(_OPERATORS[name], name)) if name in _OPERATORS else _submodule(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_OPERATORS})
