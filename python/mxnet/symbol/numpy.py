"""`F.np` where `F` is `mx.sym`: the functions of `mx.np`, which here always make symbols; and their class."""

import math
from typing import Any, NoReturn

import numpy as onp

from .. import _core, numpy
from .._internal import lazy, tracing
from ..base import NotImplementedForSymbol
from ..context import Context, current_context
from ..numpy._dispatch import INTEGERS, call, for_symbols, operand
from ..numpy._methods import ARITHMETIC, Methods
from . import symbol

__getattr__ = for_symbols(numpy)
lazy.aliases(__name__, "_op", "_symbol", **{name: __getattr__(name) for name in ("_internal", "linalg", "random")})


class _HasNoValues(NotImplementedForSymbol):
    def __init__(self, message: str) -> None:
        RuntimeError.__init__(self, message)


def _refusal(message: str) -> Any:
    def refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise _HasNoValues(message)

    return refuse


_no_reading = _refusal(
    "values cannot be read while hybridize traces a block, or from any symbol. "
    "Choose between results with np.where or npx.cond, or do not hybridize this block"
)
_no_writing = _refusal(
    "an array cannot be changed in place while hybridize traces a block, nor can any symbol. "
    "Write x = x + y for x += y, and x = np.where(mask, y, x) for x[mask] = y"
)


def _tracer(what: str) -> Any:
    if tracing.state.tracer is None:
        raise AttributeError(f"a symbol has no {what}. Define forward in place of hybrid_forward to read it")
    return tracing.state.tracer


class _Symbol(Methods, symbol.Symbol):  # type: ignore[misc]
    """A symbol with the interface of `mx.np.ndarray`. While `hybridize` traces `forward`, it knows its shape."""

    __slots__ = ()

    asnumpy = asscalar = item = tolist = __array__ = __bool__ = __float__ = __int__ = _no_reading
    __setitem__ = fill = sort = _no_writing

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis, for the inputs that are being traced."""
        return _tracer("shape").shape(self)

    @property
    def dtype(self) -> Any:
        """The type of the elements, for the inputs that are being traced."""
        return _tracer("dtype").dtype(self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def ctx(self) -> Context:
        """The current context. A graph runs wherever its inputs are."""
        return current_context()

    device = context = ctx

    def as_in_ctx(self, *args: Context, **kwargs: Context) -> Any:
        """The symbol itself, whatever the context."""
        return self

    to_device = as_in_context = as_in_ctx

    def detach(self) -> Any:
        """The same values, through which no gradient flows."""
        return call("BlockGrad", self)

    def as_nd_ndarray(self) -> symbol.Symbol:
        """The same graph as an older `Symbol`."""
        return symbol.Symbol(self)

    @property
    def num_outputs(self) -> int:
        """The number of arrays that the symbol stands for."""
        return self._output_count

    def _has_rows(self) -> bool:
        return self._output_count == 1 and tracing.state.tracer is not None

    def __len__(self) -> int:
        return self.shape[0] if self._has_rows() else self._output_count

    def __iter__(self) -> Any:
        if self._has_rows():
            return map(self.__getitem__, range(len(self)))
        return map(_Symbol, self.as_nd_ndarray())

    def __getitem__(self, key: Any) -> Any:
        """Some of the outputs of a group, or else a part of the one array, by NumPy's rules."""
        if self._output_count > 1 or isinstance(key, str):
            return _Symbol(self.as_nd_ndarray()[key])
        items = key if isinstance(key, tuple) else (key,)
        if all(isinstance(item, slice) or _is_position(item) for item in items):
            return _sliced(self, items)
        words = []
        arrays = []
        for item in items:
            if isinstance(item, slice):
                words.append(f"{item.start}:{item.stop}:{item.step}")
            elif item is None or item is ... or _is_position(item):
                words.append("..." if item is ... else str(item))
            else:
                words.append("@")
                arrays.append(operand(item, symbolic=True))
        return call("_npi_subscript", self, *arrays, key=words, masked=any(map(_may_be_mask, arrays)))


def _is_position(item: Any) -> bool:
    return isinstance(item, INTEGERS) and not isinstance(item, bool)


def _may_be_mask(x: Any) -> bool:
    dtype = x.dtype if tracing.state.tracer else x.infer_type_partial()[1][0]
    return dtype is None or dtype == onp.bool_


def _sliced(x: _Symbol, items: tuple) -> Any:
    """A subscript of slices and positions, in operators that every release of MXNet has."""
    slices = [item if isinstance(item, slice) else slice(item, item + 1 or None) for item in items]
    if slices:
        begin, end, step = zip(*((part.start, part.stop, part.step) for part in slices), strict=True)
        x = call("slice", x, begin=begin, end=end, step=step)
    codes = [-2 if isinstance(item, slice) else -3 for item in items]
    return call("_npx_reshape", x, newshape=(*codes, -4)) if -3 in codes else x


for _name in ARITHMETIC:
    setattr(_Symbol, f"__i{_name}__", _no_writing)


def load(fname: Any) -> _Symbol:
    """The symbol that `save` wrote."""
    return _Symbol(symbol.load(fname))


def load_json(json_str: str) -> _Symbol:
    """The symbol that `tojson` wrote."""
    return _Symbol(_core.Symbol._from_json(json_str))
