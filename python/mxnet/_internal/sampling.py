"""The functions of `nd.random` and `sym.random`."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

from .. import _core
from ..base import _Null
from ..context import current_context
from .registry import namespace, operator


class Sampler:
    """Each parameter of a distribution is a number, or an array with `shape` samples drawn for each element."""

    def __init__(self, symbolic: bool) -> None:
        self._symbolic = symbolic

    def functions(self) -> dict[str, Any]:
        """The public methods, and the operators that have none, by name."""
        names = (name for name in vars(Sampler) if not name.startswith(("_", "functions", "multinomial")))
        return namespace("_random_", self._symbolic) | {name: getattr(self, name) for name in names}

    def _draw(self, name: str, parameters: tuple, shape: Any, dtype: Any, ctx: Any, out: Any, kwargs: dict) -> Any:
        if all(isinstance(parameter, _core.Array | _core.Symbol) for parameter in parameters):
            return operator(f"_sample_{name}", self._symbolic)(*parameters, shape=shape, dtype=dtype, out=out, **kwargs)
        if not all(isinstance(parameter, numbers.Real) for parameter in parameters):
            kinds = ", ".join(type(parameter).__name__ for parameter in parameters)
            raise ValueError(f"the parameters of {name} are {kinds}, but need to be all numbers or all arrays")
        if out is not None:
            shape = out.shape if shape is _Null else shape
            dtype = out.dtype if dtype is _Null or dtype is None else dtype
        ctx = ctx if self._symbolic else ctx or current_context()
        function = operator(f"_random_{name}", self._symbolic)
        return function(*parameters, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def uniform(
        self,
        low: Any = 0,
        high: Any = 1,
        shape: Any = _Null,
        dtype: Any = _Null,
        ctx: Any = None,
        out: Any = None,
        **kw: Any,
    ) -> Any:
        """Samples that are uniform from `low` up to, but not including, `high`."""
        return self._draw("uniform", (low, high), shape, dtype, ctx, out, kw)

    def normal(
        self,
        loc: Any = 0,
        scale: Any = 1,
        shape: Any = _Null,
        dtype: Any = _Null,
        ctx: Any = None,
        out: Any = None,
        **kw: Any,
    ) -> Any:
        """Samples from a normal distribution with mean `loc` and standard deviation `scale`."""
        return self._draw("normal", (loc, scale), shape, dtype, ctx, out, kw)

    def gamma(
        self,
        alpha: Any = 1,
        beta: Any = 1,
        shape: Any = _Null,
        dtype: Any = _Null,
        ctx: Any = None,
        out: Any = None,
        **kw: Any,
    ) -> Any:
        """Samples from a gamma distribution with shape `alpha` and scale `beta`."""
        return self._draw("gamma", (alpha, beta), shape, dtype, ctx, out, kw)

    def exponential(
        self, scale: Any = 1, shape: Any = _Null, dtype: Any = _Null, ctx: Any = None, out: Any = None, **kw: Any
    ) -> Any:
        """Samples from an exponential distribution with mean `scale`."""
        return self._draw("exponential", (1.0 / scale,), shape, dtype, ctx, out, kw)

    def poisson(
        self, lam: Any = 1, shape: Any = _Null, dtype: Any = _Null, ctx: Any = None, out: Any = None, **kw: Any
    ) -> Any:
        """Samples from a Poisson distribution with mean `lam`, as floating-point numbers."""
        return self._draw("poisson", (lam,), shape, dtype, ctx, out, kw)

    def binomial(
        self,
        n: Any = 1,
        p: Any = 0.5,
        shape: Any = _Null,
        dtype: Any = _Null,
        ctx: Any = None,
        out: Any = None,
        **kw: Any,
    ) -> Any:
        """Samples of how many of `n` trials succeed, each with probability `p`."""
        return self._draw("binomial", (n, p), shape, dtype, ctx, out, kw)

    def _counts(
        self, n: Any, p: Any, shape: Any = _Null, dtype: Any = "float32", ctx: Any = None, out: Any = None, **kw: Any
    ) -> Any:
        return operator("_npx__random_multinomial", self._symbolic)(n, p, shape, ctx, dtype, out=out, **kw)

    def multinomial(self, categorical: Callable) -> Callable:
        """The function that is `categorical` in MXNet 1.9, and counts the outcomes of trials in 2.0."""

        @functools.wraps(categorical, assigned=["__module__"])
        def multinomial(*args: Any, **kwargs: Any) -> Any:
            """`categorical`. Given arrays `n` and `p`, as in MXNet 2.0, it counts each outcome of `n` trials."""
            has_p = "p" in kwargs or any(isinstance(x, _core.Array | _core.Symbol) for x in args[1:2])
            return (self._counts if has_p else categorical)(*args, **kwargs)

        return multinomial

    def negative_binomial(
        self,
        k: Any = 1,
        p: Any = 1,
        shape: Any = _Null,
        dtype: Any = _Null,
        ctx: Any = None,
        out: Any = None,
        **kw: Any,
    ) -> Any:
        """Samples of how many trials fail before `k` have succeeded, each with probability `p`."""
        return self._draw("negative_binomial", (k, p), shape, dtype, ctx, out, kw)

    def generalized_negative_binomial(
        self,
        mu: Any = 1,
        alpha: Any = 1,
        shape: Any = _Null,
        dtype: Any = _Null,
        ctx: Any = None,
        out: Any = None,
        **kw: Any,
    ) -> Any:
        """Samples from a negative binomial distribution with mean `mu` and variance `mu + alpha * mu**2`."""
        return self._draw("generalized_negative_binomial", (mu, alpha), shape, dtype, ctx, out, kw)

    def randint(
        self, low: int, high: int, shape: Any = _Null, dtype: Any = _Null, ctx: Any = None, out: Any = None, **kw: Any
    ) -> Any:
        """Integers that are uniform from `low` up to, but not including, `high`. By default they are int32."""
        return self._draw("randint", (low, high), shape, dtype, ctx, out, kw)

    def randn(self, *shape: int, data: Any = None, **kwargs: Any) -> Any:
        """`normal`, with the shape as separate arguments, or else that of `data`."""
        if data is not None and not shape:
            return operator("_random_normal_like", self._symbolic)(
                data.astype(kwargs.pop("dtype", "float32")), **kwargs
            )
        return self.normal(shape=shape or _Null, **kwargs)

    def shuffle(self, data: Any, **kwargs: Any) -> Any:
        """A copy, with the slices along the first axis in a random order."""
        return operator("_shuffle", self._symbolic)(data, **kwargs)
