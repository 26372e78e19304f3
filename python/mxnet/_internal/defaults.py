"""Whose way the process takes where MXNet 1.9 and 2.0 conflict.

It is 1.9's unless the program chooses. A program that has not chosen, and uses what only 2.0 has, is warned of each
conflict that it meets, whichever of the two came first.
"""

import os
import sys
import warnings

from .. import util

VARIABLE = "REMX_DEFAULTS"
_VERSIONS = {"1.9": "1.9.1", "2.0": "2.0.0"}

_chosen: str | None = None
#: The first thing that the program used which only 2.0 has.
_evidence: str | None = None
#: The conflicts that were settled in 1.9's way, and whether each has had its warning.
_conflicts: dict[str, bool] = {}


class DefaultsWarning(UserWarning):
    """A program that is written for MXNet 2.0 has got a result of 1.9's."""


def set_defaults(release: str | None) -> str | None:
    """Chooses whose way to take where two releases of MXNet conflict, and returns the choice before.

    `'2.0'` also calls `npx.set_np()`, as importing that release does, and makes `mx.__version__` 2.0.0. `'1.9'` is how
    remx starts, but without the warnings that a program for 2.0 gets. `None` withdraws the choice.

    It holds for the whole process, so call it right after the import. The variable `REMX_DEFAULTS` does the same.
    """
    global _chosen
    if release is not None and release not in _VERSIONS:
        raise ValueError(f"the defaults can be those of MXNet '1.9' or '2.0', not {release!r}")
    before, _chosen = _chosen, release
    if release == "2.0":
        util.set_np()
    elif before == "2.0":
        util.reset_np()
    vars(sys.modules["mxnet"])["__version__"] = _VERSIONS[release or "1.9"]
    return before


def configure() -> None:
    """Takes the choice from the environment."""
    if release := os.environ.get(VARIABLE):
        if release not in _VERSIONS:
            raise ValueError(f"{VARIABLE} is {release!r}, but needs to be 1.9 or 2.0")
        set_defaults(release)


def chosen() -> str | None:
    """What `set_defaults` was last given."""
    return _chosen


def is_2(conflict: str | None = None) -> bool:
    """Whether to take 2.0's way. `conflict` names what gives other numbers in the two releases, if anything does."""
    if _chosen is None and conflict is not None and conflict not in _conflicts:
        _conflicts[conflict] = False
        _warn()
    return _chosen == "2.0"


def only_in_2(feature: str) -> None:
    """Notes that the program uses something that MXNet 1.9 does not have."""
    global _evidence
    if _evidence is None:
        _evidence = feature
        _warn()


def _warn() -> None:
    if _chosen is not None or _evidence is None:
        return
    for conflict in [conflict for conflict, warned in _conflicts.copy().items() if not warned]:
        _conflicts[conflict] = True
        warnings.warn(
            f"this program uses {_evidence}, which came with MXNet 2.0, but {conflict} follows 1.9 and differs in 2.0. "
            'Call mx.set_defaults("2.0") after the import, or mx.set_defaults("1.9") to keep it so',
            DefaultsWarning,
            stacklevel=_first_outside_frame(),
        )


def _first_outside_frame() -> int:
    """The `stacklevel` at which a warning of the caller's names a line of the program."""
    level = 1
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "mxnet":
        frame = frame.f_back
        level += 1
    return level
