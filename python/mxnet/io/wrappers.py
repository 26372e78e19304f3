"""Iterators around other iterators."""

import functools
from typing import Any

from .._internal.waiting import Threads
from ..base import MXNetError, _as_list, _check_lengths
from .io import BatchIter, DataBatch, DataDesc, next_batch


class ResizeIter(BatchIter):
    """Gives an epoch another number of batches, whose shapes stay as they are.

    Parameters
    ----------
    data_iter
        The source, which is started again whenever it ends.
    size
        The number of batches in an epoch.
    reset_internal
        Whether a new epoch starts the source again. Otherwise it goes on from where the last one stopped.
    """

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter = data_iter
        self.size = size
        self.reset_internal = reset_internal
        self.cur = 0
        self.provide_data = data_iter.provide_data
        self.provide_label = data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        if self.reset_internal:
            self.data_iter.reset()
        self.cur = 0

    def _read(self) -> DataBatch | None:
        if self.cur >= self.size:
            return None
        self.cur += 1
        if (batch := next_batch(self.data_iter)) is None:
            self.data_iter.reset()
            batch = next_batch(self.data_iter)
        return batch


class PrefetchingIter(BatchIter):
    """Reads one batch ahead from each iterator, on threads, and joins their arrays into one batch.

    The shapes stay as they are. An exception in an iterator is raised by the call that would have given its batch.

    Parameters
    ----------
    iters
        An iterator, or a list of them with equally many examples.
    rename_data, rename_label
        A dict from old to new names for each iterator, or `None`.
    """

    def __init__(self, iters: Any, rename_data: list | None = None, rename_label: list | None = None) -> None:
        self.iters = list(_as_list(iters))
        if not self.iters:
            raise ValueError("PrefetchingIter needs at least one iterator")
        self.n_iter = len(self.iters)
        self.rename_data = rename_data
        self.rename_label = rename_label
        super().__init__(self.provide_data[0][1][0])
        self._threads = [Threads(1) for _ in self.iters]
        self._read_ahead()

    @property
    def provide_data(self) -> list:
        """The descriptions of all the iterators' data."""
        return self._descriptions("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list:
        """The descriptions of all the iterators' labels."""
        return self._descriptions("provide_label", self.rename_label)

    def _descriptions(self, kind: str, renames: list | None) -> list:
        if renames:
            _check_lengths(iters=self.iters, **{kind.replace("provide", "rename"): renames})
        found = []
        for source, names in zip(self.iters, renames or [{}] * self.n_iter, strict=True):
            for old in getattr(source, kind, None) or []:
                details = (old.dtype, old.layout) if isinstance(old, DataDesc) else ()
                found.append(DataDesc(names[old[0]], old[1], *details) if old[0] in names else old)
        return found

    def _read_ahead(self) -> None:
        self._jobs = [
            thread.submit(functools.partial(next_batch, source), f"the next batch of {type(source).__name__}")
            for thread, source in zip(self._threads, self.iters, strict=True)
        ]

    def reset(self) -> None:
        for job, source in zip(self._jobs, self.iters, strict=True):
            job.wait()
            source.reset()
        self._read_ahead()

    def _read(self) -> DataBatch | None:
        batches = [job.result() for job in self._jobs]
        if all(batch is None for batch in batches):
            return None
        if any(batch is None for batch in batches) or len({batch.pad or 0 for batch in batches}) > 1:
            raise MXNetError("the iterators of a PrefetchingIter hold different numbers of examples")
        data = [array for batch in batches for array in batch.data]
        label = [array for batch in batches for array in batch.label or []]
        first = batches[0]
        joined = DataBatch(data, label, first.pad, first.index, None, self.provide_data, self.provide_label)
        if self.n_iter == 1 and getattr(first, "bucket_key", None) is not None:
            # Each bucket has shapes of its own, which only its batch knows.
            joined.bucket_key = first.bucket_key
            joined.provide_data = first.provide_data
            joined.provide_label = first.provide_label
        self._read_ahead()
        return joined
