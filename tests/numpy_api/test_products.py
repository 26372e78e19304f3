"""Products and linear algebra, against NumPy."""

import mxnet as mx
import numpy as onp
import pytest
from numpy_api.draws import DTYPES, assert_agrees, compare, promoted, to_mx

WIDE = DTYPES[1:]


def test_matrix_products(draws):
    for draw in draws:
        batch, (rows, inner, columns) = draw.shape(0, 2), draw.shape(3, 3)
        a = draw.array(draw.one_of([(inner,), (*draw.broadcasting(batch), rows, inner)]), dtypes=WIDE)
        b = draw.array(draw.one_of([(inner,), (*draw.broadcasting(batch), inner, columns)]), dtypes=WIDE)
        for name in ["matmul", "dot", "inner", "outer", "vdot"]:
            compare(name, a, b, returns=promoted(a.dtype, b.dtype))


def test_tensor_products(draws):
    for draw in draws:
        a, dtype = draw.array(draw.shape(0, 3), dtypes=WIDE), draw.one_of(WIDE)
        axes = draw.axes(a)
        b = draw.array((*(a.shape[axis] for axis in axes), *draw.shape(0, 1)), dtype)
        compare("tensordot", a, b, (axes, tuple(range(len(axes)))), returns=promoted(a.dtype, dtype))
        compare("kron", a, b, returns=promoted(a.dtype, dtype))


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
def test_cross_products(draws):
    for draw in draws:
        batch, dtype = draw.shape(0, 2), draw.one_of(["float64", "int32"])
        a, b = draw.array((3, *batch), dtype), draw.array((*draw.broadcasting(batch), 3), dtype)
        compare("cross", a, b, axisa=0, axisc=draw.axis(a))


def test_einsum(draws):
    for draw in draws:
        lens, batch, dtype = dict(zip("abcD", draw.shape(4, 4), strict=True)), draw.shape(0, 2), draw.one_of(WIDE)
        terms = ["".join(draw.one_of("abcD") for _ in range(draw.integer(0, 3))) for _ in range(draw.integer(1, 3))]
        operands = [draw.array((*draw.broadcasting(batch), *map(lens.get, term)), dtype) for term in terms]
        kept = [letter for letter in draw.generator.permutation(sorted(set("".join(terms)))) if draw.chance()]
        formula = ",".join(f"...{term}" for term in terms) + draw.one_of(["", "->" + "".join(kept) + "..."])
        compare("einsum", formula, *operands)


def test_norms(draws):
    for draw in draws:
        x, keepdims = draw.array(draw.shape(2, empty=False), dtypes=["float32", "float64"]), draw.chance()
        compare("linalg.norm", x, keepdims=keepdims)
        compare("linalg.norm", x, draw.one_of([None, 0, 1, 2, 3, -1, onp.inf, -onp.inf]), draw.axis(x), keepdims)
        order = draw.one_of([None, "fro", "nuc", 1, -1, 2, -2, onp.inf, -onp.inf])
        compare("linalg.norm", x, order, draw.axes(x, 2), keepdims)


def test_square_matrices(draws):
    for draw in draws:
        batch, side = draw.shape(0, 2), draw.integer(1, 5)
        a = draw.array((*batch, side, side), "float64") + 12 * onp.eye(side)
        definite = a @ a.swapaxes(-1, -2)
        for name in ["inv", "det", "slogdet"]:
            compare(f"linalg.{name}", a * draw.one_of([1, -1]))
        compare("linalg.solve", a, draw.array((*batch, side, draw.integer(1, 3)), "float64"))
        compare("linalg.cholesky", definite)
        compare("linalg.eigvalsh", a, draw.one_of("LU"))
        values, vectors = mx.np.linalg.eigh(to_mx(definite))
        assert_agrees(vectors * values[..., None, :] @ vectors.mT, definite)


def test_any_matrices(draws):
    for draw in draws:
        rows, inner, columns = draw.shape(3, 3, empty=False)
        a = draw.array((rows, inner), "float64") @ draw.array((inner, columns), "float64")
        compare("linalg.pinv", a, 1e-9)
        compare("linalg.matrix_rank", onp.stack([a, 0 * a]), draw.one_of([None, 0.5]))
        u, s, vt = mx.np.linalg.svd(to_mx(a))
        q, r = mx.np.linalg.qr(to_mx(a))
        assert_agrees([s, u * s @ vt, q @ mx.np.triu(r)], [onp.linalg.svd(a)[1], a, a])
        b = draw.array((rows, *draw.shape(0, 1, empty=False)), "float64")
        x, errors, rank, values = onp.linalg.lstsq(a, b, 1e-9)
        assert_agrees(mx.np.linalg.lstsq(*to_mx((a, b)), 1e-9), [x, errors, onp.int64(rank), values], tolerance=1e-6)


def test_least_squares_passes_over_a_limit_that_would_leave_nothing():
    assert (
        mx.np.linalg.lstsq(mx.np.eye(3, 2), mx.np.ones(3), 5)[2] == onp.linalg.lstsq(onp.eye(3, 2), onp.ones(3), 5)[2]
    )


@pytest.mark.parametrize("shapes", [((3, 0), (3,)), ((3, 0), (3, 2)), ((0, 2), (0,)), ((0, 0), (0, 1))])
def test_least_squares_with_no_equations_or_no_unknowns(shapes):
    a, b = (onp.full(shape, 2.0) for shape in shapes)
    x, errors, rank, values = onp.linalg.lstsq(a, b, 1e-9)
    assert_agrees(mx.np.linalg.lstsq(*to_mx((a, b)), 1e-9), [x, errors, onp.int64(rank), values])
