"""The fused RNN, against one sequence and one step at a time."""

import numpy as np
from operators.runner import case, refusal, uniform
from scipy.special import expit

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
STEPS, BATCH, FEATURES, UNITS = 3, 3, 2, 4


def step(mode, of_input, of_state, hidden, cell, limits):
    if mode == "lstm":
        enter, forget, candidate, leave = np.split(of_input + of_state, 4)
        cell = np.clip(expit(forget) * cell + expit(enter) * np.tanh(candidate), *limits)
        return expit(leave) * np.tanh(cell), cell
    if mode == "gru":
        reset, update, _ = np.split(expit(of_input + of_state), 3)
        return (1 - update) * np.tanh(
            np.split(of_input, 3)[2] + reset * np.split(of_state, 3)[2]
        ) + update * hidden, cell
    return (np.tanh(of_input + of_state) if mode == "rnn_tanh" else np.maximum(of_input + of_state, 0)), cell


def recurrent(mode, layers=1, directions=1, projection=None, lengths=None, limit=None, **options):
    width, rows, cells = projection or UNITS, GATES[mode] * UNITS, layers * directions
    shapes = [
        [(rows, FEATURES if cell < directions else directions * width), (rows, width), (projection or 0, UNITS)]
        for cell in range(cells)
    ]
    ends = np.cumsum(np.prod(shapes, 2))
    states = [uniform(cells, BATCH, width), uniform(cells, BATCH, UNITS)][: 1 + (mode == "lstm")]
    limits = (-limit, limit) if limit else (-np.inf, np.inf)

    def expect(x, parameters, *rest):
        *weights, biases = np.split(parameters, ends)
        hidden, memory = rest[0].copy(), rest[len(states) - 1].copy()
        for layer in range(layers):
            y = np.zeros((STEPS, BATCH, directions, width))
            for direction, example in np.ndindex(directions, BATCH):
                cell = layer * directions + direction
                on_input, on_state, on_output = map(np.reshape, weights[3 * cell :], shapes[cell])
                input_bias, state_bias = biases.reshape(cells, 2, rows)[cell]
                h, c = hidden[cell, example], memory[cell, example]
                for at in range(lengths[example] if lengths else STEPS)[:: 1 - 2 * direction]:
                    h, c = step(mode, on_input @ x[at, example] + input_bias, on_state @ h + state_bias, h, c, limits)
                    h = y[at, example, direction] = on_output @ h if projection else h
                hidden[cell, example], memory[cell, example] = h, c
            x = y.reshape(STEPS, BATCH, -1)
        return (x, hidden, memory)[: 1 + len(states)]

    inputs = [uniform(STEPS, BATCH, FEATURES), uniform(ends[-1] + 2 * cells * rows), *states]
    attrs = {"mode": mode, "state_size": UNITS, "num_layers": layers, "bidirectional": directions == 2}
    attrs |= {"state_outputs": True, "projection_size": projection, "use_sequence_length": bool(lengths)}
    if limit:
        attrs |= {"lstm_state_clip_min": -limit, "lstm_state_clip_max": limit}
    case("RNN", inputs + ([np.int32(lengths)] if lengths else []), attrs, expect, **options)


for mode in GATES:
    recurrent(mode)
    recurrent(mode, layers=2, directions=2)
for mode in ("gru", "lstm"):
    recurrent(mode, layers=2, directions=2, lengths=[3, 1, 0], differs="MXNet takes lengths only on a GPU")
recurrent("lstm", layers=2, directions=2, projection=3, differs="MXNet trains a projection only on a GPU")
recurrent("lstm", limit=0.25, differs="MXNet clips only on a GPU")

# Two layers of one unit, each of which copies its input.
COPYING = [uniform(40, 30, 1, low=0.5), [1.0, 0, 1, 0, 0, 0, 0, 0], np.zeros((2, 30, 1))]
DROPPING = {"mode": "rnn_relu", "state_size": 1, "num_layers": 2, "p": 0.5}


def drops_half(y, x, *_):
    np.testing.assert_allclose(y, np.where(y == 0, 0, 2 * x))
    assert abs((y == 0).mean() - 0.5) < 0.08


case("RNN", COPYING, DROPPING, lambda x, *_: x, varied=[0], differs="MXNet's gradient has dropout in inference too")
case("RNN", COPYING, DROPPING, check=drops_half, training=True, varied=[0])
refusal("RNN", COPYING, DROPPING | {"num_layers": 3}, r"parameters has shape \(8,\).* needs \(12,\)")
refusal("RNN", COPYING, DROPPING | {"state_size": 0}, "state_size is 0")
refusal("RNN", COPYING, DROPPING | {"projection_size": 1}, "only for mode='lstm'")
