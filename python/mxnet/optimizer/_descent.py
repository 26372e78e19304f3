"""Gradient descent and its variants, whose only state is momentum."""

import math
import os
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar

from .. import ndarray as nd
from .._internal.registry import operator
from ._base import LISTS, Optimizer, as_lists, elements_per_call, register, zeros_for

_PLAIN_STATES = {nd.NDArray}, {type(None)}
_size = attrgetter("size")


def _unpack(state: Any) -> tuple[str, str, tuple]:
    """The parts of an operator's name that a state calls for, and its arrays in the order of the inputs."""
    if not isinstance(state, LISTS):
        return ("", "", ()) if state is None else ("", "_mom", (state,))
    return ("mp_", "", (state[1],)) if state[0] is None else ("mp_", "_mom", tuple(state))


class Descent(Optimizer):
    """An optimizer whose state is the momentum or `None`, followed by the float32 copy of a weight that has one."""

    momentum: float
    lazy_update = True

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight, None if self.lazy_update else "default") if self.momentum else None

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        state = super().create_state_multi_precision(index, weight)
        return state[::-1] if self._wants_copy(weight) else state

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        # The operators deal with the copy themselves. As in MXNet, an overridden `update` is passed by.
        Optimizer.update(self, index, weight, grad, state)

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        mixed, heavy, arrays = _unpack(state)
        momentum = options.pop("momentum", self.momentum)
        options |= {"momentum": momentum} if heavy else {}
        operator(f"{mixed}sgd{heavy}_update")(
            weight, grad, *arrays, out=weight, lazy_update=self.lazy_update, **options
        )


@register
class SGD(Descent):
    """Stochastic gradient descent: `mom = momentum * mom - lr * (grad + wd * weight)`, then `weight += mom`.

    Parameters
    ----------
    momentum
        The share of the last step that the next one keeps. At 0 there is no state.
    lazy_update
        Whether a row-sparse gradient changes only its own rows of the weight and the momentum.

    Examples
    --------
    >>> sgd, weight = mx.optimizer.SGD(learning_rate=0.25), nd.array([3])
    >>> sgd.update(0, weight, nd.array([4]), sgd.create_state(0, weight))
    >>> weight.tolist()
    [2.0]
    """

    aggregate_num = 4

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        if size := os.environ.get("MXNET_OPTIMIZER_AGGREGATION_SIZE"):
            kwargs.setdefault("aggregate_num", int(size))
        super().__init__(**kwargs)
        self.momentum = momentum
        self.lazy_update = lazy_update

    def step(self, indices: Sequence, weights: Sequence, grads: Sequence, states: Sequence) -> None:
        has_copies = bool(self.multi_precision) and any(map(self._wants_copy, weights[:1]))
        self._update_impl(indices, weights, grads, states, multi_precision=has_copies)

    def _update_impl(self, indices: Any, weights: Any, grads: Any, states: Any, multi_precision: bool = False) -> None:
        """What subclasses that were written for MXNet call or override. The states show any float32 copies."""
        indices, weights, grads, states = as_lists(indices, weights, grads, states)
        self._update_count(indices)
        columns = weights, grads, states, self._get_lrs(indices), self._get_wds(indices)
        most = elements_per_call(weights)
        is_plain = {*map(type, grads)} == {nd.NDArray} and {*map(type, states)} in _PLAIN_STATES
        if is_plain and sum(map(_size, weights)) <= most:
            return self._move_together(*columns)
        batches: dict[tuple, list] = {}
        elements = 0
        for index, weight, grad, state, lr, wd in zip(indices, *columns, strict=True):
            if (size := weight.size) > most or grad.stype != "default":
                self._move(index, weight, grad, state, lr=lr, wd=wd, **self._scaling())
                continue
            elements += size
            key = *_unpack(state)[:2], elements // most
            batches.setdefault(key, []).append((weight, grad, state, lr, wd))
        for batch in batches.values():
            self._move_together(*zip(*batch, strict=True))

    def _move_together(self, weights: Sequence, grads: Sequence, states: Sequence, lrs: Any, wds: Any) -> None:
        """One call for weights whose states have one form."""
        mixed, heavy, _ = _unpack(states[0])
        kept = [*zip(*(_unpack(state)[2] for state in states), strict=True)] if mixed else [states] if heavy else []
        options = self._scaling()
        if heavy:
            options["momentum"] = self.momentum
        inputs = chain.from_iterable(zip(weights, grads, *kept, strict=True))
        function = operator(f"multi_{mixed}sgd{heavy}_update")
        function(*inputs, lrs=lrs, wds=wds, num_weights=len(weights), out=weights, **options)


@register
class ccSGD(SGD):
    """An old name for `SGD`."""


@register
class NAG(Descent):
    """Gradient descent with Nesterov's momentum, which takes each gradient to be that of one step further on.

    Parameters
    ----------
    momentum
        The share of the last step that the next one keeps.
    """

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight, "default") if self.momentum else None

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        mixed, heavy, arrays = _unpack(state)
        if not heavy:
            return super()._move(index, weight, grad, state, **options)
        options |= self._rule()
        operator(f"{mixed}nag_mom_update")(weight, grad, *arrays, out=weight, momentum=self.momentum, **options)


@register
class LARS(Descent):
    """SGD in which each weight's learning rate is scaled by `eta * |weight| / (|grad| + wd * |weight| + eps)`.

    Names that end in `gamma`, `beta` or `bias` are not scaled.

    Parameters
    ----------
    momentum
        The share of the last step that the next one keeps.
    lazy_update
        Whether a row-sparse gradient changes only its own rows of the weight and the momentum.
    eta
        The trust coefficient in the formula above.
    eps
        Keeps its divisor away from zero. MXNet 2.0 calls it `epsilon`, which works too.
    momentum_correction
        Whether the momentum follows a change of the learning rate.
    """

    _renamed: ClassVar[dict[str, str]] = {"epsilon": "eps"}
    _decaying = ("_weight",)
    momentum_correction = False
    cur_lr: Any = None
    last_lr: Any = None

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        self.eps = kwargs.pop("epsilon", eps)
        kwargs.setdefault("aggregate_num", int(os.environ.get("MXNET_OPTIMIZER_AGGREGATION_SIZE", 4)))
        super().__init__(**kwargs)
        self.momentum = momentum
        self.momentum_correction = momentum_correction
        self.lazy_update = lazy_update
        self.eta = eta
        self.cur_lr = self.last_lr = None

    def step(self, indices: Sequence, weights: Sequence, grads: Sequence, states: Sequence) -> None:
        calls = list(zip(indices, weights, grads, states, strict=True))
        # MXNet corrects the momentum only of the first group of weights that meets a new rate.
        size = max(1, min(self.aggregate_num, len(calls)))
        for group in (calls[start : start + size] for start in range(0, len(calls), size)):
            self._update_count([call[0] for call in group])
            rate = self.learning_rate
            self.last_lr, self.cur_lr = rate if self.cur_lr is None else self.cur_lr, rate
            correction = rate / self.last_lr if self.momentum_correction and self.last_lr else 1
            for call in group:
                self._move_scaled(*call, self.momentum * correction)

    def _move_scaled(self, index: Any, weight: Any, grad: Any, state: Any, momentum: float) -> None:
        lr = self._get_lr(index)
        wd = self._get_wd(index)
        options = self._scaling()
        if self.idx2name.get(index, str(index)).endswith(("gamma", "beta", "bias")):
            return self._move(index, weight, grad, state, lr=lr, wd=wd, momentum=momentum, **options)
        lrs, wds = (nd.full(1, value, weight.context) for value in (lr, wd))
        own, slope = (nd.multi_sum_sq(array, num_arrays=1) for array in (weight, grad))
        lrs = nd.multi_lars(lrs, own, slope, wds, eta=self.eta, eps=self.eps, rescale_grad=self.rescale_grad)
        if grad.stype != "default" and weight.context.device_type != "gpu":
            # Only on a GPU would reading the rate be a wait.
            return self._move(index, weight, grad, state, lr=lrs.asscalar(), wd=wd, momentum=momentum, **options)
        mixed, heavy, arrays = _unpack(state)
        options |= {"momentum": momentum} if heavy else {}
        is_lazy = grad.stype == "row_sparse" and self.lazy_update and not mixed
        form = "_preloaded_lazy_" if is_lazy else f"preloaded_multi_{mixed}"
        operator(f"{form}sgd{heavy}_update")(weight, grad, *arrays, lrs, wds, out=weight, **options)


@register
class LBSGD(Optimizer):
    """SGD for large batches: it averages `batch_scale` gradients for each step, and scales up the learning rate.

    Parameters
    ----------
    momentum
        The share of the last step that the next one keeps.
    warmup_strategy
        The curve along which the rate rises to `batch_scale` times its own: `'linear'`, `'power2'` or `'sqrt'`. With
        `'lars'` it follows the ratio of the weight's norm to the gradient's.
    warmup_epochs
        How many epochs that rise takes.
    batch_scale
        How many gradients make one step.
    updates_per_epoch
        How many gradients make one epoch.
    begin_epoch
        The epoch at which training resumes.
    num_epochs
        The length of training. It has no effect on the steps.
    """

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(multi_precision=multi_precision, **kwargs)
        self.momentum = momentum
        self.batch_scale = batch_scale
        self.num_epochs = num_epochs
        self.warmup_strategy = warmup_strategy
        self.warmup_epochs = warmup_epochs
        self.updates_per_epoch = updates_per_epoch
        self.init_updates = begin_epoch * updates_per_epoch
        self.cumgrads: dict[Any, dict[str, Any]] = {}

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight) if self.momentum else None

    def _boost(self, count: int, weight: Any, grad: Any, wd: float) -> float:
        if self.warmup_strategy == "lars":
            own, slope = nd.multi_sum_sq(weight, grad, num_arrays=2).asnumpy().tolist()
            return min(max(math.sqrt(own / (slope + wd * own + 1e-18)), 0.01), 100)
        length = self.warmup_epochs * self.updates_per_epoch
        if count >= length:
            return self.batch_scale
        power = {"linear": 1, "power2": 2, "sqrt": 0.5}.get(self.warmup_strategy)
        return 1 + (self.batch_scale - 1) * (count / length) ** power if power else 1

    def step(self, indices: Sequence, weights: Sequence, grads: Sequence, states: Sequence) -> None:
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            # Unlike the others, this optimizer reads the schedule before it counts the update.
            lr = self._get_lr(index)
            wd = self._get_wd(index)
            self._update_count(index)
            held = self.cumgrads.setdefault(index, {"cum_grad": 0, "num_cums": self.init_updates})
            held.update(cum_grad=held["cum_grad"] + grad, num_cums=held["num_cums"] + 1)
            if held["num_cums"] % self.batch_scale:
                continue
            mean, held["cum_grad"] = held["cum_grad"] / self.batch_scale, 0
            options = {"lr": lr * self._boost(held["num_cums"], weight, mean, wd), "wd": wd, **self._scaling()}
            if state is None:
                nd.sgd_update(weight, mean, out=weight, **options)
            else:
                nd.sgd_mom_update(weight, mean, state, out=weight, momentum=self.momentum, **options)


@register
class Signum(Optimizer):
    """Moves each element by the learning rate, against the sign of its average gradient.

    Parameters
    ----------
    momentum
        The share of its value that the average keeps at each update. At 0 the gradient's own sign is used.
    wd_lh
        A weight decay that does not pass through the average.
    """

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum = momentum
        self.wd_lh = wd_lh

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight) if self.momentum else None

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        if state is None:
            # With no average to pass through, the two decays are the same thing.
            nd.signsgd_update(weight, grad, out=weight, **options | {"wd": options["wd"] + self.wd_lh})
        else:
            nd.signum_update(weight, grad, state, out=weight, momentum=self.momentum, wd_lh=self.wd_lh, **options)


@register
class DCASGD(Optimizer):
    """Descent for gradients that arrive late, with a correction for how the weight has moved since.

    Parameters
    ----------
    momentum
        The share of the last step that the next one keeps.
    lamda
        The strength of the correction.
    """

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum
        self.lamda = lamda

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight, "default") if self.momentum else None, weight.copy()

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        options |= {"lamda": self.lamda, "out": weight, **self._rule()}
        if state[0] is None:
            operator("_dcasgd_update")(weight, grad, state[1], **options)
        else:
            operator("_dcasgd_mom_update")(weight, grad, *state, momentum=self.momentum, **options)


@register
class SGLD(Optimizer):
    """Langevin dynamics: half a step of descent, and noise whose variance is the learning rate."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        rate = options.pop("lr")
        moved = nd.sgd_update(weight, grad, lr=rate / 2, lazy_update=False, **options)
        noise = nd.random.normal(0, math.sqrt(rate), weight.shape, weight.dtype, weight.context)
        nd.elemwise_add(moved, noise, out=weight)
