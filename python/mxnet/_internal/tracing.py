"""What `mx.np` and Gluon share while `hybridize` traces a block that defines `forward`.

Such a block calls `mx.np` and `mx.npx` directly, so during a trace their functions make symbols. Those of `mx.nd` go
on computing, and the trace notes what they depend on.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from .. import _core


class Tracer(Protocol):
    """The trace in progress."""

    def lift(self, array: Any) -> Any:
        """The NumPy-style symbol that stands for an array, which the graph reads on every run."""

    def watch(self, array: Any) -> None:
        """Notes that the graph holds only while an array, of MXNet or of NumPy, keeps its present values."""

    def use(self, array: Any) -> None:
        """Notes that an eager call is about to read or write an array, which may be one that the trace has made."""

    def convert(self, array: Any) -> None:
        """Notes that an older `NDArray` is being given another name, as an `mx.np.ndarray`."""

    def variable(self, parameter: Any) -> Any:
        """The NumPy-style symbol that stands for a Gluon parameter."""

    def stand_in(self, variable: Any, source: Any, dropped: int) -> None:
        """Notes that a variable of a loop's body has the type of a symbol, and its shape less some first axes."""

    def shape(self, symbol: Any) -> tuple[int, ...]:
        """The shape of a symbol, for the inputs that are being traced."""

    def dtype(self, symbol: Any) -> Any:
        """The `numpy.dtype` of a symbol, for the inputs that are being traced."""


class _State(threading.local):
    tracer: Tracer | None = None


#: `state.tracer` is this thread's trace, or `None`.
state = _State()


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """A `with` block in which `mx.np` computes on arrays, even during a trace, and deferred compute is off."""
    tracer, state.tracer = state.tracer, None
    was_deferred = _core.set_deferred_compute(False)
    try:
        yield
    finally:
        state.tracer = tracer
        _core.set_deferred_compute(was_deferred)


def note_use(array: Any) -> None:
    """Is called by the extension for the operands of eager calls, while any thread traces."""
    if tracer := state.tracer:
        with untraced():
            tracer.use(array)


def watch(source: Any) -> None:
    """Tells the trace, if there is one, that a constant is being made from what may be one of NumPy's arrays."""
    if state.tracer and isinstance(source, np.ndarray):
        state.tracer.watch(source)
