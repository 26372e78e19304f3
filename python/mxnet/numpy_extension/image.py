"""The image operators for `mx.np`, and all of `mx.image`."""

from typing import Any

from .. import image
from .._internal.registry import NAMES
from ..numpy._dispatch import flexible


def __dir__() -> list[str]:
    return sorted(name.removeprefix("_npx__image_") for name in NAMES if name.startswith("_npx__image_"))


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return flexible(f"_npx__image_{name}", name) if f"_npx__image_{name}" in NAMES else getattr(image, name)
