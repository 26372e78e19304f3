"""The SIMD forms of the scalar functions against a higher precision, over the whole range of each type."""

import math

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

EDGES = [0, 1e-45, 1e-39, 1e-8, 1e-4, 0.5, 1, 2, 3, 8, 27, 88.7, 89.4, 1000, 1.6e6, 2**24, 2**28, 3e38, np.inf, np.nan]


def arguments():
    """Every exponent with both signs, the usual range, and the points near where functions turn or vanish."""
    every_exponent = np.arange(0, 2**32, 200_003).astype("uint32").view("float32")
    points = np.float32([*EDGES, 1.4616321, *np.arange(1, 200) * np.pi / 2, 1e5 * np.pi])
    steps = np.int32([*range(-3, 4), *4 ** np.arange(1, 10), *-(4 ** np.arange(1, 10))])
    near = (points.view("int32")[:, None] + steps).view("float32").ravel()
    x = np.concatenate([every_exponent, np.linspace(-12, 12, 4801, dtype="float32"), near, -near])
    return np.where(np.isnan(x), np.float32("nan"), x)


def assert_within(ulps, found, exact, *given):
    with np.errstate(all="ignore"):
        wanted = exact.astype(found.dtype)
        is_close = abs(found - exact) <= ulps * np.spacing(abs(wanted)).astype("float64")
    is_same = (found == wanted) & (np.signbit(found) == np.signbit(wanted))
    is_special = ~np.isfinite(wanted) | (exact == 0)
    is_right = np.where(is_special, is_same | (np.isnan(found) & np.isnan(wanted)), is_close)
    assert is_right.all(), np.stack([*given, found, wanted], 1)[~is_right][:5]


NAMES = "expm1 log1p log log2 log10 cbrt sin cos tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_function_of_one_number(name):
    x = arguments()
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype("float64"))
    ulps = 3 if name in ("expm1", "log1p", "log") else 0.6
    assert_within(ulps, getattr(nd, name)(nd.array(x)).asnumpy(), exact, x)


DOUBLE = {
    **{name: getattr(np, name) for name in ["exp", "tanh", *NAMES.split()]},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("name", DOUBLE)
def test_a_function_in_double_precision(name):
    rng = np.random.default_rng(0)
    every_exponent = rng.integers(0, 2**64, 20_000, "uint64").view("float64")
    points = np.array([*EDGES, 5e-324, 1e-310, 708.3, 709.78, 709.79, 710.4, 745.1, *np.arange(1, 3000, 7) * np.pi / 2])
    usual = rng.normal(size=40_000) * 10.0 ** rng.integers(-3, 7, 40_000)
    near_one = 1 + rng.normal(size=5000) * 10.0 ** rng.integers(-16, 0, 5000)
    x = np.concatenate([every_exponent[~np.isnan(every_exponent)], usual, near_one, -near_one, points, -points])
    if name == "sigmoid":
        # Its subnormal results become zero, as in MXNet.
        x = x[~((x > -750) & (x < -708))]
    with np.errstate(all="ignore"):
        exact = DOUBLE[name](x.astype(np.longdouble))
    assert_within(4, getattr(nd, name)(nd.array(x, dtype="float64")).asnumpy(), exact, x)


@pytest.mark.parametrize(
    ("name", "inverse", "wanted"),
    [
        ("log2", lambda n: 2.0**n, range(-1074, 1024)),
        ("log10", lambda n: float(f"1e{n}"), range(-307, 309)),
        ("cbrt", lambda n: float(n**3), range(-200_000, 200_000, 7)),
    ],
)
def test_a_whole_logarithm_or_root_is_exact_in_double_precision(name, inverse, wanted):
    found = getattr(nd, name)(nd.array([inverse(n) for n in wanted], dtype="float64"))
    np.testing.assert_array_equal(found.asnumpy(), wanted)


@pytest.mark.parametrize("name", ["power", "arctan2", "hypot", "fmod", "mod", "copysign"])
def test_a_function_of_two_numbers(name):
    rng = np.random.default_rng(0)
    edges = np.float32(EDGES + [-x for x in EDGES[:-1]])
    pairs = [
        np.reshape(np.meshgrid(edges, edges), (2, -1)),
        rng.choice(arguments(), (2, 20_000)),
        rng.uniform(-9, 9, (2, 5000)),
        rng.integers(-40, 40, (2, 5000)),
        [1 + rng.uniform(-1e-4, 1e-4, 5000), rng.uniform(-1e6, 1e6, 5000)],
    ]
    a, b = np.concatenate(pairs, 1).astype("float32")
    if name in ("mod", "fmod"):
        a, b = a[b != 0], b[b != 0]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(a.astype("float64"), b.astype("float64"))
    assert_within(0.6, getattr(mx.np, name)(mx.np.array(a), mx.np.array(b)).asnumpy(), exact, a, b)


def test_gamma_and_its_logarithm():
    x = arguments()
    x = x[np.isfinite(x) & ((x > 0) | (x != np.floor(x)))]
    logs = np.array([math.lgamma(value) for value in x.tolist()])
    # Beside its zeros Python's own has only about 15 digits after the point.
    away = abs(logs) > 1e-6
    assert_within(0.6, nd.gammaln(nd.array(x)).asnumpy()[away], logs[away], x[away])
    assert nd.gammaln(nd.array([1, 2, 0, np.inf])).asnumpy().tolist() == [0, 0, np.inf, np.inf]
    exact = np.array([math.gamma(value) if value < 171 else np.inf for value in x.tolist()])
    assert_within(0.6, nd.gamma(nd.array(x)).asnumpy(), exact, x)


def test_digamma_at_whole_numbers_and_halves():
    steps = np.arange(1, 200)
    whole = np.cumsum(1 / steps) - np.euler_gamma
    halves = np.cumsum(1 / (steps - 0.5)) - np.euler_gamma - np.log(4)
    x = nd.array(np.concatenate([steps + 1, steps + 0.5]))
    x.attach_grad()
    with autograd.record():
        y = nd.gammaln(x)
    y.backward()
    assert_within(0.6, x.grad.asnumpy(), np.concatenate([whole, halves]), x.asnumpy())


def test_erf_undoes_its_inverse():
    x = arguments()
    x = x[abs(x) < 1]
    found = nd.erfinv(nd.array(x)).asnumpy()
    below, above = (np.array([math.erf(y) for y in np.nextafter(found, np.float32(to)).tolist()]) for to in (-9, 9))
    assert ((below <= x) & (x <= above)).all()
    np.testing.assert_array_equal(nd.erfinv(nd.array([1, -1, 2, np.nan])).asnumpy(), [np.inf, -np.inf, np.nan, np.nan])
