"""Attributes that every symbol made inside a `with` block gets."""

from collections import Counter
from typing import ClassVar, Self

from ._internal.scope import Current, Scoped


class AttrScope(Scoped):
    """Gives its keyword arguments, which are strings, to new symbols. An inner scope adds to an outer one."""

    current = Current()
    #: How many subgraphs of control flow have had each name.
    _subgraph_names: ClassVar[dict[str, int]] = Counter()

    def __init__(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError(f"the attributes of a symbol need to be strings, but are {kwargs}")
        self._attr = kwargs

    def get(self, attr: dict[str, str] | None) -> dict[str, str]:
        """The scope's attributes, overridden by `attr`."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Self:
        self._attr = self._active().get(self._attr)
        return super().__enter__()


def current() -> AttrScope:
    """The scope of the innermost `with` block on this thread."""
    return AttrScope._active()
