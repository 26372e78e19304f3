"""Gluon's loaders, for a Module."""

from typing import Any

from .. import ndarray as nd
from ..io import DataBatch, DataDesc
from ..io.io import BatchIter


class DataLoaderIter(BatchIter):
    """The pairs of data and labels from a `DataLoader`, as `dtype`. A short batch is filled up with zeros.

    Parameters
    ----------
    loader
        The loader. Its first batch tells the shapes.
    data_name, label_name
        The names of the two arrays.
    dtype
        The type that both are converted to.
    """

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(len(data))
        self._loader = loader
        self.dtype = dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self.reset()

    def reset(self) -> None:
        self._batches = iter(self._loader)

    def _read(self) -> DataBatch | None:
        if (pair := next(self._batches, None)) is None:
            return None
        data, label = (nd.zeros((self.batch_size, *part.shape[1:]), dtype=self.dtype) for part in pair)
        count = len(pair[0])
        data[:count], label[:count] = (part.astype(self.dtype) for part in pair)
        return DataBatch([data], [label], pad=self.batch_size - count)
