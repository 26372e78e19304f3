"""Optimizers that divide each element's step by the size of its past gradients."""

from typing import Any, ClassVar

from .._internal import defaults
from .._internal.registry import operator
from ._base import Optimizer, register, zeros_for


@register
class AdaGrad(Optimizer):
    """Divides the gradient by the root of `eps` plus the sum of all its squares so far.

    Parameters
    ----------
    eps
        Keeps the divisor away from zero. MXNet 2.0 calls it `epsilon`, which works too.
    """

    _renamed: ClassVar[dict[str, str]] = {"epsilon": "float_stable_eps"}

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        self.float_stable_eps = kwargs.pop("epsilon", eps)
        super().__init__(**kwargs)

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight)

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        options |= self._rule()
        operator("_sparse_adagrad_update")(weight, grad, state, out=weight, epsilon=self.float_stable_eps, **options)


@register
class RMSProp(Optimizer):
    """Divides the gradient by the root of its average square.

    Parameters
    ----------
    gamma1
        The share of its value that the average keeps at each update. MXNet 2.0 calls it `rho`.
    gamma2
        The momentum, which only the centered form has. MXNet 2.0 calls it `momentum`.
    epsilon
        Keeps the divisor away from zero.
    centered
        Whether it divides by the gradient's standard deviation instead.
    clip_weights
        The largest size that an element of a weight may have, or `None`.
    """

    _renamed: ClassVar[dict[str, str]] = {"rho": "gamma1", "momentum": "gamma2"}

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.gamma1 = kwargs.pop("rho", gamma1)
        self.gamma2 = kwargs.pop("momentum", gamma2)
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.epsilon = epsilon
        self.centered = centered
        self.clip_weights = clip_weights

    def create_state(self, index: Any, weight: Any) -> Any:
        return tuple(zeros_for(weight) for _ in range(3 if self.centered else 1))

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        options |= {"gamma1": self.gamma1, "epsilon": self.epsilon, "clip_weights": self.clip_weights or -1}
        options |= self._rule()
        if self.centered:
            operator("rmspropalex_update")(weight, grad, *state, out=weight, gamma2=self.gamma2, **options)
        else:
            operator("rmsprop_update")(weight, grad, *state, out=weight, **options)


@register
class AdaDelta(Optimizer):
    """Scales the gradient by the ratio of recent steps to recent gradients. It has no use for a learning rate.

    Parameters
    ----------
    rho
        The share of their values that the averages of squared steps and gradients keep at each update.
    epsilon
        Added to both averages. It sets the size of the first steps.
    learning_rate, lr_scheduler
        They have no effect.
    """

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho = rho
        self.epsilon = epsilon

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight, "default"), zeros_for(weight, "default")

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        if self._mxnet2:
            options |= self._rule()
        else:
            del options["lr"]
        operator("_adadelta_update")(weight, grad, *state, out=weight, rho=self.rho, epsilon=self.epsilon, **options)


@register
class Ftrl(Optimizer):
    """Follow the Regularized Leader, whose L1 penalty `lamda1` holds weights of little use at exactly zero.

    Parameters
    ----------
    lamda1
        The strength of the L1 penalty.
    learning_rate
        The scale of each element's own rate, `learning_rate / (beta + sqrt(sum of its squared gradients))`.
    beta
        Keeps the first of those rates small.
    """

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        # In MXNet 1.9, a schedule keeps its own rate here.
        super().__init__(learning_rate=learning_rate if defaults.is_2() else None, **kwargs)
        self.lamda1 = lamda1
        self.lr = learning_rate
        self.beta = beta

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight), zeros_for(weight)

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        operator("ftrl_update")(weight, grad, *state, out=weight, lamda1=self.lamda1, beta=self.beta, **options)
