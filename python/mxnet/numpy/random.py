"""Random samples. Parameters are numbers or arrays, which broadcast to `size`, and `device=` may stand for `ctx=`."""

from typing import Any

from ..random import seed as _seed
from ..util import is_np_default_dtype
from ._dispatch import (
    INTEGERS,
    NUMBERS,
    call,
    create,
    float_unless,
    is_symbolic,
    only,
    operand,
    plain,
    store,
    takes_device,
)
from .creation import Place, _shape


@takes_device
def seed(seed_state: int, ctx: Any = "all") -> None:
    """Makes the draws that follow repeatable."""
    _seed(seed_state, ctx)


def _draw(op: str, parameters: dict[str, Any], size: Any, ctx: Place, out: Any, **attrs: Any) -> Any:
    """Each parameter is an attribute if it is a number, and otherwise an input."""
    arrays = [value for value in parameters.values() if not isinstance(value, NUMBERS)]
    attrs |= {name: float(value) if isinstance(value, NUMBERS) else None for name, value in parameters.items()}
    size = out.shape if size is None and out is not None else size
    # Most of MXNet's samplers have no `dtype`, and would refuse a graph that gave one.
    if "dtype" in attrs or is_np_default_dtype():
        attrs["dtype"] = float_unless(attrs.get("dtype"))
    return store(create(f"_npi_{op}", *arrays, size=None if size == () else size, ctx=ctx, **attrs), out)


@takes_device
def uniform(
    low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Place = None, out: Any = None
) -> Any:
    """Samples that are uniform from `low` up to, but not including, `high`."""
    return _draw("uniform", {"low": low, "high": high}, size, ctx, out, dtype=dtype)


@takes_device
def normal(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Place = None, out: Any = None
) -> Any:
    """Samples from a normal distribution with mean `loc` and standard deviation `scale`."""
    return _draw("normal", {"loc": loc, "scale": scale}, size, ctx, out, dtype=dtype)


@takes_device
def laplace(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Place = None, out: Any = None
) -> Any:
    """Samples from a Laplace distribution."""
    return _draw("laplace", {"loc": loc, "scale": scale}, size, ctx, out, dtype=dtype)


def rand(*size: int, **kwargs: Any) -> Any:
    """`uniform`, with the shape as separate arguments."""
    return uniform(size=size, **kwargs)


def randn(*size: int, **kwargs: Any) -> Any:
    """`normal`, with the shape as separate arguments."""
    return normal(size=size, **kwargs)


@takes_device
def lognormal(
    mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Place = None, out: Any = None
) -> Any:
    """Samples whose logarithms are normal."""
    return store(call("_npi_exp", normal(mean, sigma, size if out is None else out.shape, dtype, ctx)), out)


@takes_device
def gamma(shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Place = None, out: Any = None) -> Any:
    """Samples from a gamma distribution, whose mean is `shape · scale`."""
    return _draw("gamma", {"shape": shape, "scale": scale}, size, ctx, out, dtype=dtype)


@takes_device
def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, ctx: Place = None) -> Any:
    """Samples from a beta distribution."""
    # Each needs the shape of both, or two elements would share a draw.
    first, second = (gamma(own + 0 * other, 1, size, "float64", ctx) for own, other in [(a, b), (b, a)])
    return (first / (first + second)).astype(float_unless(dtype))


@takes_device
def chisquare(df: Any, size: Any = None, dtype: Any = None, ctx: Place = None) -> Any:
    """Samples from a chi-square distribution with `df` degrees of freedom."""
    return gamma(df / 2, 2, size, dtype, ctx)


@takes_device
def f(dfnum: Any, dfden: Any, size: Any = None, ctx: Place = None) -> Any:
    """Samples from Fisher's F distribution."""
    pairs = [(dfnum, dfden), (dfden, dfnum)]
    above, below = (chisquare(own + 0 * other, size, ctx=ctx) / own for own, other in pairs)
    return above / below


def _shifted(name: str) -> Any:
    @takes_device
    def draw(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Place = None, out: Any = None) -> Any:
        return _draw(name, {"loc": loc, "scale": scale}, size, ctx, out)

    return _titled(draw, name)


def _scaled(name: str) -> Any:
    @takes_device
    def draw(scale: Any = 1.0, size: Any = None, ctx: Place = None, out: Any = None) -> Any:
        return _draw(name, {"scale": scale}, size, ctx, out)

    return _titled(draw, name)


def _shaped(name: str, op: str) -> Any:
    @takes_device
    def draw(a: Any, size: Any = None, ctx: Place = None, out: Any = None) -> Any:
        return _draw(op, {"a": a}, size, ctx, out)

    return _titled(draw, name)


def _titled(draw: Any, name: str) -> Any:
    draw.__name__ = draw.__qualname__ = name
    draw.__doc__ = f"Samples from the distribution that NumPy calls `{name}`."
    return draw


gumbel, logistic = map(_shifted, ["gumbel", "logistic"])
exponential, rayleigh = map(_scaled, ["exponential", "rayleigh"])
pareto, power, weibull = map(_shaped, ["pareto", "power", "weibull"], ["pareto", "powerd", "weibull"])


@takes_device
def randint(
    low: int, high: int | None = None, size: Any = None, dtype: Any = None, ctx: Place = None, out: Any = None
) -> Any:
    """Integers from `low` up to, but not including, `high`; or from 0 up to `low`."""
    low, high = (0, low) if high is None else (low, high)
    shape = _shape(size) if size is not None else () if out is None else out.shape
    attrs = {"low": int(low), "high": int(high), "shape": shape, "dtype": "int64" if dtype is None else dtype}
    return store(create("_npi_random_randint", ctx=ctx, **attrs), out)


@takes_device
def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None, ctx: Place = None, out: Any = None) -> Any:
    """Draws from the rows of an array, or from the integers below a number, with the probabilities `p`."""
    weights = [] if p is None else [p]
    attrs = {"size": size, "replace": replace, "weighted": p is not None, "ctx": ctx}
    if isinstance(a, INTEGERS):
        return store(create("_npi_choice", *weights, a=a, **attrs), out)
    return call("take", a, create("_npi_choice", a, *weights, a=None, **attrs), out=out)


def multinomial(n: int, pvals: Any, size: Any = None) -> Any:
    """How often each outcome comes up in `n` trials. The last outcome has whatever probability the others leave."""
    if isinstance(pvals, list | tuple):
        return call("_npi_multinomial", n=n, pvals=tuple(map(plain, pvals)), size=size)
    return call("_npi_multinomial", pvals, n=n, size=size)


def multivariate_normal(mean: Any, cov: Any, size: Any = None, check_valid: Any = None, tol: Any = None) -> Any:
    """Normal vectors with this mean and covariance. The axes of `size` come before those of the parameters."""
    only("check_valid", check_valid, None)
    only("tol", tol, None)
    return call("_npi_multivariate_normal", mean, cov, size=size)


def shuffle(x: Any) -> None:
    """Puts the rows in a random order, in place."""
    if is_symbolic([x]):
        raise TypeError("a graph cannot change an array in place. Write x = np.random.permutation(x)")
    call("_shuffle", x, out=x)


def permutation(x: Any) -> Any:
    """The rows of an array, or the integers below a number, in a random order."""
    return choice(x, x, replace=False) if isinstance(x, INTEGERS) else call("_shuffle", operand(x))
