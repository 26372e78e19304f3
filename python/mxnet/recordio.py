"""RecordIO files, which hold byte strings, and the packing of labels and pictures into those."""

import numbers
import os
import struct
import sys
import weakref
from typing import Any, NamedTuple, Self

import numpy as np

from . import _core
from ._internal import unclosed
from ._internal.text import read_table
from .base import MXNetError

_HEADER = struct.Struct("<IfQQ")

#: The writers that are open, so that a reader of the same file can be shown their records.
_writers: "weakref.WeakValueDictionary[str, MXRecordIO]" = weakref.WeakValueDictionary()


class MXRecordIO:
    """Reads (`flag='r'`) or writes (`'w'`) records in order.

    A written file replaces any earlier one when it is closed, which also happens when this object or the program ends.
    A `with` block that ends in an exception keeps the earlier file. In a `Pool`'s worker and outside such a block, each
    record is in a local file once it is written. A reader can be pickled, and used after a fork.
    """

    def __init__(self, uri: str | os.PathLike, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"flag is {flag!r}, but needs to be 'r' or 'w'")
        self.uri = os.fspath(uri)
        self.flag = flag
        self.writable = flag == "w"
        self.handle: Any = None
        self.open()

    @property
    def is_open(self) -> bool:
        """Whether records can be read or written."""
        return self.handle is not None

    def open(self) -> None:
        """Opens the file at its start. For a writer, that begins the file anew."""
        self.close()
        self._position, self.pid = 0, os.getpid()
        path = os.path.realpath(_core.local_path(self.uri))
        if writer := _writers.get(path):
            writer._save()
        if self.writable:
            self.handle = _core.RecordWriter(self.uri, self._index_path())
            self._saves_on_write = _is_daemon() and not _core.is_stream(self.uri)
            unclosed.watch(self, self.handle)
            _writers[path] = self
        else:
            self.handle = _core.RecordReader(self.uri)

    def _index_path(self) -> str | os.PathLike | None:
        return None

    def _save(self) -> None:
        # The child of a fork leaves its parent's files alone.
        if self.is_open and self.writable and self.pid == os.getpid():
            self.handle.commit()

    def _abandon(self) -> None:
        unclosed.release(self)
        self.handle = None

    def close(self) -> None:
        """Closes the file, if it is open."""
        try:
            self._save()
        finally:
            self._abandon()

    def reset(self) -> None:
        """Goes back to the start. For a writer, that begins the file anew."""
        self.open()

    def __enter__(self) -> Self:
        self._saves_on_write = False
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        if failure:
            self._abandon()
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise TypeError(f"the writer of '{self.uri}' cannot be pickled: a copy would begin the file anew")
        return vars(self) | {"handle": self.is_open}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, handle=_core.RecordReader(state["uri"]) if state["handle"] else None)

    def _opened(self, flag: str) -> Any:
        if not self.is_open or flag != self.flag:
            raise MXNetError(f"'{self.uri}' is not open for {'reading' if flag == 'r' else 'writing'}")
        return self.handle

    def write(self, buf: bytes) -> None:
        """Appends a record."""
        self._opened("w").write(buf if isinstance(buf, bytes) else memoryview(buf).tobytes())
        if self._saves_on_write:
            self._saves_on_write = False
            self._save()

    def read(self) -> bytes | None:
        """The next record, or `None` after the last."""
        if self._position == self._opened("r").end:
            return None
        record, self._position = self.handle.read(self._position)
        return record

    def tell(self) -> int:
        """Where in the file the next record starts."""
        return self._opened("w").position() if self.writable else self._position


def _is_daemon() -> bool:
    """Whether this process is ended by a signal even when all goes well, as the workers of a `Pool` are."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.current_process().daemon


class MXIndexedRecordIO(MXRecordIO):
    """A record file with an index, which finds each record by a key of `key_type`. Threads can share a reader."""

    def __init__(self, idx_path: str | os.PathLike, uri: str | os.PathLike, flag: str, key_type: Any = int) -> None:
        self.idx_path = idx_path
        self.key_type = key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        def entry(cells: list[str]) -> tuple[Any, int]:
            key, position, *_ = cells
            if not 0 <= int(position) < self.handle.end:
                raise ValueError(f"'{self.uri}' has {self.handle.end} bytes")
            return self.key_type(key), int(position)

        super().open()
        index = _core.index_path(self.uri, self.idx_path)
        entries = [] if self.writable else read_table(index, "a key and a position", entry)
        if not (entries or self.writable) and self.handle.end:
            raise MXNetError(f"the index '{os.fspath(self.idx_path)}' is empty, but '{self.uri}' has records")
        self.idx = dict(entries)
        self.keys = [key for key, _ in entries]

    def _index_path(self) -> str | os.PathLike:
        return self.idx_path

    def seek(self, idx: Any) -> None:
        """Makes the record with a key the next that `read` gives."""
        self._opened("r")
        self._position = self.idx[idx]

    def read_idx(self, idx: Any) -> bytes:
        """The record with a key."""
        record, self._position = self._opened("r").read(self.idx[idx])
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Appends a record under a key."""
        key = self.key_type(idx)
        position = self.tell()
        if any(mark in str(key) for mark in "\t\r\n"):
            raise ValueError(f"the key {key!r} has a tab or a line end, which an index cannot hold")
        self.write(buf)
        self.handle.index(str(key), position)
        self.keys.append(key)
        self.idx[key] = position


class IRHeader(NamedTuple):
    """What precedes the contents of a packed record. `label` is a number, or an array whose length is `flag`."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A record made of a header and some bytes."""
    _, label, *ids = header
    if isinstance(label, numbers.Number):
        return _HEADER.pack(0, label, *ids) + s
    labels = np.asarray(label.asnumpy() if hasattr(label, "asnumpy") else label, "<f4")
    return b"".join([_HEADER.pack(labels.size, 0, *ids), labels.tobytes(), s])


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the bytes that `pack` was given."""
    count, label, *ids = _HEADER.unpack_from(s) if len(s) >= _HEADER.size else (0, 0)
    start = _HEADER.size + 4 * count
    if len(s) < start:
        raise MXNetError(
            f"the record is damaged or was not packed: it has {len(s)} bytes, and its header needs {start}"
        )
    return IRHeader(count, np.frombuffer(s, "<f4", count, _HEADER.size) if count else label, *ids), s[start:]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record that holds a picture, given with blue first, as a JPEG or PNG file.

    `quality` is up to 100 for JPEG, and for PNG is a level of compression up to 9. A PNG keeps uint16, and all else is
    rounded and clipped to uint8.
    """
    if img_fmt.lower() not in (".jpg", ".jpeg", ".png"):
        raise ValueError(f"img_fmt is {img_fmt!r}, but needs to be '.jpg' or '.png'")
    pixels = np.asarray(img.asnumpy() if hasattr(img, "asnumpy") else img)
    if pixels.ndim not in (2, 3):
        raise ValueError(f"the picture has shape {pixels.shape}, but needs rows, columns and perhaps channels")
    is_png = img_fmt.lower() == ".png"
    if is_png and pixels.dtype.name == "uint16":
        pixels = pixels.astype(np.uint16, copy=False)
    elif pixels.dtype != np.uint8:
        pixels = np.rint(pixels).clip(0, 255).astype(np.uint8)
    shape = np.atleast_3d(pixels).shape
    setting = min(max(int(quality), 0), 100)
    return pack(header, _core.encode_picture(pixels.tobytes(), shape, pixels.itemsize, is_png, setting))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, np.ndarray]:
    """The header and the picture of a record, with blue first. `iscolor` is one of OpenCV's flags.

    1 gives colour and 0 grey, as uint8 and turned as an EXIF orientation says. -1 gives all as it is stored.
    """
    header, file = unpack(s)
    pixels = _core.decode_picture(bytes(file), iscolor, False).asnumpy()
    return header, pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
