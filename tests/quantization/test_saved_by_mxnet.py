"""Models that MXNet 1.9.1 fused and quantized for oneDNN give its outputs. `record.py` made them."""

import json
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.contrib import quantization
from quantization.networks import build, run

SAVED = dict(np.load(Path(__file__).with_name("saved_by_mxnet.npz")))
MODELS = [key.removesuffix("/graph") for key in SAVED if key.endswith("/graph")]
#: In the others the two sides round apart. Without VNNI, oneDNN drops a bit of the weights of a convolution that reads
#: `int8`; and remx keeps the recurrence of an LSTM in float32.
ROUNDED_ALIKE = {f"{name}/{way}" for name in ("resnet", "ssd", "bert") for way in ("smart", "full")}


def load(model):
    _, args, aux, x = build(model.split("/")[0])
    graph = mx.sym.load_json(SAVED[f"{model}/graph"].item().decode())
    args |= {
        key.split(":")[1]: mx.nd.array(x, dtype=x.dtype) for key, x in SAVED.items() if key.startswith(f"{model}/arg:")
    }
    return graph, {name: args[name] for name in graph.list_arguments() if name != "data"}, aux, x


def rms(x):
    return np.sqrt(np.mean(x**2))


@pytest.mark.parametrize("model", MODELS)
def test_the_outputs_are_mxnets_to_within_its_own_rounding(model):
    expected = SAVED[f"{model}/output"]
    rounding = rms(expected - SAVED[f"{model.split('/')[0]}/float32"])
    share = 0.02 if model in ROUNDED_ALIKE else 2
    assert rms(run(*load(model)) - expected) <= share * rounding + 1e-6


@pytest.mark.parametrize("model", MODELS)
def test_a_model_is_saved_again_as_it_was(model):
    def form(graph):
        return [(x["op"], x["name"], x.get("attrs"), [form(g) for g in x.get("subgraphs", [])]) for x in graph["nodes"]]

    graph, args, aux, x = load(model)
    assert form(json.loads(graph.tojson())) == form(json.loads(SAVED[f"{model}/graph"].item()))
    shapes, types = graph.infer_shape(data=x.shape)[0], graph.infer_type(data="float32")[0]
    for name, shape, dtype in zip(graph.list_arguments(), shapes, types, strict=True):
        assert (shape, dtype) == ((args | {"data": x})[name].shape, (args | {"data": x})[name].dtype), name
    assert sorted(graph.list_auxiliary_states()) == sorted(aux)


@pytest.mark.parametrize("model", ["resnet/smart", "mobilenet/full"])
def test_nan_in_the_input_is_an_error(model):
    *loaded, x = load(model)
    x[1, 2, 3, 4] = np.nan
    with pytest.raises(mx.MXNetError, match="NaN or infinity"):
        run(*loaded, x)


def test_the_names_of_mxnet_2_and_a_symbol_block(tmp_path):
    graph, args, aux, x = load("resnet/smart")
    text = graph.tojson().replace("_sg_mkldnn_", "_sg_onednn_")
    text = text.replace('"enable_float_output": "True"', '"enabled_float_output": "float32"')
    mx.model.save_checkpoint(str(tmp_path / "net"), 0, mx.sym.load_json(text), args, aux)
    net = mx.gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    np.testing.assert_array_equal(net(x).asnumpy(), run(graph, args, aux, x))


def test_a_write_to_a_weight_is_seen_by_the_next_run():
    graph, args, aux, x = load("ssd/smart")
    executor = graph.bind(mx.cpu(), args | {"data": x}, grad_req="null")
    before = [executor.forward()[0].asnumpy() for _ in range(3)][-1]
    args["fine_weight"][:] = -args["fine_weight"]
    after = executor.forward()[0].asnumpy()
    assert rms(after - before) > 0.05
    np.testing.assert_array_equal(after, run(load("ssd/smart")[0], args, aux, x))


@pytest.mark.parametrize("name", ["resnet", "bert"])
def test_a_fused_model_can_be_quantized(name):
    graph, args, aux, x = load(f"{name}/fused")
    model = quantization.quantize_model(graph, args, aux, calib_mode="naive", calib_data=[x])
    assert "_remx_quantized_fully_connected" in model[0].tojson()
    assert rms(run(*model, x) - SAVED[f"{name}/float32"]) < 0.05 * rms(SAVED[f"{name}/float32"])
