"""Names for the symbols that users leave unnamed. Checkpoints are keyed by them."""

from ._internal.scope import Current, Scoped


class NameManager(Scoped):
    """Numbers the symbols of each kind from zero. `with NameManager():` starts the counts afresh."""

    current = Current()

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        """`name` if there is one, and otherwise `hint` with its next number."""
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"


class Prefix(NameManager):
    """Puts `prefix` before every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        """The prefix, then the name that `NameManager` gives."""
        return self._prefix + super().get(name, hint)


def current() -> NameManager:
    """The manager of the innermost `with` block on this thread."""
    return NameManager._active()
