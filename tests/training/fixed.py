"""Inputs and weights that are the same in remx and in MXNet, whose random numbers differ."""

import zlib

import mxnet as mx
import numpy as np
import pytest

IS_REMX = hasattr(mx, "__remx_version__")


def normal(*shape, seed=0, dtype="float32"):
    return mx.nd.array(np.random.RandomState(seed).normal(size=shape), dtype=dtype)


def classes(count, *shape, seed=0):
    return mx.nd.array(np.random.RandomState(seed).randint(count, size=shape))


@mx.init.register
class ByName(mx.init.Initializer):
    """Values that depend only on a parameter's name and shape."""

    def _init_weight(self, name, array):
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=array.shape)
        array[:] = 0.5 + abs(values) if name.endswith("var") else values / np.sqrt(values[0].size)

    def __call__(self, name, array):
        self._init_weight(name, array)


def each(*expressions):
    """Runs a test once for each Python expression, which also names the case."""
    return pytest.mark.parametrize("expression", expressions, ids=lambda text: text.replace(" ", ""))


def cases(table):
    """Runs a test for each expression in a dict, with what that needs as `given`."""
    return pytest.mark.parametrize(("expression", "given"), table.items(), ids=[key.replace(" ", "") for key in table])


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def differentiated(block, run, *inputs):
    """The outputs of a recorded call, and the gradients of the first input and of the block's parameters."""
    inputs[0].attach_grad()
    with mx.autograd.record():
        outputs = run(*inputs)
        # MXNet keeps only one of the gradients of a head that is listed twice.
        heads = [output * 1 for output in leaves(outputs)]
    mx.autograd.backward(heads, [normal(*head.shape, seed=9, dtype=head.dtype) for head in heads])
    params = block.collect_params().items()
    learned = {name: param.data() if param.grad_req == "null" else param.grad() for name, param in params}
    return outputs, inputs[0].grad, learned


def squared(F, x):
    """A function for `HybridLambda` that a pickle can name."""
    return F.square(x)
