"""The image operators for `mx.np`, and all of `mx.image`."""

from typing import Any

from .. import image
from .._internal.registry import NAMES
from ..numpy._dispatch import flexible

_random_crop = flexible("_npx__image_random_crop", "random_crop")


def random_crop(*args: Any, **kwargs: Any) -> Any:
    """MXNet 2.0's operator, with a `width` and a `height`; or with a `size`, `mx.image.random_crop` as in 1.9."""
    is_operator = len(args) > 3 or "width" in kwargs or "height" in kwargs
    return (_random_crop if is_operator else image.random_crop)(*args, **kwargs)


def __dir__() -> list[str]:
    return sorted(name.removeprefix("_npx__image_") for name in NAMES if name.startswith("_npx__image_"))


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return flexible(f"_npx__image_{name}", name) if f"_npx__image_{name}" in NAMES else getattr(image, name)
