"""The keeper of an optimizer's states."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from ..base import MXNetError
from ..context import Context
from ..ndarray import NDArray
from . import _pickles
from ._base import Optimizer, as_lists
from ._descent import Descent

#: What, once set on an optimizer, may count on getting no more than `aggregate_num` weights at a time.
_BOUNDING = frozenset(("aggregate_num", "update", "update_multi_precision", "_update_impl", "_get_lrs", "_get_wds"))


def _takes_all_at_once(optimizer: Optimizer) -> bool:
    """Whether it is one of this package's optimizers as it comes, so that no code can tell how weights are grouped."""
    kind = type(optimizer)
    own = (Optimizer.update_multi_precision, Descent.update_multi_precision)
    if kind.update is not Optimizer.update or kind.update_multi_precision not in own:
        return False
    return kind.__module__.startswith("mxnet.optimizer") and vars(optimizer).keys().isdisjoint(_BOUNDING)


class Updater:
    """Applies an optimizer, and keeps its state for each weight."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self.states_synced: dict[Any, bool] = {}
        self.aggregate_updates = optimizer.aggregate_num > 0

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Updates a weight in place; or several, more quickly, if each argument is a list."""
        indices, grads, weights = as_lists(index, grad, weight)
        if not indices:
            return
        optimizer = self.optimizer
        synced = self.states_synced
        if {*map(type, grads), *map(type, weights)} != {NDArray}:
            grads = [array.as_nd_ndarray() for array in grads]
            weights = [array.as_nd_ndarray() for array in weights]
        optimizer._set_current_context(weights[0]._device[1])
        states = [
            self.states[key] if synced.get(key) and key in self.states else self._prepare(key, array)
            for key, array in zip(indices, weights, strict=True)
        ]
        if _takes_all_at_once(optimizer):
            optimizer.update_multi_precision(indices, weights, grads, states)
        else:
            self._in_groups(list(zip(indices, weights, grads, states, strict=True)))

    def _in_groups(self, calls: Sequence[tuple]) -> None:
        size = self.optimizer.aggregate_num if self.aggregate_updates else 0
        # MXNet 2.0 always gives lists, and allows an infinite size.
        size = min(max(size, 1) if self.optimizer._mxnet2 else size, len(calls))
        if size <= 0:
            for call in calls:
                self.optimizer.update_multi_precision(*call)
            return
        for dtype in dict.fromkeys(call[1].dtype for call in calls):
            alike = [call for call in calls if call[1].dtype == dtype]
            for start in range(0, len(alike), size):
                self.optimizer.update_multi_precision(*map(list, zip(*alike[start : start + size], strict=True)))

    def _prepare(self, index: Any, weight: Any) -> Any:
        """Makes the state of a weight, or moves one that was loaded to where the weight is."""
        if index in self.states:
            self.states[index] = self.sync_state_context(self.states[index], weight.context)
        else:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        self.states_synced[index] = True
        return self.states[index]

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """A state with each of its arrays in some context."""
        if isinstance(state, list | tuple):
            parts = [self.sync_state_context(part, context) for part in state]
            return parts if isinstance(state, list) else tuple(parts)
        return state.as_nd_ndarray().as_in_context(context) if isinstance(state, _core.Array) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states as bytes, and with `dump_optimizer` the optimizer too: its settings, schedule and counts."""
        return _pickles.dumps((self.states, self.optimizer) if dump_optimizer else self.states)

    def set_states(self, states: bytes) -> None:
        """Takes what `get_states` gave, in any release of MXNet. No code in it is run."""
        saved = _pickles.loads(states)
        loaded, optimizer = saved if isinstance(saved, tuple) and len(saved) == 2 else (saved, self.optimizer)
        if not (isinstance(loaded, dict) and isinstance(optimizer, Optimizer)):
            raise MXNetError(f"the data holds a {type(saved).__name__}, and not the states of an optimizer")
        if optimizer is not self.optimizer and isinstance(optimizer, Descent) and "use_fused_step" in vars(optimizer):
            # MXNet 2.0 puts the float32 copy of a weight before its momentum.
            loaded = {key: state[::-1] if isinstance(state, tuple) else state for key, state in loaded.items()}
        self.states, self.optimizer, self.states_synced = loaded, optimizer, dict.fromkeys(loaded, False)


def get_updater(optimizer: Optimizer) -> Updater:
    """An `Updater` for an optimizer."""
    return Updater(optimizer)
