"""How one function serves arrays and symbols: the operands decide, or the thread does where there are none."""

import functools
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as onp

from .. import _core
from .._internal import defaults, tracing
from .._internal.registry import operator
from ..base import DTYPES, MXNetError, dtype_code
from ..context import Context, current_context
from ..util import is_np_default_dtype, np_shape

Function = TypeVar("Function", bound=Callable[..., Any])

NUMBERS = (int, float, onp.generic)
INTEGERS = (int, onp.integer)
VALUES = (_core.Array, _core.Symbol)
_INTEGER_CODES = {code for code, dtype in enumerate(DTYPES) if onp.dtype(dtype).kind in "biu"}


class _State(threading.local):
    #: Whether the function that is running was reached through `mx.sym`.
    symbolic = False


_state = _State()


def float_unless(dtype: Any) -> Any:
    """`dtype`, or without one the type that new arrays have."""
    return (onp.float64 if is_np_default_dtype() else onp.float32) if dtype is None else dtype


def has_integers(x: Any) -> bool:
    """Whether this is an array of integers or of truth values. A symbol does not say."""
    return isinstance(x, _core.Array) and x._dtype_code in _INTEGER_CODES


def widens_fractions(*operands: Any) -> bool:
    """Whether the mean or the quotient of these is float64, as MXNet 2.0 has it for integers after `set_np`."""
    if not (defaults.is_2() and is_np_default_dtype()):
        return False
    return all(has_integers(x) or isinstance(x, NUMBERS) for x in operands)


def plain(number: Any) -> Any:
    """A NumPy scalar or a truth value as a Python number, whose text is exact. All else is left alone."""
    if isinstance(number, (*INTEGERS, onp.bool_)):
        return int(number)
    return float(number) if isinstance(number, onp.floating) else number


def from_numpy(values: onp.ndarray, ctx: Context | None = None) -> Any:
    """A copy as an `mx.np.ndarray`."""
    if values.dtype.kind in "cOSUMm":
        raise TypeError(f"mx.np has no arrays of {values.dtype}")
    flat = onp.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    return _core.Array._from_buffer(flat, dtype_code(flat.dtype), values.shape, ctx or current_context(), True)


def constant(values: onp.ndarray, symbolic: bool = False, ctx: Context | None = None) -> Any:
    """Values as an array, or as a symbol if a graph is being built."""
    if tracer := tracing.state.tracer:
        return tracer.lift(from_numpy(values, ctx))
    symbolic = symbolic or _state.symbolic
    if not (symbolic or _core.is_deferred_compute()):
        return from_numpy(values, ctx)
    numbers = [plain(number) for number in values.flat]
    value = numbers[0] if len(numbers) == 1 else numbers
    place = None if symbolic else ctx or current_context()
    return operator("_npi_full", symbolic, True)(shape=values.shape, value=value, dtype=values.dtype, ctx=place)


def operand(x: Any, symbolic: bool = False, beside: Sequence[Any] = ()) -> Any:
    """An input for an operator: an array or a symbol of `mx.np`, or a constant made from anything else.

    A constant lies on the device of the first array `beside` it.
    """
    if not isinstance(x, VALUES):
        values = onp.asarray(x)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"mx.np cannot compute with {type(x)}")
        tracing.watch(x)
        is_python_float = values.dtype.kind == "f" and not isinstance(x, onp.ndarray | onp.generic)
        ctx = next((other.context for other in beside if isinstance(other, _core.Array)), None)
        return constant(values.astype(float_unless(None)) if is_python_float else values, symbolic, ctx)
    if not getattr(x, "_is_numpy", False):
        raise TypeError(
            f"mx.np cannot compute with an older {type(x).__name__}. "
            "Convert it with .as_np_ndarray(), or the others with .as_nd_ndarray(). "
            "After npx.set_np(), Gluon and its loaders make mx.np arrays, as in MXNet 2.0"
        )
    if isinstance(x, _core.Array):
        if tracer := tracing.state.tracer:
            return tracer.lift(x)
        if symbolic:
            raise TypeError("an array cannot be part of a graph. Make it a parameter, or a constant with get_constant")
    return x


def is_symbolic(values: Sequence[Any]) -> bool:
    """Whether a call on these values builds a graph."""
    if _state.symbolic or tracing.state.tracer:
        return True
    for value in values:  # noqa: SIM110 - a generator would double the cost of a small call
        if isinstance(value, _core.Symbol):
            return True
    return False


def outputs(result: Any) -> Any:
    """A symbol with several outputs as a list of symbols, which is what arrays give."""
    return list(result) if isinstance(result, _core.Symbol) and result._output_count > 1 else result


def call(op: str, /, *inputs: Any, out: Any = None, **attrs: Any) -> Any:
    """Runs an operator on arrays, or adds it to a graph. Several results come as a list.

    With `out`, it is `store` in the same step, so that no other thread's write comes between reading and writing.
    """
    if is_symbolic(inputs):
        return store(outputs(operator(op, True, True)(*[operand(x, True, inputs) for x in inputs], **attrs)), out)
    if out is not None:
        if not isinstance(out, _core.Array):
            return store(call(op, *inputs, **attrs), out)
        attrs["out"] = operand(out)
    if op.startswith("_np") or _core.is_np_shape():
        return operator(op, False, True)(*[operand(x, False, inputs) for x in inputs], **attrs)
    # An operator that is shared with `mx.nd` would take an empty axis for an unknown one.
    with np_shape():
        return call(op, *inputs, **attrs)


def call_for_list(op: str, /, *inputs: Any, **attrs: Any) -> list:
    """`call`, with a list even for one result."""
    results = call(op, *inputs, **attrs)
    return results if isinstance(results, list) else [results]


def create(op: str, /, *inputs: Any, ctx: Context | None = None, **attrs: Any) -> Any:
    """`call` for an operator whose caller may say where the result lives. A graph leaves that to whoever runs it."""
    if not inputs and not is_symbolic(()):
        return call(op, ctx=ctx or current_context(), **attrs)
    result = call(op, *inputs, **attrs)
    return result.as_in_ctx(ctx) if ctx else result


def takes_device(function: Function) -> Function:
    """Lets a function take its `ctx` as `device`, which is MXNet 2.0's word."""

    @functools.wraps(function)
    def placed(*args: Any, device: Context | None = None, **kwargs: Any) -> Any:
        if device is None:
            return function(*args, **kwargs)
        defaults.only_in_2("device=")
        return function(*args, ctx=device, **kwargs)

    return cast(Function, placed)


def flexible(op: str, name: str, **synonyms: str) -> Callable[..., Any]:
    """A function with the operator's own signature, for arrays and for symbols. It may have more keywords for inputs.

    `None` asks for the default, except that it is a value of `axis`.
    """

    def function(*args: Any, **kwargs: Any) -> Any:
        symbolic = is_symbolic((*args, *kwargs.values()))
        args = tuple(operand(x, symbolic) if isinstance(x, VALUES) else x for x in args)
        kwargs = {
            synonyms.get(key, key): operand(x, symbolic) if isinstance(x, VALUES) else x
            for key, x in kwargs.items()
            if x is not None or key == "axis"
        }
        return outputs(operator(op, symbolic, True)(*args, **kwargs))

    functools.update_wrapper(function, operator(op), assigned=["__doc__"], updated=[])
    function.__name__ = function.__qualname__ = name
    return function


def store(result: Any, out: Any) -> Any:
    """The result, or `out` once the result has been converted and written to it."""
    if out is None:
        return result
    if tracing.state.tracer:
        raise MXNetError("an array cannot be changed while hybridize traces. Write x = x + y for x += y, or for out=x")
    if not isinstance(out, VALUES):
        raise TypeError(f"out needs to be an mx.np.ndarray, not {type(out)}")
    # As in MXNet, a symbol has nothing to write to, so that one `hybrid_forward` serves arrays and symbols.
    return result if isinstance(operand(out), _core.Symbol) else call("Cast", result, dtype=out.dtype, out=out)


def only(name: str, value: Any, *supported: Any) -> None:
    """Refuses a value of one of NumPy's arguments that `mx.np` lacks."""
    if not any(value is known or (isinstance(value, str) and value == known) for known in supported):
        raise NotImplementedError(f"mx.np supports only {name}={supported[0]!r}, not {value!r}")


def for_symbols(module: types.ModuleType) -> Callable[[str], Any]:
    """A `__getattr__` for the twin of a module in `mx.sym`, whose functions make symbols even from no operands."""

    @functools.cache
    def find(name: str) -> Any:
        found = getattr(module, name)
        if isinstance(found, types.ModuleType):
            twin = types.ModuleType(found.__name__.replace("mxnet.", "mxnet.symbol."), found.__doc__)
            vars(twin)["__getattr__"] = for_symbols(found)
            return twin
        if not isinstance(found, types.FunctionType):
            return found

        @functools.wraps(found)
        def symbolic(*args: Any, **kwargs: Any) -> Any:
            outer, _state.symbolic = _state.symbolic, True
            try:
                return found(*args, **kwargs)
            finally:
                _state.symbolic = outer

        return symbolic

    def find_public(name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        return find(name)

    return find_public
