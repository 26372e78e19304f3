"""Batches from a data set, made in this thread, on other threads, or in worker processes."""

import functools
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.pool import AsyncResult
from multiprocessing.reduction import ForkingPickler  # noqa: F401 - libraries import it from here
from typing import Any, Self

import numpy as np

from ... import ndarray as nd
from ... import util
from ..._internal.waiting import Job, Threads, wait
from ...context import Context, cpu_pinned
from ._workers import Processes, death_of
from .sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader"]


def _columns(examples: Any) -> Iterator[tuple]:
    """The first parts of all the examples, then their second parts, and so on."""
    if len(counts := set(map(len, examples))) > 1:
        raise ValueError(f"the examples of a batch have {sorted(counts)} parts, but need equally many")
    return zip(*examples, strict=True)


def _by_key(examples: Any) -> dict[Any, list]:
    """The values of all the examples under each of their keys."""
    for example in examples:
        if not isinstance(example, Mapping) or example.keys() != examples[0].keys():
            found = list(example) if isinstance(example, Mapping) else f"is a {type(example).__name__}"
            raise ValueError(f"one example of a batch has the keys {list(examples[0])}, and another {found}")
    return {key: [example[key] for example in examples] for key in examples[0]}


def default_batchify_fn(data: Any) -> Any:
    """Stacks examples along a new first axis.

    Tuples give a list, and dictionaries a dictionary, with a batch for each of their parts. Texts stay a list.
    """
    if isinstance(data[0], Mapping):
        return {key: default_batchify_fn(parts) for key, parts in _by_key(data).items()}
    if isinstance(data[0], str | bytes):
        return list(data)
    if isinstance(data[0], tuple):
        return [default_batchify_fn(parts) for parts in _columns(data)]
    if isinstance(data[0], nd.NDArray):
        batch = nd.stack(*[example.as_nd_ndarray() for example in data])
    else:
        values = np.asarray(data)
        batch = nd.array(values, dtype=values.dtype)
    return batch.as_np_ndarray() if util.is_np_array() else batch


#: Any array passes through shared memory, so workers need no function of their own.
default_mp_batchify_fn = default_batchify_fn


def _as_in_context(data: Any, ctx: Context) -> Any:
    if isinstance(data, dict):
        return {key: _as_in_context(part, ctx) for key, part in data.items()}
    if isinstance(data, list | tuple):
        return [_as_in_context(part, ctx) for part in data]
    return data.as_in_context(ctx) if isinstance(data, nd.NDArray) else data


def _load(dataset: Any, batchify: Callable, positions: Any) -> Any:
    try:
        return batchify([dataset[position] for position in positions])
    except StopIteration as error:
        raise RuntimeError("the data set raised StopIteration, which would have cut the epoch short") from error


def _load_in_modes(dataset: Any, batchify: Callable, request: tuple) -> Any:
    positions, numpy_shapes, numpy_arrays = request
    with util.np_shape(numpy_shapes), util.np_array(numpy_arrays):
        return _load(dataset, batchify, positions)


class DataLoader:
    """Gives the batches of a data set, an epoch for each loop over it.

    A batch has the form of an example, with a new first axis on each array. A worker's exception is raised here, as is
    its death.

    Parameters
    ----------
    dataset
        Anything with a length and subscripts. An example is an array, a number, a tuple or a dictionary.
    batch_size
        The number of examples in a batch.
    shuffle, sampler
        Whether each epoch has a random order; or a `Sampler` that gives the order.
    last_batch
        Whether a short last batch is given (`'keep'`), dropped (`'discard'`) or held for the next epoch (`'rollover'`).
    batch_sampler
        Gives the positions of each batch, in place of the four arguments above.
    batchify_fn
        Makes a batch from a list of examples. By default it stacks them.
    num_workers
        How many processes make batches. At 0, the loop's own thread does.
    pin_memory, pin_device_id
        Whether batches are in the context `cpu_pinned(pin_device_id)`.
    prefetch
        How many batches the workers make ahead, which is twice their number by default.
    thread_pool
        Whether the workers are threads.
    timeout
        The seconds after which waiting for a worker's batch is an error, or `None`.
    auto_reload
        Whether the workers start each epoch as soon as the one before ends.
    try_nopython
        It chose between two ways to the same batches in MXNet 2.0, and changes nothing.

    Examples
    --------
    >>> examples = [{"x": nd.ones(3), "y": number} for number in range(5)]
    >>> [(batch["x"].shape, batch["y"].tolist()) for batch in gluon.data.DataLoader(examples, batch_size=3)]
    [((3, 3), [0, 1, 2]), ((2, 3), [3, 4])]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
        auto_reload: bool = False,
        try_nopython: bool | None = None,
    ) -> None:
        if batch_sampler is not None:
            if shuffle or any(option is not None for option in (batch_size, sampler, last_batch)):
                raise ValueError("batch_sampler leaves no room for batch_size, shuffle, sampler or last_batch")
        elif batch_size is None:
            raise ValueError("DataLoader needs either batch_size or batch_sampler")
        elif shuffle and sampler is not None:
            raise ValueError("DataLoader takes either shuffle or sampler, not both")
        else:
            order = (RandomSampler if shuffle else SequentialSampler)(len(dataset)) if sampler is None else sampler
            batch_sampler = BatchSampler(order, batch_size, last_batch or "keep")
        if timeout is not None and timeout <= 0:
            raise ValueError(f"timeout is {timeout}, but needs to be positive")
        self._dataset = dataset
        self._batch_sampler = batch_sampler
        self._timeout = timeout
        self._batchify_fn = default_batchify_fn if batchify_fn is None else batchify_fn
        self._pin_memory = pin_memory
        self._pin_device_id = pin_device_id
        self._num_workers = max(num_workers, 0)
        self._thread_pool = thread_pool or not hasattr(os, "fork")
        self._prefetch = 2 * self._num_workers if prefetch is None else max(int(prefetch), 0)
        self._worker_pool: Any = None
        if self._num_workers:
            work = functools.partial(_load_in_modes, dataset, self._batchify_fn)
            self._worker_pool = (_ThreadPool if self._thread_pool else Processes)(self._num_workers, work)
        self.auto_reload = auto_reload
        self._iter = self._epoch() if auto_reload else None

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator:
        epoch, self._iter = self._epoch() if self._iter is None else self._iter, None
        yield from epoch
        if self.auto_reload and self._iter is None:
            self.refresh()

    def refresh(self) -> None:
        """Starts on the next epoch now."""
        self._iter = self._epoch()

    def clean(self) -> None:
        """Drops an epoch that was started ahead."""
        self._iter = None

    def _epoch(self) -> Iterator:
        batches: Iterator
        if self._worker_pool is None:
            batches = (_load(self._dataset, self._batchify_fn, positions) for positions in self._batch_sampler)
        else:
            options: dict[str, Any] = {"prefetch": self._prefetch, "timeout": self._timeout}
            batches = _MultiWorkerIter(self._worker_pool, self._batchify_fn, self._batch_sampler, **options)
        pin = functools.partial(_as_in_context, ctx=cpu_pinned(self._pin_device_id))
        return map(pin, batches) if self._pin_memory else batches


DataLoaderV1 = DataLoader


class _ThreadPool:
    """Threads with the interface of `Processes`."""

    def __init__(self, count: int, work: Callable[[Any], Any]) -> None:
        self._threads = Threads(count)
        self._work = work

    def submit(self, argument: Any, what: str) -> Job:
        return self._threads.submit(functools.partial(self._work, argument), what)


class _MultiWorkerIter:
    """One epoch from a pool of workers.

    GluonCV subclasses this, with a `_push_next` that uses a `multiprocessing.Pool`. That fixes the private names.
    """

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Callable,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable | None = None,
        prefetch: int = 0,
        timeout: float | None = 120,
    ) -> None:
        self._worker_pool = worker_pool
        self._worker_fn = worker_fn
        self._batchify_fn = batchify_fn
        self._pin_memory = pin_memory
        self._pin_device_id = pin_device_id
        self._timeout = timeout
        self._batch_sampler = batch_sampler
        self._iter = iter(batch_sampler)
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = self._rcvd_idx = 0
        # Such a pool replaces a dead worker silently, and its task never ends.
        self._foreign_workers = list(getattr(worker_pool, "_pool", ()))
        for _ in range(prefetch):
            self._push_next()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def _push_next(self) -> None:
        if (positions := next(self._iter, None)) is not None:
            request = positions, util.is_np_shape(), util.is_np_array()
            self._data_buffer[self._sent_idx] = self._worker_pool.submit(request, _batch_name(self._sent_idx))
            self._sent_idx += 1

    def __next__(self) -> Any:
        self._push_next()
        if (task := self._data_buffer.pop(self._rcvd_idx, None)) is None:
            raise StopIteration
        self._rcvd_idx += 1
        return self._foreign_result(task) if isinstance(task, AsyncResult) else task.result(self._timeout)

    def _foreign_result(self, task: AsyncResult) -> Any:
        what = _batch_name(self._rcvd_idx - 1)

        def ready(seconds: float) -> bool:
            task.wait(seconds)
            if not task.ready() and (dead := [worker for worker in self._foreign_workers if worker.exitcode]):
                raise death_of(dead[0], what)
            return task.ready()

        wait(ready, what, lambda: "It is to come from a multiprocessing.Pool.", self._timeout)
        batch = pickle.loads(task.get())
        return _as_in_context(batch, cpu_pinned(self._pin_device_id)) if self._pin_memory else batch


def _batch_name(number: int) -> str:
    return f"batch {number} of a DataLoader"
