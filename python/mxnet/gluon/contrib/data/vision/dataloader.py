"""Loaders that read pictures from records or from a list, and augment them, for classification and for detection."""

import functools
import inspect
import os
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from ..... import ndarray as nd
from .....image.image import in_mode
from ....block import Block
from ....data import DataLoader, batchify
from ....data.vision import ImageListDataset, ImageRecordDataset
from ....data.vision import transforms as pictures
from . import transforms as with_boxes

__all__ = ["ImageBboxDataLoader", "ImageDataLoader", "create_bbox_augment", "create_image_augment"]

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_RANDOM_INTERPOLATION = 10


def _interpolation(inter_method: int) -> int:
    return random.randrange(5) if inter_method == _RANDOM_INTERPOLATION else inter_method


def _colours(jitter: tuple, pca_noise: float, rand_gray: float, mean: Any, std: Any, dtype: Any) -> list:
    """The transforms that follow those of the geometry. One that is not wanted is `None`."""
    mean = _IMAGENET_MEAN if mean is True else mean
    std = _IMAGENET_STD if std is True else std
    normalize = pictures.Normalize(0.0 if mean is None else mean, 1.0 if std is None else std)
    return [
        pictures.RandomColorJitter(*jitter) if any(jitter) else None,
        pictures.RandomLighting(pca_noise) if pca_noise > 0 else None,
        pictures.RandomGray(rand_gray) if rand_gray > 0 else None,
        pictures.ToTensor(),
        None if mean is None and std is None else normalize,
        pictures.Cast(dtype),
    ]


def create_image_augment(
    data_shape: tuple[int, int, int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
    dtype: Any = "float32",
) -> Block:
    """A block that makes a picture into a tensor of `data_shape`, with the channels first.

    It is resized to a square of `resize`, and cropped: in the middle, with `rand_crop` anywhere, and with `rand_resize`
    to any size too. The options for colours are those of `gluon.data.vision.transforms`. `mean` and `std` are for
    values up to 1, and `True` stands for ImageNet's. An `inter_method` of 10 is one drawn at random.
    """
    interpolation = _interpolation(inter_method)
    crop = pictures.RandomResizedCrop if rand_resize else pictures.RandomCrop if rand_crop else pictures.CenterCrop
    geometry = [
        pictures.Resize(resize, interpolation=interpolation) if resize > 0 else None,
        crop((data_shape[2], data_shape[1]), interpolation=interpolation),
        pictures.RandomFlipLeftRight() if rand_mirror else None,
    ]
    colours = _colours((brightness, contrast, saturation, hue), pca_noise, rand_gray, mean, std, dtype)
    return pictures.Compose([*geometry, pictures.Cast(), *colours])


def create_bbox_augment(
    data_shape: tuple[int, int, int],
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    max_aspect_ratio: float = 2,
    area_range: tuple[float, float] = (0.3, 3.0),
    max_attempts: int = 50,
    pad_val: Any = (127, 127, 127),
    dtype: Any = "float32",
) -> Block:
    """`create_image_augment` for a picture and its boxes. The picture is resized whole.

    Before that, `rand_crop` is the chance of a crop, and `rand_pad` that of a larger canvas of `pad_val`.
    `area_range` holds the least scale of the crop and the greatest of the canvas.
    """
    crop = with_boxes.ImageBboxRandomCropWithConstraints
    geometry = [
        crop(rand_crop, area_range[0], 1, max_aspect_ratio, max_trial=max_attempts) if rand_crop > 0 else None,
        with_boxes.ImageBboxRandomFlipLeftRight() if rand_mirror else None,
        with_boxes.ImageBboxRandomExpand(rand_pad, area_range[1], pad_val) if rand_pad > 0 else None,
        with_boxes.ImageBboxResize(data_shape[2], data_shape[1], _interpolation(inter_method)),
    ]
    colours = _colours((brightness, contrast, saturation, hue), pca_noise, rand_gray, mean, std, dtype)
    return pictures.Compose([*geometry, *colours])


class BboxLabelTransform(Block):
    """Makes the flat label of a detection record into rows of left, top, right, bottom, class and anything further.

    Parameters
    ----------
    coord_normalized
        Whether the label has its edges as shares of the picture's sides. The rows have them in pixels.
    """

    def __init__(self, coord_normalized: bool = True) -> None:
        super().__init__()
        self._coord_normalized = coord_normalized

    def forward(self, img: Any, label: Any) -> tuple:
        numbers = np.array(label, np.float32).ravel()
        header, columns = map(int, numbers[:2]) if numbers.size >= 2 else (0, 0)
        if not 2 <= header < numbers.size or columns < 5 or (numbers.size - header) % columns:
            raise ValueError(
                f"a label of {numbers.size} numbers that begins {numbers[:2].tolist()} is not one for detection. It "
                "needs the length of its header, that of an object, which is at least 5, and then whole objects"
            )
        rows = numbers[header:].reshape(-1, columns)[:, [1, 2, 3, 4, 0, *range(5, columns)]]
        if self._coord_normalized:
            rows[:, :4] *= [img.shape[1], img.shape[0]] * 2
        return img, in_mode(nd.array(rows))


def _dataset(records: Any, list_file: Any, listed: Any, root: str | os.PathLike, part: int, parts: int) -> Any:
    given = sum(map(bool, (records, list_file, listed)))
    if given != 1:
        raise ValueError(f"a loader needs exactly one of path_imgrec, path_imglist and imglist, but got {given}")
    dataset = ImageRecordDataset(records) if records else ImageListDataset(root, list_file or listed)
    return dataset.shard(parts, part)


def _augmenter(aug_list: Any, create: Callable, data_shape: tuple, options: dict[str, Any]) -> Any:
    if aug_list is None:
        return create(data_shape, **options)
    if options:
        raise TypeError(f"aug_list takes the place of the usual transforms, and so of {', '.join(options)}")
    return aug_list if isinstance(aug_list, Block) else pictures.Compose(aug_list)


def _with_label_type(dtype: str, picture: Any, label: Any) -> tuple:
    return picture, np.array(label).astype(dtype)


class ImageDataLoader(DataLoader):
    """Batches of augmented pictures and their labels. The arguments from `shuffle` on are those of `DataLoader`.

    Parameters
    ----------
    data_shape
        The channels, rows and columns of a picture in a batch.
    path_imgrec, path_imglist, imglist
        A `.rec` file with an `.idx` beside it; or as for `ImageListDataset`, a `.lst` file or a list.
    path_root
        The folder that listed paths start from.
    part_index, num_parts
        Which of so many shards is read.
    aug_list
        A block, or a list of them, in place of those of `create_image_augment`, which gets any further keywords.
    dtype
        The type of the labels.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: tuple[int, int, int],
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: str | os.PathLike = ".",
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: list | None = None,
        dtype: str = "float32",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        options = _take_others(kwargs)
        dataset = _dataset(path_imgrec, path_imglist, imglist, path_root, part_index, num_parts)
        dataset = dataset.transform_first(_augmenter(aug_list, create_image_augment, data_shape, options))
        super().__init__(dataset.transform(functools.partial(_with_label_type, dtype)), batch_size, *args, **kwargs)


class ImageBboxDataLoader(DataLoader):
    """`ImageDataLoader` for detection, with `create_bbox_augment`.

    A label has the rows of `BboxLabelTransform`, which takes `coord_normalized`, and rows of -1 fill up a batch.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: tuple[int, int, int],
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: str | os.PathLike = ".",
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: list | None = None,
        coord_normalized: bool = True,
        dtype: str = "float32",
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        options = _take_others(kwargs)
        dataset = _dataset(path_imgrec, path_imglist, imglist, path_root, part_index, num_parts)
        dataset = dataset.transform(BboxLabelTransform(coord_normalized))
        dataset = dataset.transform(_augmenter(aug_list, create_bbox_augment, data_shape, options))
        dataset = dataset.transform(functools.partial(_with_label_type, dtype))
        batchify_fn = batchify_fn or batchify.Group(batchify.Stack(), batchify.Pad(-1))
        super().__init__(dataset, batch_size, shuffle, sampler, last_batch, batch_sampler, batchify_fn, *args, **kwargs)


def _take_others(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Removes the keywords that `DataLoader` does not have, and gives them."""
    own = inspect.signature(DataLoader).parameters
    return {name: kwargs.pop(name) for name in list(kwargs) if name not in own}
