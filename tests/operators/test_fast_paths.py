"""Conversions, integers, rectifiers, indices and sparse sums at sizes where they take a fast path, against NumPy."""

import itertools
import math
import operator

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd
from numpy.testing import assert_allclose, assert_array_equal

# More than one block of a pointwise program, and not whole vectors.
LONG = 1301


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def array(x):
    return mx.np.array(x, dtype=x.dtype)


def integers(rng, dtype):
    """Numbers from the whole range of a type, among which its ends and the smallest are common."""
    ends = np.iinfo(dtype)
    special = np.array([ends.min, ends.max, -1, 0, 1, 2, 7]).astype(dtype)
    return np.where(rng.random(LONG) < 0.5, rng.choice(special, LONG), rng.integers(ends.min, ends.max, LONG, dtype))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", ["int8", "uint8", "int32", "int64"])
def test_floats_are_truncated_and_wrapped(rng, source, target):
    x = (rng.normal(size=LONG) * 10.0 ** rng.integers(-1, 9, LONG)).astype(source)
    x[600:606] = [2**31, -(2**31), 2**31 - 128, -(2**31) - 256, 3e12, -3e12]
    assert_array_equal(array(x).astype(target).asnumpy(), x.astype("int64").astype(target))
    x[9] = np.nan
    assert array(x).astype(target)[9] == 0


@pytest.mark.parametrize("source", ["int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize("target", ["bool", "int8", "uint8", "int32", "int64", "float32", "float64"])
def test_integers_are_converted(rng, source, target):
    x = integers(rng, source)
    assert_array_equal(array(x).astype(target).asnumpy(), x.astype(target))


def test_every_half_is_widened_and_what_lies_between_is_rounded_to_even():
    halves = np.arange(2**16, dtype="uint16").view("float16")
    assert_array_equal(array(halves).astype("float32").asnumpy(), halves.astype("float32"))
    finite = np.sort(halves[np.isfinite(halves)]).astype("float32")
    between = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([between, np.nextafter(between, np.float32(0))])
    assert_array_equal(array(x).astype("float16").asnumpy(), x.astype("float16"))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_narrow_integers_wrap_as_numpy_does(rng, dtype):
    a, b = integers(rng, dtype), integers(rng, dtype)
    names = "add subtract multiply maximum minimum mod fmod floor_divide less equal bitwise_xor bitwise_and logical_or"
    for name in names.split():
        with np.errstate(all="ignore"):
            assert_array_equal(getattr(mx.np, name)(array(a), array(b)).asnumpy(), getattr(np, name)(a, b), name)
    for name in ["negative", "abs", "sign", "invert", "logical_not"]:
        assert_array_equal(getattr(mx.np, name)(array(a)).asnumpy(), getattr(np, name)(a), name)


def test_an_integer_that_outgrows_32_bits_is_compared_whole(rng):
    x = integers(rng, "int32")
    for bound in [2**31, -(2**31) - 1, 2**32 + 1]:
        assert_array_equal((array(x) < bound).asnumpy(), x.astype("int64") < bound)
    a, b = rng.integers(1, 40_000, (2, LONG), "int32")
    assert_array_equal(mx.np.lcm(array(a), array(b)).asnumpy(), np.lcm(a, b))


RECTIFIERS = {
    "leaky": (lambda F, x: F.LeakyReLU(x, slope=0.3), lambda x: np.where(x > 0, x, 0.3 * x)),
    "elu": (lambda F, x: F.LeakyReLU(x, act_type="elu", slope=2), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
    "softrelu": (lambda F, x: F.Activation(x, "softrelu"), lambda x: np.logaddexp(x, 0)),
    "log_sigmoid": (lambda F, x: F.Activation(x, "log_sigmoid"), lambda x: -np.logaddexp(-x, 0)),
}


@pytest.mark.parametrize("name", RECTIFIERS)
def test_a_rectifier_gives_the_same_bits_at_any_length(name):
    function, exact = RECTIFIERS[name]
    x = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-20, -1e-20, 40, 1e30, -1e30, *np.linspace(-80, 100, LONG)])
    found = function(nd, nd.array(x)).asnumpy()
    with np.errstate(all="ignore"):
        assert_allclose(found, exact(x.astype("float64")), rtol=5e-7, atol=1e-40)
    assert_array_equal(found, np.concatenate([function(nd, nd.array(part)).asnumpy() for part in np.array_split(x, 9)]))


@pytest.mark.parametrize("name", RECTIFIERS)
def test_a_rectifier_fuses_with_its_neighbours_and_its_gradient(rng, name):
    function, exact = RECTIFIERS[name]
    layer = gluon.nn.HybridLambda(lambda F, x: function(F, function(F, x * 2) - 1) + x)
    layer.hybridize()
    values = rng.normal(size=40_000).astype("float32").astype("float64")
    x = nd.array(values)
    x.attach_grad()
    with autograd.record():
        y = layer(x)
    y.backward()
    below, at, above = (exact(exact(x * 2) - 1) + x for x in (values - 1e-7, values, values + 1e-7))
    assert_allclose(y.asnumpy(), at, atol=1e-5)
    assert_allclose(layer(x).asnumpy(), at, atol=1e-5)
    assert_allclose(x.grad.asnumpy(), (above - below) / 2e-7, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 50, 1), (7, 50, 1), (3000, 5, 1), (40, 9, 11), (2, 300, 70)])
@pytest.mark.parametrize("count", [1, 23, 700])
@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_the_same_rows_of_many_tables(rng, shape, count, mode):
    values = rng.integers(-9, 9, shape).astype("float32")
    indices = rng.integers(-2 * shape[1], 2 * shape[1], count)
    x = nd.array(values)
    x.attach_grad()
    with autograd.record():
        y = nd.take(x, nd.array(indices), axis=1, mode=mode)
    y.backward(y)
    assert_array_equal(y.asnumpy(), values.take(indices, 1, mode=mode))
    times_taken = np.bincount(np.arange(shape[1]).take(indices, mode=mode), minlength=shape[1])
    assert_array_equal(x.grad.asnumpy(), values * times_taken[:, None])


@pytest.mark.parametrize("shape", [(40_000, 3, 1), (900, 4, 50)])
def test_pick_from_many_lines(rng, shape):
    x = rng.normal(size=shape).astype("float32")
    indices = rng.integers(-1, 5, (shape[0], 1, shape[2]))
    found = nd.pick(nd.array(x), nd.array(indices), axis=1, keepdims=True)
    assert_array_equal(found.asnumpy(), np.take_along_axis(x, indices.clip(0, shape[1] - 1), 1))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("depth", [1, 3, 700])
def test_one_hot_marks_nothing_for_an_index_outside(rng, dtype, depth):
    indices = rng.integers(-2, depth + 2, (5, 9))
    found = nd.one_hot(nd.array(indices), depth, on_value=4, off_value=-1, dtype=dtype)
    assert_array_equal(found.asnumpy(), np.where(indices[..., None] == np.arange(depth), 4, -1))


@pytest.mark.parametrize("storage", ["csr", "row_sparse"])
@pytest.mark.parametrize("shares", list(itertools.product([0, 0.3, 1], repeat=2)))
def test_sparse_arrays_are_joined_where_either_stores(rng, storage, shares):
    stored = [rng.random((60, 7 if storage == "csr" else 1)) < share for share in shares]
    a, b = (np.float32(rng.normal(size=(60, 7)) * places) for places in stored)
    places = np.nonzero(stored[0] | stored[1])
    for function, exact in [(operator.add, np.add), (operator.sub, np.subtract), (nd._internal._maximum, np.maximum)]:
        found = function(nd.array(a).tostype(storage), nd.array(b).tostype(storage))
        assert_array_equal(found.asnumpy(), exact(a, b))
        assert_array_equal(found.indices.asnumpy(), places[storage == "csr"])


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("shape", [(2, 1, 3, 3), (2, 12, 3, 4), (3, 37, 19, 23), (5, 2500, 1, 1)])
@pytest.mark.parametrize("size", [1, 5, 31])
def test_local_response_in_single_precision(rng, channels_last, shape, size):
    x = rng.normal(size=shape).astype("float32")
    x[0, -1, 0, 0] = np.nan
    squares = np.pad(x.astype("float64") ** 2, [(0, 0), (size // 2,) * 2, (0, 0), (0, 0)])
    sums = sum(squares[:, first : first + shape[1]] for first in range(size))
    stored = nd.array(x.transpose(0, 2, 3, 1)).transpose((0, 3, 1, 2)) if channels_last else nd.array(x)
    assert_allclose(nd.LRN(stored, alpha=size, nsize=size).asnumpy(), x / (2 + sums) ** 0.75, rtol=2e-6)


@pytest.mark.parametrize("lens", [(300,), (17, 19), (5, 8, 9)])
@pytest.mark.parametrize(("groups", "filters"), [(1, 1), (1, 24), (1, 25), (4, 1), (2, 9)])
def test_a_convolution_that_mixes_planes(rng, lens, groups, filters):
    pixels = math.prod(lens)
    shapes = [(2, groups, 3, pixels), (groups, filters, 3), (groups, filters, 1), (2, groups, filters, pixels)]
    x, weight, bias, grad = (rng.integers(-3, 4, shape) for shape in shapes)
    ones = (1,) * len(lens)
    inputs = [nd.array(x.reshape(2, -1, *lens)), nd.array(weight.reshape(-1, 3, *ones)), nd.array(bias.ravel())]
    for given in inputs:
        given.attach_grad()
    with autograd.record():
        y = nd.Convolution(*inputs, kernel=ones, num_filter=groups * filters, num_group=groups)
    y.backward(nd.array(grad.reshape(y.shape)))
    assert_array_equal(y.asnumpy(), (weight @ x + bias).reshape(2, -1, *lens))
    expected = [weight.swapaxes(1, 2) @ grad, (grad @ x.swapaxes(2, 3)).sum(0), grad.sum((0, 3))]
    for given, gradient in zip(inputs, expected, strict=True):
        assert_array_equal(given.grad.asnumpy().ravel(), gradient.ravel())


@pytest.mark.parametrize(("kernel", "stride", "pad"), [((5, 5), (1, 1), (2, 2)), ((9, 6), (1, 2), (3, 0))])
def test_maxima_of_wide_windows(rng, kernel, stride, pad):
    x = rng.normal(size=(2, 5, 12, 14)).astype("float32")
    x[0, 0, 3, 3] = np.nan
    padded = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in pad)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel, (2, 3))[:, :, :: stride[0], :: stride[1]]
    assert_array_equal(nd.Pooling(nd.array(x), kernel, stride=stride, pad=pad).asnumpy(), windows.max((4, 5)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
@pytest.mark.parametrize("length", [1, 8, 63, 64])
def test_many_short_dot_products(rng, dtype, length):
    a, b = rng.integers(-3, 4, (2, 70, length)).astype(dtype)
    found = mx.np.einsum("ij,ji->i", array(a), array(b.T)).asnumpy()
    assert found.dtype == dtype
    assert_array_equal(found, (a * b).sum(1))


@pytest.mark.parametrize(("trials", "p"), [(1, 0.5), (20, 0.1), (20, 0.93), (31, 0.5), (90, 0.4), (5000, 0.001)])
def test_binomial_counts_have_their_probabilities(trials, p):
    mx.random.seed(0)
    counts = mx.np.random.multinomial(trials, [p, 1 - p], 40_000).asnumpy()
    assert (counts.sum(1) == trials).all()
    chances = [
        math.comb(trials, count) * p**count * (1 - p) ** (trials - count) for count in range(min(trials + 1, 70))
    ]
    assert_allclose(np.bincount(counts[:, 0], minlength=len(chances)) / len(counts), chances, atol=0.01)


def test_sums_of_two_products_round_as_separate_operations(rng):
    a, b, c = rng.normal(size=(3, LONG)).astype("float32")
    formulas = [
        lambda a, b, c: [a * b + b * c],
        lambda a, b, c: [(a + b) * c - (a - c) * (b + c)],
        lambda a, b, c: [(kept := a * b) - c * c, kept],
        lambda a, b, c: [((a + b) * c + (a * c - b * b) * a) * b],
    ]
    for formula in formulas:
        graph = mx.sym.Group(formula(*map(mx.sym.var, "abc")))
        results = graph.eval(a=nd.array(a), b=nd.array(b), c=nd.array(c))
        for found, expected in zip(results, formula(a, b, c), strict=True):
            assert_array_equal(found.asnumpy(), expected)

    weight, momentum = nd.array(a), nd.array(c)
    for _ in range(4):
        nd.sgd_mom_update(weight, nd.array(b), momentum, lr=0.25, wd=0.5, momentum=0.75, rescale_grad=3, out=weight)
        c = 0.75 * c - (b * 3 + a * 0.5) * 0.25
        a = a + c
    assert_array_equal(weight.asnumpy(), a)
    assert_array_equal(momentum.asnumpy(), c)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_colours_and_short_rows_are_copied(rng, dtype):
    picture = rng.integers(0, 256, (2, 13, 41, 3)).astype(dtype)
    planes = np.ascontiguousarray(picture.transpose(0, 3, 1, 2))
    assert_array_equal(array(picture).transpose(0, 3, 1, 2).asnumpy(), planes)
    assert_array_equal(array(planes).transpose(0, 2, 3, 1).asnumpy(), picture)
    assert_array_equal(array(planes)[:, ::-1].transpose(0, 2, 3, 1).asnumpy(), picture[..., ::-1])
    rows = picture.reshape(26, -1)
    for length in range(1, 70):
        assert_array_equal(array(rows)[::-2, 1 : 1 + length].asnumpy(), rows[::-2, 1 : 1 + length])


@pytest.mark.parametrize("shape", [(7,), (5, 49, 3), (3, 2**15 + 1, 2**14 - 1), (9, 2**31 + 3, 11)])
@pytest.mark.parametrize("count", [0, LONG])
def test_positions_are_unravelled(rng, shape, count):
    size = math.prod(shape)
    positions = np.sort(rng.integers(0, size, count))
    positions[:1], positions[-1:] = 0, size - 1
    assert_array_equal(mx.np.unravel_index(array(positions), shape), np.unravel_index(positions, shape))
    for outside in [-1, size]:
        with pytest.raises(IndexError, match=f"index {outside} is out of bounds"):
            nd.unravel_index(nd.array(np.append(positions, outside), dtype="int64"), shape).wait_to_read()


@pytest.mark.parametrize("channels", [1, 4, 5])
@pytest.mark.parametrize("recorded", [False, True])
def test_a_sampler_reads_only_the_pixels_around_each_point(rng, channels, recorded):
    images = rng.normal(size=(2, channels, 6, 9)).astype("float32")
    images[0, 0, 0, 0], images[1, -1, 0, 4] = np.nan, np.inf
    grid = rng.uniform(-1.6, 1.6, (2, 2, 20, 30)).astype("float32")
    rows, columns = ((grid[:, axis] + 1) * (length - 1) / 2 + 4 for axis, length in [(1, 6), (0, 9)])
    padded = np.pad(images, [(0, 0), (0, 0), (4, 4), (4, 4)])
    expected = 0
    for row, column in itertools.product(*([np.floor(at), np.floor(at) + 1] for at in (rows, columns))):
        pixels = padded[np.arange(2)[:, None, None], :, row.astype(int), column.astype(int)]
        expected += pixels * ((1 - abs(rows - row)) * (1 - abs(columns - column)))[..., None]
    x = nd.array(images)
    if recorded:
        x.attach_grad()
    with autograd.record():
        y = nd.BilinearSampler(x, nd.array(grid))
    assert_allclose(y.asnumpy(), expected.transpose(0, 3, 1, 2), atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-14)])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 15, 16, 33])
def test_softmax_of_many_short_rows(rng, dtype, tolerance, length):
    x = rng.normal(100, 2, (LONG, length)).astype(dtype)
    x[3, 0], x[40, 1:], x[77] = np.nan, -np.inf, -1e30
    shifted = (x - x.max(1, keepdims=True)).astype("float64")
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    assert_allclose(mx.npx.softmax(array(x)).asnumpy(), np.exp(logs), rtol=tolerance)
    assert_allclose(mx.npx.log_softmax(array(x)).asnumpy(), logs, atol=tolerance)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_picture_shrinks_by_a_whole_factor(rng, channels, dtype):
    # Multiples of 36 have whole means.
    picture = (36 * rng.integers(0, 8, (18, 54, channels))).astype(dtype)
    for factor, interpolation in [(2, 1), (2, 3), (3, 3)]:
        found = mx.image.imresize(nd.array(picture, dtype=dtype), 54 // factor, 18 // factor, interpolation)
        means = picture.reshape(18 // factor, factor, -1, factor, channels).mean((1, 3))
        assert_allclose(found.asnumpy(), means, atol=1e-4)
    assert_array_equal(mx.image.imresize(nd.array(picture, dtype=dtype), 18, 6, 0).asnumpy(), picture[::3, ::3])


@pytest.mark.parametrize("interpolation", [1, 3])
def test_halved_bytes_round_a_half_upwards(rng, interpolation):
    picture = rng.integers(0, 256, (10, 86, 3)).astype("uint8")
    found = mx.image.imresize(nd.array(picture, dtype="uint8"), 43, 5, interpolation)
    assert_array_equal(found.asnumpy(), np.floor(picture.reshape(5, 2, 43, 2, 3).mean((1, 3)) + 0.5))


@pytest.mark.parametrize(
    ("columns", "starts"),
    [
        ([0, 2, 1, 3], [0, 2, 2, 4]),
        ([2, 0, 1, 3], [0, 2, 2, 4]),
        ([0, 3, 3, 3], [0, 0, 2, 4]),
        ([3, 2, 1, 0], [0, 1, 2, 4]),
    ],
)
def test_a_csr_matrix_is_sorted_only_if_every_row_is(columns, starts):
    expected = np.zeros((3, 4))
    np.add.at(expected, (np.repeat(range(3), np.diff(starts)), columns), [1, 2, 4, 8])
    matrix = nd.sparse.csr_matrix(([1, 2, 4, 8], columns, starts), shape=(3, 4))
    assert_array_equal((matrix + matrix).asnumpy(), 2 * expected)
    assert_array_equal(nd.slice(matrix, (0, 1), (3, 4)).asnumpy(), expected[:, 1:])
