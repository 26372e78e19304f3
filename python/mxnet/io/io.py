"""Batches, their descriptions, and the base class of iterators."""

from collections import namedtuple
from collections.abc import Iterable, Sequence
from typing import Any, Self

from ..base import mx_real_t


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """The name and shape of an input, as a pair, with its `dtype` and `layout` as attributes."""

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: Any, dtype: Any = mx_real_t, layout: str | None = "NCHW") -> Self:
        description = super().__new__(cls, name, shape)
        description.dtype = dtype
        description.layout = layout
        return description

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The position of `N` in a layout: 0 without a layout, and -1 if it has no `N`."""
        return (layout if layout is not None else "N").find("N")

    @staticmethod
    def get_list(shapes: Iterable[tuple], types: Iterable[tuple] | None) -> list["DataDesc"]:
        """Descriptions from pairs of name and shape, and optional pairs of name and dtype."""
        dtypes = None if types is None else dict(types)
        return [DataDesc(name, shape, mx_real_t if dtypes is None else dtypes[name]) for name, shape in shapes]


class DataBatch:
    """Lists of data and label arrays. The last `pad` examples only fill the batch up."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in ("data", data), ("label", label):
            if not isinstance(arrays, list | tuple | None):
                raise TypeError(f"a batch's {name} needs to be a list of arrays, not {type(arrays).__name__}")
        self.data = data
        self.label = label
        self.pad = pad
        self.index = index
        self.bucket_key = bucket_key
        self.provide_data = provide_data
        self.provide_label = provide_label

    def __str__(self) -> str:
        def shapes(arrays: Sequence) -> list | None:
            return [array.shape for array in arrays] if arrays else None

        return f"{type(self).__name__}: data shapes: {shapes(self.data)} label shapes: {shapes(self.label)}"


class DataIter:
    """The base of iterators. A subclass defines `next`, or else `iter_next` and the `get` methods.

    A loop over it gives each `DataBatch` of an epoch, and `reset` starts the next. `provide_data` and `provide_label`
    list the name and the shape of each array of a batch.

    Parameters
    ----------
    batch_size
        The number of examples in a batch.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Starts a new epoch."""

    def next(self) -> DataBatch:
        """The next batch. Raises `StopIteration` at the end of the epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> Any:
        """Moves to the next batch, and says whether there is one."""

    def getdata(self) -> Any:
        """The data of the current batch."""

    def getlabel(self) -> Any:
        """The labels of the current batch."""

    def getindex(self) -> Any:
        """The numbers of the current batch's examples, if the iterator knows them."""

    def getpad(self) -> Any:
        """How many examples only fill the current batch up."""


class BatchIter(DataIter):
    """An iterator that makes each batch whole, in `_read`, and keeps it as `current_batch`."""

    current_batch: Any = None

    def _read(self) -> DataBatch | None:
        raise NotImplementedError

    def iter_next(self) -> bool:
        batch = self._read()
        if batch is not None:
            self.current_batch = batch
        return batch is not None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getindex(self) -> Any:
        return self.current_batch.index

    def getpad(self) -> Any:
        return self.current_batch.pad


def next_batch(iterator: Any) -> DataBatch | None:
    """The next batch of anything with a `next` method, or `None` at the end of its epoch."""
    try:
        return iterator.next()
    except StopIteration:
        return None
