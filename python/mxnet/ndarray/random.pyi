# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet._internal.hints import Bool, Float
from mxnet.ndarray.ndarray import NDArray
from typing import Any
def binomial(n: Any = 1, p: Any = 0.5, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples of how many of `n` trials succeed, each with probability `p`."""
def binomial_like(data: NDArray | None = ..., n: Float = ..., p: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples of how many of `n` trials succeed, as floating-point numbers. They have the shape and the type of an array."""
def categorical(data: Any, shape: Any = ..., get_prob: bool = False, out: Any = None, dtype: Any = 'int32', **kwargs: Any) -> NDArray: """Draws classes with the probabilities along the last axis, and with `get_prob` gives their log-probabilities."""
def exponential(scale: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples from an exponential distribution with mean `scale`."""
def exponential_like(data: NDArray | None = ..., lam: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples from an exponential distribution. They have the shape and the type of an array."""
def gamma(alpha: Any = 1, beta: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples from a gamma distribution with shape `alpha` and scale `beta`."""
def gamma_like(data: NDArray | None = ..., alpha: Float = ..., beta: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples from a gamma distribution. They have the shape and the type of an array."""
def generalized_negative_binomial(mu: Any = 1, alpha: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples from a negative binomial distribution with mean `mu` and variance `mu + alpha * mu**2`."""
def generalized_negative_binomial_like(data: NDArray | None = ..., mu: Float = ..., alpha: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples from a negative binomial distribution with mean `mu` and variance `mu + alpha · mu²`. They have the shape and the type of an array."""
def multinomial(data: Any, shape: Any = ..., get_prob: bool = False, out: Any = None, dtype: Any = 'int32', **kwargs: Any) -> NDArray: """`categorical`. Given arrays `n` and `p`, as in MXNet 2.0, it counts each outcome of `n` trials."""
def negative_binomial(k: Any = 1, p: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples of how many trials fail before `k` have succeeded, each with probability `p`."""
def negative_binomial_like(data: NDArray | None = ..., k: Float = ..., p: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples of how many trials fail before `k` have succeeded, as floating-point numbers. They have the shape and the type of an array."""
def normal(loc: Any = 0, scale: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples from a normal distribution with mean `loc` and standard deviation `scale`."""
def normal_like(data: NDArray | None = ..., loc: Float = ..., scale: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples from a normal distribution. They have the shape and the type of an array."""
def pdf_dirichlet(sample: NDArray | None = ..., alpha: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The density of the Dirichlet distribution. The last axis of both inputs runs over the categories."""
def pdf_exponential(sample: NDArray | None = ..., lam: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The density of the exponential distribution with rate `lam`."""
def pdf_gamma(sample: NDArray | None = ..., alpha: NDArray | None = ..., beta: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The density of the gamma distribution with shape `alpha` and rate `beta`. The samplers take a scale instead."""
def pdf_generalized_negative_binomial(sample: NDArray | None = ..., mu: NDArray | None = ..., alpha: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The probability of a count under the negative binomial distribution with mean `mu` and dispersion `alpha`."""
def pdf_negative_binomial(sample: NDArray | None = ..., k: NDArray | None = ..., p: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The probability of a count of failures before `k` successes, each of probability `p`."""
def pdf_normal(sample: NDArray | None = ..., mu: NDArray | None = ..., sigma: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The density of the normal distribution with mean `mu` and standard deviation `sigma`."""
def pdf_poisson(sample: NDArray | None = ..., lam: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The probability of a count under the Poisson distribution with mean `lam`."""
def pdf_uniform(sample: NDArray | None = ..., low: NDArray | None = ..., high: NDArray | None = ..., is_log: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The density of the uniform distribution from `low` to `high`."""
def poisson(lam: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples from a Poisson distribution with mean `lam`, as floating-point numbers."""
def poisson_like(data: NDArray | None = ..., lam: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples from a Poisson distribution, as floating-point numbers. They have the shape and the type of an array."""
def randint(low: int, high: int, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Integers that are uniform from `low` up to, but not including, `high`. By default they are int32."""
def randn(*shape: int, data: Any = None, **kwargs: Any) -> NDArray: """`normal`, with the shape as separate arguments, or else that of `data`."""
def shuffle(data: Any, **kwargs: Any) -> NDArray: """A copy, with the slices along the first axis in a random order."""
def uniform(low: Any = 0, high: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> NDArray: """Samples that are uniform from `low` up to, but not including, `high`."""
def uniform_like(data: NDArray | None = ..., low: Float = ..., high: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Samples that are uniform from `low` up to, but not including, `high`. They have the shape and the type of an array."""
