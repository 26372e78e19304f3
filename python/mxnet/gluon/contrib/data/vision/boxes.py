"""Geometry of boxes in NumPy's arrays. Nothing is changed in place.

Each row of `bbox` begins with the left, top, right and bottom of a box, and its other columns are kept as they are.
A size is a width and a height.
"""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

#: The left, top, width and height of a part of a picture.
Crop = tuple[int, int, int, int]

#: The bounds on the overlap of a crop with the boxes that SSD trains with (Liu et al., 2016).
_SSD_CONSTRAINTS = [*((least / 10, None) for least in range(1, 10, 2)), (None, 1)]


def _rows(bbox: Any) -> np.ndarray:
    if np.ndim(bbox) != 2 or np.shape(bbox)[1] < 4:
        raise ValueError(f"boxes need a row each, of at least 4 numbers, but have the shape {np.shape(bbox)}")
    return np.array(bbox)


def _corners(bbox: Any) -> np.ndarray:
    """For each box, the `(x, y)` of its first and of its last corner."""
    return _rows(bbox)[:, :4].reshape(-1, 2, 2)


def _with_corners(bbox: Any, corners: np.ndarray) -> np.ndarray:
    result = _rows(bbox)
    result[:, :4] = corners.reshape(-1, 4)
    return result


def bbox_crop(bbox: Any, crop_box: Any = None, allow_outside_center: bool = True) -> np.ndarray:
    """The boxes as they lie in a part of the picture, cut to it, and without those that it misses.

    `crop_box` is its left, top, width and height, where `None` sets no limit. Without `allow_outside_center`, a box
    whose centre lies outside is dropped too.
    """
    if crop_box is None or list(crop_box) == [None] * 4:
        return _rows(bbox)
    if len(crop_box) != 4:
        raise ValueError(f"crop_box is {crop_box}, but needs a left, a top, a width and a height")
    size = [side or np.inf for side in crop_box[2:]]
    corners = _corners(bbox) - [edge or 0 for edge in crop_box[:2]]
    centres = corners.mean(1)
    corners = corners.clip(0, size)
    kept = (corners[:, 0] < corners[:, 1]).all(1)
    if not allow_outside_center:
        kept &= ((centres >= 0) & (centres < size)).all(1)
    return _with_corners(bbox, corners)[kept]


def bbox_flip(bbox: Any, size: Sequence[int], flip_x: bool = False, flip_y: bool = False) -> np.ndarray:
    """The boxes of a picture of this size whose left and right, or top and bottom, are exchanged."""
    corners = _corners(bbox)
    width, height = size
    return _with_corners(bbox, np.where([flip_x, flip_y], [width, height] - corners[:, ::-1], corners))


def bbox_resize(bbox: Any, in_size: Sequence[int], out_size: Sequence[int]) -> np.ndarray:
    """The boxes of a picture that is resized, as floats."""
    if len(in_size) != 2 or len(out_size) != 2:
        raise ValueError(f"the sizes {in_size} and {out_size} each need a width and a height")
    return _with_corners(np.asarray(bbox, float), _corners(bbox) * np.divide(out_size, in_size))


def bbox_translate(bbox: Any, x_offset: float = 0, y_offset: float = 0) -> np.ndarray:
    """The boxes moved right and down."""
    corners = _corners(bbox)
    corners += [x_offset, y_offset]
    return _with_corners(bbox, corners)


def bbox_iou(bbox_a: Any, bbox_b: Any, offset: float = 0) -> np.ndarray:
    """The intersection over union of each box of the first with each of the second. `offset` lengthens every side."""
    a, b = _corners(bbox_a)[:, None], _corners(bbox_b)[None]
    sides = np.minimum(a[:, :, 1], b[:, :, 1]) - np.maximum(a[:, :, 0], b[:, :, 0])
    shared = np.where((sides > 0).all(-1), (sides + offset).prod(-1), 0)
    areas = sum((corners[:, :, 1] - corners[:, :, 0] + offset).prod(-1) for corners in (a, b))
    return shared / (areas - shared)


def _halves(boxes: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first two and the next two numbers of one box, or of each row."""
    values = np.asarray(boxes)
    if values.ndim not in (1, 2) or values.shape[-1] != 4:
        raise IndexError(f"a box needs 4 numbers, but these have the shape {values.shape}")
    return values[..., :2], values[..., 2:]


def _joined(first: np.ndarray, second: np.ndarray) -> Any:
    joined = np.concatenate([first, second], -1)
    return tuple(joined.tolist()) if joined.ndim == 1 else joined


def bbox_xywh_to_xyxy(xywh: Any) -> Any:
    """From a corner and a size to the first and the last pixel. One box gives a tuple, and rows give rows."""
    corner, size = _halves(xywh)
    return _joined(corner, corner + np.maximum(size, 1) - 1)


def bbox_xyxy_to_xywh(xyxy: Any) -> Any:
    """The reverse of `bbox_xywh_to_xyxy`."""
    first, last = _halves(xyxy)
    return _joined(first, last - first + 1)


def bbox_clip_xyxy(xyxy: Any, width: float, height: float) -> Any:
    """One box, or rows of them, with each corner moved to the nearest pixel of a picture."""
    first, last = (corner.clip(0, [width - 1, height - 1]) for corner in _halves(xyxy))
    return _joined(first, last)


def _random_crop(size: Sequence[int], min_scale: float, max_scale: float, max_aspect_ratio: float) -> Crop:
    scale = random.uniform(min_scale, max_scale)
    # Beyond this ratio, one side would be longer than the picture's.
    widest = min(max_aspect_ratio, scale**-2)
    stretch = math.sqrt(random.uniform(1 / widest, widest))
    width = min(max(int(size[0] * scale * stretch), 1), size[0])
    height = min(max(int(size[1] * scale / stretch), 1), size[1])
    return random.randint(0, size[0] - width), random.randint(0, size[1] - height), width, height


def bbox_random_crop_with_constraints(
    bbox: Any,
    size: Sequence[int],
    min_scale: float = 0.3,
    max_scale: float = 1,
    max_aspect_ratio: float = 2,
    constraints: Any = None,
    max_trial: int = 50,
) -> tuple[np.ndarray, Crop]:
    """Chooses a crop as SSD's training does. Gives the boxes whose centres are in it, and the crop.

    Each constraint is a least and a greatest intersection over union with every box, where `None` sets no limit. Up to
    `max_trial` crops are drawn for each, and the choice is among those that met theirs and the whole picture.
    A crop's sides are from `min_scale` to `max_scale` of the picture's, before they are stretched.
    """
    if not (0 < min_scale <= max_scale <= 1 <= max_aspect_ratio):
        raise ValueError(
            f"the scales {min_scale} and {max_scale} need to rise from above 0 to at most 1, "
            f"and max_aspect_ratio={max_aspect_ratio} to be at least 1"
        )
    boxes = _rows(bbox)
    if len(boxes) == 0:
        return boxes, _random_crop(size, min_scale, max_scale, max_aspect_ratio)
    whole = (0, 0, size[0], size[1])
    crops = [whole]
    for least, most in _SSD_CONSTRAINTS if constraints is None else constraints:
        for _ in range(max_trial):
            left, top, width, height = crop = _random_crop(size, min_scale, max_scale, max_aspect_ratio)
            overlaps = bbox_iou(boxes, [[left, top, left + width, top + height]])
            if (least is None or least <= overlaps.min()) and (most is None or overlaps.max() <= most):
                crops.append(crop)
                break
    outcomes = [(bbox_crop(boxes, crop, allow_outside_center=False), crop) for crop in crops]
    return random.choice([outcome for outcome in outcomes if len(outcome[0])] or [(boxes, whole)])
