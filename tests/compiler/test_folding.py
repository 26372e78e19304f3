"""What a plan computes from its weights alone is kept between calls, and must follow every change to them."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd


def assign(net, x):
    net[1].gamma.data()[:] = 3


def assign_one(net, x):
    net[1].running_var.data()[2] = 9


def add_in_place(net, x):
    mean = net[1].running_mean.data()
    mean += 1


def set_data(net, x):
    net[0].bias.set_data(nd.arange(8))


def update_the_statistics(net, x):
    with autograd.record():
        y = net(x + 5)
    y.backward()


def take_a_step(net, x):
    with autograd.record():
        y = net(x)
    y.backward()
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}).step(x.size)


def write_from_outside(net, x):
    shared = nd.from_dlpack(net[1].beta.data().to_dlpack_for_write())
    for _ in range(3):
        net(x)
    shared[:] = -2


@pytest.mark.parametrize(
    "change", [assign, assign_one, add_in_place, set_data, update_the_statistics, take_a_step, write_from_outside]
)
def test_a_folded_batch_norm_follows_its_parameters(change):
    mx.random.seed(0)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(8, 1), gluon.nn.BatchNorm())
    net.initialize()
    net.hybridize()
    x = nd.random.normal(shape=(2, 4, 5, 5))
    before = [net(x).asnumpy() for _ in range(3)]
    change(net, x)
    weight, bias, gamma, beta, mean, variance = (each.data().asnumpy() for each in net.collect_params().values())
    sums = x.asnumpy().transpose(0, 2, 3, 1) @ weight.reshape(8, 4).T + bias
    expected = ((sums - mean) / np.sqrt(variance + 1e-5) * gamma + beta).transpose(0, 3, 1, 2)
    assert abs(expected - before[-1]).max() > 0.01
    for _ in range(3):
        np.testing.assert_allclose(net(x).asnumpy(), expected, atol=1e-5)
