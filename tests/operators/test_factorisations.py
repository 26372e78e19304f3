"""Factorisations of matrices that need several blocks, and of those that trouble an iteration."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import MXNetError

EPS = np.finfo("float64").eps
SIDES = [1, 2, 3, 9, 32, 33, 70, 150]


def call(function, *matrices):
    results = function(*[mx.np.array(matrix, dtype="float64") for matrix in matrices])
    return [result.asnumpy() for result in results] if isinstance(results, tuple | list) else results.asnumpy()


def assert_near(found, expected, size=1.0):
    np.testing.assert_allclose(found, expected, rtol=0, atol=20 * max(np.shape(expected), default=1) * EPS * size)


def assert_orthonormal(columns):
    assert_near(columns.T @ columns, np.eye(columns.shape[1]))


def matrices(rows, columns):
    rng = np.random.RandomState(rows + columns)
    normal = rng.normal(size=(rows, columns))
    grades = np.logspace(0, -120, columns)
    gaps = rng.randint(0, 2, (rows, columns)) * (np.eye(rows, columns) + np.eye(rows, columns, 1))
    yield from (normal, normal * 1e300, normal * 1e-300, normal * grades, normal * grades[::-1], gaps)
    yield from (np.zeros_like(normal), np.ones_like(normal), np.eye(rows, columns), np.eye(rows, columns, -1))
    yield np.eye(rows, columns) + 1e-15 * normal
    yield normal[:, :2] @ rng.normal(size=(min(2, columns), columns))


@pytest.mark.parametrize("shape", [*zip(SIDES, SIDES, strict=True), (5, 1), (75, 66), (40, 130), (200, 35)], ids=str)
def test_singular_values_and_qr(shape):
    for a in matrices(*shape):
        expected = np.linalg.svd(a, compute_uv=False)
        wide = a if shape[0] <= shape[1] else a.T
        u, s, vt = call(mx.np.linalg.svd, wide)
        assert_near(s, expected, expected[0])
        assert_near(u * s @ vt, wide, expected[0])
        assert_orthonormal(u)
        assert_orthonormal(vt.T)
        q, r = call(mx.np.linalg.qr, wide.T)
        assert_near(q @ r, wide.T, expected[0])
        assert_orthonormal(q)
        assert not np.tril(r, -1).any()


def test_qr_has_the_signs_of_lapack():
    a = next(matrices(80, 70))
    for found, expected in zip(call(mx.np.linalg.qr, a), np.linalg.qr(a), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("side", SIDES)
def test_symmetric_eigenvalues(side):
    for a in matrices(side, side):
        symmetric = np.tril(a) + np.tril(a, -1).T
        expected = np.linalg.eigvalsh(symmetric)
        size = np.abs(expected).max()
        values, vectors = call(mx.np.linalg.eigh, a)
        assert_near(values, expected, size)
        assert_near(symmetric @ vectors, vectors * values, size)
        assert_orthonormal(vectors)


@pytest.mark.parametrize("side", SIDES)
def test_general_eigenvalues(side):
    rng = np.random.RandomState(side)
    basis = np.eye(side) + rng.normal(size=(side, side)) / (4 * side**0.5)
    spectrum = np.arange(side) - side // 2
    cases = [(basis * spectrum @ np.linalg.inv(basis), spectrum), (np.triu(np.ones((side, side))), np.ones(side))]
    order = rng.permutation(side)
    cases.append((np.tril(np.ones((side, side)))[order][:, order], np.ones(side)))
    cases += [(a + a.T, np.linalg.eigvalsh(a + a.T)) for a in matrices(side, side)]
    for a, expected in cases:
        size = side * np.abs(a).max()
        values, vectors = call(mx.np.linalg.eig, a)
        assert_near(np.sort(values), expected, size)
        assert_near(a @ vectors, vectors * values, size)
        assert_near(np.linalg.norm(vectors, axis=0), np.ones(side))


@pytest.mark.parametrize("a", [[[0, 1e10], [-1e-10, 0]], *[np.roll(np.eye(side), 1, 0) for side in (3, 4, 50)]])
def test_complex_eigenvalues_are_refused(a):
    with pytest.raises(MXNetError, match="has complex eigenvalues"):
        call(mx.np.linalg.eig, a)


@pytest.mark.parametrize("side", [*SIDES, 400])
def test_elimination_and_cholesky(side):
    a = next(matrices(side, side))
    b = next(matrices(side, 5))
    x = call(mx.np.linalg.solve, a, b)
    assert_near(a @ x, b, np.abs(x).max())
    np.testing.assert_allclose(np.ravel(call(mx.np.linalg.slogdet, a)), np.linalg.slogdet(a), rtol=1e-11)
    inverse = call(mx.np.linalg.inv, a)
    assert_near(a @ inverse, np.eye(side), np.abs(inverse).max())
    positive = a @ a.T + np.eye(side)
    assert_near(call(mx.np.linalg.cholesky, np.tril(positive)), np.linalg.cholesky(positive), side)

    a[:, -1] = 0
    assert call(mx.np.linalg.det, a) == 0
    with pytest.raises(MXNetError, match="is singular"):
        call(mx.np.linalg.inv, a)
    positive[-1, -1] = 0
    with pytest.raises(MXNetError, match="is not positive definite"):
        call(mx.np.linalg.cholesky, positive)


@pytest.mark.parametrize("side", [2, 40])
def test_nan_spreads_or_is_refused(side):
    a = np.eye(side)
    a[1, 0] = np.nan
    assert np.isnan(call(mx.np.linalg.det, a)) and np.isnan(call(mx.np.linalg.qr, a)[1][0, 0])
    for function in mx.np.linalg.svd, mx.np.linalg.eigh, mx.np.linalg.eig:
        with pytest.raises(MXNetError, match="holds an infinity or NaN"):
            call(function, a)
