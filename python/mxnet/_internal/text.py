"""Text files that hold a table or a graph."""

import os
from collections.abc import Callable
from typing import TypeVar

from .. import _core
from ..base import MXNetError
from .remote import read_bytes

T = TypeVar("T")


def read_table(path: str | os.PathLike, form: str, parse: Callable[[list[str]], T]) -> list[T]:
    """What `parse` makes of the cells of each line, which are between tabs or else between spaces.

    `form` says what a line holds, for errors.
    """
    rows = []
    for number, content in _core.TextLines(path):
        line = _decoded(content).strip()
        try:
            rows.append(parse([cell.strip() for cell in line.split("\t" if "\t" in line else None)]))
        except ValueError as error:
            problem = f"{line[:80]!r} is not {form}, with tabs between ({error})"
            raise MXNetError(f"'{os.fspath(path)}', line {number}: {problem}") from None
    return rows


def _decoded(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        # This is what Windows programs write in the West, unless they are told otherwise.
        return line.decode("cp1252", "surrogateescape")


def file_name(text: str) -> str:
    """A name from a list, as the system can be given it. Where the locale lacks its letters, names are UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def read_graph(path: str | os.PathLike) -> str:
    """The JSON in a symbol's file, without a byte order mark or the zero that ends a C string."""
    text = read_bytes(path).decode("utf-8-sig")
    return text.rstrip("\0\r\n ") if "\0" in text else text
