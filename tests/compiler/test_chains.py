"""The CPU runs some layers depth-first, once their weights have been used before."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd, sym
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, size, stride, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=padding)
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


class InNumPy:
    def conv(self, x, weight, shape, stride=1):
        formula = "nchwij,ocij->nohw" if shape[1] > 1 else "nchwij,cdij->nchw"
        return np.einsum(formula, windows(x, shape[2], stride, 0), weight, optimize=True)

    def relu(self, x):
        return np.maximum(x, 0)

    def pool(self, x):
        return windows(x, 3, 2, -np.inf).max(axis=(4, 5))


class InSymbols:
    def conv(self, x, weight, shape, stride=1):
        form = {"kernel": shape[2:], "stride": (stride,) * 2, "pad": (shape[2] // 2,) * 2}
        groups = 1 if shape[1] > 1 else shape[0]
        return sym.Convolution(x, weight, no_bias=True, num_filter=shape[0], num_group=groups, **form)

    def relu(self, x):
        return sym.relu(x)

    def pool(self, x):
        return sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")


SHAPES = {"x": (2, 8, 37, 30), "wide": (40, 8, 1, 1), "each": (40, 1, 3, 3), "narrow": (8, 40, 1, 1)}


def inverted_residual(conv, F, x):
    return [conv(F.relu(conv(F.relu(conv(x, "wide")), "each")), "narrow") + x]


def pooled(conv, F, x):
    return [F.pool(F.relu(conv(x, "wide"))), conv(conv(conv(x * 2, "wide"), "each", 2), "narrow")]


def inner_image_as_an_output(conv, F, x):
    inner = conv(conv(x, "wide"), "each")
    return [conv(inner, "narrow"), inner]


def input_overwritten_between_the_layers(conv, F, x):
    shifted = conv(conv(x, "wide"), "narrow") + 1
    return [conv(conv(conv(shifted, "wide"), "each"), "narrow") + F.relu(shifted) * 3]


@pytest.mark.parametrize(
    "network", [inverted_residual, pooled, inner_image_as_an_output, input_overwritten_between_the_layers]
)
def test_every_call_gives_numpy_s_results(network):
    def apply(F, values):
        return network(lambda x, name, stride=1: F.conv(x, values[name], SHAPES[name], stride), F, values["x"])

    rng = np.random.default_rng(0)
    graph = sym.Group(apply(InSymbols(), {name: sym.var(name) for name in SHAPES}))
    compiled = mx.nd.CachedOp(graph)
    arrays = {name: nd.zeros(shape) for name, shape in SHAPES.items()}
    for _ in range(2):
        values = {name: rng.standard_normal(shape).astype("float32") for name, shape in SHAPES.items()}
        for name, array in arrays.items():
            array[:] = values[name]
        expected = apply(InNumPy(), {name: value.astype("float64") for name, value in values.items()})
        for _ in range(3):
            results = compiled(*(arrays[name] for name in graph.list_arguments()))
            for result, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
                np.testing.assert_allclose(result.asnumpy(), wanted, atol=1e-5 * abs(wanted).max())
