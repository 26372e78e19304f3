"""Reads the files that `remx predict` and `remx quantize` are given."""

import argparse
import contextlib
import math
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core, image, ndarray
from ..base import MXNetError
from ._model import Model, Shapes

_PICTURES = ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".ppm", ".pgm"
_TABLES = ".csv", ".tsv"
ENDINGS = ".npy", ".npz", *_TABLES, *_PICTURES


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def add_pixel_scaling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mean", type=numbers, metavar="R,G,B", help="subtract this from pixels, which run from 0 to 255"
    )
    parser.add_argument("--std", type=numbers, metavar="R,G,B", help="then divide them by this")


def as_array(values: np.ndarray, dtype: np.dtype) -> Any:
    """Whole numbers, such as the rows of a large embedding, stay as they are if the type would round them."""
    converted = values.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, values):
        raise MXNetError(f"an input has values that its type, {dtype}, cannot hold")
    exact = values.dtype.kind == "f" or np.array_equal(converted, values)
    return ndarray.array(converted, dtype=dtype) if exact else ndarray.array(values, dtype=values.dtype)


class Pictures:
    """Picture files as an array of (picture, channel, row, column), which reads them as it is sliced."""

    def __init__(self, paths: list[Path], shape: Sequence[int] | None, options: argparse.Namespace, card: Any) -> None:
        if shape and (len(shape) != 4 or shape[1] not in (1, 3)):
            raise MXNetError(f"pictures need a shape such as 1,3,224,224, with 1 or 3 channels, not {tuple(shape)}")
        self.paths = paths
        self.size = shape and tuple(shape[2:])
        self.channels = shape[1] if shape else 3
        self.crop = card.crop if card else 1
        mean, std = np.multiply([card.mean, card.std], 255) if card else (0, 1)
        self.mean, self.std = (np.float32(x).reshape(-1, 1, 1) for x in (options.mean or mean, options.std or std))
        if {len(self.mean), len(self.std)} - {1, self.channels} or not self.std.all():
            raise MXNetError(f"--mean and --std need one number or {self.channels}, and --std cannot be zero")

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, part: slice) -> np.ndarray:
        pictures = {at: self._read(path) for at, path in enumerate(self.paths[part])}
        if odd := [at for at, picture in pictures.items() if picture.shape != pictures[0].shape]:
            first = self.paths[part][0]
            other = self.paths[part][odd[0]]
            raise MXNetError(f"'{first}' and '{other}' differ in size. Give one with --shape, such as 1,3,224,224")
        return (np.stack(list(pictures.values())) - self.mean) / self.std

    def _read(self, path: Path) -> np.ndarray:
        try:
            # A photo is turned upright, as im2rec and the record iterators turn it for training.
            picture = _core.decode_picture(path.read_bytes(), int(self.channels == 3), True)
        except MXNetError as error:
            raise MXNetError(f"'{path}': {error}") from None
        if self.size and picture.shape[:2] != self.size:
            height, width = self.size
            rows, columns = picture.shape[:2]
            scale = min(rows / height, columns / width) * self.crop
            kept = max(round(width * scale), 1), max(round(height * scale), 1)
            corner = (columns - kept[0]) // 2, (rows - kept[1]) // 2
            picture = image.fixed_crop(picture, *corner, *kept, (width, height), 3 if scale > 1 else 1)
        return picture.asnumpy().transpose(2, 0, 1)


def _read_csv(path: Path, model: Model, name: str) -> np.ndarray:
    """A row of numbers for each line, read as `CSVIter` reads it. Integers stay exact for an input that takes them."""
    dtype = model.dtype(name)
    table = None
    if dtype.kind in "iu":
        table = _core.read_csv(path, dtype.name)
    elif model.is_index(name):
        with contextlib.suppress(MXNetError):
            table = _core.read_csv(path, "int64")
    values, empty_from_line = table or _core.read_csv(path, "float64")
    if empty_from_line:
        print(f"remx predict: '{path}' has only empty cells from line {empty_from_line} on", file=sys.stderr)
    return values.asnumpy()


def _read_numpy(path: Path) -> dict[str, np.ndarray]:
    """The arrays by name. That of an `.npy` file has none."""
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else {name: np.asarray(x) for name, x in loaded.items()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise MXNetError(f"'{path}' is damaged, or is not one of NumPy's files of numbers") from None
    if not arrays or any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise MXNetError(f"'{path}' needs to hold arrays of real numbers")
    return arrays


def _shaped(name: str, array: np.ndarray, shape: Sequence[int] | None) -> np.ndarray:
    """Gives the examples the shape that was asked for. There may be any number of them."""
    if not shape or array.shape[1:] == tuple(shape[1:]):
        return array
    if array.shape == tuple(shape[1:]) or (array.ndim == 2 and array.shape[1] == math.prod(shape[1:])):
        return array.reshape(-1, *shape[1:])
    raise MXNetError(f"'{name}' has shape {array.shape}, which does not hold examples of shape {tuple(shape[1:])}")


def read_inputs(model: Model, shapes: Shapes, options: argparse.Namespace) -> dict[str, Any]:
    """An array, or `Pictures`, for each variable that a file was given for. Several files for one are joined."""
    parts: dict[str, list] = defaultdict(list)
    for argument in options.inputs:
        is_plain = "=" not in argument or Path(_core.local_path(argument)).exists()
        name, _, rest = ("", "", argument) if is_plain else argument.partition("=")
        path = Path(_core.local_path(rest))
        ending = Path(rest).suffix.lower()
        if not path.is_file():
            raise MXNetError(f"there is no file '{path}'")
        if ending not in ENDINGS:
            raise MXNetError(f"'{path}' needs to end in {', '.join(ENDINGS)}")
        found: dict[str, Any] = {"": path} if ending in _PICTURES + _TABLES else _read_numpy(path)
        for key, value in found.items():
            # A file that names no input goes to the first that has none yet.
            if len(found) == 1 and (name or key not in model.variables):
                key = name or next((free for free in model.inputs if free not in parts), "")
            key = model.variable(key)
            parts[key].append(_read_csv(path, model, key) if ending in _TABLES else value)
    inputs: dict[str, Any] = {}
    for name, values in parts.items():
        if all(isinstance(value, Path) for value in values):
            inputs[name] = Pictures(values, shapes.get(name), options, model.card)
            continue
        arrays = [_shaped(name, value, shapes.get(name)) for value in values if isinstance(value, np.ndarray)]
        if len(arrays) < len(values) or len({array.shape[1:] for array in arrays}) > 1 or arrays[0].ndim == 0:
            raise MXNetError(f"the files for '{name}' need to be all pictures, or all batches of one shape")
        inputs[name] = np.concatenate(arrays)
    if (options.mean or options.std) and not any(isinstance(value, Pictures) for value in inputs.values()):
        raise MXNetError("--mean and --std are for pictures, and none were given")
    return inputs
