"""Random arrays."""

from typing import Any

from .._internal.registry import operator
from .._internal.sampling import Sampler
from ..base import _Null

_sampler = Sampler(symbolic=False)
_functions = _sampler.functions()
globals().update(_functions)
__all__ = sorted([*_functions, "categorical", "multinomial"])


def categorical(
    data: Any, shape: Any = _Null, get_prob: bool = False, out: Any = None, dtype: Any = "int32", **kwargs: Any
) -> Any:
    """Draws classes with the probabilities along the last axis, and with `get_prob` gives their log-probabilities."""
    return operator("_sample_multinomial")(data, shape, get_prob, dtype, out=out, **kwargs)


multinomial = _sampler.multinomial(categorical)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
