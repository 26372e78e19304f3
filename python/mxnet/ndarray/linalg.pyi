# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet._internal.hints import Bool, Float, Int
from mxnet.ndarray.ndarray import NDArray
from typing import Any
def det(A: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The determinant of each matrix. A singular one gets a gradient of zero."""
def extractdiag(A: NDArray | None = ..., offset: Int = ..., out: Any = ..., name: str | None = ...) -> NDArray: """A diagonal of each matrix."""
def extracttrian(A: NDArray | None = ..., offset: Int = ..., lower: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The elements of a triangle of each matrix: a lower one row by row, and an upper one column by column."""
def gelqf(A: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> list[NDArray]: """`Q` with orthonormal rows, and the lower triangular `L` with `A = L · Q`."""
def gemm(A: NDArray | None = ..., B: NDArray | None = ..., C: NDArray | None = ..., transpose_a: Bool = ..., transpose_b: Bool = ..., alpha: Float = ..., beta: Float = ..., axis: Int = ..., out: Any = ..., name: str | None = ...) -> NDArray: """`alpha · A · B + beta · C`."""
def gemm2(A: NDArray | None = ..., B: NDArray | None = ..., transpose_a: Bool = ..., transpose_b: Bool = ..., alpha: Float = ..., axis: Int = ..., out: Any = ..., name: str | None = ...) -> NDArray: """`alpha · A · B`."""
def inverse(A: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The inverse of each matrix."""
def makediag(A: NDArray | None = ..., offset: Int = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Matrices with the last axis on a diagonal, and zeros elsewhere."""
def maketrian(A: NDArray | None = ..., offset: Int = ..., lower: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """Matrices with the last axis in a triangle, and zeros elsewhere, which undoes `extracttrian`."""
def potrf(A: NDArray | None = ..., lower: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The Cholesky factor of each symmetric, positive definite matrix."""
def potri(A: NDArray | None = ..., lower: Bool = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The inverse of each matrix, from its Cholesky factor."""
def slogdet(A: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> list[NDArray]: """The sign of the determinant of each matrix, and the logarithm of its size."""
def sumlogdiag(A: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> NDArray: """The sum of the logarithms of the diagonal of each matrix."""
def syevd(A: NDArray | None = ..., out: Any = ..., name: str | None = ...) -> list[NDArray]: """The eigenvectors of each symmetric matrix, as rows whose largest elements are positive, and its rising eigenvalues."""
def syrk(A: NDArray | None = ..., transpose: Bool = ..., alpha: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """`alpha · A · Aᵀ`."""
def trmm(A: NDArray | None = ..., B: NDArray | None = ..., transpose: Bool = ..., rightside: Bool = ..., lower: Bool = ..., alpha: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """`alpha · A · B`, for a triangular `A`."""
def trsm(A: NDArray | None = ..., B: NDArray | None = ..., transpose: Bool = ..., rightside: Bool = ..., lower: Bool = ..., alpha: Float = ..., out: Any = ..., name: str | None = ...) -> NDArray: """`alpha · A⁻¹ · B`, for a triangular `A`."""
