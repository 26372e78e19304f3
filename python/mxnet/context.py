"""Where arrays live.

Examples
--------
>>> with mx.cpu(1):
...     nd.ones(3).context
cpu(1)
"""

from typing import ClassVar

from . import _core
from ._internal.scope import Current, Scoped
from .base import MXNetError


class Context(Scoped):
    """A device and its number. Inside `with context:`, new arrays are made there.

    All CPU contexts are the same memory under different labels.
    """

    devtype2str: ClassVar = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar = {name: code for code, name in devtype2str.items()}
    default_ctx = Current()

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        if device_type not in self.devstr2type:
            raise MXNetError(f"the device is {device_type!r}, but needs to be one of {', '.join(self.devstr2type)}")
        self.device_typeid: int = self.devstr2type[device_type]
        self.device_id: int = device_id
        # MXNet expects this attribute in a context that it unpickles.
        self._old_ctx = None

    @classmethod
    def _default(cls) -> "Context":
        return cpu()

    @property
    def device_type(self) -> str:
        """The name of the kind of device."""
        return self.devtype2str[self.device_typeid]

    def empty_cache(self) -> None:
        """Gives a GPU's idle memory back to its driver. The CPU's allocator does that by itself."""
        if self.device_type == "gpu":
            _core.gpu_empty_cache(self.device_id)

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Context)
            and self.device_typeid == other.device_typeid
            and self.device_id == other.device_id
        )

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"


_contexts = Context._default_ctx = Context._current


def cpu(device_id: int = 0) -> Context:
    """A context in the host's memory.

    Examples
    --------
    >>> nd.ones(3, ctx=mx.cpu()).context
    cpu(0)
    """
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """A context in the host's memory, for data on its way to a GPU."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """A GPU's context. If there is no such GPU, making an array there is an error that says how to get one.

    Examples
    --------
    >>> contexts = [mx.gpu(number) for number in range(mx.num_gpus())] or [mx.cpu()]
    >>> mx.gpu(1)
    gpu(1)
    """
    return Context("gpu", device_id)


def num_gpus() -> int:
    """The number of GPUs that can be used."""
    return _core.gpu_count()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """The free and the total bytes of a GPU, as its driver reports them. Only CUDA counts other processes."""
    report = _core.gpu_report(device_id)
    return report["free"], report["total"]


def current_context() -> Context:
    """The context of the innermost `with` block on this thread, or else `cpu(0)`."""
    return getattr(_contexts, "value", None) or Context._active()


#: The names that MXNet 2.0 gives them.
Device, current_device = Context, current_context
