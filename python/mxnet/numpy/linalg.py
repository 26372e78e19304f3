"""Linear algebra on the matrices in the last two axes. What is not here runs in NumPy itself."""

from typing import Any

import numpy as onp

from . import manipulation, products, statistics
from ._dispatch import NUMBERS, call, only, operand
from .fallback import finder
from .manipulation import matrix_transpose as matrix_transpose
from .products import matmul as matmul
from .products import outer as outer
from .products import tensordot as tensordot

__getattr__ = finder(onp.linalg, __name__)
LinAlgError = onp.linalg.LinAlgError


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """A norm of vectors along one axis, or of matrices in two. `ord` is a number, `'fro'` or `'nuc'`."""
    if ord is None and axis is None:
        return call("_npi_norm", x, ord=2, axis=None, keepdims=keepdims, flag=-2)
    if ord in (None, "fro", "nuc"):
        return call("_npi_norm", x, ord=2, axis=axis, keepdims=keepdims, flag=2 if ord == "nuc" else 1)
    return call("_npi_norm", x, ord=float(ord), axis=axis, keepdims=keepdims, flag=0 if ord in (2, -2) else -1)


def matrix_norm(x: Any, ord: Any = "fro", axis: tuple[int, int] = (-2, -1), keepdims: bool = False) -> Any:
    """`norm` of matrices."""
    if not isinstance(axis, tuple | list) or len(axis) != 2:
        raise ValueError(f"a matrix has two axes, not {axis}")
    return norm(x, ord, axis, keepdims)


def vector_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """`norm` of vectors, each of which holds all the elements along the axes."""
    return call("_npi_norm", x, ord=2 if ord is None else float(ord), axis=axis, keepdims=keepdims, flag=-2)


def cross(a: Any, b: Any, axis: int = -1) -> Any:
    """The cross product of the vectors along an axis."""
    return products.cross(a, b, axis=axis)


def vecdot(a: Any, b: Any, axis: int | None = None) -> Any:
    """The dot product of the vectors along an axis, by default the last."""
    return statistics.sum(operand(a) * b, -1 if axis is None else axis)


def diagonal(a: Any, offset: int = 0) -> Any:
    """A diagonal of each matrix."""
    return manipulation.diagonal(a, offset, -2, -1)


def trace(a: Any, offset: int = 0) -> Any:
    """The sum along a diagonal of each matrix."""
    return products.trace(a, offset, -2, -1)


def svd(a: Any) -> tuple:
    """`u`, `s` and `vt` such that `a = u · diag(s) · vt`, in the reduced form. `s` descends."""
    return tuple(call("_npi_svd", a))


def svdvals(a: Any) -> Any:
    """The `s` of `svd`."""
    return svd(a)[1]


def matrix_rank(M: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """The number of singular values above `tol`, or above `rtol` times the largest, or too large to be rounding."""
    if tol is None and rtol is None:
        return call("_npi_matrix_rank_none_tol", M, hermitian=hermitian)
    limit = rtol * statistics.max(svdvals(M), -1) if tol is None else tol
    return call("_npi_matrix_rank", M, limit, hermitian=hermitian)


def lstsq(a: Any, b: Any, rcond: Any = "warn") -> tuple:
    """The `x` that brings `a · x` nearest to `b`, its squared errors, and the rank and the singular values of `a`."""
    # As in NumPy, a share of 1 or more stands for the type's precision.
    share = -1 if rcond in (None, "warn") or rcond >= 1 else rcond
    return tuple(call("_npi_lstsq", a, b, rcond=share, new_default=rcond is None))


def qr(a: Any, mode: str = "reduced") -> Any:
    """`q` with orthonormal columns and an upper triangular `r` such that `a = q · r`; or in mode `'r'`, only `r`."""
    only("mode", mode, "reduced", "r")
    q, r = call("_npi_qr", a)
    return r if mode == "r" else (q, r)


def cholesky(a: Any, upper: bool = False) -> Any:
    """The lower triangular `l` such that `a = l · lᵀ`, or its transpose."""
    return call("_npi_cholesky", a, lower=False) if upper else call("_npi_cholesky", a)


def inv(a: Any) -> Any:
    """The inverse."""
    return call("_npi_inv", a)


def pinv(a: Any, rcond: Any = 1e-15, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """The pseudo-inverse. Singular values up to `rcond`, or `rtol`, times the largest count as zero."""
    rcond = rcond if rtol is None else rtol
    if isinstance(rcond, NUMBERS):
        return call("_npi_pinv_scalar_rcond", a, rcond=rcond, hermitian=hermitian)
    return call("_npi_pinv", a, rcond, hermitian=hermitian)


def det(a: Any) -> Any:
    """The determinant."""
    return call("_npi_det", a)


def slogdet(a: Any) -> tuple:
    """The sign of the determinant, and the logarithm of its size."""
    return tuple(call("_npi_slogdet", a))


def solve(a: Any, b: Any) -> Any:
    """The `x` such that `a · x = b`. If `b` has one axis fewer than `a`, or only one, it holds vectors."""
    return call("_npi_solve", a, b)


def tensorinv(a: Any, ind: int = 2) -> Any:
    """The inverse under `tensordot`, where the first `ind` axes are the rows."""
    return call("_npi_tensorinv", a, ind=ind)


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    """The `x` such that `tensordot(a, x, x.ndim) = b`, once `axes` of `a` are moved to the end."""
    return call("_npi_tensorsolve", a, b, a_axes=() if axes is None else axes)


def eig(a: Any) -> tuple:
    """The eigenvalues, which need to be real, and the eigenvectors as columns."""
    return tuple(call("_npi_eig", a))


def eigvals(a: Any) -> Any:
    """The eigenvalues, which need to be real."""
    return call("_npi_eigvals", a)


def _triangle(UPLO: Any, upper: bool) -> str:
    """MXNet 2.0 has `upper` in the place of `UPLO`."""
    if isinstance(UPLO, bool):
        return "U" if UPLO else "L"
    return "U" if upper else UPLO


def eigh(a: Any, UPLO: str = "L", *, upper: bool = False) -> tuple:
    """`eig` for a symmetric matrix, of which only the lower or the upper triangle is read. The values ascend."""
    return tuple(call("_npi_eigh", a, UPLO=_triangle(UPLO, upper)))


def eigvalsh(a: Any, UPLO: str = "L", *, upper: bool = False) -> Any:
    """The values of `eigh`."""
    return call("_npi_eigvalsh", a, UPLO=_triangle(UPLO, upper))
