"""The iterators over files, which read and decode in Rust, on threads of their own."""

import difflib
import functools
import os
import warnings
from typing import Any, ClassVar

from .. import _core
from .._internal import defaults
from .._internal.waiting import Threads, wait
from ..base import dtype_name
from ..util import is_np_array
from .io import BatchIter, DataBatch, DataDesc


class MXDataIter(BatchIter):
    """The base of iterators over files. Their `get` methods give one array, where a batch holds a list of one."""

    _kind: ClassVar[str]
    _fixed: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, kind: str | None = None, **fixed: str) -> None:
        if kind is None:
            return
        cls._kind = kind
        cls._fixed = fixed
        summary, options = _core.describe_iterator(kind)
        lines = [cls.__doc__ or summary, "", "Parameters", "----------"]
        for name, values, default, meaning in options:
            need = "required" if default is None else f"default {default}" if default else "optional"
            lines += [f"{name} : {values}; {need}", *(f"    {line.strip()}" for line in meaning.splitlines())]
        lines += ["data_name, label_name : text", "    The names of a batch's two arrays, for a Module."]
        cls.__doc__ = "\n".join(lines)

    def __init__(self, *, data_name: str = "data", label_name: str = "softmax_label", **options: Any) -> None:
        known = [name for name, *_ in _core.describe_iterator(self._kind)[1]]
        for name in sorted(options.keys() - known):
            # MXNet accepts anything here, and programs pass options that were meant for other iterators.
            hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))
            warnings.warn(f"{type(self).__name__} has no option {name}, so it has no effect.{hint}", stacklevel=2)
        options = {name: _option(name, value) for name, value in options.items() if value is not None} | self._fixed
        self._files = ", ".join(str(options[name]) for name in known[:1] if name in options)
        # Opening can take a pass over the input, so it is watched as any other wait is.
        opening = functools.partial(_core.Batches, self._kind, options)
        self.handle = Threads(1).submit(opening, f"{type(self).__name__} to open {self._files}").result()
        self._skips_loading = False
        self.current_batch = self._fetch(take=False)
        data = self.getdata()
        label = self.getlabel()
        self.provide_data = [DataDesc(data_name, data.shape, data.dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, label.dtype)]
        super().__init__(data.shape[0])

    def _fetch(self, take: bool) -> DataBatch | None:
        what = f"the next batch of {type(self).__name__}"
        wait(self.handle.ready, what, lambda: f"Its threads are reading {self._files}.")
        if (parts := self.handle.read(take)) is None:
            return None
        data, label, pad, index = parts
        if defaults.is_2() and is_np_array() and data.stype == label.stype == "default":
            data, label = data.as_np_ndarray(), label.as_np_ndarray()
        return DataBatch([data], [label], pad, index.asnumpy())

    def _read(self) -> DataBatch | None:
        return self.current_batch if self._skips_loading else self._fetch(take=True)

    def reset(self) -> None:
        self.handle.reset()

    def debug_skip_load(self) -> None:
        """Gives the current batch again and again from now on, to time training without its input."""
        self._skips_loading = True

    def getdata(self) -> Any:
        return self.current_batch.data[0]

    def getlabel(self) -> Any:
        return self.current_batch.label[0]


def _option(name: str, value: Any) -> Any:
    return dtype_name(value) if name == "dtype" else os.fspath(value) if isinstance(value, os.PathLike) else value


class CSVIter(MXDataIter, kind="CSVIter"):
    pass


class LibSVMIter(MXDataIter, kind="LibSVMIter"):
    pass


class MNISTIter(MXDataIter, kind="MNISTIter"):
    pass


class ImageRecordIter(MXDataIter, kind="ImageRecordIter"):
    pass


class ImageRecordUInt8Iter(MXDataIter, kind="ImageRecordIter", dtype="uint8"):
    """`ImageRecordIter` with `dtype='uint8'`."""


class ImageRecordInt8Iter(MXDataIter, kind="ImageRecordIter", dtype="int8"):
    """`ImageRecordIter` with `dtype='int8'`."""


class ImageDetRecordIter(MXDataIter, kind="ImageDetRecordIter"):
    pass


ImageRecordIter_v1, ImageRecordUInt8Iter_v1 = ImageRecordIter, ImageRecordUInt8Iter
