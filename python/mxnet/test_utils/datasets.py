"""The data sets and models that MXNet's examples download. Files that are there already are used as they are."""

import bz2
import gzip
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import mxnet as mx

from .. import _core

_SITE = "https://data.mxnet.io"
_MNIST = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")

#: The folder and prefix of each model's files, and its epoch.
_MODELS = {
    "imagenet1k-inception-bn": ("imagenet/inception-bn/Inception-BN", 126),
    **{
        f"imagenet1k-{family}-{depth}": (f"imagenet/{family}/{depth.split('-')[0]}-layers/{family}-{depth}", 0)
        for family, depths in {"resnet": "18 34 50 101 152", "resnext": "50 101 101-64x4d"}.items()
        for depth in depths.split()
    },
    "imagenet11k-resnet-152": ("imagenet-11k/resnet-152/resnet-152", 0),
    **{f"imagenet11k-place365ch-resnet-{n}": (f"imagenet-11k-place365-ch/resnet-{n}", 0) for n in (50, 152)},
}


def download(url: str, fname: Any = None, dirname: Any = None, overwrite: bool = False, retries: int = 5) -> str:
    """Downloads a file, by default under its own name into the current folder, and gives its path."""
    path = os.path.join(dirname or "", fname or url.rpartition("/")[2])
    if overwrite or not os.path.exists(path):
        mx.gluon.utils.download(url, path, overwrite, retries=retries)
    return path


def download_model(model_name: str, dst_dir: Any = "./", meta_info: Any = None) -> tuple[str | None, int]:
    """Downloads a checkpoint, and gives its prefix and epoch. `meta_info` maps names to "symbol" and "params" URLs."""
    known = {
        name: {"symbol": f"{_SITE}/models/{path}-symbol.json", "params": f"{_SITE}/models/{path}-{epoch:04}.params"}
        for name, (path, epoch) in _MODELS.items()
    }
    urls = dict(known if meta_info is None else meta_info).get(model_name)
    if urls is None:
        return None, 0
    prefix = os.path.join(dst_dir, model_name)
    download(urls["symbol"], f"{prefix}-symbol.json")
    download(urls["params"], f"{prefix}-0000.params")
    return prefix, 0


def _unzip(url: str, folder: Any, *members: str) -> None:
    if not all(Path(folder, member).exists() for member in members):
        with zipfile.ZipFile(download(url, dirname=folder)) as archive:
            archive.extractall(folder)


def get_zip_data(data_dir: Any, url: str, data_origin_name: str) -> None:
    """Downloads and unpacks a zip file, unless `data_dir` has it already as `data_origin_name`."""
    _unzip(url, data_dir, data_origin_name)


def get_bz2_data(data_dir: Any, data_name: str, url: str, data_origin_name: str) -> None:
    """Downloads a bzip2 file as `data_origin_name`, and replaces it with its content as `data_name`."""
    if not (target := Path(data_dir, data_name)).exists():
        packed = Path(download(url, data_origin_name, data_dir))
        _core.save_bytes(target, bz2.decompress(packed.read_bytes()))
        packed.unlink()


def get_mnist() -> dict[str, Any]:
    """MNIST's images, scaled to [0, 1], and labels, under "train_data", "train_label", "test_data" and "test_label"."""
    files = [gzip.decompress(Path(download(f"{_SITE}/data/mnist/{name}.gz")).read_bytes()) for name in _MNIST]
    found: dict[str, Any] = {}
    for part, images, labels in zip(("train", "test"), files[::2], files[1::2], strict=True):
        found[f"{part}_data"] = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28) / np.float32(255)
        found[f"{part}_label"] = np.frombuffer(labels, np.int8, offset=8)
    return found


def get_mnist_pkl() -> None:
    """Downloads `data/mnist.pkl.gz`."""
    download("https://deeplearning.net/data/mnist/mnist.pkl.gz", dirname="data")


def get_mnist_ubyte() -> None:
    """Downloads MNIST's four files into `data`."""
    _unzip(f"{_SITE}/mxnet/data/mnist.zip", "data", *_MNIST)


def get_cifar10() -> None:
    """Downloads CIFAR-10 as record files into `data/cifar`."""
    members = (f"cifar/{part}.{kind}" for part in ("train", "test") for kind in ("rec", "lst"))
    _unzip(f"{_SITE}/mxnet/data/cifar10.zip", "data", *members)


def get_mnist_iterator(batch_size: int, input_shape: Any, num_parts: int = 1, part_index: int = 0) -> tuple:
    """Iterators over MNIST's training and test sets."""
    get_mnist_ubyte()
    shared: dict[str, Any] = {"batch_size": batch_size, "flat": len(input_shape) != 3}
    shared |= {"num_parts": num_parts, "part_index": part_index}
    pairs = zip(_MNIST[::2], _MNIST[1::2], strict=True)
    return tuple(mx.io.MNISTIter(image=f"data/{images}", label=f"data/{labels}", **shared) for images, labels in pairs)


def get_im2rec_path(home_env: str = "MXNET_HOME") -> str:
    """The path of `tools/im2rec.py`, under the folder that a variable names or else under this package."""
    home = Path(os.environ.get(home_env, Path(__file__).parents[1]))
    for folder in (home, home / ".." / ".."):
        if (script := folder / "tools" / "im2rec.py").is_file():
            return str(script)
    raise OSError(f"there is no tools/im2rec.py under {home}")
