"""Results are the same, bit for bit, on any number of threads. Run as a program, this file prints their digests."""

import hashlib
import os
import subprocess
import sys

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn


def layers():
    """Layers with the shapes of their inputs, on both sides of the sizes at which the kernels cut their work."""
    rng = np.random.default_rng(0)
    for rows, depth, units in [(8, 2300, 96), (20, 1100, 700), (64, 1100, 96), (700, 300, 40), (3000, 70, 130)]:
        yield nn.Dense(units), (rows, depth)
    for _ in range(24):
        batch, inputs, outputs, side = (int(rng.integers(1, most)) for most in (5, 200, 200, 30))
        size, stride = int(rng.choice([1, 3, 3, 5])), int(rng.choice([1, 1, 2]))
        yield nn.Conv2D(outputs, size, stride, size // 2), (batch, inputs, side, side + 1)
    yield nn.Conv2D(32, 3, padding=1), (8, 32, 56, 56)
    yield nn.Conv2D(96, 3, padding=1, groups=96), (4, 96, 30, 30)
    yield nn.Conv2DTranspose(40, 4, 2, 1), (3, 50, 14, 14)
    yield nn.BatchNorm(), (8, 50, 30, 30)
    yield nn.LayerNorm(), (900, 300)
    yield nn.AvgPool2D(3, 2), (4, 40, 40, 40)
    yield nn.Embedding(4, 200), (3000,)
    yield gluon.rnn.LSTM(150), (12, 20, 1100)
    yield nn.HybridLambda(lambda F, x: F.log_softmax(x).sum(axis=0)), (300, 2000)
    yield nn.HybridLambda(lambda F, x: F.batch_dot(x, x, transpose_b=True)), (5, 60, 1100)
    yield nn.Conv2D(80, 3, padding=1, groups=20), (3, 80, 20, 20)
    yield nn.Dense(3000), (1, 3000)
    yield nn.HybridLambda(lambda F, x: F.dot(x, x, transpose_b=True)), (2, 300_000)
    yield nn.HybridLambda(lambda F, x: F.topk(x, k=9, ret_typ="value").sin()), (40, 3000)
    yield nn.HybridLambda(lambda F, x: F.contrib.AdaptiveAvgPooling2D(x, output_size=7)), (2, 30, 40, 40)
    # Each comes twice, since every other layer is compiled.
    for shape in [(1, 700, 64), (7, 130, 32)]:
        for _ in range(2):
            yield nn.HybridLambda(lambda F, x: F.batch_dot(F.batch_dot(x, x, transpose_b=True).softmax(), x)), shape
            yield nn.HybridLambda(lambda F, x: F.log_softmax(x).pick(x.argmax(axis=2))), shape
            yield nn.LayerNorm(), shape


def print_digests():
    mx.random.seed(0)
    for index, (layer, shape) in enumerate(layers()):
        layer.initialize()
        layer.hybridize(active=index % 2 == 0)
        x = nd.random.normal(shape=shape)
        x = x.relu() if index % 3 == 0 else x
        x.attach_grad()
        with autograd.record():
            y = layer(x)
        y.backward(nd.random.normal(shape=y.shape))
        grads = [param.grad() for param in layer.collect_params().values() if param.grad_req != "null"]
        digests = (hashlib.sha256(array.asnumpy().tobytes()).hexdigest()[:8] for array in (y, x.grad, *grads))
        print(layer.name, shape, *digests)


def test_the_number_of_threads_changes_no_result():
    def digests(threads):
        variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
        return subprocess.check_output([sys.executable, __file__], env=variables, text=True).splitlines()

    alone = digests(1)
    assert len(alone) == len(list(layers()))
    for threads in (2, 3, 8):
        assert digests(threads) == alone


if __name__ == "__main__":
    print_digests()
