"""Layers that apply a function to each element."""

from typing import Any

from ... import initializer
from .._kinds import classic
from ..block import HybridBlock

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "SiLU", "Swish"]


class Activation(HybridBlock):
    """Applies `'relu'`, `'sigmoid'`, `'tanh'`, `'softrelu'` or `'softsign'`.

    The output has the shape of the input.

    Parameters
    ----------
    activation
        The name of the function. MXNet 2.0's `'log_sigmoid'` and `'mish'` are there too.

    Examples
    --------
    >>> nn.Activation("relu")(nd.array([-2, 3])).tolist()
    [0.0, 3.0]
    """

    def __init__(self, activation: str, **kwargs: Any) -> None:
        self._act_type = activation
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"


class LeakyReLU(HybridBlock):
    """Gives `x` where it is positive, and `alpha * x` elsewhere.

    The output has the shape of the input.

    Parameters
    ----------
    alpha
        The slope below zero, which cannot be negative.
    """

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        if alpha < 0:
            raise AssertionError(f"alpha is {alpha}, but the slope of a LeakyReLU cannot be negative")
        super().__init__(**kwargs)
        self._alpha = alpha

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"


class PReLU(HybridBlock):
    """A `LeakyReLU` that learns its slope. The output has the shape of the input.

    Parameters
    ----------
    alpha_initializer
        What fills the slope, which is 0.25 by default.
    in_channels
        1 for a single slope, or the length of axis 1 for a slope per channel.
    """

    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = self.params.get("alpha", shape=in_channels, init=alpha_initializer or initializer.Constant(0.25))

    @classic
    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, alpha, act_type="prelu", name="fwd")


class ELU(HybridBlock):
    """Gives `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    The output has the shape of the input.

    Parameters
    ----------
    alpha
        How far below zero the output can go.
    """

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    """An `ELU` that is scaled to keep a mean of zero and a variance of one.

    The output has the shape of the input.
    """

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    """Multiplies `x` by the chance that a standard normal number is less than it.

    This is the exact form, with `erf`. The output has the shape of the input.
    """

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class Swish(HybridBlock):
    """Gives `x * sigmoid(beta * x)`.

    The output has the shape of the input.

    Parameters
    ----------
    beta
        How sharp the bend at zero is. It is not learned.
    """

    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(x * self._beta, name="fwd")


class SiLU(Swish):
    """Gives `x * sigmoid(x)`.

    It is a `Swish` whose `beta` is 1. The output has the shape of the input.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(1.0, **kwargs)
