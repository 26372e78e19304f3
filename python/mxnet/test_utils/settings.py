"""The circumstances that a test runs in."""

import contextlib
import functools
import os
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import context, ndarray
from ..context import Context


def default_context() -> Context:
    """The context that tests make their arrays in."""
    return context.current_context()


def set_default_context(ctx: Context) -> None:
    """Changes the current context of this thread, without a `with` block."""
    Context._current.value = ctx


def default_dtype() -> Any:
    """The dtype of random inputs."""
    return np.float32


def list_gpus() -> range:
    """The numbers of the GPUs."""
    return range(context.num_gpus())


def is_cd_run() -> bool:
    """Whether the variable `CD_JOB` marks this as a release job."""
    return os.environ.get("CD_JOB") == "1"


def is_aarch64_run() -> bool:
    """Whether the processor is a 64-bit ARM."""
    return platform.machine() == "aarch64"


def has_tvm_ops() -> bool:
    """Whether any operators come from TVM. None do."""
    return False


def is_op_runnable() -> bool:
    """Whether every operator runs in the current context, which it always does."""
    return True


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Sets environment variables inside a `with` block. Takes a name and a value, or a dict. `None` unsets."""
    wanted = dict([args]) if len(args) == 2 else dict(*args)
    before = {name: os.environ.get(name) for name in wanted}
    _set_variables(wanted)
    try:
        yield
    finally:
        _set_variables(before)
        ndarray.waitall()


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Drops all that the process writes to standard error inside a `with` block."""
    with contextlib.ExitStack() as undo:
        # A test runner may have replaced the stream with one that has no descriptor.
        with contextlib.suppress(AttributeError, OSError):
            stream = sys.stderr.fileno()
            kept = undo.enter_context(os.fdopen(os.dup(stream), "w"))
            undo.callback(os.dup2, kept.fileno(), stream)
            os.dup2(undo.enter_context(open(os.devnull, "w")).fileno(), stream)
        yield


def retry(n: int) -> Callable:
    """A decorator for a test that fails by chance: it passes if any of `n` runs does."""
    assert n > 0, "a test needs at least one run"

    def decorator(test: Callable) -> Callable:
        @functools.wraps(test)
        def persistent(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return persistent

    return decorator


#: The names that MXNet 2.0 gives them.
default_device, set_default_device = default_context, set_default_context
