"""Batches from arrays in memory, or in an HDF5 file."""

from typing import Any

import numpy as np

from .. import ndarray as nd
from .._internal import defaults
from .io import BatchIter, DataBatch, DataDesc


def check_last_batch_handle(choice: str) -> None:
    """Raises unless this is one of the ways to end an epoch."""
    if choice not in ("pad", "discard", "roll_over"):
        raise ValueError(f"last_batch_handle is {choice!r}, but needs to be 'pad', 'discard' or 'roll_over'")


def part_of(examples: Any, num_parts: int, part_index: int) -> Any:
    """One of some runs of equal length, so that the readers of all parts take the same number of batches."""
    if not 0 <= part_index < num_parts:
        raise ValueError(f"part_index is {part_index}, but needs to be at least 0 and below num_parts, {num_parts}")
    size = len(examples) // num_parts
    return examples[part_index * size :][:size]


class NDArrayIter(BatchIter):
    """Batches from arrays in memory. Each array of a batch has its source's shape, with `batch_size` examples.

    Parameters
    ----------
    data, label
        An array, a list of arrays or a dict of them, with equally many examples. Whatever is not an NDArray becomes
        float32.
    batch_size
        The number of examples in a batch.
    shuffle
        Whether each epoch has a new order, which is drawn from NumPy's generator.
    last_batch_handle
        Whether a short last batch is filled up from the start (`'pad'`), dropped (`'discard'`), or kept to open the
        next epoch (`'roll_over'`).
    data_name, label_name
        The names of arrays that are not given in a dict.
    layout
        Its `N` marks the axis of the examples.
    num_parts, part_index
        Cut the examples into runs of equal length, and choose one. What does not divide is left out.

    Examples
    --------
    >>> batches = mx.io.NDArrayIter(np.ones((10, 3)), np.arange(10), batch_size=4)
    >>> [(batch.data[0].shape, batch.pad) for batch in batches]
    [((4, 3), 0), ((4, 3), 0), ((4, 3), 2)]
    """

    #: Whether its batches hold `mx.np` arrays, as they do under MXNet 2.0's defaults if it was given such arrays.
    _gives_numpy = False

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
        num_parts: int = 1,
        part_index: int = 0,
    ) -> None:
        super().__init__(batch_size)
        sources = data.values() if isinstance(data, dict) else data if isinstance(data, list | tuple) else [data]
        self._gives_numpy = defaults.is_2() and any(getattr(source, "_is_numpy", False) for source in sources)
        self.data = _named_arrays(data, data_name)
        self.label = _named_arrays(label, label_name)
        self.data_list = [array for _, array in self.data + self.label]
        self.num_source = len(self.data_list)
        self.shuffle = shuffle
        self.last_batch_handle = last_batch_handle
        self.layout = layout
        self._axis = DataDesc.get_batch_axis(layout)
        self._check()
        self._order = part_of(np.arange(self.data_list[0].shape[self._axis]), num_parts, part_index)
        self.num_data = len(self._order)
        self.idx = np.arange(self.num_data)
        self.hard_reset()

    def _check(self) -> None:
        if not self.data:
            raise ValueError("NDArrayIter needs at least one data array")
        if self.batch_size < 1 or self._axis < 0:
            raise ValueError(f"batch_size ({self.batch_size}) must be positive, and layout ({self.layout}) have an N")
        check_last_batch_handle(self.last_batch_handle)
        if self.last_batch_handle != "discard" and any(isinstance(x, nd.CSRNDArray) for x in self.data_list):
            raise NotImplementedError("NDArrayIter takes CSR arrays only with last_batch_handle='discard'")
        counts = [array.shape[self._axis] for array in self.data_list]
        if min(counts) < counts[0]:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in self.data + self.label)
            raise ValueError(f"the arrays hold different numbers of examples: {shapes}")

    @property
    def provide_data(self) -> list[DataDesc]:
        """The name, shape and dtype of each data array of a batch."""
        return self._describe(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The name, shape and dtype of each label array of a batch."""
        return self._describe(self.label)

    def _describe(self, arrays: list) -> list[DataDesc]:
        axis = self._axis
        return [
            DataDesc(name, (*array.shape[:axis], self.batch_size, *array.shape[axis + 1 :]), array.dtype, self.layout)
            for name, array in arrays
        ]

    def hard_reset(self) -> None:
        """Starts a new epoch, and forgets the examples that were to roll over."""
        self._left_over = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            # MXNet reorders the already reordered arrays, so a seed gives the same epochs only this way.
            np.random.shuffle(self.idx)
            self._order = self._order[self.idx]
        self._rolled_over = len(self._left_over)
        self._epoch = np.concatenate([self._left_over, self._order]) if self._rolled_over else self._order
        self._left_over = self.idx[:0]
        self.cursor = -self.batch_size - self._rolled_over

    def _read(self) -> DataBatch | None:
        self.cursor += self.batch_size
        rows = self._epoch[self.cursor + self._rolled_over :][: self.batch_size]
        missing = self.batch_size - len(rows)
        if missing and len(rows) and self.last_batch_handle == "pad":
            rows = np.concatenate([rows, np.resize(self._order, missing)])
        elif missing:
            if len(rows) and self.last_batch_handle == "roll_over":
                self._left_over = rows
            return None
        data, label = ([self._gather(array, rows) for _, array in arrays] for arrays in (self.data, self.label))
        if self._gives_numpy:
            data, label = ([x.as_np_ndarray() if x.stype == "default" else x for x in xs] for xs in (data, label))
        return DataBatch(data, label, pad=missing or max(-self.cursor, 0))

    def _gather(self, array: Any, rows: np.ndarray) -> Any:
        if not isinstance(array, nd.NDArray):
            # HDF5 reads only rows that are distinct and in order.
            distinct, places = np.unique(rows, return_inverse=True)
            return nd.array(array[(slice(None),) * self._axis + (distinct,)].take(places, self._axis))
        if array.stype == "csr" and (np.diff(rows) == 1).all():
            return array[int(rows[0]) : int(rows[-1]) + 1]
        batch = nd.take(array, nd.array(rows, array.context, "int64"), axis=self._axis)
        return batch if batch.stype == array.stype else batch.tostype(array.stype)


def _named_arrays(source: Any, default_name: str) -> list[tuple[str, Any]]:
    """Pairs of name and array, sorted by name."""
    if source is None or hasattr(source, "shape"):
        source = [] if source is None else [source]
    if isinstance(source, list | tuple):
        names = [default_name] if len(source) == 1 else [f"_{i}_{default_name}" for i in range(len(source))]
        source = dict(zip(names, source, strict=True))
    if not isinstance(source, dict):
        raise TypeError(f"{default_name} needs to be an array, or a list or dict of them, not {type(source).__name__}")
    return [(name, _array(source[name])) for name in sorted(source)]


def _array(source: Any) -> Any:
    if isinstance(source, nd.NDArray):
        return source.as_nd_ndarray()
    return source if type(source).__module__.startswith("h5py") else nd.array(source)
