"""The API reference as pages of MyST Markdown, with an entry for each public name of each public module."""

import ast
import functools
import importlib
import inspect
import pkgutil
import re
import textwrap
import typing
from collections.abc import Iterator
from typing import Any

import mxnet as mx
from mxnet import _core

#: Modules with public names that are not for users, nor is anything below them.
INTERNAL = re.compile(
    r"mxnet\.(cli|kvstore\.distributed|numpy\.(fallback|multiarray)|io\.arrays|ndarray\.exchange"
    r"|gluon\.(block|parameter)\.\w+)\b"
)

INDEX = """\
# API reference

`mx.nd` is `mxnet.ndarray`, `mx.sym` is `mxnet.symbol`, `mx.np` is `mxnet.numpy` and `mx.npx` is
`mxnet.numpy_extension`. The search box finds any name, as does the {ref}`genindex`. The examples assume:

```python
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon import nn
```

| Module | Holds |
|---|---|
"""


def public_modules(package: Any = mx) -> Iterator[Any]:
    """A package, and each public module below it."""
    yield package
    for info in pkgutil.iter_modules(vars(package).get("__path__", []), f"{package.__name__}."):
        if "._" not in info.name and not INTERNAL.match(info.name):
            yield from public_modules(importlib.import_module(info.name))


def defined_names(module: Any) -> set[str]:
    """The names that a module's own statements bind, other than by an import."""
    names = set()
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            names |= {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
    return names


def is_plumbing(name: str, value: Any) -> bool:
    """Whether a name is a module, an annotation, or a helper with which a package makes its other names."""
    is_annotation = typing.get_origin(value) is not None or isinstance(value, typing.TypeVar)
    return inspect.ismodule(value) or is_annotation or name in ("flexible", "submodules")


@functools.cache
def public_names(module: Any) -> dict[str, Any]:
    """A module's `__all__`, what it defines, and what it gathers if it is a package or defines nothing."""
    listed = vars(module).get("__all__", ())
    values = {name: getattr(module, name) for name in sorted({*dir(module), *listed}) if not name.startswith("_")}
    values = {name: value for name, value in values.items() if not is_plumbing(name, value)}
    homes = {name: getattr(value, "__module__", None) or "" for name, value in values.items() if callable(value)}
    own = values.keys() & defined_names(module)
    own |= {name for name, home in homes.items() if home in (module.__name__, _core.__name__)}
    if "__path__" in vars(module) or not (own or listed):
        own |= {name for name, home in homes.items() if home.startswith("mxnet")}
    return {name: value for name, value in values.items() if name in own or name in listed}


def documented_names(module: Any) -> dict[str, Any] | None:
    """The names on a module's page, or `None` for a module that is only a part of its package's page."""
    names = public_names(module)
    package = module.__name__.rpartition(".")[0]
    if "." not in package or "__path__" in vars(module):
        return names
    gathered = public_names(importlib.import_module(package))
    rest = {name: value for name, value in names.items() if gathered.get(name) is not value}
    if 2 * len(rest) > len(names):
        return names
    return rest if rest or (not names and "__getattr__" in vars(module)) else None


def markdown(docstring: str | None) -> str:
    """A docstring, whose sections of entries become definition lists and whose doctests become code."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        if section := re.fullmatch(r"(\w+)\n-+\n?(.*)", paragraph, re.DOTALL):
            paragraph = section[2]
            paragraphs += [f"**{section[1]}**"] * bool(paragraph)
        if paragraph.startswith(">>>"):
            paragraphs.append(f"```pycon\n{paragraph}\n```")
        elif section:
            for names, kind, meaning in re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n .*)*)", paragraph, re.MULTILINE):
                term = f"`{names}` *{kind}*" if kind else f"`{names}`"
                paragraphs.append(f"{term}\n: {' '.join(meaning.split())}" if meaning.strip() else term)
        else:
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def signature(function: Any, is_method: bool = False) -> str:
    """The parameters and their plain defaults."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return "(...)"
    if is_method and parameters and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    plain = []
    for each in parameters:
        is_plain = each.default is each.empty or isinstance(each.default, int | float | str | tuple | None)
        plain.append(each.replace(annotation=each.empty, default=each.default if is_plain else ...))
    return str(inspect.Signature(plain)).replace("=Ellipsis", "=...")


def directive(kind: str, head: str, body: str, fence: int = 5) -> str:
    """An entry. Its fence has to be longer than any inside it."""
    return f"{'`' * fence}{{py:{kind}}} {head}\n\n{body}\n{'`' * fence}\n"


class Reference:
    """The pages. An object is described under its shortest name, and its other names point there."""

    def __init__(self) -> None:
        found = {
            module: documented_names(module) for module in sorted(public_modules(), key=lambda module: module.__name__)
        }
        self.modules = {module: names for module, names in found.items() if names is not None}
        self.homes: dict[int, str] = {}
        paths = [(module.__name__, *item) for module, names in self.modules.items() for item in names.items()]
        for module, name, value in sorted(paths, key=self._preference):
            self.homes.setdefault(id(value), f"{module}.{name}")

    @staticmethod
    def _preference(path: tuple[str, str, Any]) -> tuple:
        module, name, value = path
        # `mxnet.npx` and its like offer what others define.
        is_foreign = not f"{getattr(value, '__module__', '')}.".startswith(f"{module}.")
        return is_foreign, module.count("."), name != getattr(value, "__name__", name)

    def members(self, cls: type) -> Iterator[str]:
        """The entries of a class's methods and properties, with those of its bases that have no entry of their own."""
        described = {inner for base in cls.__mro__[1:] if id(base) in self.homes for inner in base.__mro__}
        members: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            if base not in described and base.__module__.startswith("mxnet"):
                members |= vars(base)
        for name, value in sorted(members.items()):
            member = getattr(cls, name, None)
            text = value.summary if isinstance(value, _core.Function) else inspect.getdoc(member)
            if name.startswith("_") or (isinstance(value, property) and not text):
                continue
            if inspect.isdatadescriptor(value) or isinstance(value, functools.cached_property):
                yield directive("property", name, markdown(text), 4)
            elif callable(member):
                head = name + signature(member, not isinstance(value, staticmethod | classmethod | type))
                yield directive("method", head, markdown(text), 4)

    def entry(self, module: str, name: str, value: Any) -> str:
        """The entry of one name."""
        if not callable(value):
            is_plain = isinstance(value, int | float | str | tuple | None)
            return directive("data", name, f"`{textwrap.shorten(repr(value), 200)}`" if is_plain else "")
        kind = "class" if isinstance(value, type) else "function"
        if (home := self.homes[id(value)]) != f"{module}.{name}":
            return directive(kind, name, f"The same as {{py:obj}}`{home}`.")
        if kind == "function":
            return directive(kind, name + signature(value), markdown(value.__doc__))
        base = next((self.homes[id(base)] for base in value.__mro__[1:] if id(base) in self.homes), None)
        parts = [
            markdown(value.__doc__),
            f"It derives from {{py:class}}`{base}`." if base else "",
            *self.members(value),
        ]
        return directive(kind, name + signature(value), "\n\n".join(parts))

    def pages(self) -> dict[str, str]:
        """The text of each page, by its file's name."""
        pages = {}
        rows = []
        for module, names in self.modules.items():
            title = module.__name__
            entries = (self.entry(title, name, names[name]) for name in sorted(names, key=str.lower))
            start = f"# {title}\n\n```{{py:module}} {title}\n```\n\n{markdown(module.__doc__)}\n"
            pages[f"{title}.md"] = "\n".join([start, *entries])
            summary = " ".join((module.__doc__ or "").split("\n\n")[0].split())
            rows.append(f"| [{title}]({title}.md) | {summary} |\n")
        contents = "\n".join(f"{name.removeprefix('mxnet.')[:-3]} <{name}>" for name in pages)
        return pages | {"index.md": f"{INDEX}{''.join(rows)}\n```{{toctree}}\n:hidden:\n\n{contents}\n```\n"}
