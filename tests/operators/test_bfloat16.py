"""Products of bfloat16 are summed in float32 and rounded once, and what is kept of a weight is never stale."""

import os
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd
from mxnet.contrib import amp
from mxnet.gluon import nn


@pytest.fixture(autouse=True)
def switched_off_afterwards(monkeypatch):
    monkeypatch.setattr(amp.amp, "_amp_initialized", False)
    yield
    mx._core.set_autocast(None)


def rounded(values):
    """The nearest numbers with eight significant bits."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def samples(*shape, seed=0):
    return rounded(np.random.default_rng([seed, *shape]).normal(size=shape))


def narrow(values):
    return nd.array(values, dtype="float32").astype("bfloat16")


def assert_rounded_once(found, expected, slack=1e-5):
    """Half a unit in the last place, and some `slack` for the sums, as a share of the largest."""
    found = found.astype("float32").asnumpy()
    np.testing.assert_allclose(found, expected, rtol=2.0**-8, atol=slack * np.abs(expected).max())


def test_casts_and_fused_casts_round_to_even():
    x = np.random.default_rng(0).normal(size=(37, 41)).astype("float32")
    x[0, :4] = 1 + 2.0**-8, 1 + 3 * 2.0**-8, np.inf, np.nan
    np.testing.assert_array_equal(narrow(x).astype("float32").asnumpy(), rounded(x))
    np.testing.assert_array_equal(narrow(x)[::-2, 3:20].astype("float32").asnumpy(), rounded(x)[::-2, 3:20])
    net = nn.HybridLambda(lambda F, x: x.astype("bfloat16").astype("float32") * 2)
    net.hybridize()
    np.testing.assert_array_equal(net(nd.array(x)).asnumpy(), rounded(x) * 2)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 301, 77), (53, 1, 201), (7, 2101, 9), (211, 34, 131), (40, 300, 3)])
def test_a_dense_layer_and_its_gradients(m, k, n):
    x, w, b, dy = samples(m, k), samples(n, k, seed=1), samples(n), samples(m, n, seed=2)
    arrays = [narrow(values) for values in (x, w, b)]
    for array in arrays:
        array.attach_grad()
    # The weight is packed afresh, then kept, and then found.
    for _ in range(3):
        assert_rounded_once(nd.FullyConnected(*arrays, num_hidden=n), x @ w.T + b)
    with autograd.record():
        y = nd.FullyConnected(*arrays, num_hidden=n)
    y.backward(narrow(dy))
    for array, expected in zip(arrays, [dy @ w, dy.T @ x, dy.sum(0)], strict=True):
        assert_rounded_once(array.grad, expected)


def test_a_batch_of_products_with_a_residual():
    a, b, c = samples(5, 33, 19), samples(5, 21, 33), samples(5, 19, 21)
    net = nn.HybridLambda(lambda F, a, b, c: F.relu(F.batch_dot(a, b, transpose_a=True, transpose_b=True) + c))
    net.hybridize()
    assert_rounded_once(net(*map(narrow, (a, b, c))), np.maximum(np.einsum("bkm,bnk->bmn", a, b) + c, 0))


def convolved(x, w, dy, stride, groups):
    """A convolution that is padded by half its filter, and the gradients of its input and its weight."""
    size, pad = w.shape[-1], w.shape[-1] // 2
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    x, dy = (image.reshape(len(image), groups, -1, *image.shape[2:]) for image in (x, dy))
    w = w.reshape(groups, -1, *w.shape[1:])
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    for i, j in np.ndindex(size, size):
        at = np.s_[..., i : i + stride * dy.shape[3] : stride, j : j + stride * dy.shape[4] : stride]
        y += np.einsum("ngihw,goi->ngohw", x[at], w[..., i, j], optimize=True)
        dx[at] += np.einsum("ngohw,goi->ngihw", dy, w[..., i, j], optimize=True)
        dw[..., i, j] = np.einsum("ngohw,ngihw->goi", dy, x[at], optimize=True)
    dx = dx[..., pad : x.shape[3] - pad, pad : x.shape[4] - pad]
    return y.reshape(len(y), -1, *y.shape[3:]), dx.reshape(len(dx), -1, *dx.shape[3:]), dw.reshape(-1, *w.shape[2:])


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "stride", "groups"),
    [(3, 19, 7, 2, 1), (18, 35, 3, 1, 1), (13, 9, 1, 2, 1), (22, 34, 3, 2, 2), (37, 37, 3, 2, 37), (16, 24, 3, 1, 8)],
)
def test_a_convolution_with_its_epilogue_and_its_gradients(inputs, outputs, size, stride, groups):
    x, w = samples(2, inputs, 11, 9), samples(outputs, inputs // groups, size, size)
    dy = samples(2, outputs, -(-11 // stride), -(-9 // stride), seed=1)
    y, dx, dw = convolved(x, w, dy, stride, groups)
    form = {"kernel": (size,) * 2, "stride": (stride,) * 2, "pad": (size // 2,) * 2, "num_group": groups}
    arrays = [narrow(x), narrow(w)]
    for array in arrays:
        array.attach_grad()
    with autograd.record():
        found = nd.Convolution(*arrays, no_bias=True, num_filter=outputs, **form)
    found.backward(narrow(dy))
    for own, expected in zip([found, arrays[0].grad, arrays[1].grad], [y, dx, dw], strict=True):
        assert_rounded_once(own, expected)

    def block(F, x, w, bias, residual, *statistics):
        y = F.BatchNorm(F.Convolution(x, w, bias, num_filter=outputs, **form), *statistics, eps=0.5, fix_gamma=False)
        return F.clip(y + residual, 0, 6)

    bias, gamma, beta, mean = samples(4, outputs, 1, 1)
    statistics = [nd.array(vector.ravel()) for vector in (gamma, beta, mean, np.full(outputs, 3.5))]
    # The result of a convolution is laid out as an epilogue's residual has to be.
    residual = found.detach()
    expected = np.clip((y + bias - mean) * gamma / 2 + beta + residual.astype("float32").asnumpy(), 0, 6)
    names = ["x", "w", "bias", "residual", "gamma", "beta", "mean", "variance"]
    compiled = nd.CachedOp(block(mx.sym, *map(mx.sym.var, names)))
    given = [*arrays, narrow(bias.ravel()), *statistics, residual]
    for _ in range(4):
        assert_rounded_once(compiled(*given), expected, slack=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("way", ["eager", "hybrid", "converted", "cast"])
def test_inference_sees_each_write_to_a_weight(way, dtype):
    x = samples(17, 45)
    net = nn.Dense(23, in_units=45, use_bias=False)
    net.initialize()
    net.hybridize(way != "eager")
    if way == "converted":
        net(nd.array(x))
        net = amp.convert_hybrid_block(net, dtype)
    elif way == "cast":
        net.cast(dtype)
    else:
        amp.init(dtype)
    (weight,) = net.collect_params().values()
    own = dtype if way == "cast" else "float32"
    w = samples(23, 45)
    weight.set_data(nd.array(w).astype(own))
    for row in range(3):
        for _ in range(5):
            assert_rounded_once(net(nd.array(x).astype(own)), x @ w.T)
        w[row] = row
        weight.data()[row] = row


def test_accumulated_gradients_of_weights_whose_casts_are_kept():
    amp.init("bfloat16")
    x, w = samples(31, 45), samples(23, 45)
    net = gluon.nn.Dense(23, in_units=45, use_bias=False, weight_initializer=mx.init.Constant(nd.array(w)))
    net.initialize()
    net.weight.grad_req = "add"
    net.hybridize()
    data = nd.array(x)
    data.attach_grad()
    for _ in range(4):
        with autograd.record():
            y = net(data)
        y.backward()
    assert_rounded_once(net.weight.grad(), np.tile(4 * x.sum(0), (23, 1)))
    assert_rounded_once(data.grad, np.tile(w.sum(0), (31, 1)))


def test_a_layer_that_is_widened_for_winograd_sees_each_write_to_its_weight():
    x, w = samples(1, 64, 33, 32), samples(65, 64, 3, 3)
    expected = convolved(x, w, np.zeros((1, 65, 33, 32)), 1, 1)[0]
    data, weight = narrow(x), narrow(w)
    for _ in range(2):
        for _ in range(4):
            found = nd.Convolution(data, weight, no_bias=True, num_filter=65, kernel=(3, 3), pad=(1, 1))
            assert_rounded_once(found, expected, slack=1e-4)
        weight *= 2
        expected *= 2


def test_recurrent_layers_stay_in_float32():
    assert "RNN" in amp.list_fp32_ops("bfloat16") and "RNN" in amp.list_lp16_ops("float16")


def test_results_do_not_depend_on_the_number_of_threads():
    program = """
import hashlib, mxnet as mx, numpy as np
random = np.random.default_rng(0)
x, w = (mx.nd.array(random.normal(size=shape)).astype("bfloat16") for shape in [(203, 1301), (1301, 150)])
print(hashlib.sha1(mx.nd.dot(x, w).astype("float32").asnumpy()).hexdigest())
"""
    environments = [os.environ | {"OMP_NUM_THREADS": threads} for threads in ("1", "7")]
    one, seven = (subprocess.check_output([sys.executable, "-c", program], env=env) for env in environments)
    assert one == seven
