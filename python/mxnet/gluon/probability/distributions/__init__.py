"""The distributions, the constraints on their parameters and samples, and their divergences."""

from . import constraint, distribution, divergence, utils
from .categorical import Categorical, Multinomial, OneHotCategorical, RelaxedOneHotCategorical
from .derived import Independent, TransformedDistribution
from .discrete import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson, RelaxedBernoulli
from .distribution import Distribution, ExponentialFamily
from .divergence import empirical_kl, kl_divergence, register_kl
from .location_scale import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from .multivariate import Dirichlet, MultivariateNormal
from .positive import Beta, Chi2, Exponential, FisherSnedecor, Gamma, HalfCauchy, HalfNormal, Pareto, Weibull
from .utils import (
    cached_property,
    constraint_check,
    digamma,
    erf,
    erfinv,
    gammaln,
    logit2prob,
    prob2logit,
    sample_n_shape_converter,
)

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Distribution", "Exponential",
    "ExponentialFamily", "FisherSnedecor", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent",
    "Laplace", "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical", "Pareto",
    "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT", "TransformedDistribution", "Uniform",
    "Weibull", "cached_property", "constraint_check", "digamma", "empirical_kl", "erf", "erfinv", "gammaln",
    "kl_divergence", "logit2prob", "prob2logit", "register_kl", "sample_n_shape_converter",
]  # fmt: skip
