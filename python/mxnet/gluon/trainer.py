"""Applies an optimizer to the parameters of a network."""

import os
import sys
from typing import Any

from .. import _core, ndarray
from .. import optimizer as optimizers
from ..kvstore.base import create
from ..kvstore.kvstore import exchange
from . import _states
from .parameter import Parameter, ParameterDict


def _weights(param: Parameter) -> list:
    """The arrays to update, as a subclass's `list_data` gives them."""
    return param._data if param._slots or param._stype != "default" else param.list_data()


class Trainer:
    """Updates parameters from their gradients, with an optimizer or the name of one.

    Parameters
    ----------
    params
        The parameters to train: what `collect_params` gives, a dict or a list.
    optimizer
        An `Optimizer`, or a name such as `'sgd'` or `'adam'`.
    optimizer_params
        The arguments for an optimizer that is given by name.
    kvstore
        The store, or the name of one, that sums gradients from several contexts. One context with dense parameters
        needs none.
    compression_params
        How the store compresses gradients, as for its `set_gradient_compression`.
    update_on_kvstore
        Whether the store also does the update. With `None`, the trainer chooses.

    Examples
    --------
    >>> net = nn.Dense(1, in_units=1, use_bias=False)
    >>> net.initialize("ones")
    >>> trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.25})
    >>> with autograd.record():
    ...     loss = net(nd.array([[1], [3]]))
    >>> loss.backward()
    >>> trainer.step(batch_size=2)
    >>> net.weight.data().tolist()
    [[0.5]]
    """

    #: What `amp.init_trainer` gives it.
    _amp_loss_scaler: Any = None
    _amp_original_scale: float
    _kvstore: Any = None

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: dict[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: dict[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        self._numberings = _states.Numberings(params)
        if isinstance(params, dict | ParameterDict):
            params = [params[name] for name in sorted(params.keys())]
        if not isinstance(params, list | tuple) or not all(isinstance(param, Parameter) for param in params):
            raise ValueError(f"a Trainer needs a list or a dict of Parameters, such as collect_params(), not {params}")
        self._params: list[Parameter] = list(dict.fromkeys(params))
        self._param2idx = {param.name: index for index, param in enumerate(self._params)}
        self._contexts = self._params[0].list_ctx() if self._params else []
        for param in self._params:
            if param.list_ctx() != self._contexts:
                raise AssertionError(f"'{param.name}' is on {param.list_ctx()}, but others are on {self._contexts}")
            param._set_trainer(self)
        if not isinstance(optimizer, optimizers.Optimizer):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise AssertionError("optimizer_params go with the name of an optimizer, not with one that is made")
        self._use(optimizer)
        self._updaters = [optimizers.get_updater(optimizer) for _ in self._contexts]
        self._scale = optimizer.rescale_grad
        self._compression_params = compression_params
        self._kvstore_params = {"kvstore": kvstore, "update_on_kvstore": update_on_kvstore}
        self._reset_kvstore()

    def __del__(self) -> None:
        # Only the store has every row of a sparse parameter, which may live on.
        if self._kvstore is None or sys.is_finalizing():
            return
        for index, param in enumerate(self._params):
            if param._outlives(self) and param not in self._params_to_init:
                self._kvstore.row_sparse_pull(index, param._data, row_ids=ndarray.arange(param.shape[0], dtype="int64"))

    def _use(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        optimizer.param_dict = dict(enumerate(self._params))

    @property
    def optimizer(self) -> Any:
        """The optimizer."""
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The present learning rate."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Changes the learning rate of an optimizer that has no schedule."""
        self._optimizer.set_learning_rate(lr)

    def _reset_kvstore(self) -> None:
        """Drops the store, whose weights are out of date. The optimizer's states carry over to the next one."""
        if self._kvstore is not None and self._update_on_kvstore:
            self._updaters[0] = self._kvstore._updater
        self._kvstore = None
        self._kv_initialized = False
        self._update_on_kvstore: bool | None = None
        self._params_to_init = list(self._params)

    def _init_kvstore(self) -> None:
        kind = self._kvstore_params["kvstore"]
        wanted = self._kvstore_params["update_on_kvstore"]
        sparse = any(param._stype != "default" for param in self._params)
        if sparse and (wanted is False or kind is None):
            raise ValueError("sparse parameters are updated in a store, so they need a kvstore and update_on_kvstore")
        alone = len(self._contexts) <= 1 and kind in ("device", "local", "nccl")
        if kind is not None and (sparse or not alone):
            store = create(kind) if isinstance(kind, str) else kind
            if "async" in store.type:
                if wanted is False:
                    raise ValueError(f"the workers of a '{store.type}' store never meet, so it needs update_on_kvstore")
                wanted = True
            if not store.is_capable("optimizer") and (wanted or sparse):
                raise ValueError(f"{type(store).__name__} cannot run an optimizer. Pass update_on_kvstore=False")
            if wanted is None:
                usual = os.environ.get("MXNET_UPDATE_ON_KVSTORE", "1") != "0" and store.is_capable("optimizer")
                dense_grads = all(param._grad_stype == "default" for param in self._params)
                wanted = sparse or (usual and (dense_grads or store.type.startswith("dist")))
            if self._compression_params:
                store.set_gradient_compression(self._compression_params)
            if wanted:
                store.set_optimizer(self._optimizer)
                _states.carry_over(self._updaters[0], store._updater)
            self._kvstore = store
            self._update_on_kvstore = wanted
        self._kv_initialized = True

    def _init_params(self) -> None:
        """Makes the store if one is needed, and gives it the parameters that have values by now."""
        if not self._kv_initialized:
            self._init_kvstore()
        waiting = set(self._params_to_init if self._kvstore is not None else ())
        for index, param in enumerate(self._params):
            if param in waiting and not param._deferred_init:
                if param._stype == "default":
                    self._kvstore.broadcast(index, param._data[0], param._data)
                else:
                    self._kvstore.init(index, param._data[0])
        self._params_to_init = [param for param in self._params if param in waiting and param._deferred_init]

    def _row_sparse_pull(self, parameter: Parameter, out: Any, row_id: Any, full_idx: bool = False) -> None:
        if self._params_to_init:
            self._init_params()
        self._kvstore.row_sparse_pull(self._param2idx[parameter.name], out=out, row_ids=row_id)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Updates the parameters with their gradients divided by `batch_size`. Call it after `backward`.

        A parameter that the last `backward` did not reach is an error, or with `ignore_stale_grad`, is skipped.
        """
        self._optimizer.rescale_grad = self._scale / batch_size
        if self._params_to_init:
            self._init_params()
        if self._update_on_kvstore:
            due = {index for slot in range(len(self._contexts)) for index in self._due(slot, ignore_stale_grad)[0]}
            self._exchange(sorted(due), update=True)
        else:
            self._allreduce_grads()
            self._update(ignore_stale_grad)

    def _refuse_halves(self, method: str) -> None:
        if self._params_to_init:
            self._init_params()
        if self._update_on_kvstore:
            raise AssertionError(f"{method}() is half of step(), which needs a Trainer with update_on_kvstore=False")

    def allreduce_grads(self) -> None:
        """The first half of `step`: gives every context the sum of all their gradients."""
        self._refuse_halves("allreduce_grads")
        self._allreduce_grads()

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The second half of `step`: updates the parameters from the gradients on their own contexts."""
        self._refuse_halves("update")
        self._optimizer.rescale_grad = self._scale / batch_size
        self._update(ignore_stale_grad)

    def _allreduce_grads(self) -> None:
        if self._kvstore is not None:
            self._exchange([index for index, param in enumerate(self._params) if param._grad], update=False)

    def _exchange(self, indices: list[int], update: bool) -> None:
        """Sends gradients to the store, and fetches their sums, or with `update` the new weights."""
        entries = []
        for index in indices:
            param = self._params[index]
            grads = param._grad if param._slots else param.list_grad()
            results = None if param._stype != "default" else _weights(param) if update else grads
            entries.append((index, grads, results))
        exchange(self._kvstore, entries)

    def _due(self, slot: int, ignore_stale_grad: bool) -> tuple[list[int], list, list]:
        """The keys, gradients and weights of the parameters on one context that have new gradients."""
        indices = []
        grads = []
        weights = []
        for index, param in enumerate(self._params):
            if param._grad_req == "null":
                continue
            if param._data and param._data[slot]._fresh_grad:
                indices.append(index)
                if param._slots:
                    grads.append(param._grad[slot])
                    weights.append(param._data[slot])
                else:
                    grads.append(param.list_grad()[slot])
                    weights.append(_weights(param)[slot])
            elif not ignore_stale_grad:
                raise UserWarning(
                    f"backward has not reached '{param.name}' on {self._contexts[slot]} since the last step. "
                    "If the network leaves it out on purpose, call step with ignore_stale_grad=True"
                )
        return indices, grads, weights

    def _update(self, ignore_stale_grad: bool = False) -> None:
        if self._amp_loss_scaler is not None and self._amp_loss_scaler.has_overflow(self._params):
            return
        due = [self._due(slot, ignore_stale_grad) for slot in range(len(self._updaters))]
        for updater, (indices, grads, weights) in zip(self._updaters, due, strict=True):
            if indices:
                updater(indices, grads, weights)
                for weight in weights:
                    weight._fresh_grad = False

    def _active_updaters(self) -> list:
        if self._params_to_init:
            self._init_params()
        return [self._kvstore._updater] if self._update_on_kvstore else self._updaters

    def save_states(self, fname: str | os.PathLike) -> None:
        """Saves the optimizer and its states, such as momentum."""
        _core.save_bytes(fname, self._active_updaters()[0].get_states(dump_optimizer=True))

    def load_states(self, fname: str | os.PathLike) -> None:
        """Replaces the optimizer and its states with what `save_states` wrote, in any release."""
        self._use(_states.restore(fname, self._active_updaters(), self._params, self._numberings))
