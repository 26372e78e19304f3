"""The fused RNN in float32 at sizes where it packs its weights and fills vectors, against NumPy and its differences."""

import numpy as np
import pytest
from mxnet import autograd, nd
from operators.cases_recurrent import GATES, step

FEATURES = 5


def layer(mode, x, parameters, hidden, memory):
    """The outputs and the last states of a bidirectional layer."""
    units = hidden.shape[2]
    rows = GATES[mode] * units
    *weights, biases = np.split(parameters, np.cumsum([rows * FEATURES, rows * units] * 2))
    y, hidden, memory = np.zeros((*x.shape[:2], 2, units)), hidden.copy(), memory.copy()
    for way in range(2):
        on_input, on_state = (weight.reshape(rows, -1) for weight in weights[2 * way :][:2])
        input_bias, state_bias = biases.reshape(2, 2, rows, 1)[way]
        h, c = hidden[way].T, memory[way].T
        for at in range(len(x))[:: 1 - 2 * way]:
            h, c = step(mode, on_input @ x[at].T + input_bias, on_state @ h + state_bias, h, c, (-np.inf, np.inf))
            y[at, :, way] = h.T
        hidden[way], memory[way] = h.T, c.T
    return [y.reshape(*x.shape[:2], -1), hidden, memory][: 2 + (mode == "lstm")]


class Problem:
    """A loss that weighs every output of a layer."""

    def __init__(self, mode, steps, batch, units):
        self.mode, self.units, self.rng = mode, units, np.random.default_rng(0)
        self.shapes = [
            (steps, batch, FEATURES),
            2 * GATES[mode] * units * (FEATURES + units + 2),
            *[(2, batch, units)] * 2,
        ]
        self.point = self.draw()
        self.point[1] /= 2 * np.sqrt(units + FEATURES)
        self.weights = [self.rng.normal(size=output.shape) for output in layer(mode, *self.point)]

    def draw(self):
        return [self.rng.normal(size=shape) for shape in self.shapes]

    def loss(self, distance, direction):
        outputs = layer(self.mode, *(at + distance * way for at, way in zip(self.point, direction, strict=True)))
        return sum(map(np.vdot, outputs, self.weights))

    def record(self):
        """The inputs, the outputs and the loss. Call it while recording."""
        inputs = [nd.array(value) for value in self.point[: len(self.weights) + 1]]
        for given in inputs:
            given.attach_grad()
        outputs = nd.RNN(
            *inputs, mode=self.mode, state_size=self.units, num_layers=1, bidirectional=True, state_outputs=True
        )
        return inputs, outputs, sum(map(inner, outputs, self.weights))


def inner(x, weights):
    return (x * nd.array(weights)).sum()


@pytest.mark.parametrize("mode", GATES)
@pytest.mark.parametrize("sizes", [(1, 2, 16), (5, 1, 37), (19, 3, 21), (17, 33, 70)])
def test_outputs_and_gradients(mode, sizes):
    problem = Problem(mode, *sizes)
    with autograd.record():
        inputs, outputs, loss = problem.record()
    loss.backward()
    for found, expected in zip(outputs, layer(mode, *problem.point), strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected, atol=1e-5)
    for varied, given in enumerate(inputs):
        direction = [way * (at == varied) for at, way in enumerate(problem.draw())]
        slope = (problem.loss(1e-8, direction) - problem.loss(-1e-8, direction)) / 2e-8
        gradient = given.grad.asnumpy().astype("float64")
        assert np.vdot(gradient, direction[varied]) == pytest.approx(slope, abs=1e-4 * np.linalg.norm(gradient))


@pytest.mark.parametrize("mode", ["rnn_tanh", "gru", "lstm"])
def test_the_second_order(mode):
    problem = Problem(mode, 4, 2, 6)
    direction = problem.draw()
    with autograd.record():
        inputs, _, loss = problem.record()
        slope = sum(map(inner, autograd.grad(loss, inputs, create_graph=True), direction))
    slope.backward()
    below, at, above = (problem.loss(distance, direction) for distance in (-1e-4, 0, 1e-4))
    found = sum(map(np.vdot, (given.grad.asnumpy() for given in inputs), direction))
    assert found == pytest.approx((below - 2 * at + above) / 1e-8, rel=1e-3)
