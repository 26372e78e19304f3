"""MXNet's quantized operators, against the real numbers that their integers stand for."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd
from mxnet.ndarray import contrib

STEPS = {np.int8: 127.5, np.uint8: 255.5, np.int32: 2.0**31}


def quantized(*shape, seed=0, dtype="int8"):
    x = np.random.RandomState(seed).uniform(0 if dtype == "uint8" else -1, 1, shape) * (1 + seed)
    return contrib.quantize_v2(nd.array(x), out_type=dtype)


def real(outputs):
    values, low, high = (x.asnumpy() for x in outputs)
    return values * (max(-low[0], high[0]) / STEPS[values.dtype.type])


def in_order(*operands):
    return [each[0] for each in operands] + [end for each in operands for end in each[1:]]


def assert_stands_for(outputs, expected, dtype, share=0.015):
    assert outputs[0].dtype == np.dtype(dtype)
    np.testing.assert_allclose(real(outputs), expected, atol=share * abs(expected).max())


@pytest.mark.parametrize(
    "attrs, integers, dtype, ends",
    [
        ({}, [-32, 0, 19, 127], "int8", (-4, 4)),
        ({"out_type": "uint8"}, [0, 0, 38, 255], "uint8", (0, 4)),
        ({"out_type": "auto", "min_calib_range": 0, "max_calib_range": 2}, [0, 0, 77, 255], "uint8", (0, 2)),
        (
            {"out_type": "auto", "min_calib_range": -0.5, "max_calib_range": 0.1},
            [-128, 0, 127, 127],
            "int8",
            (-0.5, 0.5),
        ),
    ],
)
def test_quantize_v2(attrs, integers, dtype, ends):
    values, low, high = contrib.quantize_v2(nd.array([-1, 0, 0.6, 4]), **attrs)
    assert (values.asnumpy().tolist(), values.dtype) == (integers, np.dtype(dtype))
    assert (low.asscalar(), high.asscalar()) == ends


def test_zeros_quantize_to_zeros():
    assert not real(contrib.quantize_v2(nd.zeros(3))).any()


def test_quantize_asym():
    values, scale, shift = contrib.quantize_asym(nd.array([-1, 0, 4]))
    assert (values.asnumpy().tolist(), scale.asscalar(), shift.asscalar()) == ([0, 51, 255], 51, 51)


def test_requantize():
    sums, ends = nd.array([-(2**29), 2**27, 2**30], dtype="int32"), (nd.array([-8]), nd.array([8]))
    assert contrib.requantize(sums, *ends)[0].asnumpy().tolist() == [-64, 16, 127]
    values, _, high = contrib.requantize(sums, *ends, out_type="auto", min_calib_range=0, max_calib_range=1.5)
    assert (values.asnumpy().tolist(), high.asscalar()) == ([0, 85, 255], 1.5)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_products_with_a_bias(dtype):
    x, weight, bias = quantized(2, 3, 1, 1, dtype=dtype), quantized(4, 3, 1, 1, seed=1), quantized(4, seed=2)
    expected = real(x)[..., 0, 0] @ real(weight)[..., 0, 0].T + real(bias)
    outputs = contrib.quantized_conv(*in_order(x, weight, bias), kernel=(1, 1), num_filter=4)
    assert_stands_for(outputs, expected[..., None, None], "int32")
    weight[0] = weight[0].reshape(4, 3)
    assert_stands_for(contrib.quantized_fully_connected(*in_order(x, weight, bias), num_hidden=4), expected, "int32")


def test_a_bias_that_overflows_is_an_error():
    x, weight = nd.full((1, 4), 100, dtype="int8"), nd.full((1, 4), 100, dtype="int8")
    bias = nd.array([2**31 - 9], dtype="int32")
    with pytest.raises(mx.MXNetError, match="overflows int32"):
        contrib.intgemm_fully_connected(x, weight, bias, num_hidden=1, out_type="int32").asnumpy()


@pytest.mark.parametrize("dtypes", [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8")])
def test_two_operands(dtypes):
    a, b = quantized(3, 5, dtype=dtypes[0]), quantized(3, 5, seed=1, dtype=dtypes[1])
    inputs, calibrated = in_order(a, b), {"min_calib_range": -3, "max_calib_range": 3}
    assert_stands_for(contrib.quantized_concat(*inputs, num_args=2), np.hstack([real(a), real(b)]), dtypes[1])
    assert_stands_for(contrib.quantized_elemwise_add(*inputs), real(a) + real(b), "int32", 1e-6)
    assert_stands_for(contrib.quantized_elemwise_add(*inputs, **calibrated), real(a) + real(b), dtypes[1])
    assert_stands_for(contrib.quantized_elemwise_mul(*inputs), real(a) * real(b), "int32")
    assert_stands_for(contrib.quantized_elemwise_mul(*inputs, **calibrated), real(a) * real(b), "int8")
    product = contrib.quantized_elemwise_mul(*inputs, enable_float_output=True)
    np.testing.assert_allclose(product.asnumpy(), real(a) * real(b), rtol=1e-5)


def test_one_operand():
    x = quantized(2, 3, 2, 2)
    assert_stands_for(contrib.quantized_act(*x, act_type="relu"), real(x).clip(0), "int8", 0)
    assert_stands_for(contrib.quantized_flatten(*x), real(x).reshape(2, 12), "int8", 0)
    assert_stands_for(contrib.quantized_reshape(*x, shape=(6, -1)), real(x).reshape(6, 4), "int8", 0)
    assert_stands_for(contrib.quantized_transpose(*x), real(x).T, "int8", 0)
    assert_stands_for(contrib.quantized_pooling(*x, kernel=(2, 2)), real(x).max((2, 3), keepdims=True), "int8", 0)
    means = contrib.quantized_pooling(*x, global_pool=True, pool_type="avg")
    assert_stands_for(means, real(x).mean((2, 3), keepdims=True), "int8")
    vectors = [nd.array(each) for each in ([1, 2, -1], [0, 1, 0], [0.5, 0, 0], [1, 4, 1])]
    options = {"fix_gamma": False, "min_calib_range": -2, "max_calib_range": 2}
    expected = real(x) * np.reshape([1, 1, -1], (3, 1, 1)) + np.reshape([-0.5, 1, 0], (3, 1, 1))
    assert_stands_for(contrib.quantized_batch_norm(x[0], *vectors, *x[1:], **options), expected, "int8")
    table = quantized(5, 2)
    rows = contrib.quantized_embedding(nd.array([4, 0]), *table, input_dim=5, output_dim=2)
    assert_stands_for(rows, real(table)[[4, 0]], "int8", 0)


def test_what_cannot_be_quantized_is_refused():
    x = quantized(1, 1, 2, 2)
    with pytest.raises(mx.MXNetError, match="only act_type='relu'"):
        contrib.quantized_act(*x, act_type="tanh")
    with pytest.raises(mx.MXNetError, match="data is float32, but needs to be int8 or uint8"):
        contrib.quantized_flatten(x[0].astype("float32"), *x[1:])


def test_intgemm():
    random = np.random.RandomState(0)
    x, weight, bias = (random.randn(*shape).astype("f4") for shape in [(2, 3, 10), (5, 10), (5,)])
    maxabs = contrib.intgemm_maxabsolute(nd.array(weight))
    assert maxabs.asscalar() == abs(weight).max()
    prepared = contrib.intgemm_prepare_weight(nd.array(weight), maxabs)
    np.testing.assert_array_equal(prepared.asnumpy(), (weight * 127 / abs(weight).max()).round())
    some = contrib.intgemm_take_weight(prepared, nd.array([4, 1], dtype="int32"))
    y = contrib.intgemm_fully_connected(
        nd.array(x), some, maxabs / 127, nd.array(bias[:2]), num_hidden=2, flatten=False
    )
    np.testing.assert_allclose(y.asnumpy(), x @ weight[[4, 1]].T + bias[:2], atol=0.08)


@pytest.mark.parametrize(
    "seed, threshold, divergence", [(0, 23.235, 0.0008534), (1, 15.663, 0.001301), (2, 11.459, 0.00221)]
)
def test_calibrate_entropy_as_mxnet_does(seed, threshold, divergence):
    x = np.random.RandomState(seed).standard_t(3 + seed, 200000)
    histogram = np.histogram(x, 2001, (-abs(x).max(), abs(x).max()))
    found = contrib.calibrate_entropy(*map(nd.array, histogram))
    np.testing.assert_allclose([each.asscalar() for each in found], [threshold, divergence], rtol=0.01)
