"""What people who come from PyTorch and notebooks write."""

import io
import pickle
import re
import sys
import types

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon import nn


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_one_element_is_a_number(shape, dtype):
    x = nd.full(shape, -2.5).astype(dtype)
    assert [float(x), int(x), x.item(), f"{x:.2f}", f"{x:>6}"] == [-2.5, -2, -2.5, "-2.50", "  -2.5"]
    assert type(x.item()) is float and x.tolist() == np.full(shape, -2.5).tolist()
    assert f"{x}" == str(x)


def test_integers_stay_exact():
    x = nd.array([2**60 + 1], dtype="int64")
    assert int(x) == x.item() == x.tolist()[0] == int(f"{x:d}") == 2**60 + 1


@pytest.mark.parametrize("convert", [float, int, "{:.1f}".format])
def test_several_elements_are_no_number(convert):
    with pytest.raises(TypeError, match=r"shape \(2,\) is not a single number"):
        convert(nd.ones(2))


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 3, 4), (5, 1, 3, 4)])
@pytest.mark.parametrize("right", [(4,), (4, 2), (2, 4, 2)])
def test_at_is_matmul(left, right):
    a, b = (np.random.default_rng(0).normal(size=shape).astype("float32") for shape in (left, right))
    layer = nn.HybridLambda(lambda F, x, y: x @ y)
    for hybrid in False, True:
        layer.hybridize(hybrid)
        product = layer(nd.array(a), nd.array(b))
        assert type(product) is nd.NDArray and product.shape == (a @ b).shape
        np.testing.assert_allclose(product.asnumpy(), a @ b, atol=1e-5)


def test_at_takes_sparse_matrices_and_no_other_type():
    assert (nd.eye(2).tostype("csr") @ nd.array([[1], [2]])).tolist() == [[1], [2]]
    with pytest.raises(TypeError, match="NDArray and list"):
        nd.eye(2) @ [1, 2]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"pin_memory": True}])
def test_dictionaries_are_batched_by_key(options):
    examples = [{"x": nd.full(2, i), "name": f"n{i}", "more": {"y": i, "pair": (i, 0.5)}} for i in range(3)]
    examples[1] = dict(reversed(examples[1].items()))
    first, last = gluon.data.DataLoader(examples, 2, **options)
    assert first["x"].tolist() == [[0, 0], [1, 1]] and first["name"] == ["n0", "n1"]
    assert [part.tolist() for part in first["more"]["pair"]] == [[0, 1], [0.5, 0.5]]
    assert last["more"]["y"].tolist() == [2]


def test_dictionaries_need_the_same_keys():
    with pytest.raises(ValueError, match=r"keys \['x'\], and another \['x', 'y'\]"):
        list(gluon.data.DataLoader([{"x": 1}, {"x": 1, "y": 2}], 2))


class Plain(gluon.Block):
    def __init__(self, in_units=0):
        super().__init__()
        self.features = nn.HybridSequential()
        self.features.add(nn.Dense(3, "relu"), nn.Dense(4, in_units=in_units, prefix="second_"))

    def forward(self, x):
        return nd.softmax(self.features(x[:, : x.shape[1] - 1]))


class Traced(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(4)

    def forward(self, x, y):
        return self.dense(x.reshape(x.shape[0], -1)) + y.sum()


def ready(net):
    net.initialize()
    return net


def test_a_shape_error_names_its_layer():
    with pytest.raises(mx.MXNetError, match=r"weight has shape \(4, 5\)") as caught:
        ready(Plain(in_units=5))(nd.ones((2, 7)))
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert str(error).splitlines()[1:] == ["The layer is Dense 'second', at features.1 in Plain."]


def test_the_summary_of_a_hybridized_block_has_its_layers(capsys):
    net = ready(Plain())
    net.hybridize()
    net(nd.ones((2, 7)))
    compiled = net.features._cached_op
    net.summary(nd.ones((2, 7)))
    printed = capsys.readouterr().out
    assert re.findall(r"Dense-\d +(\(.*\)) +(\d+)", printed) == [("(2, 3)", "21"), ("(2, 4)", "16")]
    assert compiled is not None and net.features._cached_op is compiled


def test_a_notebook_gets_the_summary_as_a_table(monkeypatch):
    shown = []
    display = types.SimpleNamespace(display=lambda bundle, raw: shown.append(bundle))
    monkeypatch.setitem(sys.modules, "IPython", types.ModuleType("IPython"))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr(sys, "stdout", type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})())
    ready(nn.Dense(3)).summary(nd.ones((2, 7)))
    assert "<tr><td>Dense-1</td><td>(2, 3)</td><td>24</td></tr>" in shown[0]["text/html"]
    assert "Total params: 24" in shown[0]["text/plain"] and not sys.stdout.getvalue()


def edge_labels(net, **shape):
    return re.findall(r'-> \d+ \[label="?(\w*)', mx.viz.plot_network(net, shape=shape).source)


def test_hybrid_blocks_are_drawn_as_graphs():
    assert edge_labels(Plain().features, pixels=(2, 6)) == ["6", "3", "3"]
    assert edge_labels(ready(Traced()), x=(2, 3, 5), y=(2, 1)) == ["3x5", "15", "1", "4", ""]
    assert "5x8" in edge_labels(gluon.rnn.LSTM(4, layout="NTC"), data=(2, 5, 8))
    assert "FullyConnected\n4" in mx.viz.plot_network(Plain().features).source
    data = mx.sym.var("data")
    assert edge_labels(gluon.SymbolBlock(mx.sym.FullyConnected(data, num_hidden=2), data), data=(1, 9)) == ["9"]


def test_other_blocks_are_drawn_as_trees():
    source = mx.viz.plot_network(ready(Plain()), shape={"x": (2, 7)}).source
    assert "features\nHybridSequential\n(2, 4)" in source and "0\nDense\n(2, 3)" in source
    assert sorted(re.findall(r"(\d) -> (\d)", source)) == [("0", "1"), ("1", "2"), ("1", "4"), ("2", "3")]
