"""Adam and its relatives, which keep averages of the gradient and of its square."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

from .. import ndarray as nd
from .._internal.registry import operator
from ._base import Optimizer, elements_per_call, register, zeros_for


class Moments(Optimizer):
    """An optimizer with two averages, which keep the shares `beta1` and `beta2` of their values at each update.

    Parameters
    ----------
    beta1, beta2
        The share of its value that the average of the gradient, and that of its square, keeps at each update.
    epsilon
        Added to the divisor, to keep it away from zero.
    """

    #: Adamax has none in MXNet 1.9.
    epsilon = 0.0

    def __init__(self, learning_rate: float | None, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight, "default"), zeros_for(weight, "default")

    def _correction(self, index: Any) -> float:
        """The factor for a step that makes up for both averages having started at zero."""
        count = self._index_update_count[index]
        return math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)

    def _call(self, name: str, weight: Any, *inputs: Any, **options: Any) -> None:
        operator(name)(weight, *inputs, beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, out=weight, **options)


@register
class Adam(Moments):
    """Steps against the average gradient, divided by the root of the average square.

    Parameters
    ----------
    lazy_update
        Whether a row-sparse gradient changes only its own rows of the weight and the averages.

    Examples
    --------
    >>> adam, weight = mx.optimizer.Adam(learning_rate=0.5), nd.array([3])
    >>> adam.update(0, weight, nd.array([100]), adam.create_state(0, weight))
    >>> round(weight.item(), 3)  # The first step is as long as the learning rate.
    2.5
    """

    lazy_update = True

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.lazy_update = lazy_update

    def create_state(self, index: Any, weight: Any) -> Any:
        return (zeros_for(weight), zeros_for(weight)) if self.lazy_update else super().create_state(index, weight)

    def step(self, indices: Sequence, weights: Sequence, grads: Sequence, states: Sequence) -> None:
        """Small, dense weights share calls."""
        most = elements_per_call(weights)
        batch: list[tuple] = []
        elements = 0
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            self._update_count(index)
            lr = self._get_lr(index) * self._correction(index)
            wd = self._get_wd(index)
            size = weight.size
            if size > most or type(weight) is not nd.NDArray or type(grad) is not nd.NDArray:
                options = {"lr": lr, "wd": wd, "lazy_update": self.lazy_update, **self._scaling(), **self._rule()}
                self._call("adam_update", weight, grad, *state, **options)
                continue
            batch.append((weight, grad, *state, lr, wd))
            elements += size
            if elements > most:
                self._move_together(batch)
                batch = []
                elements = 0
        if batch:
            self._move_together(batch)

    def _move_together(self, batch: Sequence[tuple]) -> None:
        *arrays, lrs, wds = zip(*batch, strict=True)
        inputs = chain.from_iterable(zip(*arrays, strict=True))
        options = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon, **self._scaling()}
        options |= self._rule()
        operator("_multi_adam_update")(*inputs, lrs=lrs, wds=wds, num_weights=len(batch), out=arrays[0], **options)


class _OptionalCorrection(Moments):
    """The argument of the optimizers that can leave out Adam's correction.

    Parameters
    ----------
    correct_bias
        Whether the first steps make up for the averages having started at zero.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        correct_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.correct_bias = correct_bias

    def _correction(self, index: Any) -> float:
        return super()._correction(index) if self.correct_bias else 1.0


@register
class AdamW(_OptionalCorrection):
    """Adam whose weight decay shrinks the weight directly, and does not pass through the averages."""

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        scale = options.pop("rescale_grad")
        scale = scale if isinstance(scale, nd.NDArray) else nd.full(1, scale, weight.context)
        options |= {"lr": 1, "eta": options["lr"] * self._correction(index)}
        self._call("_adamw_update", weight, grad, *state, scale, **options)


@register
class AdaBelief(_OptionalCorrection):
    """Adam that divides by the gradient's standard deviation, and so takes long steps while the gradient is steady."""

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        options["lr"] *= self._correction(index)
        self._call("_belief_update", weight, grad, *state, **options)


@register
class Adamax(Moments):
    """Adam that divides by the largest recent gradient.

    Parameters
    ----------
    beta1, beta2
        The share of its value that the average gradient, and the largest recent one, keeps at each update.
    """

    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        options["lr"] /= 1 - self.beta1 ** self._index_update_count[index]
        self._call("_adamax_update", weight, grad, *state, **options, **self._rule())


@register
class Nadam(Moments):
    """Adam with Nesterov's momentum, which warms up to `beta1` at a pace that `schedule_decay` sets.

    Parameters
    ----------
    schedule_decay
        How quickly the momentum rises from half of `beta1`.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.schedule_decay = schedule_decay
        self.m_schedule = 1.0

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        count = self._index_update_count[index]
        now, coming = (self.beta1 * (1 - 0.96 ** (t * self.schedule_decay) / 2) for t in (count, count + 1))
        # MXNet keeps one product for all weights, so each weight's update advances it.
        self.m_schedule *= now
        shares = {
            "grad_share": (1 - now) / (1 - self.m_schedule),
            "mean_share": coming / (1 - self.m_schedule * coming),
        }
        self._call("_nadam_update", weight, grad, *state, t=count, **shares, **options, **self._rule())


@register
class FTML(Moments):
    """Follow the Moving Leader, which weighs recent gradients more than FTRL does."""

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(kwargs.pop("learning_rate", None), beta1, beta2, epsilon, **kwargs)

    def create_state(self, index: Any, weight: Any) -> Any:
        return tuple(zeros_for(weight, "default") for _ in range(3))

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        options["clip_grad"] = options.pop("clip_gradient", -1)
        self._call("ftml_update", weight, grad, *state, t=self._index_update_count[index], **options, **self._rule())


class _Trusting(Moments):
    """An optimizer that scales each step to the norm of the weight, which counts as lying within two bounds.

    Parameters
    ----------
    lower_bound, upper_bound
        The least and the most that a weight's norm counts as. `None` is no bound.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound

    def _call_bounded(self, name: str, index: Any, *inputs: Any, lr: float, wd: float, **options: Any) -> None:
        options |= {"lower_bound": self.lower_bound or -1, "upper_bound": self.upper_bound or -1}
        self._call(name, *inputs, learning_rates=lr, wds=wd, step_count=self._index_update_count[index], **options)


@register
class LAMB(_Trusting):
    """Adam for large batches: each weight's step is `learning_rate` times as long as the weight, within the bounds.

    Parameters
    ----------
    bias_correction
        Whether the first steps make up for the averages having started at zero.
    """

    #: MXNet's `Updater` goes on giving it lists after it has loaded these states, and needs this to say how long.
    aggregate_num = 45

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, lower_bound, upper_bound, **kwargs)
        self.bias_correction = bias_correction

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        options["bias_correction"] = self.bias_correction
        self._call_bounded("_multi_lamb_update", index, weight, grad, *state, **options)


@register
class LANS(_Trusting):
    """LAMB with gradients of unit norm and with Nesterov's momentum."""

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        self._call_bounded("_multi_lans_update", index, weight, grad, *state, **options)
