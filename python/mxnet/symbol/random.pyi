# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet._internal.hints import Bool, Float, NodeOptions
from mxnet.symbol.symbol import Symbol
from typing import Any, Unpack
def binomial(n: Any = 1, p: Any = 0.5, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples of how many of `n` trials succeed, each with probability `p`."""
def binomial_like(data: Symbol | None = ..., n: Float = ..., p: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples of how many of `n` trials succeed, as floating-point numbers. They have the shape and the type of an array."""
def categorical(data: Any, shape: Any = ..., get_prob: bool = True, dtype: Any = 'int32', **kwargs: Any) -> Symbol: """Draws classes with the probabilities along the last axis, and with `get_prob` gives their log-probabilities."""
def exponential(scale: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples from an exponential distribution with mean `scale`."""
def exponential_like(data: Symbol | None = ..., lam: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples from an exponential distribution. They have the shape and the type of an array."""
def gamma(alpha: Any = 1, beta: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples from a gamma distribution with shape `alpha` and scale `beta`."""
def gamma_like(data: Symbol | None = ..., alpha: Float = ..., beta: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples from a gamma distribution. They have the shape and the type of an array."""
def generalized_negative_binomial(mu: Any = 1, alpha: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples from a negative binomial distribution with mean `mu` and variance `mu + alpha * mu**2`."""
def generalized_negative_binomial_like(data: Symbol | None = ..., mu: Float = ..., alpha: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples from a negative binomial distribution with mean `mu` and variance `mu + alpha · mu²`. They have the shape and the type of an array."""
def multinomial(data: Any, shape: Any = ..., get_prob: bool = True, dtype: Any = 'int32', **kwargs: Any) -> Symbol: """`categorical`. Given arrays `n` and `p`, as in MXNet 2.0, it counts each outcome of `n` trials."""
def negative_binomial(k: Any = 1, p: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples of how many trials fail before `k` have succeeded, each with probability `p`."""
def negative_binomial_like(data: Symbol | None = ..., k: Float = ..., p: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples of how many trials fail before `k` have succeeded, as floating-point numbers. They have the shape and the type of an array."""
def normal(loc: Any = 0, scale: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples from a normal distribution with mean `loc` and standard deviation `scale`."""
def normal_like(data: Symbol | None = ..., loc: Float = ..., scale: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples from a normal distribution. They have the shape and the type of an array."""
def pdf_dirichlet(sample: Symbol | None = ..., alpha: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The density of the Dirichlet distribution. The last axis of both inputs runs over the categories."""
def pdf_exponential(sample: Symbol | None = ..., lam: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The density of the exponential distribution with rate `lam`."""
def pdf_gamma(sample: Symbol | None = ..., alpha: Symbol | None = ..., beta: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The density of the gamma distribution with shape `alpha` and rate `beta`. The samplers take a scale instead."""
def pdf_generalized_negative_binomial(sample: Symbol | None = ..., mu: Symbol | None = ..., alpha: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The probability of a count under the negative binomial distribution with mean `mu` and dispersion `alpha`."""
def pdf_negative_binomial(sample: Symbol | None = ..., k: Symbol | None = ..., p: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The probability of a count of failures before `k` successes, each of probability `p`."""
def pdf_normal(sample: Symbol | None = ..., mu: Symbol | None = ..., sigma: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The density of the normal distribution with mean `mu` and standard deviation `sigma`."""
def pdf_poisson(sample: Symbol | None = ..., lam: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The probability of a count under the Poisson distribution with mean `lam`."""
def pdf_uniform(sample: Symbol | None = ..., low: Symbol | None = ..., high: Symbol | None = ..., is_log: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The density of the uniform distribution from `low` to `high`."""
def poisson(lam: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples from a Poisson distribution with mean `lam`, as floating-point numbers."""
def poisson_like(data: Symbol | None = ..., lam: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples from a Poisson distribution, as floating-point numbers. They have the shape and the type of an array."""
def randint(low: int, high: int, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Integers that are uniform from `low` up to, but not including, `high`. By default they are int32."""
def randn(*shape: int, data: Any = None, **kwargs: Any) -> Symbol: """`normal`, with the shape as separate arguments, or else that of `data`."""
def shuffle(data: Any, **kwargs: Any) -> Symbol: """A copy, with the slices along the first axis in a random order."""
def uniform(low: Any = 0, high: Any = 1, shape: Any = ..., dtype: Any = ..., ctx: Any = None, out: Any = None, **kw: Any) -> Symbol: """Samples that are uniform from `low` up to, but not including, `high`."""
def uniform_like(data: Symbol | None = ..., low: Float = ..., high: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Samples that are uniform from `low` up to, but not including, `high`. They have the shape and the type of an array."""
