"""Graphs from MXNet 2.0's deferred compute mode. Each is saved, loaded and run on new values."""

import threading

import mxnet as mx
import numpy as onp
import pytest
from mxnet import _deferred_compute as dc
from mxnet import nd, np
from numpy.testing import assert_allclose

FIRST, SECOND = onp.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")

#: A program on arrays of either class, and the same in NumPy.
PROGRAMS = {
    "arithmetic": (nd, lambda x: 2 / (1 + x * x) - (x > 0), lambda x: 2 / (1 + x * x) - (x > 0)),
    "views": (nd, lambda x: x.reshape(-1)[2:8].reshape(2, 3).detach()[1], lambda x: x.ravel()[5:8]),
    "an element": (nd, lambda x: x[1, 2], lambda x: x[1, 2:]),
    "indices": (nd, lambda x: x[nd.argsort(x[:, 0])], lambda x: x[x[:, 0].argsort()]),
    "several results": (
        nd,
        lambda x: nd.split(data=x, num_outputs=3)[2] + nd.arange(3),
        lambda x: x[:, 2:] + [0, 1, 2],
    ),
    "another context": (nd, lambda x: x.as_in_context(mx.cpu(1)).T, lambda x: x.T),
    "constants": (np, lambda x: x[..., None, ::-1] * [1, 2, 3.5], lambda x: x[..., None, ::-1] * [1, 2, 3.5]),
    "a mask": (np, lambda x: x[x > 0].sum(keepdims=True), lambda x: x[x > 0].sum(keepdims=True)),
    "both classes": (np, lambda x: nd.relu(x.as_nd_ndarray()).as_np_ndarray().max(0), lambda x: x.clip(0).max(0)),
}


def marked(module):
    x = module.array(FIRST)
    dc.set_variable(x, mx.sym.var("x"))
    return x


def run(y, **arrays):
    return mx.sym.load_json(dc.get_symbol(y).tojson()).eval(x=nd.array(SECOND), **arrays)[0].asnumpy()


@pytest.mark.parametrize("name", PROGRAMS)
def test_results_have_values_and_a_graph(name):
    module, program, expect = PROGRAMS[name]
    with mx.np_shape(module is np):
        x = marked(module)
        with dc.context():
            y = program(x)
        assert_allclose(y.asnumpy(), expect(FIRST), rtol=1e-6, atol=1e-6)
        assert run(y).shape == expect(SECOND).shape
        assert_allclose(run(y), expect(SECOND), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("module", [nd, np])
def test_parameters_are_variables(module, hybrid):
    layer = mx.gluon.nn.Dense(2, "tanh", prefix="fc_")
    layer.initialize()
    layer.hybridize(hybrid)
    x = marked(module)
    with dc.context():
        y = layer(x)
    assert_allclose(run(y, fc_weight=nd.array(FIRST[:2]), fc_bias=nd.ones(2)), onp.tanh(SECOND @ FIRST[:2].T + 1), 1e-5)


def test_what_the_graph_could_not_follow_is_refused():
    x, outside = marked(nd), nd.ones((4, 3))
    with dc.context():
        for write in lambda: x.__iadd__(1), lambda: x[0].__setitem__(0, 1), lambda: nd.exp(outside, out=x):
            with pytest.raises(mx.MXNetError, match="cannot be changed"):
                write()
        with pytest.raises(TypeError, match="list"):
            x[[0, 1]]
        outside[0] += 1
        mixed = x + outside
        with dc.context(False):
            paused = x + 1
    assert_allclose(x.asnumpy(), FIRST)
    assert outside[:, 0].tolist() == [2, 1, 1, 1]
    with pytest.raises(mx.MXNetError, match=r"shape \(4, 3\) with no variable"):
        dc.get_symbol(mixed)
    with pytest.raises(mx.MXNetError, match="output 1 was not computed"):
        dc.get_symbol([x, paused])
    with pytest.raises(mx.MXNetError, match="'x' already stands"):
        dc.set_variable(x, mx.sym.var("y"))
    dc.clear(x)
    with pytest.raises(mx.MXNetError, match="not a variable"):
        dc.set_variable(x, mx.sym.ones(1))


def test_the_mode_is_the_threads_own():
    seen = []
    with dc.context():
        thread = threading.Thread(target=lambda: seen.append(dc.is_deferred_compute()))
        thread.start()
        thread.join()
        seen.append(dc.is_deferred_compute())
    assert [*seen, dc.is_deferred_compute()] == [False, True, False]
