"""The states of F1, MCC and PCC in MXNet's form, so that their pickles open in either library."""

from typing import Any

import numpy as np

#: MXNet's names for the cells of a matrix of `confusion`, row by row.
_CELLS = "true_negatives", "false_positives", "false_negatives", "true_positives"
#: What remx calls each tally, and what MXNet puts before its own names for it.
_SCOPES = {"_local": "", "_global": "global_"}
_MATRICES = {"_local": "lcm", "_global": "gcm"}


class _BinaryClassificationMetrics:
    """Holds the counts of F1 or MCC, under the name that MXNet's pickles give it."""


class _Rows(list):
    """Is unpickled as an array. NumPy 1, which MXNet needs, cannot read the arrays of NumPy 2."""

    def __reduce__(self) -> tuple:
        return np.array, (list(self),)


def _tally(counts: Any) -> np.ndarray | None:
    matrix = np.array(counts, np.float64)
    return matrix if matrix.any() else None


def binary_state(own: dict[str, Any], prefix: str) -> dict[str, Any]:
    """`prefix` is what MXNet puts before `metrics` and `average`."""
    state = dict(own)
    counts = _BinaryClassificationMetrics()
    for scope, start in _SCOPES.items():
        tally = state.pop(scope)
        cells = [0] * 4 if tally is None else tally.ravel().tolist()
        vars(counts).update({start + name: count for name, count in zip(_CELLS, cells, strict=True)})
    return state | {f"{prefix}metrics": counts, f"{prefix}average": state["average"]}


def from_binary_state(saved: dict[str, Any], prefix: str) -> dict[str, Any]:
    state = dict(saved)
    if counts := state.pop(f"{prefix}metrics", None):
        average = state.pop(f"{prefix}average")
        state |= {"average": average, "_by_batch": average == "macro"}
        state["_kwargs"] = state["_kwargs"] | {"average": average}
        for scope, start in _SCOPES.items():
            state[scope] = _tally(np.reshape([getattr(counts, start + name) for name in _CELLS], (2, 2)))
    return state


def matrix_state(own: dict[str, Any]) -> dict[str, Any]:
    """MXNet's matrices have a row for each predicted class, and both have the same size."""
    state = dict(own)
    tallies = {name: state.pop(scope) for scope, name in _MATRICES.items()}
    tallies = {name: np.zeros((2, 2)) if tally is None else tally for name, tally in tallies.items()}
    size = max(2, *map(len, tallies.values()))
    padded = {name: _Rows(np.pad(tally, (0, size - len(tally))).T.tolist()) for name, tally in tallies.items()}
    return state | padded | {"k": size}


def from_matrix_state(saved: dict[str, Any]) -> dict[str, Any]:
    state = dict(saved)
    if state.pop("k", None):
        state |= {scope: _tally(np.transpose(state.pop(name))) for scope, name in _MATRICES.items()}
    return state
