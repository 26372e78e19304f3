"""What libraries for MXNet 2.0 ask of its tracer. remx traces a block on symbols, and defers no array."""

from contextlib import AbstractContextManager

from ._internal import tracing


def is_deferred_compute() -> bool:
    """Whether `hybridize` is tracing a `forward` method on this thread."""
    return tracing.state.tracer is not None


def context(state: bool = True) -> AbstractContextManager:
    """With `state=False`, a `with` block that computes at once, even inside a trace."""
    if state:
        raise NotImplementedError("only a HybridBlock can be traced. Call hybridize(), and export() for its graph")
    return tracing.untraced()
