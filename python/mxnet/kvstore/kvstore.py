"""The store for the devices of one machine. Its values are in Rust, and its updater is here."""

from collections.abc import Callable, Iterable
from typing import Any

from .. import _core, autograd
from .._internal.remote import read_bytes
from ..base import MXNetError
from ..optimizer import Updater
from .base import OneWorker, check_capability


class _TwoBits:
    """Two-bit gradient compression, in a form that can be pickled."""

    def __init__(self, threshold: float) -> None:
        self.__setstate__({"threshold": threshold, "residuals": {}})

    def __getstate__(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "residuals": self.codec.residuals()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.threshold: float = state["threshold"]
        self.codec = _core.TwoBitCompression(self.threshold, state["residuals"])


class KVStore(OneWorker):
    """Arrays by key, where the keys are all integers or all strings.

    Each method takes one key or a list of them, and for each key one array or a list with an array for each device.
    Calls take effect in the order in which they are made, so `priority` has nothing to reorder.
    """

    def __init__(self, name: str = "local") -> None:
        self._name = name
        self._values = _core.KVStore(name)
        self._updater: Any = None
        self._compress: _TwoBits | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_values": dict(self._values)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _values=_core.KVStore(state["_name"]))
        self._values.init(list(state["_values"]), list(state["_values"].values()))

    @property
    def type(self) -> str:
        return self._name

    def is_capable(self, capability: str) -> bool:
        check_capability(capability)
        return True

    def init(self, key: Any, value: Any) -> None:
        """Gives keys their first values."""
        self._values.init(key, value)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Adds up the values of each key, and hands the sum to the updater. Without one, the sum is stored."""
        compression = self._compress and self._compress.codec
        if self._updater is None:
            self._values.push(key, value, compression)
            return
        keys, sums, stored = self._values.reduce(key, value, compression)
        if isinstance(self._updater, Updater):
            self._updater(keys, sums, stored)
        else:
            for call in zip(keys, sums, stored, strict=True):
                self._updater(*call)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copies the stored values to `out`. With `ignore_sparse`, sparse arrays are left to `row_sparse_pull`."""
        self._values.pull(key, out, bool(ignore_sparse))

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Makes each row-sparse `out` hold just some rows of the stored value. One `row_ids` can serve them all."""
        targets = self._values.group(key, out)
        if isinstance(key, list | tuple) and isinstance(row_ids, _core.Array):
            row_ids = [row_ids] * len(key)
        for name, wanted in self._values.group(key, row_ids, check_shapes=False).items():
            group = targets[name]
            if any(array.stype != "row_sparse" for array in (self._values[name], *group)):
                raise MXNetError(f"row_sparse_pull needs the value of key {name!r} and its out to be row_sparse")
            if len(wanted) not in (1, len(group)):
                raise MXNetError(f"the key {name!r} has {len(group)} arrays in out, but {len(wanted)} in row_ids")
            parts = [self._rows(name, rows) for rows in wanted]
            # A layer pulls its rows in the middle of a recorded pass, and to autograd they are still a variable.
            with autograd.pause():
                for part, target in zip(parts * (len(group) // len(parts)), group, strict=True):
                    part.copyto(target)

    def _rows(self, name: Any, row_ids: Any) -> Any:
        return self._values.rows(name, row_ids)

    def set_gradient_compression(self, compression_params: dict[str, Any]) -> None:
        """Rounds each pushed gradient to three values, as `{'type': '2bit', 'threshold': 0.5}` asks.

        What the rounding loses is added to the next gradient of the same device. A `local` store does not.
        """
        if "device" not in self.type and not self.type.startswith("dist"):
            raise MXNetError(f"a '{self.type}' store does not compress gradients. Use a 'device' store")
        settings = {"threshold": 0.5} | compression_params
        if set(settings) != {"type", "threshold"} or settings["type"] != "2bit" or float(settings["threshold"]) <= 0:
            raise MXNetError(f"the compression is {compression_params}, but needs type '2bit' and a positive threshold")
        self._compress = _TwoBits(float(settings["threshold"]))

    def set_optimizer(self, optimizer: Any) -> None:
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[[Any, Any, Any], None]) -> None:
        """Has `push` call `updater(key, sum, stored)`, which changes `stored` in place."""
        self._updater = updater

    def _optimizing(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("the store has no optimizer, and so no states. Call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: Any, dump_optimizer: bool = False) -> None:
        _core.save_bytes(fname, self._optimizing().get_states(dump_optimizer))

    def load_optimizer_states(self, fname: Any) -> None:
        load_states(self._optimizing(), fname)

    def _barrier(self) -> None:
        """Waits for the other workers, of which there are none."""


def exchange(store: Any, entries: Iterable[tuple[Any, list, list | None]]) -> None:
    """Pushes the gradients of each key, and pulls the result into the arrays that follow them, if any do."""
    together = []
    for key, grads, out in entries:
        if out is None or not grads[0].stype == out[0].stype == "default":
            store.push(key, grads)
            if out is not None:
                store.pull(key, out=out, ignore_sparse=False)
        elif isinstance(store, KVStore):
            together.append((key, grads, out))
        else:
            store.pushpull(key, grads, out=out)
    if together:
        store.pushpull(*map(list, zip(*together, strict=True)))


def load_states(updater: Updater, fname: Any) -> None:
    """Gives an updater the states in a file. An error names the file."""
    try:
        updater.set_states(read_bytes(fname))
    except MXNetError as error:
        raise MXNetError(f"{fname}: {error}") from error
