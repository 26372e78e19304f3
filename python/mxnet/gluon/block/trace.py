"""Turns one call of a block into a graph."""

import contextlib
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ... import _core, symbol
from ..._internal import tracing
from ...base import DTYPES, MXNetError, dtype_code
from ...util import np_shape
from .._kinds import as_kind, is_numpy
from ..parameter import Constant, Parameter
from . import guards
from .nesting import _flatten, restore


class _Building(threading.local):
    #: The trace of the graph that this thread is building.
    trace: "Trace | None" = None
    #: Whether this thread is running a network once, uncompiled, so that its parameters learn their shapes.
    rehearsing = False


building = _Building()


@contextlib.contextmanager
def setting(holder: threading.local, name: str, value: Any) -> Iterator[None]:
    """Sets one of this thread's variables for a `with` block."""
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


class Trace:
    """The symbols that stand for a call's arguments. It answers what a `forward` method asks about them."""

    def __init__(self, args: tuple, params: Any) -> None:
        flat, self.in_format = _flatten(args, "input")
        given = [value for value in flat if value is not None]
        names = ["data"] if len(given) == 1 else [f"data{number}" for number in range(len(given))]
        self.inputs = [as_kind(symbol.var(name), is_numpy(value)) for name, value in zip(names, given, strict=True)]
        self.args = restore(iter(self.inputs), self.in_format)
        self._known = {name: x for name, x in zip(names, given, strict=True) if not isinstance(x, symbol.Symbol)}
        self._known |= {param.name: param for param in params.values()}
        self._stand_ins: dict[str, tuple[Any, int]] = {}
        #: The parameters that `forward` read, and the arrays that it used, which the block need not own.
        self.extras: dict[str, Parameter] = {}
        #: Whether `forward` asked for a shape or a type, so that the graph may be wrong for other inputs.
        self.specialized = False
        #: Whether it asked for a shape.
        self.reads_shapes = False
        #: The arrays from outside the call that `forward` lifted or took values out of.
        self._captured: list = []
        self._guards: list[guards.Guard] = []
        #: By their ids, the operands of eager calls and the arrays that were converted. Temporaries drop out.
        self._operands: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._converted: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        #: What each operand held before its first use.
        self._snapshots: dict[int, guards.Snapshot] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """A `with` block in which `mx.np` makes symbols of this trace."""
        draws = _core.draw_count()
        _core.begin_trace()
        try:
            with setting(tracing.state, "tracer", self):
                yield
        finally:
            _core.end_trace()
        if _core.draw_count() != draws:
            self._guards.append(guards.never)

    def require(self, guard: guards.Guard) -> None:
        """Has the graph traced again once an assumption of a block's own no longer holds."""
        self._guards.append(guard)

    def conditions(self, blocks: Iterable[Any]) -> list[guards.Guard]:
        """What has to stay true for the graph of a finished trace to hold. These blocks may own the arrays it used."""
        operands = dict(self._operands)
        converted = list(self._converted.values())
        return [
            *self._guards,
            *([guards.same_mode()] if self._snapshots else []),
            *(guards.same_operand(array, self._snapshots[key]) for key, array in operands.items()),
            *map(guards.same_gradient, converted),
            *guards.same_attributes(blocks, [*self._captured, *operands.values(), *converted]),
        ]

    def variable(self, parameter: Parameter) -> Any:
        """The symbol for a parameter."""
        if self._known.setdefault(parameter.name, parameter) is not parameter:
            raise ValueError(f"two parameters are named '{parameter.name}'. Make each an attribute of a block")
        self.extras[parameter.name] = parameter
        return as_kind(parameter.var(), True)

    def lift(self, array: Any) -> Any:
        """The symbol for an array, which the graph reads on every run: later writes are seen, and gradients flow."""
        constant = Constant(f"constant{len(self.extras)}", array)
        constant._ctx_list = [array.context]
        constant._place([array])
        self._captured.append(array)
        return self.variable(constant)

    def watch(self, array: Any) -> None:
        """Notes that the graph holds only while an array, of MXNet or of NumPy, keeps its present values."""
        self._captured.append(array)
        self._guards.append(guards.same_values(array))

    def use(self, array: Any) -> None:
        """Notes that an eager call is about to read or write an array, which may be one that the trace has made."""
        if id(array) not in self._operands:
            self._operands[id(array)] = array
            self._snapshots[id(array)] = guards.Snapshot(array)

    def convert(self, array: Any) -> None:
        """Notes that an older `NDArray` is being given another name, as an `mx.np.ndarray`."""
        self._converted[id(array)] = array

    def stand_in(self, variable: Any, source: Any, dropped: int) -> None:
        """Notes that a variable of a loop's body has the type of a symbol, and its shape less some first axes."""
        self._stand_ins[variable.name] = source, dropped

    def _given(self, name: str) -> tuple:
        """The shape and the code of the type of a variable, where they are known."""
        if name in self._stand_ins:
            source, dropped = self._stand_ins[name]
            return self.shape(source)[dropped:], self._facts(source)[1]
        known = self._known.get(name)
        return (None, None) if known is None else (known.shape, dtype_code(known.dtype))

    def _facts(self, value: Any) -> tuple:
        self.specialized = True
        # A block may be traced without `npx.set_np()`, but its symbols still have NumPy's shapes.
        with np_shape():
            given = [self._given(name) for name in value.list_inputs()]
            return value._infer([shape for shape, _ in given], [code for _, code in given])[1][0]

    def shape(self, symbol: Any) -> tuple[int, ...]:
        """The shape that a symbol has for the traced inputs."""
        self.reads_shapes = True
        shape = self._facts(symbol)[0]
        if shape is None or None in shape:
            raise MXNetError(f"the shape of {symbol.name} depends on values, so a hybridized block cannot read it")
        return tuple(shape)

    def dtype(self, symbol: Any) -> Any:
        """The type that a symbol has for the traced inputs."""
        return np.dtype(DTYPES[self._facts(symbol)[1]])
