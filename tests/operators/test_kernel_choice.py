"""Operators whose kernel depends on the sizes or the layout, on both sides of each choice, against NumPy."""

import itertools
import math

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def stored_as(x, order):
    """An array with the values of `x`, whose axes lie in memory in this order."""
    return nd.array(x.transpose(order), dtype=x.dtype).transpose(np.argsort(order).tolist())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("length", [5, 33, 150, 3001])
def test_selection_agrees_with_a_stable_sort(rng, dtype, ascending, length):
    rising = np.arange(length) - 9
    rows = [rng.normal(size=length) * 1e6, rng.integers(-2, 3, length), rising, -rising, 0 * rising]
    if dtype != "int64":
        specials = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45]
        rows += [np.where(rng.random(length) < share, rng.choice(specials, length), rows[0]) for share in (0.01, 1)]
    x = np.array(rows).astype(dtype)
    # NaN is the largest value, and equal to itself.
    ranks = np.searchsorted(np.unique(x), x)
    order = np.argsort(ranks if ascending else -ranks, axis=1, kind="stable")
    for k in {1, 2, min(40, length), length // 2, length}:
        assert_array_equal(nd.topk(nd.array(x, dtype=dtype), k=k, is_ascend=ascending).asnumpy(), order[:, :k])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=2)))
def test_thin_and_tiny_products(rng, dtype, flips):
    sizes = [*itertools.product([1, 3, 4, 5, 18], [1, 3, 16, 45, 300], [1, 2, 9, 35, 70])]
    for m, k, n in [*sizes, (1, 70_001, 1), (2, 20_000, 3), (1, 90, 9001), (9001, 90, 1), (9000, 3, 3), (3, 50, 1100)]:
        # Small whole numbers, whose sums are exact in any order.
        a, b = rng.integers(-3, 4, (2, m, k)).astype(dtype), rng.integers(-3, 4, (2, k, n)).astype(dtype)
        stored = [nd.array(x.swapaxes(1, 2) if flip else x, dtype=dtype) for x, flip in zip((a, b), flips, strict=True)]
        assert_array_equal(nd.batch_dot(*stored, *flips).asnumpy(), a @ b, str((m, k, n)))


def test_an_infinity_stays_in_its_own_product_and_its_own_group():
    b = np.ones((3, 3, 3), "float32")
    b[1] = np.inf
    assert_array_equal(nd.batch_dot(nd.ones((3, 20, 3)), nd.array(b)).asnumpy(), np.ones((3, 20, 3)) * b[:, :1] * 3)
    x = np.ones((1, 36, 3, 3), "float32")
    x[0, 5] = np.inf
    y = nd.Convolution(nd.array(x), nd.ones((18, 4, 3, 3)), kernel=(3, 3), num_filter=18, num_group=9, no_bias=True)
    assert y.asnumpy().ravel().tolist() == [36, 36, np.inf, np.inf] + [36] * 14


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("keys", [1, 7, 300])
def test_attention_of_a_few_queries(rng, queries, keys):
    q, k, v = (rng.normal(size=(4, length, 40)) for length in (queries, keys, keys))
    layer = gluon.nn.HybridLambda(lambda F, q, k, v: F.batch_dot(F.batch_dot(q, k, transpose_b=True).softmax(), v))
    layer.hybridize()
    weights = np.exp(q @ k.swapaxes(1, 2))
    assert_allclose(layer(*map(nd.array, (q, k, v))).asnumpy(), weights / weights.sum(2, keepdims=True) @ v, atol=3e-5)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_take_from_any_layout(rng, order):
    x = rng.normal(size=(4, 5, 6))
    indices = rng.integers(0, 4, (2, 3))
    for axis in range(3):
        stored = stored_as(x, order)
        stored.attach_grad()
        with autograd.record():
            y = nd.take(stored, nd.array(indices), axis=axis)
        y.backward(y)
        assert_array_equal(y.asnumpy(), x.take(indices, axis))
        times_taken = np.bincount(indices.ravel(), minlength=x.shape[axis])
        assert_allclose(stored.grad.asnumpy(), (x.swapaxes(axis, 2) * times_taken).swapaxes(axis, 2))


ORDERS = [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 2, 0)]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("size", [(3, 4), (2, 3), (1, 5), (13, 11)])
@pytest.mark.parametrize("compiled", [False, True])
def test_adaptive_pooling_in_any_layout(rng, order, size, compiled):
    def shares(length, count):
        at, window = np.arange(length), np.arange(count)[:, None]
        inside = (at >= window * length // count) & (at * count < (window + 1) * length)
        return inside / inside.sum(1, keepdims=True)

    x, grad = rng.normal(size=(2, 11, 10, 9)), rng.normal(size=(2, 11, *size))
    down, across = shares(10, size[0]), shares(9, size[1])
    layer = gluon.nn.HybridLambda(lambda F, x: F.contrib.AdaptiveAvgPooling2D(x, output_size=size))
    layer.hybridize(compiled)
    stored = stored_as(x, order)
    stored.attach_grad()
    with autograd.record():
        y = layer(stored)
    y.backward(nd.array(grad, dtype="float64"))
    assert_allclose(y.asnumpy(), down @ x @ across.T, atol=1e-12)
    assert_allclose(stored.grad.asnumpy(), down.T @ grad @ across, atol=1e-12)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("channels", [0, 1, 3, 9])
@pytest.mark.parametrize("size", [(4, 5), (23, 2), (10, 31), (150, 140)])
def test_bilinear_interpolation_in_any_layout(rng, order, aligned, channels, size):
    def shares(old, new):
        points = np.linspace(0, old - 1, new) if aligned else (np.arange(new) + 0.5) * old / new - 0.5
        return np.array([np.interp(points, range(old), pixel) for pixel in np.eye(old)]).T

    x, grad = rng.normal(size=(2, channels, 10, 9)), rng.normal(size=(2, channels, *size))
    down, across = shares(10, size[0]), shares(9, size[1])
    with mx.np_shape():
        stored = stored_as(x, order)
        stored.attach_grad()
        with autograd.record():
            y = nd.contrib.BilinearResize2D(stored, height=size[0], width=size[1], align_corners=aligned)
        y.backward(nd.array(grad, dtype="float64"))
    assert_allclose(y.asnumpy(), down @ x @ across.T, atol=1e-12)
    assert_allclose(stored.grad.asnumpy(), down.T @ grad @ across, atol=1e-11)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("size", "beta"), [(5, 0.75), (7, 0.6), (31, 0.75)])
def test_local_response_in_any_layout(rng, order, size, beta):
    x = rng.normal(size=(2, 12, 3, 4))
    near = abs(np.subtract.outer(range(12), range(12))) <= size // 2
    expected = x / (2 + np.einsum("cd,ndhw->nchw", near, x * x)) ** beta
    assert_allclose(nd.LRN(stored_as(x, order), alpha=size, beta=beta, nsize=size).asnumpy(), expected)


@pytest.mark.parametrize("side", [1, 6, 32, 33, 70])
def test_factorisations_of_small_and_large_matrices(rng, side):
    a, b = rng.normal(size=(3, side, side)), rng.normal(size=(3, side, 37))
    positive = a @ a.swapaxes(1, 2) + side * np.eye(side)
    factor = np.linalg.cholesky(positive)
    assert_allclose(nd.linalg.det(nd.array(a, dtype="float64")).asnumpy(), np.linalg.det(a))
    assert_allclose(nd.linalg.inverse(nd.array(a, dtype="float64")).asnumpy(), np.linalg.inv(a), atol=1e-9)
    assert_allclose(nd.linalg.potrf(nd.array(positive, dtype="float64")).asnumpy(), factor, atol=1e-12)
    with_unread_half = np.where(np.tri(side), factor, np.nan)
    for (dtype, atol), transpose in itertools.product([("float32", 1e-6), ("float64", 1e-14)], [False, True]):
        x = nd.linalg.trsm(nd.array(with_unread_half, dtype=dtype), nd.array(b, dtype=dtype), transpose=transpose)
        assert_allclose(x.asnumpy(), np.linalg.solve(factor.swapaxes(1, 2) if transpose else factor, b), atol=atol)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(mode, of_input, of_state, hidden, memory):
    if mode == "lstm":
        entry, forget, candidate, output = np.split(of_input + of_state, 4, 1)
        memory = sigmoid(forget) * memory + sigmoid(entry) * np.tanh(candidate)
        return sigmoid(output) * np.tanh(memory), memory
    if mode == "gru":
        reset, update, _ = np.split(sigmoid(of_input + of_state), 3, 1)
        candidate = np.tanh(np.split(of_input, 3, 1)[2] + reset * np.split(of_state, 3, 1)[2])
        return (1 - update) * candidate + update * hidden, memory
    return np.tanh(of_input + of_state) if mode == "rnn_tanh" else np.maximum(of_input + of_state, 0), memory


@pytest.mark.parametrize(("mode", "gates"), [("rnn_relu", 1), ("rnn_tanh", 1), ("gru", 3), ("lstm", 4)])
@pytest.mark.parametrize(("batch", "size"), [(1, 37), (3, 20), (50, 3), (2, 130)])
def test_recurrent_layers_on_small_and_large_steps(rng, mode, gates, batch, size):
    x = rng.normal(size=(6, batch, 5))
    weights = [[rng.normal(size=(gates * size, width)) / size for width in (5, size)] for _ in range(2)]
    biases = rng.normal(size=(2, 2, gates * size))
    first = rng.normal(size=(2, 2, batch, size))
    y, last = np.zeros((6, batch, 2, size)), first.copy()
    for direction, times in enumerate([range(6), range(5, -1, -1)]):
        for at in times:
            sides = zip((x[at], last[0, direction]), weights[direction], biases[direction], strict=True)
            last[:, direction] = step(mode, *(v @ w.T + b for v, w, b in sides), *last[:, direction])
            y[at, :, direction] = last[0, direction]
    parameters = np.concatenate([part.ravel() for part in [*weights[0], *weights[1], biases]])
    inputs = [nd.array(part) for part in (x, parameters, *first[: 1 + (mode == "lstm")])]
    found = nd.RNN(*inputs, state_size=size, num_layers=1, bidirectional=True, mode=mode, state_outputs=True)
    for result, expected in zip(found, [y.reshape(6, batch, -1), *last], strict=False):
        assert_allclose(result.asnumpy(), expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("edges", [np.linspace(-1, 2, 31), np.array([-3, -3, 0, 0.1, 0.1, 2]), [-np.inf, 0, np.inf]])
def test_a_value_on_an_edge_is_in_the_bin_above(rng, edges):
    x = np.concatenate([edges, np.nextafter(edges, -9), rng.normal(size=500)])
    counts, _ = nd.histogram(nd.array(x, dtype="float64"), nd.array(edges, dtype="float64"))
    assert_array_equal(counts.asnumpy(), np.histogram(x, edges)[0])


def test_a_few_choices_among_many_are_distinct_and_uniform():
    mx.random.seed(0)
    draws = np.array([mx.np.random.choice(24, 3, replace=False).asnumpy() for _ in range(1200)])
    assert (np.diff(np.sort(draws), axis=1) > 0).all()
    for place in draws.T:
        # The chi-squared statistic has 23 degrees of freedom, and is above 65 once in 100,000 times.
        assert ((np.bincount(place, minlength=24) - 50) ** 2 / 50).sum() < 65
    assert len(set(mx.np.random.choice(10**12, 5, replace=False).tolist())) == 5


@pytest.mark.parametrize("mean", [0, 0.3, 4, 9.9])
def test_poisson_counts_have_their_probabilities(mean):
    mx.random.seed(0)
    counts = nd.random.poisson(mean, shape=100_000).asnumpy().astype(int)
    chances = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(40)]
    assert_allclose(np.bincount(counts, minlength=40) / counts.size, chances, atol=0.007)
