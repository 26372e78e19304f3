"""The random generator, and the functions of `nd.random`."""

from typing import Any

from . import _core
from .base import integer_types
from .context import Context, cpu
from .ndarray.random import *  # noqa: F403


def seed(seed_state: int, ctx: Any = "all") -> None:
    """Makes the draws that follow repeatable, on every device or on one.

    As in MXNet, all CPU contexts are one device, and seeding a GPU also seeds the CPU, where initializers draw.

    Examples
    --------
    >>> mx.random.seed(7)
    >>> first = nd.random.uniform().item()
    >>> mx.random.seed(7)
    >>> nd.random.uniform().item() == first
    True
    """
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"the seed is {seed_state!r}, but needs to be an integer")
    state = int(seed_state) % 2**64
    if isinstance(ctx, str) and ctx == "all":
        _core.seed(state)
        return
    for device in (Context(ctx), cpu()):
        _core.seed_device(state, device.device_typeid, device.device_id)
