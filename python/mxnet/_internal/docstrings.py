"""Completes docstrings, so that each argument and each operator's example is written once."""

import functools
import inspect
import os
import re

_HEADING = "Parameters\n----------\n"
_SECTION = re.compile(rf"^{_HEADING}((?:.+\n?)*)", re.MULTILINE)
_NEXT_SECTION = re.compile(r"^\w+\n-+$|\Z", re.MULTILINE)


@functools.lru_cache(maxsize=32)
def _entries(docstring: str | None) -> dict[str, str]:
    """Each entry of a section of parameters, under its first name. The same bases come up again and again."""
    section = _SECTION.search(inspect.cleandoc(docstring or ""))
    entries = re.finditer(r"^(\w+).*(?:\n .*)*", section[1] if section else "", re.MULTILINE)
    return {entry[1]: entry[0] for entry in entries}


def _required(cls: type) -> tuple[str, ...]:
    """The arguments that a class's own constructor cannot do without, and that a subclass therefore supplies."""
    if (init := vars(cls).get("__init__")) is None:
        return ()
    return init.__code__.co_varnames[: init.__code__.co_argcount - len(init.__defaults__ or ())]


def inherit_parameters(cls: type) -> None:
    """Lets one of this package's classes list the arguments that it takes and that its bases describe."""
    if not cls.__doc__ or not cls.__module__.startswith("mxnet."):
        return
    code = cls.__init__.__code__  # type: ignore[misc]
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    passes_on = code.co_flags & inspect.CO_VARKEYWORDS
    entries = dict(_entries(cls.__doc__))
    for base in cls.__mro__[1:]:
        for name, entry in _entries(base.__doc__).items():
            if name in named or (passes_on and name not in _required(base)):
                entries.setdefault(name, entry)
    if not entries:
        return
    names = sorted(entries, key=lambda name: named.index(name) if name in named else len(named))
    section = _HEADING + "\n".join(map(entries.__getitem__, names))
    text = _SECTION.sub("", inspect.cleandoc(cls.__doc__))
    place = min(match.start() for match in _NEXT_SECTION.finditer(text))
    cls.__doc__ = f"{text[:place].rstrip()}\n\n{section}\n\n{text[place:]}".rstrip()


@functools.cache
def operator_examples() -> dict[str, str]:
    """The example of each operator that has one, by a name such as `nd.concat`."""
    with open(os.path.join(os.path.dirname(__file__), "operator_examples.txt"), encoding="utf-8") as file:
        _, *parts = re.split(r"^# (.*)\n", file.read(), flags=re.MULTILINE)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return {name: example.strip() for names, example in pairs for name in names.split()}
