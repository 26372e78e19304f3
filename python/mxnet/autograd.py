"""Automatic differentiation of arrays.

Examples
--------
>>> x = nd.array([3])
>>> x.attach_grad()
>>> with autograd.record():
...     y = x**3
>>> autograd.grad(y, [x])[0].tolist()
[27.0]
"""

from typing import Any

from . import _core
from .base import _as_list, _check_lengths
from .ndarray import NDArray
from .symbol import Symbol

is_recording, set_recording = _core.is_recording, _core.set_recording
is_training, set_training = _core.is_training, _core.set_training


class _RecordingStateScope:
    """Sets recording and training for a `with` block on this thread. `None` leaves one as it is."""

    def __init__(self, is_record: bool | None, train_mode: bool | None) -> None:
        self._wanted = is_record, train_mode

    def __enter__(self) -> None:
        recording, training = self._wanted
        self._before = (
            None if recording is None else set_recording(recording),
            None if training is None else set_training(training),
        )

    def __exit__(self, *_: object) -> None:
        recording, training = self._before
        if recording is not None:
            set_recording(recording)
        if training is not None:
            set_training(training)


def record(train_mode: bool = True) -> _RecordingStateScope:
    """A `with` block whose operators are kept for `backward`.

    Examples
    --------
    >>> x = nd.array([3, 5])
    >>> x.attach_grad()
    >>> with autograd.record():
    ...     y = (x * x).sum()
    >>> y.backward()
    >>> x.grad.tolist()
    [6.0, 10.0]
    """
    return _RecordingStateScope(True, train_mode)


def pause(train_mode: bool = False) -> _RecordingStateScope:
    """A `with` block whose operators are not recorded."""
    return _RecordingStateScope(False, train_mode)


def train_mode() -> _RecordingStateScope:
    """A `with` block in which operators such as Dropout behave as in training."""
    return _RecordingStateScope(None, True)


def predict_mode() -> _RecordingStateScope:
    """A `with` block in which operators such as Dropout behave as in inference."""
    return _RecordingStateScope(None, False)


def mark_variables(variables: Any, gradients: Any, grad_reqs: Any = "write") -> None:
    """Makes arrays variables, whose gradients are written or added to `gradients`."""
    variables, gradients = _as_list(variables), _as_list(gradients)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else list(grad_reqs)
    _check_lengths(variables=variables, gradients=gradients)
    _check_lengths(variables=variables, grad_reqs=requests)
    for variable, gradient, request in zip(variables, gradients, requests, strict=True):
        if variable._retains_grad():
            variable._retain_grad(gradient, request)
        else:
            variable._mark_variable(gradient, request)


def _pairs(heads: Any, head_grads: Any) -> list[tuple]:
    heads = _as_list(heads)
    head_grads = [None] * len(heads) if head_grads is None else _as_list(head_grads)
    _check_lengths(heads=heads, head_grads=head_grads)
    return list(zip(heads, head_grads, strict=True))


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """Stores the gradient of each variable that `heads` depend on. Their own gradients are ones by default.

    The recording is freed unless `retain_graph`, and its arrays are constants from then on. The gradients are those
    of what was recorded, so `train_mode` only sets the mode that a `Function` or a custom operator sees.
    """
    _core.backward(_pairs(heads, head_grads), bool(retain_graph), bool(train_mode))


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """The gradients of `variables`, as a list of new arrays even for one.

    With `create_graph` they can be differentiated in turn.
    """
    wanted = list(_as_list(variables))
    retain = create_graph if retain_graph is None else retain_graph
    options = bool(retain), bool(create_graph), bool(train_mode), _are_numpy(wanted)
    return _core.grad(_pairs(heads, head_grads), wanted, *options)


def _are_numpy(arrays: Any) -> bool:
    return any(getattr(array, "_is_numpy", False) for array in arrays)


def get_symbol(x: NDArray) -> Symbol:
    """The graph that was recorded for an array."""
    return Symbol(_core.recorded_symbol(x))


class Function:
    """A function with a gradient of your own. Define `forward` and `backward`, and make an instance for each call."""

    def __init__(self) -> None:
        self._used = False
        self.saved_tensors: tuple = ()

    def save_for_backward(self, *args: Any) -> None:
        """Keeps arrays in `saved_tensors`."""
        self.saved_tensors = args

    def forward(self, *inputs: Any) -> Any:
        """Computes the outputs. It is not recorded."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def backward(self, *output_grads: Any) -> Any:
        """Gives a gradient for each input, from one for each output."""
        raise NotImplementedError(f"{type(self).__name__} needs a backward method")

    def __call__(self, *inputs: Any) -> Any:
        if getattr(self, "_used", False):
            raise AssertionError(f"this {type(self).__name__} has been called before. Make a new one for each call")
        self._used = True
        with _RecordingStateScope(False, None):
            outputs = self.forward(*inputs)
        if not is_recording():
            return outputs

        def backward(grads: list) -> list:
            return list(_as_list(self.backward(*grads)))

        recorded = _core.record_function(inputs, _as_list(outputs), backward, _are_numpy(inputs))
        return type(outputs)(recorded) if isinstance(outputs, list | tuple) else recorded[0]
