"""Collections of examples that are read by position."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from ...ndarray import NDArray
from .sampler import FilterSampler, Sampler

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class Dataset:
    """The base of data sets. A subclass defines `__getitem__` and `__len__`.

    Examples
    --------
    >>> class Squares(gluon.data.Dataset):
    ...     def __len__(self):
    ...         return 100
    ...     def __getitem__(self, position):
    ...         return position, position**2
    >>> Squares().transform_first(str)[7]
    ('7', 49)
    """

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs to define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} needs to define __len__")

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """The examples for which `fn` is true."""
        return self.sample(FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """One of `num_shards` runs of adjacent examples. The first few are longer by one if they have to be."""
        if not 0 <= index < num_shards:
            raise ValueError(f"there is no shard {index} among {num_shards}")
        size, longer = divmod(len(self), num_shards)
        return _Subset(self, range(*(shard * size + min(shard, longer) for shard in (index, index + 1))))

    def take(self, count: int | None) -> "Dataset":
        """The first `count` examples, or as many as there are."""
        return _Subset(self, range(len(self))[:count])

    def sample(self, sampler: Sampler) -> "Dataset":
        """The examples that one pass of a sampler picks."""
        if not isinstance(sampler, Sampler):
            raise TypeError(f"sample needs a gluon.data.Sampler, not {type(sampler).__name__}")
        return _Subset(self, list(iter(sampler)))

    def transform(self, fn: Callable, lazy: bool = True) -> "Dataset":
        """What `fn` makes of each example, on every read or else once, now. A tuple becomes its arguments."""
        view = _LazyTransformDataset(self, fn)
        return view if lazy else SimpleDataset([view[position] for position in range(len(view))])

    def transform_first(self, fn: Callable, lazy: bool = True) -> "Dataset":
        """`transform` for the first part of each example, which leaves labels as they are."""
        return self.transform(functools.partial(_on_first, fn), lazy)


def _on_first(fn: Callable, first: Any, *rest: Any) -> Any:
    return (fn(first), *rest) if rest else fn(first)


class SimpleDataset(Dataset):
    """A list or an array, as a data set."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _LazyTransformDataset(SimpleDataset):
    def __init__(self, data: Any, fn: Callable) -> None:
        self._data = data
        self._fn = fn

    def __getitem__(self, idx: Any) -> Any:
        example = self._data[idx]
        return self._fn(*example) if isinstance(example, tuple) else self._fn(example)


class _Subset(Dataset):
    def __init__(self, whole: Dataset, positions: Sequence[int]) -> None:
        self._whole = whole
        self._positions = positions

    def __getitem__(self, idx: Any) -> Any:
        return self._whole[self._positions[idx]]

    def __len__(self) -> int:
        return len(self._positions)


class ArrayDataset(Dataset):
    """Arrays, lists or data sets of one length, side by side. With several, an example is a tuple.

    Examples
    --------
    >>> features, label = gluon.data.ArrayDataset(nd.ones((2, 3)), ["cat", "dog"])[1]
    >>> features.shape, label
    ((3,), 'dog')
    """

    def __init__(self, *args: Any) -> None:
        lengths = [len(column) for column in args]
        if len(set(lengths)) != 1:
            raise ValueError(f"ArrayDataset needs one or more arrays of the same length, but has lengths {lengths}")
        # An element of an NDArray vector has shape (1,), which would give batches of labels an extra axis.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]
        self._length = lengths[0]

    def __getitem__(self, idx: Any) -> Any:
        parts = tuple([column[idx] for column in self._data])
        return parts if len(parts) > 1 else parts[0]

    def __len__(self) -> int:
        return self._length


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, as bytes. Its `.idx` file lies beside it."""

    def __init__(self, filename: str | os.PathLike) -> None:
        from ...recordio import MXIndexedRecordIO

        self.filename = filename
        self.idx_file = f"{os.path.splitext(filename)[0]}.idx"
        self._record = MXIndexedRecordIO(self.idx_file, filename, "r")

    def __getitem__(self, idx: Any) -> Any:
        key = self._record.keys[idx]
        return self._record.read_idx(key)

    def __len__(self) -> int:
        return len(self._record.keys)


class _DownloadedDataset(Dataset):
    """A data set that is kept under `root`. A subclass's `_get_data` sets `_data` and `_label`."""

    _data: Any
    _label: Any

    def __init__(self, root: str | os.PathLike, transform: Callable | None) -> None:
        self._root = os.path.expanduser(root)
        self._transform = transform
        os.makedirs(self._root, exist_ok=True)
        self._get_data()

    def _get_data(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs to define _get_data")

    def __getitem__(self, idx: Any) -> Any:
        example = self._data[idx], self._label[idx]
        return example if self._transform is None else self._transform(*example)

    def __len__(self) -> int:
        return len(self._label)
