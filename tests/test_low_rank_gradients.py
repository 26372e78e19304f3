"""The weight gradient of a wide layer on a small batch is computed straight into its array, and nothing can tell."""

import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from mxnet import MXNetError, autograd, gluon, nd

ROWS, INPUTS, UNITS = 5, 700, 400


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


class Layer(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def hybrid_forward(self, F, x, w):
        return self.function(F, x, w)


def dense(F, x, w):
    return F.FullyConnected(x, w, num_hidden=UNITS, no_bias=True)


# Each way to read a weight, its shape, and its gradient from that of a matrix of units x inputs.
SPELLINGS = {
    "dense": (dense, (UNITS, INPUTS), lambda g: g),
    "dot": (lambda F, x, w: F.dot(x, w), (INPUTS, UNITS), lambda g: g.T),
    "reshaped": (lambda F, x, w: dense(F, x, w.reshape((UNITS, -1))), (UNITS, 7, 100), lambda g: g.reshape(-1, 7, 100)),
    "reversed": (lambda F, x, w: dense(F, x, F.flip(w, axis=0)), (UNITS, INPUTS), lambda g: g[::-1]),
    "scaled": (lambda F, x, w: dense(F, x, w * 3), (UNITS, INPUTS), lambda g: 3 * g),
    "twice": (lambda F, x, w: dense(F, x, w) + dense(F, 2 * x, w), (UNITS, INPUTS), lambda g: 3 * g),
}


@pytest.fixture(params=[False, True], ids=["eager", "compiled"])
def layer_of(request):
    def make(function=dense):
        layer = Layer(function)
        layer.hybridize(request.param)
        return layer

    return make


def backward(layer, w, seed, dtype="float32"):
    """Gives the gradient of a matrix of units x inputs, in float64."""
    x, dy = normal(ROWS, INPUTS, seed=seed).astype(dtype), normal(ROWS, UNITS, seed=seed + 100).astype(dtype)
    with autograd.record():
        y = layer(nd.array(x, dtype=dtype), w)
    y.backward(nd.array(dy, dtype=dtype))
    return dy.T.astype("float64") @ x


def weight(shape=(UNITS, INPUTS), dtype="float32", **options):
    w = nd.array(normal(*shape), dtype=dtype)
    w.attach_grad(**options)
    return w


def assert_close(array, expected, tolerance=1e-5):
    np.testing.assert_allclose(array.asnumpy(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_pass_gives_the_gradient(layer_of, spelling, request_):
    function, shape, arranged = SPELLINGS[spelling]
    layer, w, total = layer_of(function), weight(shape, grad_req=request_), 0
    for seed in range(3):
        total = arranged(backward(layer, w, seed)) + (total if request_ == "add" else 0)
        assert_close(w.grad, total)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float64", 1e-12)])
def test_other_types(layer_of, dtype, tolerance):
    layer, w = layer_of(), weight(dtype=dtype)
    for seed in range(2):
        expected = backward(layer, w, seed, dtype)
        assert_close(w.grad, expected, tolerance)


def test_a_copy_keeps_the_old_gradient_and_a_view_sees_the_new(layer_of):
    layer, w = layer_of(), weight()
    old = backward(layer, w, 0)
    copy, view = w.grad.copy(), w.grad[2:4]
    new = backward(layer, w, 1)
    assert_close(copy, old)
    assert_close(view, new[2:4])


@pytest.mark.parametrize("kind", ["view", "row_sparse", "exported"])
def test_gradient_arrays_of_other_kinds(layer_of, kind):
    w = weight()
    both = nd.zeros((2, UNITS, INPUTS))
    grad = {"view": both[1], "row_sparse": nd.sparse.zeros("row_sparse", w.shape), "exported": nd.zeros(w.shape)}[kind]
    seen = nd.from_dlpack(grad.to_dlpack_for_write()) if kind == "exported" else grad
    autograd.mark_variables([w], [grad])
    expected = backward(layer_of(), w, 0)
    assert_close(seen, expected)
    assert not both[0].asnumpy().any()


def test_a_later_write_to_the_input_does_not_reach_the_gradient(layer_of):
    x, w = nd.array(normal(ROWS, INPUTS)), weight()
    with autograd.record():
        y = layer_of()(x, w)
    (grad,) = autograd.grad(y, [w])
    x[:] = 0
    assert_close(grad, np.ones((UNITS, ROWS)) @ normal(ROWS, INPUTS))


def test_a_pass_that_fails_keeps_the_old_gradient(layer_of):
    class Refuses(autograd.Function):
        def forward(self, x):
            return x.copy()

        def backward(self, dy):
            raise MXNetError("refused")

    layer, w, x = layer_of(), weight(), weight((ROWS, INPUTS))
    old = backward(layer, w, 0)
    with autograd.record():
        y = layer(Refuses()(x), w)
    with pytest.raises(MXNetError, match="refused"):
        y.backward()
    assert_close(w.grad, old)


def test_an_executor_writes_to_its_bound_gradient():
    graph = dense(mx.sym, mx.sym.var("x"), mx.sym.var("w"))
    executor = graph.simple_bind(mx.cpu(), x=(ROWS, INPUTS))
    grad = executor.grad_dict["w"]
    for seed in range(2):
        x, dy = normal(ROWS, INPUTS, seed=seed), normal(ROWS, UNITS, seed=seed)
        executor.forward(is_train=True, x=nd.array(x))
        executor.backward(nd.array(dy))
        assert_close(grad, dy.T @ x)


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_pass_takes_no_second_gradient(hybridize):
    program = f"""
import re, mxnet as mx
def peak_kib():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
net = mx.gluon.nn.Dense(5000, in_units=5000)
net.initialize()
net.hybridize({hybridize})
def step():
    with mx.autograd.record():
        y = net(mx.nd.ones((4, 5000)))
    y.backward()
before = peak_kib()
for _ in range(3):
    step()
assert peak_kib() - before < 150_000, peak_kib() - before
assert net.weight.grad().min().asscalar() == 4
"""
    subprocess.run([sys.executable, "-c", program], check=True)
