"""Sums of eight-bit products are exact, and fusing their epilogue changes no bit."""

import os
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

ENDS = [nd.array([-1]), nd.array([1])] * 2


def array(x):
    return nd.array(x, dtype=x.dtype)


def convolve(x, weight, stride, dilate, pad, groups):
    x = np.pad(x.astype("int64"), [(0, 0), (0, 0), *((p, p) for p in pad)])
    lens = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, d, s in zip(x.shape[2:], weight.shape[2:], dilate, stride, strict=True)
    ]
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    weight = weight.astype("int64").reshape(groups, -1, *weight.shape[1:])
    total = 0
    for tap in np.ndindex(weight.shape[3:]):
        window = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilate, lens, stride, strict=True)
        ]
        total += np.einsum("bgi...,goi->bgo...", x[(..., *window)], weight[(..., *tap)])
    return total.reshape(len(x), -1, *lens)


def draw(random, shape, dtype, most=None):
    """Half of the values are the ends of their range, where 16-bit sums would saturate."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if most is None else (-most, most)
    ends = random.choice([low, high], shape)
    return np.where(random.rand(*shape) < 0.5, ends, random.randint(low, high + 1, shape)).astype(dtype)


@pytest.mark.parametrize("seed", range(120))
def test_convolution(seed):
    random = np.random.RandomState(seed)
    rank = random.choice([1, 2, 2, 2, 3])
    kernel, stride, dilate, pad = (tuple(map(int, random.randint(*r, rank))) for r in [(1, 5), (1, 3), (1, 3), (0, 3)])
    if seed % 4 == 0:
        stride, dilate, pad = (1,) * rank, (1,) * rank, (seed % 8 // 4,) * rank
        kernel = (3 if seed % 3 else 1,) * rank
    groups, inputs, outputs = [(1, 3, 20), (1, 32, 40), (3, 8, 5), (32, 1, 1), (19, 1, 1), (2, 1, 3), (1, 1, 1)][
        seed % 7
    ]
    lens = [(k - 1) * d + 1 + random.randint(14 if rank < 3 else 4) for k, d in zip(kernel, dilate, strict=True)]
    x = draw(random, (random.randint(1, 3), groups * inputs, *lens), random.choice(["int8", "uint8"]))
    # Weights up to 32 have the headroom for the fastest kernel, and those up to 33 have not.
    weight = draw(random, (groups * outputs, inputs, *kernel), "int8", random.choice([None, 32, 32, 33]))
    form = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad, "num_group": groups}
    operands = array(x), array(weight), *ENDS
    # The third call reads weights that were packed and kept.
    for _ in range(3):
        sums = nd.contrib.quantized_conv(*operands, num_filter=len(weight), no_bias=True, **form)[0]
        np.testing.assert_array_equal(sums.asnumpy(), convolve(x, weight, stride, dilate, pad, groups))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("most", [None, 32])
@pytest.mark.parametrize("m, k, n", [(1, 1, 1), (1, 512, 33), (7, 13, 8), (131, 64, 48), (40, 3000, 90), (0, 4, 4)])
def test_gemm(m, k, n, most, dtype):
    random = np.random.RandomState(m)
    x, weight = draw(random, (m, k), dtype), draw(random, (n, k), "int8", most)
    with mx.np_shape():
        sums = nd.contrib.quantized_fully_connected(array(x), array(weight), *ENDS, num_hidden=n, no_bias=True)[0]
        np.testing.assert_array_equal(sums.asnumpy(), x.astype("int64") @ weight.astype("int64").T)


def test_a_sum_that_could_overflow_is_an_error():
    def total(terms):
        x, weight = nd.full((1, terms), 255, dtype="uint8"), nd.full((1, terms), 127, dtype="int8")
        return nd.contrib.quantized_fully_connected(x, weight, *ENDS, num_hidden=1, no_bias=True)[0].asscalar()

    assert total(66311) == 66311 * 255 * 127
    with pytest.raises(mx.MXNetError, match="66312 products could overflow int32"):
        total(66312)


@pytest.mark.parametrize("channels", [8, 16, 21])
@pytest.mark.parametrize("residual", ["uint8", "int8", "float32"])
@pytest.mark.parametrize("result", ["uint8", "int8", "float32"])
def test_the_epilogue_rounds_as_its_steps_do(channels, residual, result):
    random = np.random.RandomState(channels)
    values = {
        "x": draw(random, (1, channels, 5, 3), "uint8"),
        "w": draw(random, (channels, channels, 1, 1), "int8"),
        "scale": (random.randn(channels) * 1e-4).astype("f4"),
        "shift": np.float32([np.nan, np.inf, *random.randn(channels - 2)]),
        "other": draw(random, (1, 5, 3, channels), "int8").astype(residual),
    }
    x, w, scale, shift, other = map(mx.sym.var, values)
    y = mx.sym._internal._remx_quantized_conv(x, w, scale, shift, kernel=(1, 1), num_filter=channels)
    y = mx.sym.clip(mx.sym._internal._remx_quantized_add(y, other.transpose((0, 3, 1, 2)), scale=0.01), -3, 6)
    expected = convolve(values["x"], values["w"], (1, 1), (1, 1), (0, 0), 1).astype("f4").transpose(0, 2, 3, 1)
    expected = expected * values["scale"] + values["shift"] + values["other"].astype("f4") * np.float32(0.01)
    expected = expected.clip(-3, 6).transpose(0, 3, 1, 2)
    if result != "float32":
        y = mx.sym._internal._remx_quantize(y, scale=1 / 32, zero_point=7, dtype=result, assume_finite=True)
        expected = np.nan_to_num(expected * 32 + 7).clip(np.iinfo(result).min, np.iinfo(result).max).round()
    found = y.eval(**{name: array(value) for name, value in values.items()})[0]
    assert found.dtype == np.dtype(result)
    np.testing.assert_array_equal(found.asnumpy(), expected)


def test_gelu_joins_the_epilogue_and_changes_no_bit(capfd, monkeypatch):
    random = np.random.RandomState(0)
    values = {
        "x": array(draw(random, (9, 20), "uint8")),
        "w": array(draw(random, (70, 20), "int8")),
        "scale": nd.array(random.randn(70) * 2e-5),
        "shift": nd.array(random.randn(70)),
    }

    def layer(F, *inputs):
        return F.LeakyReLU(F._internal._remx_quantized_fully_connected(*inputs, num_hidden=70), act_type="gelu")

    unfused = layer(nd, *values.values()).asnumpy()
    monkeypatch.setenv("REMX_DUMP_IR", "1")
    np.testing.assert_array_equal(layer(mx.sym, *map(mx.sym.var, values)).eval(**values)[0].asnumpy(), unfused)
    assert "= map(" not in capfd.readouterr().err.split("# after plan_memory")[-1]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("channels", [3, 70])
@pytest.mark.parametrize(
    ("kernel", "stride", "pad"),
    [((3, 3), (2, 2), (1, 1)), ((1, 2), (1, 3), (0, 0)), ((5,), (1,), (2,)), ((2, 3, 4), (2, 1, 3), (1, 0, 2))],
)
def test_max_pooling(dtype, channels, kernel, stride, pad):
    x = draw(np.random.RandomState(0), (2, channels, *(5, 7, 8)[-len(kernel) :]), dtype, 100)
    padded = np.pad(x, [(each, each) for each in (0, 0, *pad)], constant_values=np.iinfo(dtype).min)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (1, 1, *kernel))
    expected = windows[tuple(slice(0, None, step) for step in (1, 1, *stride))].max(tuple(range(-x.ndim, 0)))
    np.testing.assert_array_equal(nd.Pooling(array(x), kernel, stride=stride, pad=pad).asnumpy(), expected)


def test_a_cast_to_bytes_truncates_and_wraps():
    x = [0.9, -0.9, -1.5, 127.9, 255.5, 256, 300.5, -129, 2.0**31 - 128, 2.0**31, -(2.0**40), *range(40)]
    expected = np.float32(x).astype("int64")
    for dtype in ("int8", "uint8"):
        np.testing.assert_array_equal(nd.array(x).astype(dtype).asnumpy(), expected.astype(dtype))


@pytest.mark.skipif("REMX_SIMD" in os.environ, reason="the instruction set is chosen already")
def test_the_portable_kernels():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    settings = os.environ | {"REMX_SIMD": "portable", "OMP_NUM_THREADS": "3"}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
