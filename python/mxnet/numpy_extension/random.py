"""Samplers that NumPy lacks."""

from typing import Any

from ..numpy._dispatch import flexible, takes_device
from ..numpy.creation import Place
from ..numpy.random import _draw
from ..random import seed as _seed

categorical = flexible("_sample_categorical", "categorical")
multinomial = flexible("_npx__random_multinomial", "multinomial")


@takes_device
def seed(seed: int, ctx: Any = "all") -> None:
    """Makes the draws that follow repeatable."""
    _seed(seed, ctx)


@takes_device
def bernoulli(
    prob: Any = None, logit: Any = None, size: Any = None, dtype: Any = None, ctx: Place = None, out: Any = None
) -> Any:
    """Ones with a probability, which is given as it is or as its logit, and otherwise zeros."""
    if (prob is None) == (logit is None):
        raise ValueError("bernoulli needs either prob or logit")
    given, absent = ({"prob": prob}, {"logit": None}) if logit is None else ({"logit": logit}, {"prob": None})
    return _draw("bernoulli", given, size, ctx, out, dtype=dtype, is_logit=prob is None, **absent)


@takes_device
def uniform_n(low: Any = 0.0, high: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Place = None) -> Any:
    """`np.random.uniform`, with the axes of `batch_shape` before those of the parameters."""
    return _draw("uniform_n", {"low": low, "high": high}, batch_shape, ctx, None, dtype=dtype)


@takes_device
def normal_n(loc: Any = 0.0, scale: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Place = None) -> Any:
    """`np.random.normal`, with the axes of `batch_shape` before those of the parameters."""
    return _draw("normal_n", {"loc": loc, "scale": scale}, batch_shape, ctx, None, dtype=dtype)
