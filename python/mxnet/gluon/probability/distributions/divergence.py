"""The Kullback-Leibler divergence, in closed form for the pairs of distributions that have one."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from .... import numpy as np
from .._math import EULER, LOG_ROOT_TAU, digamma, either, exp, gammaln, log, log_beta, require, sum_last, where, xlogy
from .categorical import Categorical, Classes, OneHotCategorical
from .derived import Independent
from .discrete import Bernoulli, Binomial, Geometric, Poisson, Trials
from .distribution import Distribution
from .location_scale import Cauchy, Gumbel, Laplace, Normal, Uniform
from .multivariate import Dirichlet, MultivariateNormal, log_det, times_vectors
from .positive import Beta, Exponential, Gamma, HalfNormal, Pareto

Rule = Callable[[Any, Any], Any]
_RULES: dict[tuple[type, type], Rule] = {}


def register_kl(typeP: type, typeQ: type) -> Callable[[Rule], Rule]:
    """Decorates a function of `p` and `q`, which `kl_divergence` then uses for these classes and their subclasses."""

    def register(rule: Rule) -> Rule:
        _RULES[typeP, typeQ] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Any:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over the `x` of `p`, for each pair in the batch."""
    for classes in itertools.product(type(p).__mro__, type(q).__mro__):
        if rule := _RULES.get(classes):
            return rule(p, q)
    raise NotImplementedError(
        f"the divergence of {type(p).__name__} from {type(q).__name__} has no rule. "
        "Add one with register_kl, or estimate it with empirical_kl"
    )


def empirical_kl(p: Distribution, q: Distribution, n_samples: int = 1) -> Any:
    """An estimate of `kl_divergence` from samples of `p`, whose batch has to be the whole batch."""
    samples = p.sample_n(n_samples)
    return (p.log_prob(samples) - q.log_prob(samples)).mean(0)


@register_kl(Normal, Normal)
@register_kl(HalfNormal, HalfNormal)
def _normal(p: Normal, q: Normal) -> Any:
    ratio = p.scale / q.scale
    return 0.5 * (ratio**2 + ((p.loc - q.loc) / q.scale) ** 2 - 1) - log(ratio)


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Any:
    ratio, distance = p.scale / q.scale, abs(p.loc - q.loc)
    return ratio * exp(-distance / p.scale) + distance / q.scale - log(ratio) - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Any:
    return log(((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Any:
    return where(either(p.low < q.low, p.high > q.high), math.inf, q.entropy() - p.entropy())


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Any:
    ratio = p.scale / q.scale
    return ratio - log(ratio) - 1


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Any:
    ratio = q.alpha / p.alpha
    return where(p.scale < q.scale, math.inf, q.alpha * log(p.scale / q.scale) + ratio - log(ratio) - 1)


@register_kl(Uniform, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Beta, Normal)
@register_kl(Laplace, Normal)
@register_kl(Gumbel, Normal)
def _from_normal(p: Distribution, q: Normal) -> Any:
    return (p.variance + (p.mean - q.loc) ** 2) / (2 * q.scale**2) + log(q.scale) + LOG_ROOT_TAU - p.entropy()


def _from_gumbel(p: Distribution, q: Gumbel, mean_exp: Any) -> Any:
    """`mean_exp` is the mean of `exp(-(x - q.loc) / q.scale)` over the `x` of `p`."""
    return mean_exp + (p.mean - q.loc) / q.scale + log(q.scale) - p.entropy()


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Any:
    return _from_gumbel(p, q, exp((q.loc - p.loc) / q.scale + gammaln(1 + p.scale / q.scale)))


@register_kl(Uniform, Gumbel)
def _uniform_from_gumbel(p: Uniform, q: Gumbel) -> Any:
    at_low, at_high = (exp((q.loc - end) / q.scale) for end in (p.low, p.high))
    return _from_gumbel(p, q, (at_low - at_high) * q.scale / (p.high - p.low))


@register_kl(Exponential, Gumbel)
def _exponential_from_gumbel(p: Exponential, q: Gumbel) -> Any:
    return _from_gumbel(p, q, exp(q.loc / q.scale) / (1 + p.scale / q.scale))


def _from_gamma(p: Distribution, q: Gamma, mean_log: Any) -> Any:
    """`mean_log` is the mean of `log(x)` over the `x` of `p`."""
    return p.mean / q.scale - (q.shape - 1) * mean_log + q.shape * log(q.scale) + gammaln(q.shape) - p.entropy()


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Any:
    return _from_gamma(p, q, digamma(p.shape) + log(p.scale))


@register_kl(Exponential, Gamma)
def _exponential_from_gamma(p: Exponential, q: Gamma) -> Any:
    return _from_gamma(p, q, log(p.scale) - EULER)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Any:
    of_total = digamma(p.alpha + p.beta)
    linear = (p.alpha - q.alpha) * (digamma(p.alpha) - of_total) + (p.beta - q.beta) * (digamma(p.beta) - of_total)
    return linear + log_beta(q.alpha, q.beta) - log_beta(p.alpha, p.beta)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Any:
    return ((p.alpha - q.alpha) * p._mean_log()).sum(-1) + q._log_normalizer() - p._log_normalizer()


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Any:
    whitening = np.linalg.inv(q.scale_tril)
    ratio = np.matmul(whitening, p.scale_tril)
    distance = times_vectors(whitening, p.loc - q.loc)
    return 0.5 * ((ratio**2).sum((-2, -1)) + (distance**2).sum(-1) - p._size) - log_det(ratio)


def _log_ratio(p: Trials, q: Trials, successes: Any, failures: Any) -> Any:
    return p._log_likelihood(successes, failures) - q._log_likelihood(successes, failures)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Any:
    return _log_ratio(p, q, p.prob, p._failure_prob)


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Any:
    return _log_ratio(p, q, 1, p.mean)


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Any:
    n = p.n * require(p.n >= q.n, "the divergence from a Binomial with more trials has no rule. Use empirical_kl")
    return where(n > q.n, math.inf, _log_ratio(p, q, n * p.prob, n * p._failure_prob))


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Any:
    return xlogy(p.rate, p.rate) - xlogy(p.rate, q.rate) - p.rate + q.rate


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Classes, q: Classes) -> Any:
    if p.num_events != q.num_events:
        raise ValueError(f"the distributions have {p.num_events} and {q.num_events} classes, but need the same")
    return p._log_likelihood(p._shares) - q._log_likelihood(p._shares)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Any:
    axes = p.reinterpreted_batch_ndims, q.reinterpreted_batch_ndims
    if axes[0] != axes[1]:
        raise ValueError(f"the distributions have reinterpreted_batch_ndims of {axes}, but need the same")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), axes[0])
