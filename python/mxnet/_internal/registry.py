"""Python functions for the operators that Rust registers."""

import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from .. import _core
from ..attribute import AttrScope
from ..base import _Null
from ..name import NameManager
from .docstrings import operator_examples

NAMES: frozenset[str] = frozenset(_core.operator_names())

#: The attributes that users write plainly, and that graphs store between double underscores.
USER_ATTRS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")


@functools.cache
def operator(name: str, symbolic: bool = False, numpy: bool = False) -> Any:
    """The function for an operator, on arrays or on symbols, whose results are of the older or the NumPy class."""
    return _core.Function(name, symbolic, numpy)


def namespace(prefix: str, symbolic: bool) -> dict[str, Any]:
    """The operators whose names have a prefix, without it. The empty prefix gives the public ones."""
    chosen = (name for name in NAMES if (name.startswith(prefix) if prefix else not name.startswith("_")))
    return {name if prefix == "_" else name[len(prefix) :]: operator(name, symbolic) for name in chosen}


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message that suggests the known name which is most like `name`, if any is near."""
    import difflib

    return "".join(f". Did you mean '{other}'?" for other in difflib.get_close_matches(name, list(known), n=1))


def missing(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module of operators, whose error suggests the nearest name."""

    def refuse(name: str) -> Any:
        advice = "" if name.startswith("__") else nearest(name, vars(sys.modules[module]))
        raise AttributeError(f"module '{module}' has no attribute '{name}'{advice}")

    return refuse


def stored_name(attribute: str) -> str:
    """The name that a graph stores a user's attribute under."""
    return f"__{attribute}__" if attribute in USER_ATTRS else attribute


def name_and_attrs(name: str | None, hint: str, attr: dict[str, str] | None) -> tuple[str, list[tuple[str, str]]]:
    """What the current scopes make of a new node's name and attributes."""
    attrs = [(stored_name(key), str(value)) for key, value in AttrScope._active().get(attr).items()]
    return NameManager._active().get(name, re.sub("^_(contrib|linalg|sparse|image)_", "", hint).lower()), attrs


def signature(function: Any) -> inspect.Signature:
    """The signature that a function's `__signature__` gives."""
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind, default=None) for name, _ in function.inputs]
    if any(is_list for _, is_list in function.inputs):
        parameters = [inspect.Parameter("data", inspect.Parameter.VAR_POSITIONAL)]
        kind = inspect.Parameter.KEYWORD_ONLY
    parameters += [inspect.Parameter(name, kind, default=_Null) for name, *_ in function.attributes]
    last = ("name", "attr") if function.symbolic else ("out", "name")
    parameters += [inspect.Parameter(name, kind, default=None) for name in last]
    return inspect.Signature([*parameters, inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)])


def docstring(function: Any) -> str:
    """The text that a function's `__doc__` gives."""
    kind = "Symbol" if function.symbolic else "NDArray"
    lines = [textwrap.dedent(function.summary).strip(), "", "Parameters", "----------"]
    lines += [f"*data : {kind}" if is_list else f"{name} : {kind}" for name, is_list in function.inputs]
    for name, values, default, meaning in function.attributes:
        need = "required" if default is None else f"default {default}" if default else "optional"
        lines.append(f"{name} : {values}; {need}")
        lines += [f"    {line.strip()}" for line in meaning.splitlines()]
    if example := operator_examples().get(f"{'sym' if function.symbolic else 'nd'}.{function.__name__}"):
        lines += ["", "Examples", "--------", example]
    return "\n".join(lines)


# The class has a text of its own, which would hide a getter in Rust.
_core.Function.__doc__ = property(docstring)
