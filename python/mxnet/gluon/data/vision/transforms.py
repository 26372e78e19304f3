"""Blocks that prepare and augment pictures.

Pictures have rows, columns and then channels until `ToTensor`, which puts the channels first. As in MXNet 2.0, any
further arguments of a call, such as labels, come back as they are after the result.
"""

import random
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from .... import image
from ...._internal.registry import operator
from ....base import numeric_types
from ....image.augmenters import mixed
from ....ndarray import NDArray
from ....symbol import Symbol
from ...block import Block, HybridBlock
from ...nn import Sequential


def _followed_by(result: Any, others: tuple) -> Any:
    return (result, *others) if others else result


class Compose(Sequential):
    """Applies transforms in order. They are not compiled, since each picture may have a shape of its own.

    Parameters
    ----------
    transforms
        The blocks. Any that is `None` is left out.

    Examples
    --------
    >>> transforms = gluon.data.vision.transforms
    >>> prepare = transforms.Compose([transforms.Resize(8), transforms.CenterCrop((6, 4)), transforms.ToTensor()])
    >>> prepare(nd.zeros((20, 30, 3), dtype="uint8")).shape
    (3, 4, 6)
    """

    def __init__(self, transforms: Iterable[Block | None]) -> None:
        super().__init__()
        self.add(*[transform for transform in transforms if transform is not None])


class RandomApply(Sequential):
    """Applies the block `transforms` with chance `p`.

    Parameters
    ----------
    transforms
        One block, which may be a `Compose`.
    p
        The chance, from 0 to 1.
    """

    def __init__(self, transforms: Block, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = transforms
        self.p = p

    def forward(self, x: Any, *args: Any) -> Any:
        return self.transforms(x, *args) if random.random() <= self.p else _followed_by(x, args)


#: MXNet 2.0's names. These are no more compiled than the others.
HybridCompose, HybridRandomApply = Compose, RandomApply


def _apply(name: str, x: Any, *args: Any) -> Any:
    """Calls an operator on an array or a symbol of either class."""
    return operator(name, isinstance(x, Symbol), type(x) not in (NDArray, Symbol))(x, *args)


class _Operator(HybridBlock):
    """One operator, with `_args` as its attributes."""

    _operator: ClassVar[str]

    def __init__(self, *args: Any) -> None:
        super().__init__()
        self._args = args

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return _followed_by(_apply(self._operator, x, *self._args), args)


class Cast(_Operator):
    """Converts to a dtype.

    Parameters
    ----------
    dtype
        The type of the result.
    """

    _operator = "Cast"

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__(dtype)


class ToTensor(_Operator):
    """Puts the channels first, and turns values up to 255 into float32 up to 1.

    Shapes
    ------
    input
        (height, width, channels), or a batch of those
    output
        (channels, height, width), or a batch of those

    Examples
    --------
    >>> gluon.data.vision.transforms.ToTensor()(nd.array([[[0, 255]]], dtype="uint8")).asnumpy().tolist()
    [[[0.0]], [[1.0]]]
    """

    _operator = "_image_to_tensor"


class Normalize(_Operator):
    """Computes `(x - mean) / std` after `ToTensor`. Each is one number, or one for each channel.

    Parameters
    ----------
    mean
        What is subtracted.
    std
        What the difference is divided by.

    Shapes
    ------
    input
        (channels, height, width), or a batch of those
    output
        that of the input

    Examples
    --------
    >>> normalize = gluon.data.vision.transforms.Normalize(mean=(0, 1, 2), std=0.5)
    >>> normalize(nd.ones((3, 1, 1))).asnumpy().ravel().tolist()
    [2.0, 0.0, -2.0]
    """

    _operator = "_image_normalize"

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__(mean, std)


class Resize(_Operator):
    """Resizes a picture.

    Parameters
    ----------
    size
        The width and height of the result, or one length for both.
    keep_ratio
        Whether one length is that of the shorter side only, and the other side keeps its proportion.
    interpolation
        The method of `image.imresize`: 0 for nearest, 1 for linear, 2 for cubic, 3 for area and 4 for Lanczos.

    Shapes
    ------
    input
        (height, width, channels), or a batch of those
    output
        the same, with the new height and width
    """

    _operator = "_image_resize"

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__(size, keep_ratio, interpolation)


class CropResize(_Operator):
    """Cuts out a rectangle, and resizes it if there is a `size`.

    Parameters
    ----------
    x, y
        The left column and the top row of the rectangle.
    width, height
        Its lengths.
    size
        The width and height to resize it to, or one length for both.
    interpolation
        The method of `image.imresize`: 0 for nearest, 1 for linear, 2 for cubic, 3 for area and 4 for Lanczos.

    Shapes
    ------
    input
        (height, width, channels), or a batch of those
    output
        the same, with the new height and width
    """

    _operator = "_image_crop"

    def __init__(self, x: int, y: int, width: int, height: int, size: Any = None, interpolation: Any = None) -> None:
        super().__init__(x, y, width, height)
        self._size = size
        self._interpolation = interpolation

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        crop = super().hybrid_forward(F, x)
        resized = _apply("_image_resize", crop, self._size, False, self._interpolation) if self._size else crop
        return _followed_by(resized, args)


class _Flip(_Operator):
    def __init__(self, p: float = 0.5) -> None:
        # MXNet 1.9 has no such attribute, and can open a graph that leaves it out.
        super().__init__(*([] if p == 0.5 else [p]))


class RandomFlipLeftRight(_Flip):
    """Exchanges left and right, with chance `p`.

    Parameters
    ----------
    p
        The chance, from 0 to 1.

    Shapes
    ------
    input
        (height, width, channels)
    output
        that of the input
    """

    _operator = "_image_random_flip_left_right"


class RandomFlipTopBottom(_Flip):
    """Exchanges top and bottom, with chance `p`.

    Parameters
    ----------
    p
        The chance, from 0 to 1.

    Shapes
    ------
    input
        (height, width, channels)
    output
        that of the input
    """

    _operator = "_image_random_flip_top_bottom"


def _around_one(most: float) -> tuple[float, float]:
    return max(1 - most, 0), 1 + most


class RandomBrightness(_Operator):
    """Scales by a factor within `brightness` of 1.

    Parameters
    ----------
    brightness
        The most that the factor differs from 1. It is never below 0.

    Shapes
    ------
    input
        (height, width, channels)
    output
        that of the input
    """

    _operator = "_image_random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__(*_around_one(brightness))


class RandomContrast(_Operator):
    """Scales the distance from the mean grey by a factor within `contrast` of 1.

    Parameters
    ----------
    contrast
        The most that the factor differs from 1. It is never below 0.

    Shapes
    ------
    input
        (height, width, 3)
    output
        that of the input
    """

    _operator = "_image_random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__(*_around_one(contrast))


class RandomSaturation(_Operator):
    """Scales each pixel's distance from its own grey by a factor within `saturation` of 1.

    Parameters
    ----------
    saturation
        The most that the factor differs from 1. It is never below 0.

    Shapes
    ------
    input
        (height, width, 3)
    output
        that of the input
    """

    _operator = "_image_random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__(*_around_one(saturation))


class RandomHue(_Operator):
    """Turns the hue by up to `hue` of the circle, either way.

    Parameters
    ----------
    hue
        The largest turn, as a share of the circle.

    Shapes
    ------
    input
        (height, width, 3)
    output
        that of the input
    """

    _operator = "_image_random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__(*_around_one(hue))


class RandomColorJitter(_Operator):
    """Changes brightness, contrast, saturation and hue by up to these amounts, in a random order.

    Parameters
    ----------
    brightness, contrast, saturation, hue
        As for `RandomBrightness` and its like. At 0, that change is left out.

    Shapes
    ------
    input
        (height, width, 3)
    output
        that of the input
    """

    _operator = "_image_random_color_jitter"

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__(brightness, contrast, saturation, hue)


class RandomLighting(_Operator):
    """Adds noise of deviation `alpha` along ImageNet's principal components of colour.

    Parameters
    ----------
    alpha
        The standard deviation of the weight of each component.

    Shapes
    ------
    input
        (height, width, 3)
    output
        that of the input
    """

    _operator = "_image_random_lighting"

    def __init__(self, alpha: float) -> None:
        super().__init__(alpha)


class _Function(Block):
    """A function of `mx.image`, with `_args` after the picture."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        self._args = args

    def forward(self, x: Any, *args: Any) -> Any:
        return _followed_by(self._transform(x), args)

    def _transform(self, x: Any) -> Any:
        raise NotImplementedError


def _pair(size: Any) -> Any:
    return (size, size) if isinstance(size, numeric_types) else size


class CenterCrop(_Function):
    """Crops at the centre. From a smaller picture, a smaller crop is enlarged.

    Parameters
    ----------
    size
        The width and height of the result, or one length for both.
    interpolation
        The method of `image.imresize`: 0 for nearest, 1 for linear, 2 for cubic, 3 for area and 4 for Lanczos.

    Shapes
    ------
    input
        (height, width, channels)
    output
        the same, with the new height and width
    """

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__(_pair(size), interpolation)

    def _transform(self, x: Any) -> Any:
        crop, _ = image.center_crop(x, *self._args)
        return crop


class RandomCrop(_Function):
    """Crops at a random place, after adding `pad` pixels on every side, or on the top, bottom, left and right.

    Parameters
    ----------
    size
        The width and height of the result, or one length for both.
    pad
        One width for the whole border, or four.
    pad_value
        What the border is filled with.
    interpolation
        The method of `image.imresize`: 0 for nearest, 1 for linear, 2 for cubic, 3 for area and 4 for Lanczos.

    Shapes
    ------
    input
        (height, width, channels)
    output
        the same, with the new height and width
    """

    def __init__(self, size: Any, pad: Any = None, pad_value: float = 0, interpolation: int = 1) -> None:
        super().__init__(_pair(size), interpolation)
        self._border = np.broadcast_to(pad or 0, 4).tolist()
        self._pad_value = pad_value

    def _transform(self, x: Any) -> Any:
        padded = image.copyMakeBorder(x, *self._border, value=self._pad_value) if any(self._border) else x
        crop, _ = image.random_crop(padded, *self._args)
        return crop


class RandomGray(_Function):
    """Converts to float32, and makes all three channels grey with chance `p`.

    Parameters
    ----------
    p
        The chance, from 0 to 1.

    Shapes
    ------
    input
        (height, width, 3)
    output
        that of the input
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def _transform(self, x: Any) -> Any:
        x = x.astype("float32")
        return mixed(x, [[0.2989, 0.587, 0.114]] * 3) if random.random() < self._args[0] else x


class RandomResizedCrop(_Function):
    """Crops a share of the area within `scale`, with an aspect ratio within `ratio`, and resizes that.

    Parameters
    ----------
    size
        The width and height of the result, or one length for both.
    scale
        The least and the most of the picture's area that the crop takes.
    ratio
        The least and the most that the crop's width is over its height.
    interpolation
        The method of `image.imresize`: 0 for nearest, 1 for linear, 2 for cubic, 3 for area and 4 for Lanczos.

    Shapes
    ------
    input
        (height, width, channels)
    output
        the same, with the new height and width
    """

    def __init__(
        self, size: Any, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        super().__init__(_pair(size), scale, ratio, interpolation)

    def _transform(self, x: Any) -> Any:
        crop, _ = image.random_size_crop(x, *self._args)
        return crop


class Rotate(_Function):
    """Applies `image.imrotate`, after `ToTensor`.

    Parameters
    ----------
    rotation_degrees
        The angle.
    zoom_in
        Whether the picture is enlarged, so that no corner of the result is empty.
    zoom_out
        Whether the picture is shrunk, so that all of it shows.

    Shapes
    ------
    input
        (channels, height, width), or a batch of those
    output
        that of the input
    """

    def __init__(self, rotation_degrees: float, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__(rotation_degrees, zoom_in, zoom_out)

    def _transform(self, x: Any) -> Any:
        return image.imrotate(x, *self._args)


class RandomRotation(_Function):
    """Applies `image.random_rotate` with chance `rotate_with_proba`, after `ToTensor`.

    Parameters
    ----------
    angle_limits
        The least and the greatest angle, in degrees.
    zoom_in
        Whether the picture is enlarged, so that no corner of the result is empty.
    zoom_out
        Whether the picture is shrunk, so that all of it shows.
    rotate_with_proba
        The chance, from 0 to 1.

    Shapes
    ------
    input
        (channels, height, width), or a batch of those
    output
        that of the input
    """

    def __init__(
        self, angle_limits: Any, zoom_in: bool = False, zoom_out: bool = False, rotate_with_proba: float = 1.0
    ) -> None:
        if not (angle_limits[0] < angle_limits[1] and 0 <= rotate_with_proba <= 1):
            raise ValueError(
                f"the limits {angle_limits} need to rise, and the chance {rotate_with_proba} be from 0 to 1"
            )
        super().__init__(angle_limits, zoom_in, zoom_out)
        self._chance = rotate_with_proba

    def _transform(self, x: Any) -> Any:
        return image.random_rotate(x, *self._args) if np.random.random() < self._chance else x
