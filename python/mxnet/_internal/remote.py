"""`s3://` and `hdfs://` paths, through fsspec. The extension calls this wherever it reads or saves one."""

import contextlib
import os
import posixpath
from pathlib import Path

from .. import _core

_INSTALL = {"s3": 'pip install "remx[s3]"', "hdfs": 'pip install "remx[hdfs]"'}


class Remote:
    """A file or a folder. Its store's own settings, such as `AWS_ACCESS_KEY_ID`, say how it is reached."""

    def __init__(self, url: str) -> None:
        self._scheme = url.partition("://")[0]
        if "::" in url:
            raise ValueError("a remote path cannot hold '::', which fsspec takes for a chain of several URLs")
        try:
            import fsspec

            self._store, self._path = fsspec.url_to_fs(url)
        except ImportError as error:
            raise ImportError(f"{self._scheme}:// paths need `{_INSTALL[self._scheme]}` ({error})") from error

    def kind(self) -> str | None:
        """`file` or `directory`, or `None` if there is no such thing."""
        self._store.invalidate_cache()
        try:
            return self._store.info(self._path)["type"]
        except FileNotFoundError:
            return None

    def file_names(self) -> list[str]:
        """The names of the files in this folder."""
        entries = self._store.ls(self._path, detail=True)
        names = (posixpath.basename(entry["name"]) for entry in entries if entry["type"] == "file")
        return [name for name in names if name]

    def download(self, to: str | os.PathLike) -> None:
        """Copies the file to a local path."""
        kind = self.kind()
        if kind in (None, "directory"):
            raise OSError("it is a folder" if kind else "there is no such file")
        self._store.get_file(self._path, os.fspath(to))

    def upload(self, source: str | os.PathLike) -> None:
        """Makes or replaces the file. A failure leaves an earlier one whole."""
        # An object appears only once it is whole, and to rename one would copy it.
        if self._scheme == "s3":
            self._store.put_file(os.fspath(source), self._path)
            return
        if self.kind() == "directory":
            raise OSError("it is a folder")
        staged = posixpath.join(posixpath.dirname(self._path), f".remx-{os.urandom(16).hex()}")
        try:
            self._store.put_file(os.fspath(source), staged)
            self._store.mv(staged, self._path)
        except BaseException:
            with contextlib.suppress(OSError):
                self._store.rm_file(staged)
            raise


def read_bytes(path: str | os.PathLike) -> bytes:
    """The contents of a file, a pipe or a remote file. A local file fails with Python's own `OSError`."""
    return _core.read_bytes(path) if _core.is_stream(path) else Path(_core.local_path(path)).read_bytes()
