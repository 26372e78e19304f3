"""MXNet 2.0's transforms of a picture together with its boxes: `img, bbox = transform(img, bbox)`.

A picture has rows, columns and channels. Each row of `bbox` begins with the left, top, right and bottom of a box, in
pixels, and its other columns are kept as they are.
"""

import random
from typing import Any

import numpy as np

from ..... import ndarray as nd
from ...._kinds import classic
from ....block import Block
from .boxes import bbox_crop, bbox_flip, bbox_random_crop_with_constraints, bbox_resize, bbox_translate

__all__ = [
    "ImageBboxCrop",
    "ImageBboxRandomCropWithConstraints",
    "ImageBboxRandomExpand",
    "ImageBboxRandomFlipLeftRight",
    "ImageBboxResize",
]


def _size(picture: Any) -> tuple[int, int]:
    return picture.shape[1], picture.shape[0]


class _WithBoxes(Block):
    @classic
    def forward(self, img: Any, bbox: Any) -> tuple:
        if img.ndim != 3 or bbox.ndim != 2 or bbox.shape[1] < 4:
            raise ValueError(f"shapes {img.shape} and {bbox.shape} are not those of a picture and its boxes")
        picture, boxes = self._transform(img, bbox.asnumpy().astype(np.float32))
        return picture, nd.array(boxes, bbox.context)

    def _transform(self, picture: Any, boxes: np.ndarray) -> tuple[Any, np.ndarray]:
        raise NotImplementedError


class ImageBboxRandomFlipLeftRight(_WithBoxes):
    """Exchanges left and right.

    Parameters
    ----------
    p
        The chance that it does.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = p

    def _transform(self, picture: Any, boxes: np.ndarray) -> tuple[Any, np.ndarray]:
        if random.random() >= self.p:
            return picture, boxes
        return nd.image.flip_left_right(picture), bbox_flip(boxes, _size(picture), flip_x=True)


class ImageBboxCrop(_WithBoxes):
    """Cuts out a rectangle, and cuts the boxes to it. A picture that ends at its far edges, or before, is left whole.

    Parameters
    ----------
    crop
        Its left, top, width and height.
    allow_outside_center
        Whether a box that reaches into it is kept, although its centre lies outside.
    """

    def __init__(self, crop: Any, allow_outside_center: bool = False) -> None:
        if len(crop) != 4 or min(crop[:2]) < 0 or min(crop[2:]) <= 0:
            raise ValueError(f"crop is {crop}, but needs a left and a top from 0, and a positive width and height")
        super().__init__()
        self._crop = tuple(crop)
        self._allow_outside_center = allow_outside_center

    def _transform(self, picture: Any, boxes: np.ndarray) -> tuple[Any, np.ndarray]:
        left, top, width, height = self._crop
        if left + width >= picture.shape[1] or top + height >= picture.shape[0]:
            return picture, boxes
        return nd.image.crop(picture, *self._crop), bbox_crop(boxes, self._crop, self._allow_outside_center)


class ImageBboxRandomCropWithConstraints(_WithBoxes):
    """Cuts out a random rectangle, as SSD's training does.

    Parameters
    ----------
    p
        The chance that it does.
    min_scale, max_scale, max_aspect_ratio, constraints, max_trial
        As for `bbox_random_crop_with_constraints`.
    """

    def __init__(
        self,
        p: float = 0.5,
        min_scale: float = 0.3,
        max_scale: float = 1,
        max_aspect_ratio: float = 2,
        constraints: Any = None,
        max_trial: int = 50,
    ) -> None:
        super().__init__()
        self.p = p
        self._options = (min_scale, max_scale, max_aspect_ratio, constraints, max_trial)

    def _transform(self, picture: Any, boxes: np.ndarray) -> tuple[Any, np.ndarray]:
        if random.random() >= self.p:
            return picture, boxes
        boxes, crop = bbox_random_crop_with_constraints(boxes, _size(picture), *self._options)
        return nd.image.crop(picture, *crop), boxes


class ImageBboxRandomExpand(_WithBoxes):
    """Puts the picture at a random place on a larger canvas.

    Parameters
    ----------
    p
        The chance that it does.
    max_ratio
        The most that a side grows by.
    fill
        The canvas's value, or one for each channel.
    keep_ratio
        Whether both sides grow alike.
    """

    def __init__(self, p: float = 0.5, max_ratio: float = 4, fill: Any = 0, keep_ratio: bool = True) -> None:
        super().__init__()
        self.p = p
        self._max_ratio = max_ratio
        self._fill = fill
        self._keep_ratio = keep_ratio

    def _transform(self, picture: Any, boxes: np.ndarray) -> tuple[Any, np.ndarray]:
        if self._max_ratio <= 1 or random.random() >= self.p:
            return picture, boxes
        rows, columns, channels = picture.shape
        across = random.uniform(1, self._max_ratio)
        down = across if self._keep_ratio else random.uniform(1, self._max_ratio)
        canvas = nd.zeros((int(rows * down), int(columns * across), channels), picture.context, picture.dtype)
        canvas[:] = self._fill
        top = random.randint(0, canvas.shape[0] - rows)
        left = random.randint(0, canvas.shape[1] - columns)
        canvas[top : top + rows, left : left + columns] = picture
        return canvas, bbox_translate(boxes, left, top)


class ImageBboxResize(_WithBoxes):
    """Resizes.

    Parameters
    ----------
    width, height
        The new size.
    interp
        As for `image.imresize`. With -1 it is drawn for each picture.
    """

    def __init__(self, width: int, height: int, interp: int = 1) -> None:
        super().__init__()
        self._size = (width, height)
        self._interp = interp

    def _transform(self, picture: Any, boxes: np.ndarray) -> tuple[Any, np.ndarray]:
        boxes = bbox_resize(boxes, _size(picture), self._size)
        interp = random.randrange(5) if self._interp == -1 else self._interp
        return nd.image.resize(picture, self._size, False, interp), boxes
