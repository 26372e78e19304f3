"""Data sets whose examples are a uint8 picture of rows, columns and channels, and a label.

Those that are downloaded are kept in `root`, which by default lies under `MXNET_HOME`. Each takes a `transform`, which
is given the picture and the label.
"""

import gzip
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .... import image, recordio
from .... import ndarray as nd
from ....image.image import in_mode
from ....image.iterators import _listed
from ....util import is_np_array
from .._downloads import dataset_folder, fetch
from ..dataset import Dataset, RecordFileDataset, _DownloadedDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageListDataset",
    "ImageRecordDataset",
]


class _Pictures(_DownloadedDataset):
    _namespace: str
    #: The SHA-1 of each file, by its name.
    _train_files: ClassVar[dict[str, str]]
    _test_files: ClassVar[dict[str, str]]
    _archive_file: tuple[str, str] | None = None

    def __init__(self, root: Any = None, train: bool = True, transform: Callable | None = None) -> None:
        self._train = train
        super().__init__(dataset_folder(root, self._namespace), transform)

    def _parse(self, paths: list[str]) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _get_data(self) -> None:
        files = self._train_files if self._train else self._test_files
        pictures, labels = self._parse(fetch(self._root, f"gluon/dataset/{self._namespace}", files, self._archive_file))
        self._data, self._label = in_mode(nd.array(pictures, dtype=np.uint8)), labels.astype(np.int32)
        if is_np_array():
            self._label = in_mode(nd.array(self._label, dtype=np.int32))


class MNIST(_Pictures):
    """Handwritten digits, of 28 by 28 pixels in grey."""

    _namespace = "mnist"
    _train_files: ClassVar = {
        "train-images-idx3-ubyte.gz": "6c95f4b05d2bf285e1bfb0e7960c31bd3b3f8a7d",
        "train-labels-idx1-ubyte.gz": "2a80914081dc54586dbdf242f9805a6b8d2a15fc",
    }
    _test_files: ClassVar = {
        "t10k-images-idx3-ubyte.gz": "c3a25af1f52dad7f726cce8cacb138654b760d48",
        "t10k-labels-idx1-ubyte.gz": "763e7fa3757d93b0cdec073cef058b2004252c17",
    }

    def _parse(self, paths: list[str]) -> tuple[np.ndarray, np.ndarray]:
        pictures, labels = (np.frombuffer(gzip.decompress(Path(path).read_bytes()), np.uint8) for path in paths)
        return pictures[16:].reshape(-1, 28, 28, 1), labels[8:]


class FashionMNIST(MNIST):
    """Ten kinds of clothing, of 28 by 28 pixels in grey."""

    _namespace = "fashion-mnist"
    _train_files: ClassVar = {
        "train-images-idx3-ubyte.gz": "0cf37b0d40ed5169c6b3aba31069a9770ac9043d",
        "train-labels-idx1-ubyte.gz": "236021d52f1e40852b06a4c3008d8de8aef1e40b",
    }
    _test_files: ClassVar = {
        "t10k-images-idx3-ubyte.gz": "626ed6a7c06dd17c0eec72fa3be1740f146a2863",
        "t10k-labels-idx1-ubyte.gz": "17f9ab60e7257a1620f4ad76bbbaf857c3920701",
    }


class CIFAR10(_Pictures):
    """Ten kinds of thing, of 32 by 32 pixels in colour."""

    _namespace = "cifar10"
    _archive_file = "cifar-10-binary.tar.gz", "fab780a1e191a7eda0f345501ccd62d20f7ed891"
    _train_files: ClassVar = {
        "data_batch_1.bin": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
        "data_batch_2.bin": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
        "data_batch_3.bin": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
        "data_batch_4.bin": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
        "data_batch_5.bin": "26e2849e66a845b7f1e4614ae70f4889ae604628",
    }
    _test_files: ClassVar = {"test_batch.bin": "67eb016db431130d61cd03c7ad570b013799c88c"}
    #: How many labels precede each picture, and whether the second is wanted.
    _label_bytes = 1
    _fine_label = False

    def _parse(self, paths: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(-1, self._label_bytes + 3072)
        planes = rows[:, self._label_bytes :].reshape(-1, 3, 32, 32)
        return np.moveaxis(planes, 1, 3), rows[:, int(self._fine_label)]


class CIFAR100(CIFAR10):
    """Twenty kinds of thing, or a hundred with `fine_label`, of 32 by 32 pixels in colour."""

    _namespace = "cifar100"
    _label_bytes = 2
    _archive_file = "cifar-100-binary.tar.gz", "a0bb982c76b83111308126cc779a992fa506b90b"
    _train_files: ClassVar = {"train.bin": "e207cd2e05b73b1393c74c7f5e7bea451d63e08e"}
    _test_files: ClassVar = {"test.bin": "8fb6623e830365ff53cf14adec797474f5478006"}

    def __init__(
        self, root: Any = None, fine_label: bool = False, train: bool = True, transform: Callable | None = None
    ) -> None:
        self._fine_label = bool(fine_label)
        super().__init__(root, train, transform)


def _example(transform: Callable | None, picture: Any, label: Any) -> Any:
    return (picture, label) if transform is None else transform(picture, label)


class ImageRecordDataset(RecordFileDataset):
    """The pictures of a `.rec` file that has an `.idx` beside it. They are grey if `flag` is 0."""

    def __init__(self, filename: str | os.PathLike, flag: int = 1, transform: Callable | None = None) -> None:
        self._flag = flag
        self._transform = transform
        super().__init__(filename)

    def __getitem__(self, idx: Any) -> Any:
        header, file = recordio.unpack(super().__getitem__(idx))
        return _example(self._transform, image.imdecode(file, self._flag), header.label)


class ImageFolderDataset(Dataset):
    """The JPEG and PNG files in a folder for each class. They are grey if `flag` is 0.

    `synsets` holds the name of each class, and `items` the path and the class of each picture.
    """

    def __init__(self, root: str | os.PathLike, flag: int = 1, transform: Callable | None = None) -> None:
        self._root = os.path.expanduser(root)
        self._flag = flag
        self._transform = transform
        self._exts = [".jpg", ".jpeg", ".png"]
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        def inside(folder: str) -> list[str]:
            return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]

        folders = list(filter(os.path.isdir, inside(root)))
        files = [(path, label) for label, folder in enumerate(folders) for path in inside(folder)]
        self.synsets = [os.path.basename(folder) for folder in folders]
        self.items = [item for item in files if item[0].lower().endswith(tuple(self._exts))]
        if others := sorted({*inside(root), *dict(files)} - {*folders, *dict(self.items)}):
            warnings.warn(
                f"{len(others)} files are not pictures in a class's folder, such as {others[0]}", stacklevel=3
            )

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _example(self._transform, image.imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)


class ImageListDataset(Dataset):
    """The pictures that a list names, each with a vector of labels.

    Parameters
    ----------
    root
        The folder that the paths, and that of `imglist`, start from.
    imglist
        The path of a `.lst` file, or a list of lists, each of which has labels and then a path.
    flag
        With 0 the pictures are grey.
    """

    def __init__(self, root: str | os.PathLike = ".", imglist: Any = None, flag: int = 1) -> None:
        self._root = os.path.expanduser(root)
        self._flag = flag
        if isinstance(imglist, str | os.PathLike):
            listed = _listed(os.path.join(self._root, imglist), None, "float32")
        elif isinstance(imglist, list):
            listed = _listed(None, imglist, "float32")
        else:
            raise ValueError(f"imglist needs to be a path or a list, not {type(imglist).__name__}")
        self._items = list(listed.values())

    def __getitem__(self, idx: Any) -> Any:
        label, path = self._items[idx]
        return image.imread(os.path.join(self._root, path), self._flag), in_mode(label)

    def __len__(self) -> int:
        return len(self._items)
