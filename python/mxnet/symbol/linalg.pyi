# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from mxnet._internal.hints import Bool, Float, Int, NodeOptions
from mxnet.symbol.symbol import Symbol
from typing import Any, Unpack
def det(A: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The determinant of each matrix. A singular one gets a gradient of zero."""
def extractdiag(A: Symbol | None = ..., offset: Int = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """A diagonal of each matrix."""
def extracttrian(A: Symbol | None = ..., offset: Int = ..., lower: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The elements of a triangle of each matrix: a lower one row by row, and an upper one column by column."""
def gelqf(A: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """`Q` with orthonormal rows, and the lower triangular `L` with `A = L · Q`."""
def gemm(A: Symbol | None = ..., B: Symbol | None = ..., C: Symbol | None = ..., transpose_a: Bool = ..., transpose_b: Bool = ..., alpha: Float = ..., beta: Float = ..., axis: Int = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """`alpha · A · B + beta · C`."""
def gemm2(A: Symbol | None = ..., B: Symbol | None = ..., transpose_a: Bool = ..., transpose_b: Bool = ..., alpha: Float = ..., axis: Int = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """`alpha · A · B`."""
def inverse(A: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The inverse of each matrix."""
def makediag(A: Symbol | None = ..., offset: Int = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Matrices with the last axis on a diagonal, and zeros elsewhere."""
def maketrian(A: Symbol | None = ..., offset: Int = ..., lower: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """Matrices with the last axis in a triangle, and zeros elsewhere, which undoes `extracttrian`."""
def potrf(A: Symbol | None = ..., lower: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The Cholesky factor of each symmetric, positive definite matrix."""
def potri(A: Symbol | None = ..., lower: Bool = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The inverse of each matrix, from its Cholesky factor."""
def slogdet(A: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The sign of the determinant of each matrix, and the logarithm of its size."""
def sumlogdiag(A: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The sum of the logarithms of the diagonal of each matrix."""
def syevd(A: Symbol | None = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """The eigenvectors of each symmetric matrix, as rows whose largest elements are positive, and its rising eigenvalues."""
def syrk(A: Symbol | None = ..., transpose: Bool = ..., alpha: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """`alpha · A · Aᵀ`."""
def trmm(A: Symbol | None = ..., B: Symbol | None = ..., transpose: Bool = ..., rightside: Bool = ..., lower: Bool = ..., alpha: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """`alpha · A · B`, for a triangular `A`."""
def trsm(A: Symbol | None = ..., B: Symbol | None = ..., transpose: Bool = ..., rightside: Bool = ..., lower: Bool = ..., alpha: Float = ..., name: str | None = ..., **kwargs: Unpack[NodeOptions]) -> Symbol: """`alpha · A⁻¹ · B`, for a triangular `A`."""
