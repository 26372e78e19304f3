# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet.context import Context
from mxnet.numpy import ndarray
from typing import Any
def _draw(op: str, parameters: dict[str, Any], size: Any, ctx: Context | None, out: Any, **attrs: Any) -> ndarray: """Each parameter is an attribute if it is a number, and otherwise an input."""
def _scaled(name: str) -> ndarray: ...
def _shaped(name: str, op: str) -> ndarray: ...
def _shifted(name: str) -> ndarray: ...
def _titled(draw: Any, name: str) -> ndarray: ...
def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """Samples from a beta distribution."""
def chisquare(df: Any, size: Any = None, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """Samples from a chi-square distribution with `df` degrees of freedom."""
def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Draws from the rows of an array, or from the integers below a number, with the probabilities `p`."""
def exponential(scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from the distribution that NumPy calls `exponential`."""
def f(dfnum: Any, dfden: Any, size: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """Samples from Fisher's F distribution."""
def gamma(shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from a gamma distribution, whose mean is `shape · scale`."""
def gumbel(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from the distribution that NumPy calls `gumbel`."""
def laplace(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from a Laplace distribution."""
def logistic(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from the distribution that NumPy calls `logistic`."""
def lognormal(mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples whose logarithms are normal."""
def multinomial(n: int, pvals: Any, size: Any = None) -> ndarray: """How often each outcome comes up in `n` trials. The last outcome has whatever probability the others leave."""
def multivariate_normal(mean: Any, cov: Any, size: Any = None, check_valid: Any = None, tol: Any = None) -> ndarray: """Normal vectors with this mean and covariance. The axes of `size` come before those of the parameters."""
def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from a normal distribution with mean `loc` and standard deviation `scale`."""
def pareto(a: Any, size: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from the distribution that NumPy calls `pareto`."""
def permutation(x: Any) -> ndarray: """The rows of an array, or the integers below a number, in a random order."""
def power(a: Any, size: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from the distribution that NumPy calls `power`."""
def rand(*size: int, **kwargs: Any) -> ndarray: """`uniform`, with the shape as separate arguments."""
def randint(low: int, high: int | None = None, size: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Integers from `low` up to, but not including, `high`; or from 0 up to `low`."""
def randn(*size: int, **kwargs: Any) -> ndarray: """`normal`, with the shape as separate arguments."""
def rayleigh(scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from the distribution that NumPy calls `rayleigh`."""
def seed(seed_state: int, ctx: Any = 'all', *, device: Any = None) -> None: """Makes the draws that follow repeatable."""
def shuffle(x: Any) -> None: """Puts the rows in a random order, in place."""
def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples that are uniform from `low` up to, but not including, `high`."""
def weibull(a: Any, size: Any = None, ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Samples from the distribution that NumPy calls `weibull`."""
