"""The types of operators' attributes in the generated stubs. They admit what programs pass: `no_bias=1`, `kernel=3`."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias, TypedDict

import numpy as np

Bool: TypeAlias = bool | int | np.bool_
Int: TypeAlias = SupportsIndex
Float: TypeAlias = float | np.floating | np.integer
Ints: TypeAlias = Int | Sequence[Int | None]
Floats: TypeAlias = Float | Sequence[Float]

class NodeOptions(TypedDict, total=False):
    """The keywords that every operator on symbols takes."""

    attr: dict[str, str] | None
    ctx_group: str
    force_mirroring: Any
    lr_mult: Float | str
    mirror_stage: Any
    out: Any
    wd_mult: Float | str
