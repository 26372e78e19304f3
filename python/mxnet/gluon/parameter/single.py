"""One parameter: its values and gradients on each context, made once its shape is known."""

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ... import autograd, initializer, ndarray, symbol
from ..._internal import defaults, deferred_compute
from ..._internal.tracing import state as tracing
from ..._internal.tracing import untraced
from ...base import STORAGE_TYPES, MXNetError, dtype_code, dtype_name, integer_types, mx_real_t
from ...context import Context, cpu, current_context
from ...util import is_np_array, is_np_shape
from .._kinds import as_kind, is_numpy
from .._loading import CheckpointMismatch

_HOST_CODES = [code for code, name in Context.devtype2str.items() if name.startswith("cpu")]


@functools.lru_cache(maxsize=64)
def _slots_of(devices: tuple[tuple[int, int], ...]) -> dict[tuple[int, int], int]:
    """The position of each device. Parameters share the table, so that a graph need look into it only once."""
    # Pinned and shared inputs use the copy on the plain CPU of the same number.
    return {
        (code, number): slot
        for slot, (kind, number) in enumerate(devices)
        for code in (_HOST_CODES if kind in _HOST_CODES else [kind])
    }


#: The methods through which blocks and trainers read a parameter that overrides any of them.
_READERS = ("data", "list_data", "list_grad")


class DeferredInitializationError(MXNetError):
    """A parameter that was used before the first input told its shape."""


def contexts(ctx: Any) -> list[Context]:
    """One context or several as a list, where `None` means the current one."""
    return [ctx or current_context()] if isinstance(ctx, Context | None) else list(ctx)


def merged_shape(first: Sequence[int] | None, second: Sequence[int]) -> tuple[int, ...] | None:
    """All that two shapes say, in which 0 and -1 are unknown lengths; or `None` if they disagree."""
    if first is None:
        return tuple(second)
    if len(first) != len(second) or any(0 < a != b > 0 for a, b in zip(first, second, strict=True)):
        return None
    return tuple(a if a > 0 else b for a, b in zip(first, second, strict=True))


def _outside_graph(data: Callable) -> Callable:
    """Keeps an override of `data` out of a trace. The graph calls it for its input on every run instead."""

    @functools.wraps(data)
    def read(self: Any, *args: Any, **kwargs: Any) -> Any:
        return data(self, *args, **kwargs) if tracing.tracer is None else tracing.tracer.variable(self)

    return read


class Parameter:
    """A value that a network learns, with a copy and a gradient on each context.

    A length of 0 or -1 in `shape` is unknown. With `allow_deferred_init`, the first input fills it in.
    `grad_req` is `'write'`, `'add'` or `'null'`. `lr_mult` and `wd_mult` scale the optimizer's rate and decay.
    """

    #: Whether no `ParameterDict` lists it yet, as in MXNet 2.0, where being a block's attribute is enough.
    _loose = False
    #: Whether its values are `mx.np` arrays even without `npx.set_np()`.
    _numpy = False
    _trainer_ref: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.data is not Parameter.data:
            cls.data = _outside_graph(cls.data)  # type: ignore[method-assign]

    def __init__(
        self,
        name: str | None = None,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = mx_real_t,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        if stype not in STORAGE_TYPES or grad_stype not in STORAGE_TYPES:
            raise AssertionError(f"'{name}' has stype {stype!r} and grad_stype {grad_stype!r}: use {STORAGE_TYPES}")
        if name is None:
            defaults.only_in_2("a Parameter with no name")
        self.name = "weight" if name is None else name
        self.lr_mult = lr_mult
        self.wd_mult = wd_mult
        self.init = init
        self._loose = True
        self._numpy = name is None
        self._shape = (shape,) if isinstance(shape, integer_types) else shape if shape is None else tuple(shape)
        self._dtype = dtype
        self._stype = stype
        self._grad_stype = grad_stype
        self._allow_deferred_init = allow_deferred_init
        self._differentiable = differentiable
        self._data: Any = None
        self._grad: Any = None
        self._var: Any = None
        self._ctx_list: Any = None
        #: The position in `_data` for each device, as `NDArray._device` gives it, for reading without a method call.
        #: It is empty if the parameter is sparse or overrides one of `_READERS`.
        self._slots: dict[tuple[int, int], int] = {}
        #: What `initialize` was given, while the shape is unknown: init, contexts, default init and any value.
        self._deferred_init: tuple = ()
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READERS or name == "__class__":
            self._slots = {}
        if name == "data" and callable(value):
            method = value
            value = functools.partial(_outside_graph(lambda _, *args, **kwargs: method(*args, **kwargs)), self)
        super().__setattr__(name, value)

    @property
    def _ctx_map(self) -> list[list[int | None]]:
        """MXNet's table of each context's position in `_data`: GPUs first, then CPUs, by number."""
        table: list[list[int | None]] = [[], []]
        for slot, ctx in enumerate(self._ctx_list or ()):
            row = table[ctx.device_typeid in _HOST_CODES]
            row += [None] * (ctx.device_id + 1 - len(row))
            row[ctx.device_id] = slot
        return table

    @_ctx_map.setter
    def _ctx_map(self, _: Any) -> None:
        # Code that takes over another parameter's arrays also sets `_ctx_list`, from which both tables follow.
        self._slots = {}

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key != "_trainer_ref"}
        return state | {"_ctx_map": self._ctx_map, "_trainer": None, "_var": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        older: dict[str, Any] = {"_stype": "default", "_grad_stype": "default", "_ctx_list": None, "_slots": {}}
        vars(self).update(older | {f"_{key}": state[key] for key in ("shape", "dtype") if key in state} | state)
        # Arrays come out of a pickle on the first CPU, and unknown to autograd.
        if isinstance(self._data, list) and self._ctx_list:
            grads, self._grad = self._grad, None
            self._place([array.as_in_context(ctx) for array, ctx in zip(self._data, self._ctx_list, strict=True)])
            for saved, grad in zip(grads or (), self._grad or (), strict=False):
                saved.copyto(grad)

    @property
    def grad_req(self) -> str:
        """Whether `backward` overwrites the gradient, adds to it, or computes none."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise AssertionError(f"grad_req of '{self.name}' is {request!r}, but needs to be write, add or null")
        request = request if self._differentiable else "null"
        if request != self._grad_req:
            self._grad_req = request
            if self._data is not None:
                self._place([array.detach() for array in self._data] if request == "null" else self._data)

    @property
    def dtype(self) -> Any:
        """The type of the elements. Setting it is `cast`."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        """The shape, where an unknown length is 0, or -1 with NumPy's shapes. Setting it can only fill those in."""
        unknown = -1 if is_np_shape() else 0
        return self._shape and tuple(length if length > 0 else unknown for length in self._shape)

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        merged = merged_shape(self._shape, shape)
        if merged is None:
            raise AssertionError(f"'{self.name}' has shape {self.shape}, which cannot become {tuple(shape)}")
        self._shape = merged

    def _has_shape(self) -> bool:
        return all(length > 0 for length in self._shape) if self._shape else self._shape == () and is_np_shape()

    @property
    def _trainer(self) -> Any:
        # The reference is weak, so that dropping a network and its trainer frees their memory at once.
        return self._trainer_ref and self._trainer_ref()

    @_trainer.setter
    def _trainer(self, trainer: Any) -> None:
        self._set_trainer(trainer)

    def _set_trainer(self, trainer: Any) -> None:
        if self._stype != "default" and trainer is not None and self._trainer not in (None, trainer):
            raise RuntimeError(f"'{self.name}' is {self._stype}, so it can have only one Trainer, and it has one")
        # A sparse parameter's values live in the trainer's store. In MXNet 1.9 it keeps the trainer, and in 2.0 it
        # takes them back when the trainer goes.
        keeps = self._stype != "default" and not defaults.is_2()
        self._trainer_ref = trainer and ((lambda: trainer) if keeps else weakref.ref(trainer))

    def _outlives(self, trainer: Any) -> bool:
        """Whether its values are in the store of a trainer that it does not keep."""
        is_weak = isinstance(self._trainer_ref, weakref.ref)
        return self._stype != "default" and is_weak and self._trainer in (None, trainer)

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        default_init: Any = None,
        force_reinit: bool = False,
        *,
        device: Any = None,
    ) -> None:
        """Makes the values with the first there is of `init`, its own `init`, `default_init` and `Uniform()`."""
        if self._data is not None and not force_reinit:
            warnings.warn(f"'{self.name}' already has values, and keeps them without force_reinit=True", stacklevel=2)
            return
        if not (self._has_shape() or self._allow_deferred_init):
            raise ValueError(f"'{self.name}' has shape {self.shape}. Give it in full, or pass allow_deferred_init=True")
        default_init = initializer.Uniform() if default_init is None else default_init
        init = next(choice for choice in (init, self.init, default_init) if choice is not None)
        self._data = self._grad = None
        self._slots = {}
        self._deferred_init = (init, contexts(ctx or device), default_init, None)
        if self._has_shape():
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if not self._deferred_init:
            return
        init, ctx, default_init, data = self._deferred_init
        if not self._has_shape():
            raise AssertionError(f"the shape of '{self.name}' is still {self.shape}. Give in_units or in_channels")
        if data is None:
            with autograd.pause(), untraced():
                data = self._as_own_kind(ndarray.zeros(self._shape, cpu(), self._dtype, self._stype))
                initializer.create(default_init)(initializer.InitDesc(self.name, {"__init__": init}), data)
        self._init_impl(data, ctx)

    def _as_own_kind(self, array: Any) -> Any:
        numpy = is_numpy(self._data) if self._data else self._numpy or is_np_array()
        return as_kind(array, numpy and array.stype == "default")

    def _become_numpy(self) -> None:
        """Makes the values and the gradients `mx.np` arrays, in the same memory."""
        if self._stype == "default":
            self._numpy, self._data = True, as_kind(self._data, True)
            self._grad = as_kind(self._grad, self._grad_stype == "default")

    def _init_impl(self, data: Any, ctx_list: Sequence[Context]) -> None:
        self._ctx_list = list(ctx_list)
        with autograd.pause(), untraced():
            self._place([self._as_own_kind(data).copyto(ctx) for ctx in ctx_list])
        self._deferred_init = ()

    def _init_grad(self) -> None:
        """Gives the arrays in `_data` new gradients. Libraries call it once they have replaced them."""
        self._place(self._data)

    def _place(self, arrays: list) -> None:
        """Takes an array for each context as the values, and gives each a gradient of zeros."""
        self._grad = None
        if self._grad_req != "null":
            grads = (ndarray.zeros(x.shape, x.context, x.dtype, self._grad_stype) for x in arrays)
            self._grad = [as_kind(grad, is_numpy(arrays) and grad.stype == "default") for grad in grads]
            autograd.mark_variables(arrays, self._grad, self._grad_req)
        self._data = arrays
        deferred_compute.parameters[id(self)] = self
        self._slots = self._find_slots() if self._stype == "default" and not self._overrides_readers() else {}

    def _overrides_readers(self) -> bool:
        return any(getattr(getattr(self, name), "__func__", None) is not own for name, own in _OWN_READERS.items())

    def _find_slots(self) -> dict[tuple[int, int], int]:
        return _slots_of(tuple((ctx.device_typeid, ctx.device_id) for ctx in self._ctx_list))

    def _misfit(self, data: Any, ctx: Any, cast_dtype: bool) -> str | None:
        """Why a saved array cannot be loaded, if it cannot."""
        if self._shape and (merged_shape(self._shape, data.shape) is None or data.size == 0):
            return f"has shape {data.shape}, but the network needs {self.shape}"
        if not cast_dtype and self._dtype is not None and dtype_code(self._dtype) != dtype_code(data.dtype):
            return f"is {dtype_name(data.dtype)}, but the network has {dtype_name(self._dtype)} (try cast_dtype=True)"
        if ctx is not None and (self._data or self._deferred_init) and set(contexts(ctx)) != set(self.list_ctx()):
            return f"is wanted on {contexts(ctx)}, but was initialized on {self.list_ctx()} (see reset_ctx)"
        return None

    def _load_init(self, data: Any, ctx: Any, cast_dtype: bool = False, dtype_source: str = "current") -> None:
        if cast_dtype and dtype_source not in ("current", "saved"):
            raise AssertionError(f"dtype_source is {dtype_source!r}, but needs to be 'current' or 'saved'")
        if misfit := self._misfit(data, ctx, cast_dtype):
            raise CheckpointMismatch(f"the saved value of '{self.name}' {misfit}")
        self._shape = data.shape
        if self._dtype is None or (dtype_source == "saved" and dtype_code(self._dtype) != dtype_code(data.dtype)):
            self.cast(data.dtype)
        data = as_kind(data, False).astype(self._dtype, copy=False)
        data = data if data.stype == self._stype else data.tostype(self._stype)
        if self._data is None:
            self._init_impl(data, self._deferred_init[1] if self._deferred_init else contexts(ctx or cpu()))
        else:
            self.set_data(data)

    def set_data(self, data: Any) -> None:
        """Copies values in, on every context."""
        self.shape = data.shape
        if not isinstance(data, ndarray.NDArray):
            data = ndarray.array(data, dtype=self._dtype)
        if self._data is None:
            if not self._deferred_init:
                raise AssertionError(f"'{self.name}' needs initialize() before set_data()")
            self._deferred_init = (*self._deferred_init[:3], data)
            return
        if (trainer := self._trainer) and trainer._update_on_kvstore and self not in trainer._params_to_init:
            trainer._reset_kvstore()
        with autograd.pause():
            for array in self._data:
                as_kind(data, False).copyto(as_kind(array, False))

    def reset_ctx(self, ctx: Any) -> None:
        """Moves the parameter to one context, or to several."""
        if self._data:
            self._init_impl(self._reduce(), contexts(ctx))
        elif self._deferred_init:
            self._deferred_init = (self._deferred_init[0], contexts(ctx), *self._deferred_init[2:])
        else:
            raise ValueError(f"'{self.name}' needs initialize() before it can be moved")

    def cast(self, dtype: Any) -> None:
        """Converts the values and the gradients to another type."""
        self._dtype = dtype
        self._var = None
        if self._data is not None:
            grads = self._grad
            with autograd.pause():
                self._place([array.astype(dtype) for array in self._data])
                for before, grad in zip(grads or (), self._grad or (), strict=True):
                    before.copyto(grad)

    def _check_and_get(self, arrays: Any, ctx: Any) -> Any:
        """The one of `arrays` that is on `ctx`, or all of them if `ctx` is `list`."""
        if arrays is None:
            if self._deferred_init:
                raise DeferredInitializationError(
                    f"'{self.name}' gets its shape and its values from the first input. Call the network once first, "
                    "or give in_units or in_channels"
                )
            raise RuntimeError(f"'{self.name}' has not been initialized. Call initialize() on the outermost block")
        if ctx is list:
            return arrays
        if ctx is None and len(arrays) == 1:
            return arrays[0]
        ctx = ctx or current_context()
        slot = (self._slots or self._find_slots()).get((ctx.device_typeid, ctx.device_id))
        if slot is None:
            raise RuntimeError(f"'{self.name}' is needed on {ctx}, but was initialized only on {self._ctx_list}")
        return arrays[slot]

    def data(self, ctx: Any = None, *, device: Any = None) -> Any:
        """The values on a context. While `hybridize` traces a `forward` method, a symbol that stands for them."""
        if tracing.tracer is not None:
            return tracing.tracer.variable(self)
        if self._stype != "default":
            raise RuntimeError(f"'{self.name}' is {self._stype}. Read it with row_sparse_data(), in a plain Block")
        return self._check_and_get(self._data, ctx or device)

    def list_data(self) -> list:
        """The values on each context."""
        return _OWN_READERS["data"](self, list)

    def row_sparse_data(self, row_id: Any) -> Any:
        """A row-sparse parameter with only these rows present, on the context of `row_id`."""
        return self._get_row_sparse(row_id, every_context=False)

    def list_row_sparse_data(self, row_id: Any) -> list:
        """`row_sparse_data` on each context."""
        return self._get_row_sparse(row_id, every_context=True)

    def _get_row_sparse(self, row_id: Any, every_context: bool) -> Any:
        if self._stype != "row_sparse":
            raise RuntimeError(f"'{self.name}' is not row_sparse. Read it with data()")
        if not isinstance(row_id, ndarray.NDArray):
            raise TypeError(f"row_id needs to be an NDArray, not {type(row_id)}")
        if self._trainer is None:
            raise RuntimeError(f"the rows of '{self.name}' come from its Trainer. Make one first")
        arrays = self._check_and_get(self._data, list if every_context else row_id.context)
        self._trainer._row_sparse_pull(self, arrays, row_id)
        return arrays

    def _reduce(self) -> Any:
        """The whole value on the CPU, as the mean of the contexts' copies."""
        with autograd.pause(), untraced():
            arrays = self.list_data() if self._stype == "default" else self._check_and_get(self._data, list)
            copies = [array.copyto(cpu()) for array in arrays]
            if self._stype == "default":
                # A mean of equal copies could round them, or overflow.
                return copies[0] + sum(copy - copies[0] for copy in copies) / len(copies) if copies[1:] else copies[0]
            if self._trainer is not None:
                self._trainer._row_sparse_pull(self, copies[0], ndarray.arange(len(copies[0]), dtype="int64"))
            return copies[0]

    def grad(self, ctx: Any = None, *, device: Any = None) -> Any:
        """The gradient on a context."""
        if self._data is not None and self._grad is None:
            raise RuntimeError(f"'{self.name}' has no gradient, since its grad_req is 'null'")
        return self._check_and_get(self._grad, ctx or device)

    def list_grad(self) -> list:
        """The gradient on each context."""
        return Parameter.grad(self, list)

    def list_ctx(self) -> list[Context]:
        """The contexts that it was initialized on."""
        if self._deferred_init:
            return self._deferred_init[1]
        self._check_and_get(self._data, list)
        return self._ctx_list

    def zero_grad(self) -> None:
        """Sets the gradients to zero, as `grad_req='add'` needs after each step."""
        with autograd.pause():
            for grad in self._grad or ():
                ndarray.zeros_like(grad, out=grad)

    def var(self) -> Any:
        """The symbol that stands for it in a graph."""
        if self._var is None:
            init = None if isinstance(self, Constant) else self.init
            declared = {"lr_mult": self.lr_mult, "wd_mult": self.wd_mult, "dtype": self._dtype, "stype": self._stype}
            self._var = symbol.var(self.name, shape=self.shape, init=init, **declared)
        return as_kind(self._var, self._numpy or is_np_array())

    def reset_device(self, device: Any) -> None:
        """MXNet 2.0's name for `reset_ctx`."""
        self.reset_ctx(device)

    list_device = list_ctx


_OWN_READERS = {name: getattr(Parameter, name) for name in _READERS}


class Constant(Parameter):
    """A parameter that keeps the value it was given: `Constant(name, value)`, or as in MXNet 2.0, `Constant(value)`."""

    def __init__(self, name: Any = None, value: Any = None) -> None:
        if value is None:
            name, value = None, name
        self.value = value if isinstance(value, ndarray.NDArray) else as_kind(ndarray.array(value), is_np_array())
        init = initializer.Constant(self.value)
        super().__init__(name, "null", self.value.shape, self.value.dtype, init=init, differentiable=False)

    @property
    def grad_req(self) -> str:
        """Always `'null'`."""
        return "null"

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request != "null":
            warnings.warn(f"'{self.name}' is a constant, so its grad_req stays 'null'", stacklevel=2)
