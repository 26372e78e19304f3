"""Iterators over pictures that run in Python, so that a subclass or an augmenter can change any step."""

import logging
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import ndarray as nd
from .. import recordio
from .._internal.remote import read_bytes
from .._internal.text import file_name, read_table
from ..base import MXNetError
from ..io import DataBatch, DataIter
from ..io.arrays import check_last_batch_handle, part_of
from .augmenters import MEAN, STD, CreateAugmenter
from .detection import CreateDetAugmenter, areas
from .image import imdecode, in_mode

__all__ = ["ImageDetIter", "ImageIter"]


class ImageIter(DataIter):
    """Batches of augmented pictures, from a record file or from picture files.

    The data has the shape (batch_size, 3, height, width), and the labels (batch_size,) or (batch_size, label_width).

    Parameters
    ----------
    batch_size
        The number of pictures in a batch.
    data_shape
        (3, height, width), which the augmenters have to give.
    label_width
        The number of labels that a picture has.
    path_imgrec, path_imgidx
        A `.rec` file, and its `.idx`. Records need that to be shuffled, cut into parts or given a list's labels.
    path_imglist, imglist
        A `.lst` file, or a list whose items hold labels and then a path.
    path_root
        The folder that those paths start from.
    shuffle
        Whether each epoch has a new order.
    part_index, num_parts
        Cut the pictures into runs of equal length, and choose one.
    aug_list
        The augmenters. Without it, the other keywords go to `CreateAugmenter`.
    data_name, label_name
        The names of the two arrays.
    dtype
        The type that a list's labels are read as.
    last_batch_handle
        `'pad'`, `'discard'` or `'roll_over'`, as for `NDArrayIter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: tuple,
        label_width: int = 1,
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: Any = None,
        path_imgidx: Any = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: list | None = None,
        imglist: list | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        self.check_data_shape(data_shape)
        check_last_batch_handle(last_batch_handle)
        self.data_shape = tuple(data_shape)
        self.label_width = label_width
        self.path_root = path_root
        self.shuffle = shuffle
        self.last_batch_handle = last_batch_handle
        self.provide_data = [(data_name, (batch_size, *data_shape))]
        self.provide_label: list = [(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))]
        self.auglist: list = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.imglist = _listed(path_imglist, imglist, dtype)
        self.imgrec: Any = None
        self.seq: Any = None
        if path_imgrec and path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self.seq = self.imgidx = list(self.imgrec.keys)
        elif path_imgrec:
            if shuffle or num_parts > 1:
                raise ValueError("records need path_imgidx to be shuffled or cut into parts")
            self.imgrec = recordio.MXRecordIO(path_imgrec, "r")
        elif self.imglist is None:
            raise ValueError(f"{type(self).__name__} needs path_imgrec, path_imglist or imglist")
        else:
            self.seq = list(self.imglist)
        if (num_parts, part_index) != (1, 0):
            self.seq = part_of(self.seq or [], num_parts, part_index)
        self.num_image = None if self.seq is None else len(self.seq)
        self._source = "a picture"
        self.hard_reset()

    def hard_reset(self) -> None:
        """Starts a new epoch, and forgets the pictures that were to roll over."""
        self._left_over: list = []
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self._rewind()
        self._ended = False

    def _rewind(self) -> None:
        self.cur = 0
        if self.seq is None:
            self.imgrec.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """The label and the file of the next picture. Raises `StopIteration` after the last."""
        if self.seq is None:
            self._source, record = f"record {self.cur} of '{self.imgrec.uri}'", self.imgrec.read()
            if record is None:
                raise StopIteration
            self.cur += 1
            header, file = recordio.unpack(record)
            return header.label, file
        if self.cur >= len(self.seq):
            raise StopIteration
        key, self.cur = self.seq[self.cur], self.cur + 1
        if self.imgrec is None:
            label, name = self.imglist[key]
            self._source = f"'{name}'"
            return label, self.read_image(name)
        self._source = f"record {key} of '{self.imgrec.uri}'"
        header, file = recordio.unpack(self.imgrec.read_idx(key))
        return header.label if self.imglist is None else self.imglist[key][0], file

    def read_image(self, fname: str) -> bytes:
        """The bytes of a file under `path_root`."""
        return read_bytes(fname if "://" in os.fspath(fname) else os.path.join(self.path_root or "", fname))

    def imdecode(self, s: bytes) -> Any:
        """Decodes a file, and names it if it is damaged."""
        try:
            return imdecode(s)
        except MXNetError as error:
            raise MXNetError(f"{self._source}: {error}") from None

    def check_data_shape(self, data_shape: tuple) -> None:
        """Raises unless the shape is that of a picture in colour."""
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape is {data_shape}, but needs to be 3 channels, a height and a width")

    def check_valid_image(self, data: Any) -> None:
        """Passes every picture. In a subclass, a `RuntimeError` from here skips one."""

    def augmentation_transform(self, data: Any) -> Any:
        """Applies the augmenters."""
        for augment in self.auglist:
            data = augment(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        """Puts the channels first."""
        return datum.transpose((2, 0, 1))

    def _passes(self, picture: Any) -> bool:
        try:
            self.check_valid_image(picture)
        except RuntimeError as error:
            logging.getLogger("mxnet").debug("Skipping %s: %s", self._source, error)
            return False
        return True

    def _example(self) -> tuple[Any, Any] | None:
        """The next augmented picture and its label, or `None` for one that is skipped."""
        label, file = self.next_sample()
        picture = self.imdecode(file)
        label = _values(label)
        if label.size != self.label_width:
            raise MXNetError(f"{self._source} has {label.size} labels, but label_width is {self.label_width}")
        return (self.augmentation_transform(picture), label) if self._passes(picture) else None

    def _fill(self, examples: list) -> bool:
        """Adds examples until there is a batch or they end, and says whether there were any."""
        before = len(examples)
        try:
            while len(examples) < self.batch_size:
                examples += filter(None, [self._example()])
        except StopIteration:
            if self.last_batch_handle != "discard":
                self._rewind()
        return len(examples) > before

    def next(self) -> DataBatch:
        examples, self._left_over = self._left_over, []
        rolled_over = len(examples)
        if self._ended or not self._fill(examples):
            raise StopIteration
        pad = self.batch_size - (rolled_over or len(examples))
        if len(examples) < self.batch_size:
            if self.last_batch_handle != "pad":
                self._left_over = examples if self.last_batch_handle == "roll_over" else []
                raise StopIteration
            self._ended = True
            while len(examples) < self.batch_size and self._fill(examples):
                pass
        data = nd.zeros(self.provide_data[0][1])
        labels = np.full(self.provide_label[0][1], -1, np.float32)
        for row, (picture, label) in enumerate(examples):
            data[row] = self.postprocess_data(picture).as_nd_ndarray()
            labels[row : row + 1].reshape(-1)[: label.size] = label.ravel()
        return DataBatch([in_mode(data)], [in_mode(nd.array(labels))], pad=pad)


def _values(label: Any) -> np.ndarray:
    return np.asarray(label.asnumpy() if isinstance(label, nd.NDArray) else label)


def _listed(path: str | os.PathLike | None, items: list | None, dtype: str) -> Any:
    """The labels and the path of each picture, by its key, or `None` if there is no list."""
    listed: dict = {}

    def add(key: Any, labels: Any, name: str) -> None:
        if key in listed or not len(labels):
            raise ValueError("the id is listed twice" if key in listed else "there is no label")
        listed[key] = nd.array(np.array(labels, np.float64).ravel(), dtype=dtype), name

    if path:
        read_table(
            path, "an id, labels and a path", lambda cells: add(int(cells[0]), cells[1:-1], file_name(cells[-1]))
        )
        if not listed:
            raise MXNetError(f"'{os.fspath(path)}' lists no pictures")
    elif items is None:
        return None
    else:
        for number, (*labels, name) in enumerate(items, 1):
            add(str(number), [_values(label) for label in labels], name)
    return listed


class ImageDetIter(ImageIter):
    """`ImageIter` for pictures with boxes. Without `aug_list`, the other keywords go to `CreateDetAugmenter`.

    A stored label is the length of its header, the length of an object, the rest of the header, and the objects. In a
    batch, a label has a row for each object, and then rows of -1 up to `label_shape`.

    An object is its class, then its left, top, right and bottom as fractions of the picture, then anything else.

    Parameters
    ----------
    batch_size, data_shape, path_imgrec, path_imglist, path_root, path_imgidx, imglist
        The sizes and the sources, as for `ImageIter`.
    shuffle, part_index, num_parts, data_name, label_name, last_batch_handle
        As for `ImageIter`.
    aug_list
        The augmenters, each of which takes a picture and its objects.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: tuple,
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: Any = None,
        path_imgidx: Any = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: list | None = None,
        imglist: list | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        steps = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        sources = path_imgrec, path_imglist, path_root, path_imgidx, shuffle, part_index, num_parts, steps, imglist
        super().__init__(batch_size, data_shape, 1, *sources, data_name, label_name, "float32", last_batch_handle)
        self.reset()
        shapes = [self._parse_label(label).shape for label, _ in iter(self.next_sample, None)]
        if len({width for _, width in shapes}) != 1:
            raise MXNetError("there need to be some pictures, and all their objects need to have one length")
        self.label_shape = max(shapes)
        self.provide_label = [(label_name, (batch_size, *self.label_shape))]
        self.reset()

    def _parse_label(self, label: Any) -> np.ndarray:
        """The objects of a stored label that have an area."""
        numbers = _values(label).ravel()
        header, width = (int(number) for number in [*numbers[:2], 0, 0][:2])
        if header < 2 or width < 5 or numbers.size < header or (numbers.size - header) % width:
            raise MXNetError(
                f"{self._source}: {numbers.size} labels are not a header of {header} and objects of {width}"
            )
        objects = numbers[header:].reshape(-1, width)
        if not (areas(objects) > 0).any():
            raise MXNetError(f"{self._source} has no object with an area")
        return objects[areas(objects) > 0]

    def augmentation_transform(self, data: Any, label: np.ndarray) -> Any:  # type: ignore[override]
        """Applies the augmenters to a picture and its objects."""
        for augment in self.auglist:
            data, label = augment(data, label)
        return data, label

    def _example(self) -> tuple[Any, Any] | None:
        label, file = self.next_sample()
        picture = self.imdecode(file)
        if not self._passes([picture]):
            return None
        picture, objects = self.augmentation_transform(picture, self._parse_label(label))
        return (picture, objects) if ((objects[:, 0] >= 0) & (areas(objects) > 0)).any() else None

    def check_label_shape(self, label_shape: tuple) -> None:
        """Raises unless the shape has room for every label."""
        if len(label_shape) != 2 or label_shape[0] < self.label_shape[0] or label_shape[1] != self.label_shape[1]:
            raise ValueError(f"label_shape {label_shape} needs the columns of {self.label_shape}, and no fewer rows")

    def reshape(self, data_shape: tuple | None = None, label_shape: tuple | None = None) -> None:
        """Changes the shape of an example, which the augmenters have to give, or of a label."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape, self.provide_data = data_shape, [(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = label_shape
            self.provide_label = [(self.provide_label[0][0], (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Gives this iterator and `it` the larger of their label shapes, and returns `it`."""
        shape = max(self.label_shape, it.label_shape)
        for each in self, it:
            each.reshape(label_shape=shape)
        if verbose:
            logging.getLogger("mxnet").info("Both iterators have labels of shape %s", shape)
        return it

    def draw_next(
        self,
        color: tuple | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: dict | None = None,
    ) -> Iterator[np.ndarray]:
        """Gives each remaining picture with its boxes drawn, as uint8 with blue first. It needs OpenCV.

        `mean` and `std` undo normalising. With `waitKey`, each picture is also shown for so many milliseconds.
        """
        import cv2

        mean, std = (
            usual if x is True else none if x is None else x for x, usual, none in [(mean, MEAN, 0), (std, STD, 1)]
        )
        for picture, objects in filter(None, iter(self._example, ())):
            values = (picture.asnumpy() * std + mean)[:, :, ::-1]
            canvas = np.ascontiguousarray(values.clip(0, 255) if clip else values, np.uint8)
            for kind, *edges in objects[objects[:, 1] >= 0, :5]:
                left, top, right, bottom = (
                    int(edge * side) for edge, side in zip(edges, canvas.shape[1::-1] * 2, strict=True)
                )
                ink = color[::-1] if color else np.random.uniform(0, 255, 3).tolist()
                cv2.rectangle(canvas, (left, top), (right, bottom), ink, thickness)
                if name := (id2labels or {}).get(int(kind)):
                    cv2.putText(canvas, name, (left + 5, top + 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 2)
            if waitKey is not None:
                cv2.imshow(window_name, canvas)
                cv2.waitKey(waitKey)
            yield canvas
