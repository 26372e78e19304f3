"""Functions on one picture. A size is a width and then a height. Random choices come from Python's generator."""

import math
import os
import random
from numbers import Number
from operator import isub, itruediv
from typing import Any

import numpy as np

from .. import _core
from .. import ndarray as nd
from .._internal.registry import operator
from ..base import numeric_types
from ..util import is_np_array

__all__ = [
    "center_crop",
    "color_normalize",
    "copyMakeBorder",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]

#: OpenCV's flag for that.

Size = tuple[int, int]
#: A crop, and its left, top, width and height in the source.
Crop = tuple[Any, tuple[int, int, int, int]]


def in_mode(array: Any) -> Any:
    """The array, as the class that `npx.set_np` asks for."""
    return array.as_np_ndarray() if is_np_array() else array


def like(source: Any, array: Any) -> Any:
    """The array, as the class of `source`."""
    return array if type(source) is nd.NDArray else array.as_np_ndarray()


def imread(filename: str | os.PathLike, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """Reads a picture file as uint8: grey if `flag` is 0, and otherwise in colour, with red first if `to_rgb`."""
    if _core.is_stream(filename):
        return imdecode(_core.read_bytes(filename), flag, to_rgb, out)
    return operator("_cvimread", False, is_np_array())(os.fspath(filename), flag, to_rgb, out=out)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """`imread`, from the bytes of a file.

    As in MXNet, a JPEG is turned by its EXIF orientation unless it starts with a JFIF header, or `flag` is 129.
    """
    if not isinstance(buf, nd.NDArray | bytes | bytearray | memoryview | np.ndarray):
        raise ValueError(f"imdecode needs bytes, or an array of them, not {type(buf).__name__}")
    file = buf.asnumpy() if isinstance(buf, nd.NDArray) else buf
    picture = in_mode(_core.imdecode(bytes(file), int(flag), bool(to_rgb)))
    return picture if out is None else picture.copyto(out)


def imresize(src: Any, w: int, h: int, interp: int = 1, out: Any = None) -> Any:
    """Resizes a picture. `interp` is 0 for nearest, 1 for linear, 2 for cubic, 3 for area and 4 for Lanczos."""
    return operator("_cvimresize", False, type(src) is not nd.NDArray)(src, w, h, interp, out=out)


def copyMakeBorder(src: Any, top: int, bot: int, left: int, right: int, *args: Any, **kwargs: Any) -> Any:
    """Puts a border around a picture. `type` and `values` say what it holds, as in OpenCV."""
    return operator("_cvcopyMakeBorder", False, type(src) is not nd.NDArray)(
        src, top, bot, left, right, *args, **kwargs
    )


def _get_interp_method(interp: int, sizes: tuple = ()) -> int:
    """Settles `interp` 10, which is random, and 9, which goes by the old height and width and the new ones."""
    if interp == 9:
        changes = {np.sign(new - old) for old, new in zip(sizes[:2], sizes[2:], strict=True)}
        return 3 if changes == {-1} else 2 if changes <= {1} else 1
    if interp not in (0, 1, 2, 3, 4, 10):
        raise ValueError(f"interp is {interp}, but needs to be from 0 to 4, 9 or 10")
    return random.randint(0, 4) if interp == 10 else interp


def resized(src: Any, size: Size, interp: int) -> Any:
    """`imresize`, which also takes 9 and 10 for `interp`."""
    return imresize(src, size[0], size[1], _get_interp_method(interp, (*src.shape[:2], size[1], size[0])))


def scale_down(src_size: Size, size: Size) -> Size:
    """Shrinks `size`, in proportion, until it fits in `src_size`."""
    sides: list[float] = list(size)
    for axis in 1, 0:
        if sides[axis] > src_size[axis]:
            sides[1 - axis] = sides[1 - axis] * src_size[axis] / sides[axis]
            sides[axis] = src_size[axis]
    return int(sides[0]), int(sides[1])


def resize_short(src: Any, size: int, interp: int = 2) -> Any:
    """Resizes a picture, in proportion, so that its shorter side is `size`."""
    height, width = src.shape[:2]
    return resized(src, (size * width // min(height, width), size * height // min(height, width)), interp)


def fixed_crop(src: Any, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> Any:
    """Cuts out a rectangle, and resizes it if there is a `size`."""
    crop = src[y0 : y0 + h, x0 : x0 + w]
    return crop if size is None or tuple(size) == (w, h) else resized(crop, size, interp)


def _crop(src: Any, kept: Size, size: Size, interp: int, anywhere: bool) -> Crop:
    rooms = src.shape[1] - kept[0], src.shape[0] - kept[1]
    left, top = (random.randint(0, room) if anywhere else room // 2 for room in rooms)
    return fixed_crop(src, left, top, *kept, size, interp), (left, top, *kept)


def random_crop(src: Any, size: Size, interp: int = 2) -> Crop:
    """A crop of `size` at a random place, and where it was. From a smaller picture, a smaller crop is enlarged."""
    return _crop(src, scale_down(src.shape[1::-1], size), size, interp, anywhere=True)


def center_crop(src: Any, size: Size, interp: int = 2) -> Crop:
    """`random_crop`, but at the centre."""
    return _crop(src, scale_down(src.shape[1::-1], size), size, interp, anywhere=False)


def random_size_crop(src: Any, size: Size, area: Any, ratio: Any, interp: int = 2, min_area: Any = None) -> Crop:
    """A crop with a random share of the area and aspect ratio, resized to `size`, and where it was.

    `area` and `ratio` are ranges, and one number for `area` is its least. If ten tries do not fit, the centre is taken.
    """
    height, width = src.shape[:2]
    area = area if min_area is None else min_area
    for _ in range(10):
        pixels = random.uniform(*((area, 1.0) if isinstance(area, numeric_types) else area)) * (height * width)
        aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        kept = max(round(math.sqrt(pixels * aspect)), 1), max(round(math.sqrt(pixels / aspect)), 1)
        if kept[0] <= width and kept[1] <= height:
            return _crop(src, kept, size, interp, anywhere=True)
    return center_crop(src, size, interp)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Subtracts `mean` from a picture and divides it by `std`, in place. Either may be `None`."""
    for change, amount in (isub, mean), (itruediv, std):
        src = src if amount is None else change(src, amount)
    return src


def imrotate(src: Any, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> Any:
    """Rotates a float32 picture whose channels come first, or a batch of them by an angle each, anticlockwise.

    `zoom_in` leaves no empty corners, and `zoom_out` cuts no corners off.
    """
    if zoom_in and zoom_out:
        raise ValueError("a rotation cannot both zoom in and zoom out")
    if src.dtype != np.float32:
        raise TypeError(f"only float32 can be rotated, not {np.dtype(src.dtype)}. Rotate after ToTensor")
    if src.ndim not in (3, 4):
        raise ValueError(f"shape {src.shape} is neither a picture nor a batch of them")
    if src.ndim == 3 and not isinstance(rotation_degrees, Number):
        raise TypeError("one picture needs one number as its angle")
    batch = src.as_nd_ndarray().reshape((-1, *src.shape[-3:]))
    count, _, height, width = batch.shape
    degrees = rotation_degrees.asnumpy() if isinstance(rotation_degrees, nd.NDArray) else rotation_degrees
    if np.ndim(degrees) and len(degrees) != count:
        raise ValueError(f"there are {len(degrees)} angles for {count} pictures")
    angles = np.radians(np.broadcast_to(degrees, count).astype(np.float64))
    cos = np.cos(angles)
    sin = np.sin(angles)
    # How many times larger the box around the rotated picture is.
    growth = abs(cos) + abs(sin) * max(height / width, width / height)
    zoom = growth if zoom_out else 1 / growth if zoom_in else np.ones(count)
    # The sampler's coordinates run from -1 to 1 along both sides, however long those are.
    stretch = max(height - 1, 1) / max(width - 1, 1)
    matrices = np.stack([cos, -sin * stretch, 0 * cos, sin / stretch, cos, 0 * cos], axis=1) * zoom[:, None]
    grid = nd.GridGenerator(nd.array(matrices, src.context), "affine", (height, width))
    return like(src, nd.BilinearSampler(batch, grid).reshape(src.shape))


def random_rotate(src: Any, angle_limits: Any, zoom_in: bool = False, zoom_out: bool = False) -> Any:
    """`imrotate` by angles between two limits, drawn from NumPy's generator."""
    angles = np.random.uniform(angle_limits[0], angle_limits[1], None if src.ndim == 3 else len(src))
    return imrotate(src, angles, zoom_in, zoom_out)
