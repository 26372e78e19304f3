"""`optimize_for` with `op_names`, which gathers the calls of some operators into `_CachedOp` nodes."""

import ctypes
import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd, sym
from mxnet.base import _LIB, c_str, c_str_array

FUNCTIONS = {"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "elemwise_add": np.add, "elemwise_mul": np.multiply}


def outline(text):
    """The operators of a saved graph in order, with a list for each subgraph."""
    nodes = (node for node in text["nodes"] if node["op"] != "null")
    return [outline(node["subgraphs"][0]) if node["op"] == "_CachedOp" else node["op"] for node in nodes]


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_keep_their_results(seed):
    random = np.random.default_rng(seed)
    inputs = dict(zip("xy", random.normal(size=(2, 3)), strict=True))
    values = [(sym.var(name), value) for name, value in inputs.items()]
    for name in random.choice(list(FUNCTIONS), 14):
        symbols, arrays = zip(
            *(values[at] for at in random.integers(len(values), size=FUNCTIONS[name].nin)), strict=True
        )
        values.append((getattr(sym, name)(*symbols), FUNCTIONS[name](*arrays)))
    chosen = random.choice(list(FUNCTIONS), 3, replace=False).tolist()
    outputs, expected = zip(*values[-4:], values[-1], values[0], strict=True)
    text = sym.Group(outputs).optimize_for("default", op_names=chosen).tojson()
    for part in outline(json.loads(text)):
        assert set(part) <= set(chosen) if isinstance(part, list) else part not in chosen
    graph = sym.load_json(text)
    results = graph.eval(**{name: nd.array(inputs[name]) for name in graph.list_inputs()})
    np.testing.assert_allclose([result.asnumpy() for result in results], expected, rtol=1e-4, atol=1e-5)


def test_a_subgraph_ends_where_it_would_close_a_cycle():
    x = sym.exp(sym.var("x"))
    graph = (sym.cos(x) + sym.sin(x)).optimize_for("default", op_names=["exp", "sin", "_plus"])
    assert outline(json.loads(graph.tojson())) == [["exp", "sin"], "cos", ["elemwise_add"]]
    with pytest.raises(mx.MXNetError, match="no operator 'sine'"):
        x.optimize_for("default", op_names=["sine"])


def test_shapes_flow_back_through_a_subgraph():
    layer = sym.FullyConnected(sym.var("x"), sym.tanh(sym.var("w")), num_hidden=5, no_bias=True)
    assert layer.optimize_for("default", op_names=["tanh"]).infer_shape(x=(2, 3))[0] == [(2, 3), (5, 3)]


def test_a_partitioned_block_trains_and_is_exported_so(tmp_path):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(1, use_bias=False), mx.gluon.nn.Activation("relu"), mx.gluon.nn.BatchNorm(momentum=0.5))
    net.initialize("ones")
    net.hybridize(backend="default", op_names=["FullyConnected", "BatchNorm"])
    with mx.autograd.record():
        y = net(nd.array([[1], [5]]))
    y.backward(nd.array([[1], [3]]))
    np.testing.assert_allclose([net[2].gamma.grad().item(), net[2].running_mean.data().item()], [2, 1.5], rtol=1e-5)
    graph, weights = net.export(tmp_path / "net")
    assert outline(json.loads(sym.load(graph).tojson())) == [["FullyConnected"], "Activation", ["BatchNorm"]]
    loaded = mx.gluon.SymbolBlock.imports(graph, "data", weights)
    np.testing.assert_allclose(loaded(nd.array([[4]])).item(), 2.5**0.5, rtol=1e-5)


def test_operators_can_be_chosen_as_in_mxnet():
    graph = sym.sin(sym.exp(sym.var("x")))
    _LIB.MXSetSubgraphPropertyOpNamesV2(c_str("default"), ctypes.c_uint(1), c_str_array(["exp"]))
    chosen = graph.get_backend_symbol("default")
    _LIB.MXRemoveSubgraphPropertyOpNamesV2(c_str("default"))
    assert outline(json.loads(chosen.tojson())) == [["exp"], "sin"]
    assert outline(json.loads(graph.get_backend_symbol("default").tojson())) == ["exp", "sin"]
