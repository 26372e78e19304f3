# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet.numpy import ndarray
from numpy.linalg import LinAlgError as LinAlgError
from typing import Any
def _triangle(UPLO: Any, upper: bool) -> str: """MXNet 2.0 has `upper` in the place of `UPLO`."""
def cholesky(a: Any, upper: bool = False) -> ndarray: """The lower triangular `l` such that `a = l · lᵀ`, or its transpose."""
def cross(a: Any, b: Any, axis: int = -1) -> ndarray: """The cross product of the vectors along an axis."""
def det(a: Any) -> ndarray: """The determinant."""
def diagonal(a: Any, offset: int = 0) -> ndarray: """A diagonal of each matrix."""
def eig(a: Any) -> tuple: """The eigenvalues, which need to be real, and the eigenvectors as columns."""
def eigh(a: Any, UPLO: str = 'L', *, upper: bool = False) -> tuple: """`eig` for a symmetric matrix, of which only the lower or the upper triangle is read. The values ascend."""
def eigvals(a: Any) -> ndarray: """The eigenvalues, which need to be real."""
def eigvalsh(a: Any, UPLO: str = 'L', *, upper: bool = False) -> ndarray: """The values of `eigh`."""
def inv(a: Any) -> ndarray: """The inverse."""
def lstsq(a: Any, b: Any, rcond: Any = 'warn') -> tuple: """The `x` that brings `a · x` nearest to `b`, its squared errors, and the rank and the singular values of `a`."""
def matrix_norm(x: Any, ord: Any = 'fro', axis: tuple[int, int] = ..., keepdims: bool = False) -> ndarray: """`norm` of matrices."""
def matrix_rank(M: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> ndarray: """The number of singular values above `tol`, or above `rtol` times the largest, or too large to be rounding."""
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray: """A norm of vectors along one axis, or of matrices in two. `ord` is a number, `'fro'` or `'nuc'`."""
def pinv(a: Any, rcond: Any = 1e-15, hermitian: bool = False, *, rtol: Any = None) -> ndarray: """The pseudo-inverse. Singular values up to `rcond`, or `rtol`, times the largest count as zero."""
def qr(a: Any, mode: str = 'reduced') -> Any: """`q` with orthonormal columns and an upper triangular `r` such that `a = q · r`; or in mode `'r'`, only `r`."""
def slogdet(a: Any) -> tuple: """The sign of the determinant, and the logarithm of its size."""
def solve(a: Any, b: Any) -> ndarray: """The `x` such that `a · x = b`. If `b` has one axis fewer than `a`, or only one, it holds vectors."""
def svd(a: Any) -> tuple: """`u`, `s` and `vt` such that `a = u · diag(s) · vt`, in the reduced form. `s` descends."""
def svdvals(a: Any) -> ndarray: """The `s` of `svd`."""
def tensorinv(a: Any, ind: int = 2) -> ndarray: """The inverse under `tensordot`, where the first `ind` axes are the rows."""
def tensorsolve(a: Any, b: Any, axes: Any = None) -> ndarray: """The `x` such that `tensordot(a, x, x.ndim) = b`, once `axes` of `a` are moved to the end."""
def trace(a: Any, offset: int = 0) -> ndarray: """The sum along a diagonal of each matrix."""
def vecdot(a: Any, b: Any, axis: int | None = None) -> ndarray: """The dot product of the vectors along an axis, by default the last."""
def vector_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray: """`norm` of vectors, each of which holds all the elements along the axes."""
def __getattr__(name: str) -> Any: """A name that is left to NumPy."""
