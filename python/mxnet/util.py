"""The switches between MXNet's older behaviour and NumPy's, which each thread has for itself, and small helpers."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

from . import _core, context
from ._internal.scope import Scoped

T = TypeVar("T")


def is_np_shape() -> bool:
    """Whether 0 in a shape means an empty axis and `()` a scalar, as in NumPy. Otherwise both mean unknown."""
    return _core.is_np_shape()


def set_np_shape(active: bool) -> bool:
    """Switches NumPy's meaning of shapes on or off, and returns the setting before."""
    if not active and is_np_array():
        raise ValueError("mx.np arrays are switched on, and they need NumPy's shapes. npx.reset_np() ends both")
    return _core.set_np_shape(active)


class _NumpyShapeScope:
    def __init__(self, active: bool | None) -> None:
        self._active = active
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(is_np_shape() if self._active is None else set_np_shape(self._active))

    def __exit__(self, *_: object) -> None:
        _core.set_np_shape(self._outer.pop())


class _NumpyArrayScope(Scoped):
    def __init__(self, is_np_array: bool = False) -> None:
        self._is_np_array = is_np_array


def is_np_array() -> bool:
    """Whether Gluon and the loaders make `mx.np.ndarray` in place of `NDArray`."""
    return _NumpyArrayScope._active()._is_np_array


def np_shape(active: bool = True) -> _NumpyShapeScope:
    """A `with` block in which `is_np_shape` is `active`."""
    return _NumpyShapeScope(active)


def np_array(active: bool = True) -> _NumpyArrayScope:
    """A `with` block in which `is_np_array` is `active`."""
    return _NumpyArrayScope(active)


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    """Sets `is_np_shape`, `is_np_array` and `is_np_default_dtype` for this thread."""
    if array and not shape:
        raise ValueError("mx.np arrays need NumPy's shapes, so array=True needs shape=True")
    _NumpyArrayScope._current.value = _NumpyArrayScope(array)
    _core.set_np_shape(shape)
    set_np_default_dtype(dtype)


def reset_np() -> None:
    """Undoes `set_np`."""
    set_np(shape=False, array=False)


class _NumpyDtypeScope(Scoped):
    def __init__(self, active: bool = False) -> None:
        self.active = active


def is_np_default_dtype() -> bool:
    """Whether `mx.np` makes float64 arrays by default, as NumPy does, in place of float32."""
    return _NumpyDtypeScope._active().active


def set_np_default_dtype(is_np_default_dtype: bool = True) -> bool:
    """Sets `is_np_default_dtype`, and returns the setting before."""
    before = _NumpyDtypeScope._active().active
    _NumpyDtypeScope._current.value = _NumpyDtypeScope(is_np_default_dtype)
    return before


def np_default_dtype(active: bool = True) -> _NumpyDtypeScope:
    """A `with` block in which `is_np_default_dtype` is `active`."""
    return _NumpyDtypeScope(active)


def _within(scope: Callable[[], Any], target: Any) -> Any:
    """A function that runs in a scope, or a class whose methods and properties all do, inherited ones too."""
    if inspect.isclass(target):
        for name in dir(target):
            member = inspect.getattr_static(target, name, None)
            if isinstance(member, property) and member.fget:
                setattr(target, name, member.getter(_within(scope, member.fget)))
            elif isinstance(member, staticmethod | classmethod) and inspect.isfunction(member.__func__):
                # MXNet makes every static method an ordinary one, so programs have some that take `self`.
                method = _within(scope, member.__func__)
                takes_self = list(inspect.signature(method).parameters)[:1] == ["self"]
                setattr(target, name, method if takes_self and type(member) is staticmethod else type(member)(method))
            elif inspect.isfunction(member):
                setattr(target, name, _within(scope, member))
        return target
    if not callable(target):
        raise TypeError(f"only a class or a function can be decorated, not {type(target)}")

    @functools.wraps(target)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return target(*args, **kwargs)

    return scoped


def use_np_shape(func: T) -> T:
    """Decorates a function, or every method of a class, to run inside `np_shape`."""
    return _within(np_shape, func)


def use_np_array(func: T) -> T:
    """Decorates a function, or every method of a class, to run inside `np_array`."""
    return _within(np_array, func)


def use_np_default_dtype(func: T) -> T:
    """Decorates a function, or every method of a class, to run inside `np_default_dtype`."""
    return _within(np_default_dtype, func)


def use_np(func: T) -> T:
    """`use_np_shape` and `use_np_array` together."""
    return use_np_shape(use_np_array(func))


def set_module(module: str | None) -> Callable[[T], T]:
    """A decorator that makes a function or a class report `module` as its home."""

    def move(target: T) -> T:
        target.__module__ = module or target.__module__
        return target

    return move


def makedirs(d: str | os.PathLike) -> None:
    """Makes a directory and those above it, unless they exist."""
    os.makedirs(d, exist_ok=True)


def getenv(name: str) -> str | None:
    """An environment variable, or `None`."""
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """Sets an environment variable, or removes it if `value` is `None`."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def set_flush_denorms(value: bool) -> bool:
    """Asks that subnormal numbers be kept, as they always are, and returns the setting before."""
    if value:
        raise NotImplementedError("remx cannot be made to flush subnormal numbers to zero")
    return False


def get_gpu_count() -> int:
    """The number of GPUs that can be used."""
    return context.num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    """The free and the total bytes of a GPU."""
    return context.gpu_memory_info(gpu_dev_id)


def get_cuda_compute_capability(ctx: context.Context) -> int:
    """Raises an error, since this build has no CUDA support."""
    raise ValueError(f"{ctx} has no compute capability: this build of remx has no CUDA support")
