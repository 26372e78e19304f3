"""`MultiHeadAttention` and `RMSNorm` give what their formulas give in NumPy, and the compiler finds the attention."""

import re

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd
from mxnet.gluon import nn

HEADS = 3


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def attend(layer, query, memory, visible):
    def project(dense, x):
        return x @ dense.weight.data().asnumpy().T + dense.bias.data().asnumpy()

    q, k, v = (
        project(dense, x).reshape(*x.shape[:2], HEADS, -1)
        for dense, x in [(layer.query, query), (layer.key, memory), (layer.value, memory)]
    )
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5) * visible[:, None]
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return project(layer.output, np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(*query.shape[:2], -1))


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("masks", ["", "causal", "mask", "valid_length", "causal mask valid_length"])
@pytest.mark.parametrize("keys", [None, 7])
def test_attention(keys, masks, hybrid, dumped):
    query = normal(2, 5, 4)
    memory = None if keys is None else normal(2, keys, 6)
    count = keys or 5
    given = {"mask": normal(2, 5, count) > -0.5, "valid_length": np.array([3, 0])}
    given = {name: value for name, value in given.items() if name in masks}
    visible = given.get("mask", True) & (np.arange(count) < np.reshape(given.get("valid_length", count), (-1, 1, 1)))
    visible = visible & np.tri(5, count, 0 if "causal" in masks else count, dtype=bool)

    layer = nn.MultiHeadAttention(12, HEADS, causal="causal" in masks, bias_initializer="normal")
    layer.initialize(mx.init.Normal(0.4))
    layer.hybridize(hybrid)
    x = nd.array(query)
    x.attach_grad()
    with autograd.record():
        y = layer(x, memory if keys is None else nd.array(memory), **{k: nd.array(v) for k, v in given.items()})
    head, direction = normal(2, 5, 12), normal(2, 5, 4)[::-1]
    y.backward(nd.array(head))

    def expected(step):
        moved = query + step * direction
        return attend(layer, moved, moved if keys is None else memory, visible)

    np.testing.assert_allclose(y.asnumpy(), expected(0), atol=1e-5)
    slope = ((expected(1e-6) - expected(-1e-6)) * head).sum() / 2e-6
    assert (x.grad.asnumpy() * direction).sum() == pytest.approx(slope, abs=1e-3)
    if hybrid:
        operations = dumped()
        assert (operations.count("attention"), operations.count("gradient(attention")) == (1, 1)
        assert "softmax" not in operations


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_attention_with_dropout_is_fused_inside_a_network_of_numpy_arrays(dtype, dumped):
    net = nn.HybridSequential()
    net.add(nn.RMSNorm(), nn.MultiHeadAttention(12, HEADS, dropout=0.5, causal=True))
    net.cast(dtype)
    net.initialize()
    net.hybridize()
    x = mx.np.array(normal(2, 5, 4), dtype)
    with autograd.record():
        trained = net(x)
    assert dumped().count("attention") == 1
    assert (type(trained), trained.dtype, trained.shape) == (mx.np.ndarray, dtype, (2, 5, 12))
    assert not np.allclose(trained.asnumpy(), net(x).asnumpy())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nothing_as_large_as_the_scores_is_stored(dtype, monkeypatch, capfd):
    monkeypatch.setenv("REMX_DUMP_IR", "1")
    layer = nn.MultiHeadAttention(6, HEADS, dropout=0.1, causal=True, dtype=dtype)
    layer.initialize()
    layer.hybridize()
    with autograd.record():
        layer(nd.ones((2, 37, 4), dtype=dtype), mask=nd.ones((2, 1, 37)), valid_length=nd.array([30, 2]))
    plan = capfd.readouterr().err.split("# after plan_memory")[-1]
    assert "= attention" in plan and not re.search(r"^%\d+: \w+\[[\d,]*37,37\]", plan, re.MULTILINE)


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_query_that_sees_no_key_has_no_gradient_in_float16(hybrid):
    layer = nn.MultiHeadAttention(6, HEADS, dtype="float16")
    layer.initialize()
    layer.hybridize(hybrid)
    x = nd.array(normal(2, 5, 4), dtype="float16")
    x.attach_grad()
    with autograd.record():
        y = layer(x, valid_length=nd.array([0, 2]))
    y.backward()
    assert not y[0].asnumpy().any() and not x.grad[0].asnumpy().any()
    assert all(np.isfinite(param.grad().asnumpy()).all() for param in layer.collect_params().values())


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_mask_of_two_axes_is_refused(hybrid):
    layer = nn.MultiHeadAttention(6, HEADS)
    layer.initialize()
    layer.hybridize(hybrid)
    with pytest.raises(mx.MXNetError, match="mask"):
        layer(nd.ones((2, 2, 4)), mask=nd.ones((2, 2)))


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 3e-3), ("float32", 1e-5), ("float64", 1e-12)])
def test_rms_norm(dtype, tolerance, hybrid):
    # The squares of these overflow float16.
    x = (normal(2, 3, 4) * [[1000], [1], [0]]).astype(dtype).astype("float64")
    net = nn.HybridSequential()
    net.add(nn.RMSNorm(1e-3, mx.init.Constant([1, 2, 3, 4])))
    net.cast(dtype)
    net.initialize()
    net.hybridize(hybrid)
    expected = x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-3) * [1, 2, 3, 4]
    np.testing.assert_allclose(net(nd.array(x, dtype=dtype)).asnumpy(), expected, rtol=tolerance)
    with pytest.raises(mx.MXNetError, match="rmsnorm"):
        net(nd.ones((2, 1), dtype=dtype))
