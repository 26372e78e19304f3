"""Saved states of a Trainer. Their keys number the parameters, in an order that differs from release to release."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from .. import optimizer as optimizers
from .._internal import defaults
from .._internal.remote import read_bytes
from ..base import MXNetError
from ..ndarray import NDArray
from ._loading import CheckpointMismatch
from .parameter import Parameter, ParameterDict
from .parameter.single import merged_shape


class Numberings:
    """The orders that other releases gave a collection of parameters. That of a list is the same in all."""

    def __init__(self, params: Any) -> None:
        self.declared = list(params.values()) if isinstance(params, dict | ParameterDict) else None
        self.by_path: list | None = None
        #: MXNet 1.9's order, if that is not the Trainer's own.
        self.by_name: list | None = None
        if self.declared and defaults.is_2():
            self.by_name = sorted(set(self.declared), key=lambda param: param.name)
        if network := getattr(params, "_source", None) and params._source():
            # MXNet 2.0 has one parameter for a whole recurrent layer, which stands in for it here.
            layers = network._flat_parameters()
            inside = {param for layer in layers.values() for param in layer._reg_params.values()}
            paths = {path: layer for path, layer in layers.items() if set(layer.params) <= set(params)}
            paths |= {
                path: p for path, p in network._params_by_attribute().items() if p.name in params and p not in inside
            }
            self.by_path = list(dict.fromkeys(paths[path] for path in sorted(paths)))

    def of(self, optimizer: Any) -> list | None:
        """The order that the writer of an optimizer used, unless that is this release's."""
        if "use_fused_step" in vars(optimizer) or optimizer._mxnet2:
            return self.by_path
        return self.by_name if "allow_np_array" in vars(optimizer) else self.declared


def _each_array(state: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(state, list | tuple):
        return type(state)(_each_array(part, change) for part in state)
    return change(state) if isinstance(state, NDArray) else state


def _shares(owner: Any, value: Any) -> Iterator[tuple[Parameter, Any]]:
    """The part of a state, or of a count of steps, that is due to each parameter of a layer or to a single one."""
    if isinstance(owner, Parameter):
        yield owner, value
        return
    for param in owner._reg_params.values():
        yield param, _each_array(value, lambda flat, param=param: owner._unpack(flat)[param])  # type: ignore[misc]


def carry_over(source: Any, target: Any) -> None:
    """Gives an updater copies of the states of another."""
    target.states = {key: _each_array(state, lambda array: array.copy()) for key, state in source.states.items()}
    target.states_synced = dict.fromkeys(target.states, False)


def restore(fname: str | os.PathLike, updaters: list, params: list[Parameter], numberings: Numberings) -> Any:
    """Gives every updater the states in a file under this release's keys, and its optimizer, which is returned."""
    saved = optimizers.get_updater(updaters[0].optimizer)
    try:
        saved.set_states(read_bytes(fname))
    except MXNetError as error:
        raise MXNetError(f"'{fname}': {error}") from None
    optimizer = saved.optimizer
    keys = {param: key for key, param in enumerate(params)}
    order = (optimizer is not updaters[0].optimizer and numberings.of(optimizer)) or params

    def renumbered(table: dict) -> dict:
        if strays := [key for key in table if key not in range(len(order))]:
            raise CheckpointMismatch(f"'{fname}' has states for keys {strays}, but the Trainer has {len(order)} keys")
        return {keys[param]: part for key, value in table.items() for param, part in _shares(order[key], value)}

    saved.states = renumbered(saved.states)
    if type(optimizer).__module__ == optimizers.Optimizer.__module__:
        for key, state in saved.states.items():
            _each_array(state, lambda array, param=params[key]: _check(fname, param, array))  # type: ignore[misc]
    # The steps are counted by device, and the writer's devices need not be the reader's.
    steps = renumbered(max(optimizer._all_index_update_counts.values(), key=len))
    counts = {ctx.device_id: dict(steps) for ctx in params[0].list_ctx()}
    optimizer._all_index_update_counts, optimizer._index_update_count = counts, next(iter(counts.values()))
    for updater in updaters:
        updater.optimizer = optimizer
        carry_over(saved, updater)
    return optimizer


def _check(fname: str | os.PathLike, param: Parameter, state: Any) -> None:
    if merged_shape(param._shape, state.shape) is None:
        raise CheckpointMismatch(f"'{fname}' has a state of shape {state.shape} for {param}. Is it of another network?")
