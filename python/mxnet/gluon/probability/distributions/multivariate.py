"""Continuous distributions of vectors."""

from typing import Any

from .... import numpy as np
from .... import numpy_extension as npx
from .._math import LOG_ROOT_TAU, above_zero, digamma, gammaln, log, log_gamma_noise, noise, xlogy, zeros_like
from .constraint import LowerCholesky, Positive, PositiveDefinite, Real, Simplex
from .distribution import ExponentialFamily, Parametric, derived, one_of


class Dirichlet(Parametric, ExponentialFamily):
    """Probabilities along the last axis, with a density in proportion to the product of `x ** (alpha - 1)`."""

    support = Simplex()
    arg_constraints = {"alpha": Positive()}
    _own_axes = {"alpha": 1}
    alpha: Any

    def __init__(self, alpha: Any, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, event_dim=1, alpha=alpha)

    def _draw(self, zeros: Any) -> Any:
        zeros = np.expand_dims(zeros, -1) + zeros_like(self.alpha)
        return above_zero(npx.softmax(log_gamma_noise(self.alpha, zeros), axis=-1))

    def _log_normalizer(self) -> Any:
        return gammaln(self.alpha).sum(-1) - gammaln(self.alpha.sum(-1))

    def _mean_log(self) -> Any:
        return digamma(self.alpha) - digamma(self.alpha.sum(-1, keepdims=True))

    def log_prob(self, value: Any) -> Any:
        return xlogy(self.alpha - 1, self._value(value)).sum(-1) - self._log_normalizer()

    @property
    def mean(self) -> Any:
        return self.alpha / self.alpha.sum(-1, keepdims=True)

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.mean) / (self.alpha.sum(-1, keepdims=True) + 1)

    def entropy(self) -> Any:
        return self._log_normalizer() - ((self.alpha - 1) * self._mean_log()).sum(-1)


def transposed(matrices: Any) -> Any:
    return np.swapaxes(matrices, -2, -1)


def times_vectors(matrices: Any, vectors: Any) -> Any:
    return np.matmul(matrices, np.expand_dims(vectors, -1)).squeeze(-1)


def log_det(triangular: Any) -> Any:
    return log(abs(np.diagonal(triangular, 0, -2, -1))).sum(-1)


class MultivariateNormal(Parametric):
    """Normal vectors with mean `loc`. Give their covariance, its inverse, or its lower Cholesky factor `scale_tril`."""

    has_grad = True
    support = Real()
    arg_constraints = {
        "loc": Real(),
        "cov": PositiveDefinite(),
        "precision": PositiveDefinite(),
        "scale_tril": LowerCholesky(),
    }
    _own_axes = {"loc": 1, "cov": 2, "precision": 2, "scale_tril": 2}
    loc: Any

    def __init__(
        self,
        loc: Any,
        cov: Any = None,
        precision: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of(cov=cov, precision=precision, scale_tril=scale_tril)
        super().__init__(validate_args, event_dim=1, loc=loc, **given)
        [name] = given
        shape = getattr(self, name).shape
        self._size = self.loc.shape[-1]
        if shape[-2:] != (self._size, self._size):
            raise ValueError(f"{name} has shape {shape}, but loc has vectors of length {self._size}")
        if scale_tril is not None:
            # A factor that is learnt must not get a gradient above its diagonal.
            vars(self)["scale_tril"] = np.tril(self.scale_tril)

    @derived
    def scale_tril(self) -> Any:
        """The lower triangular matrix whose product with its transpose is the covariance."""
        if "cov" in vars(self):
            return np.linalg.cholesky(self.cov)
        # The factor of the reversed matrix, reversed again, is an upper one. So only a triangular matrix is inverted.
        upper = np.flip(np.linalg.cholesky(np.flip(self.precision, (-2, -1))), (-2, -1))
        return np.tril(np.linalg.inv(transposed(upper)))

    @derived
    def cov(self) -> Any:
        """The covariance matrix."""
        factor = self.scale_tril
        return np.matmul(factor, transposed(factor))

    @derived
    def precision(self) -> Any:
        """The inverse of the covariance matrix."""
        whitening = np.linalg.inv(self.scale_tril)
        return np.matmul(transposed(whitening), whitening)

    def _draw(self, zeros: Any) -> Any:
        standard = noise("normal", np.expand_dims(zeros, -1) + zeros_like(self.loc))
        return self.loc + times_vectors(self.scale_tril, standard)

    def log_prob(self, value: Any) -> Any:
        factor = self.scale_tril
        z = times_vectors(np.linalg.inv(factor), self._value(value) - self.loc)
        return -0.5 * (z**2).sum(-1) - log_det(factor) - self._size * LOG_ROOT_TAU

    @property
    def mean(self) -> Any:
        return self.loc + np.expand_dims(self._zeros(), -1)

    @property
    def variance(self) -> Any:
        return (self.scale_tril**2).sum(-1) + zeros_like(self.loc)

    def entropy(self) -> Any:
        """The entropy, in nats. As in MXNet, there is one for each matrix, whatever the batch of `loc`."""
        return log_det(self.scale_tril) + self._size * (0.5 + LOG_ROOT_TAU)
