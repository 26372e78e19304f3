"""`mx.contrib.quantization` and `remx quantize`."""

import ctypes
import json
import logging
from collections import Counter

import mxnet as mx
import numpy as np
import pytest
from mxnet import cli, gluon, nd
from mxnet.contrib import quantization
from quantization.networks import NETWORKS, build, run


def error(found, exact):
    return np.sqrt(np.mean((found - exact) ** 2) / np.mean(exact**2))


def operators(graph):
    return Counter(node["op"] for node in json.loads(graph.tojson())["nodes"])


def quantize(name="resnet", change=lambda x: [x], **options):
    graph, args, aux, x = build(name)
    return quantization.quantize_model(graph, args, aux, **{"calib_mode": "naive", "calib_data": change(x)} | options)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    "mode, dtype, extent, granularity",
    [
        ("naive", "auto", "smart", "channel-wise"),
        ("entropy", "int8", "full", "tensor-wise"),
        ("none", "int8", "full", "channel-wise"),
    ],
)
def test_a_model_keeps_its_outputs_and_can_be_saved(name, mode, dtype, extent, granularity, tmp_path):
    graph, args, aux, x = build(name)
    options = {"quantized_dtype": dtype, "quantize_mode": extent, "quantize_granularity": granularity}
    model = quantize(name, lambda x: mx.io.NDArrayIter(x, batch_size=2), calib_mode=mode, **options)
    assert not {"Convolution", "FullyConnected"} & set(operators(model[0]))
    assert ("Embedding" in operators(model[0])) == ("Embedding" in operators(graph) and extent == "smart")
    assert model[0].list_outputs() == graph.list_outputs()
    found = run(*model, x)
    assert 0 < error(found, run(graph, args, aux, x)) < 0.04

    mx.model.save_checkpoint(str(tmp_path / "net"), 0, *model)
    loaded, *parameters = mx.model.load_checkpoint(str(tmp_path / "net"), 0)
    module = mx.mod.Module(loaded, label_names=None)
    module.bind([("data", x.shape)], for_training=False)
    module.set_params(*parameters)
    np.testing.assert_array_equal(module.predict(x).asnumpy(), found)


def test_a_calibrated_resnet_is_one_kernel_for_each_convolution(capfd, monkeypatch):
    model = quantize(quantized_dtype="auto")
    monkeypatch.setenv("REMX_DUMP_IR", "1")
    run(*model, build("resnet")[3])
    plan = capfd.readouterr().err.split("# after plan_memory")[-1]
    convolutions = [line for line in plan.splitlines() if "= conv(" in line]
    # The shortcut and the last convolution give real numbers.
    assert Counter(line.split()[1][:2] for line in convolutions) == {"u8": 4, "f3": 2}
    assert [line.split()[1][:2] for line in plan.splitlines() if "= pool(" in line] == ["u8"]
    assert not model[2]
    # Only the input is searched for NaN.
    assert plan.count("check_range") == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "ssd"])
def test_nan_in_an_input_gives_no_plausible_answer(name, bad):
    x = build(name)[3]
    x[1, 2, 3, 4] = bad
    with pytest.raises(mx.MXNetError, match="NaN or infinity"):
        run(*quantize(name), x)
    found = run(*quantize(name, calib_mode="none"), x)
    assert np.isnan(found[1]).any() and np.isfinite(found[0]).all()


def test_nan_that_arises_between_two_layers_is_an_error():
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, no_bias=True, name="first")
    graph = mx.sym.FullyConnected(mx.sym.relu(hidden + mx.sym.sqrt(hidden)), num_hidden=2, no_bias=True, name="second")
    weights = {"first_weight": nd.eye(2), "second_weight": nd.eye(2)}
    model = quantization.quantize_model(graph, weights, {}, calib_mode="naive", calib_data=[nd.array([[4, 1]])])
    np.testing.assert_allclose(run(*model, nd.array([[1, 4]])), [[2, 6]], atol=0.05)
    with pytest.raises(mx.MXNetError, match="NaN or infinity"):
        run(*model, nd.array([[-1, 4]]))


def test_a_mask_of_minus_infinity_that_pooling_removes_is_no_error():
    pooled = mx.sym.Pooling(mx.sym.log(mx.sym.var("data")), kernel=(2,))
    graph = mx.sym.Convolution(pooled, kernel=(1,), num_filter=1, no_bias=True, name="it")
    x = nd.array([[[0, np.e, 0]]])
    model = quantization.quantize_model(graph, {"it_weight": nd.ones((1, 1, 1))}, {}, calib_data=[x])
    np.testing.assert_allclose(run(*model, x), [[[1, 1]]], atol=1e-5)


@pytest.mark.parametrize(
    "before, steps",
    [
        (mx.sym.relu, 255),
        (lambda x: mx.sym.clip(x, 0, 300).flatten() + mx.sym.relu(x * 0), 255),
        (lambda x: mx.sym.clip(x, -1, 300), 127),
        (lambda x: mx.sym.relu(x) + x * 0, 127),
    ],
)
def test_without_calibration_data_that_is_never_negative_has_all_eight_bits(before, steps):
    graph = mx.sym.FullyConnected(before(mx.sym.var("data")), num_hidden=256, no_bias=True, name="same")
    quantized, *parameters = quantization.quantize_model(graph, {"same_weight": nd.eye(256)}, {}, calib_mode="none")
    x = np.arange(256)[None]
    found = run(mx.sym.load_json(quantized.tojson()), *parameters, nd.array(x))
    np.testing.assert_allclose(found, (x * steps / 255).round() * 255 / steps, atol=1e-3)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_rounding_errors_of_a_filter_cancel(layout):
    weight = np.random.RandomState(0).randn(8, 64, 3, 3)
    graph = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=8, no_bias=True, layout=layout, name="it")
    given = {"it_weight": nd.array(np.moveaxis(weight, 1, layout.index("C")))}
    made = quantization.quantize_model(graph, given, {}, calib_mode="none")[1]
    integers = np.moveaxis(made["it_weight_quantize"].asnumpy(), layout.index("C"), 1)
    errors = weight / made["it_weight_quantize_scale"].asnumpy().reshape(8, 1, 1, 1) - integers
    assert abs(errors).max() < 0.751 and abs(errors.sum((1, 2, 3))).max() < 0.501
    # With each weight at its nearest, nine errors would sum to a deviation of 0.87.
    assert errors.sum((2, 3)).std() < 0.45


def test_weights_leave_room_for_sums_of_four_in_16_bits():
    weight = quantize("bert", quantize_granularity="channel-wise")[1]["narrow_weight_quantize"].asnumpy().astype(int)
    fours = weight.reshape(16, -1, 2, 2, 2)
    largest = np.maximum(fours.clip(0).sum((2, 4)), -fours.clip(None, 0).sum((2, 4))).max((1, 2))
    assert largest.max() <= 128 and largest.min() >= 124


def test_entropy_clips_an_outlier_that_would_cost_the_rest_their_precision():
    graph = mx.sym.FullyConnected(mx.sym.relu(mx.sym.var("data")), num_hidden=64, no_bias=True, name="same")
    x = np.random.RandomState(0).randn(2000, 64)
    samples = [nd.array(x[:1000]), nd.array(x[1000:])]
    samples[1][0, 0] = 60
    errors = {}
    for mode in ("naive", "entropy"):
        model = quantization.quantize_model(graph, {"same_weight": nd.eye(64)}, {}, calib_mode=mode, calib_data=samples)
        errors[mode] = error(run(*model, nd.array(x)), x.clip(0))
    assert errors["entropy"] < errors["naive"] / 5


@pytest.mark.parametrize("groups", [None, 1, 2])
def test_the_bias_gives_back_what_rounding_the_weight_loses_on_average(groups):
    random = np.random.RandomState(0)
    x, weight = random.randint(256, size=(50, 8, 1, 1)).astype("f4"), random.randn(4, 8 // (groups or 1), 1, 1)
    x[0] = 255
    data = mx.sym.var("data")
    if groups:
        graph = mx.sym.Convolution(data, kernel=(1, 1), num_filter=4, num_group=groups, no_bias=True, name="it")
    else:
        graph, weight = mx.sym.FullyConnected(data.flatten(), num_hidden=4, no_bias=True, name="it"), weight[..., 0, 0]
    exact = graph, {"it_weight": nd.array(weight)}, {}
    model = quantization.quantize_model(*exact, calib_mode="naive", calib_data=[x[:20], x[20:]], quantized_dtype="auto")
    errors = run(*model, nd.array(x)) - run(*exact, nd.array(x))
    assert abs(errors.mean(0)).max() < 1e-3 < 0.1 < errors.std(0).min()


def test_layers_that_stay_float32_are_reported(caplog):
    with caplog.at_level(logging.INFO):
        graph = quantize("lstm", logger=logging)[0]
        assert operators(graph)["RNN"] == 1
        graph = quantize(excluded_sym_names=["stem"], excluded_op_names=["FullyConnected"], logger=logging)[0]
    assert (operators(graph)["Convolution"], operators(graph)["FullyConnected"]) == (1, 1)
    for line in ("lstm stays float32: RNN has no int8 form", "stem stays float32: it is excluded", "a1 is int8"):
        assert line in caplog.text
    with pytest.warns(UserWarning, match="no nodes.*stme"):
        quantize(excluded_sym_names=["stme"])


def test_a_layer_whose_sums_could_overflow_stays_float32(caplog):
    graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="long")
    with caplog.at_level(logging.INFO):
        model = quantization.quantize_model(
            graph, {"long_weight": nd.ones((1, 70000))}, {}, calib_mode="none", logger=logging
        )
    assert run(*model, nd.ones((1, 70000))).item() == 70000
    assert "long stays float32: a sum of its 70000 products could overflow" in caplog.text


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda x: [x[:, :2]], r"'data' of shape \(4, 2, 12, 12\).*stem"),
        (lambda x: [x[0]], r"'data' of shape \(3, 12, 12\)"),
        (lambda x: [], "no batch for 'data'"),
        (lambda x: [x, x / 0], "'data' holds NaN or infinity in batch 1"),
        (lambda x: [x * 0 + 3e38], "'.*_output' holds NaN or infinity"),
    ],
)
def test_bad_calibration_data_is_named(change, message):
    with pytest.raises(mx.MXNetError, match=message):
        quantize(change=change)


def test_a_weight_with_nan_is_named():
    graph, args, aux, x = build("resnet")
    args["b1_weight"][3, 0, 0, 0] = np.nan
    with pytest.raises(mx.MXNetError, match="'b1_weight', the weight of layer 'b1', holds NaN"):
        quantization.quantize_model(graph, args, aux, calib_data=[x])


@pytest.mark.parametrize(
    "option", ["calib_mode", "quantized_dtype", "quantize_mode", "quantize_granularity", "excluded_sym_names"]
)
def test_an_unknown_choice_is_refused(option):
    with pytest.raises(ValueError, match=option):
        quantize(**{option: "other"})


def test_calibration_stops_after_enough_examples():
    few, first = quantize(change=lambda x: [x, x * 9], num_calib_examples=4), quantize()
    assert few[0].tojson() == first[0].tojson() != quantize(change=lambda x: [x, x * 9])[0].tojson()


class Extremes:
    """A collector as programs for MXNet write one."""

    def __init__(self):
        self.min_max_dict = {}

    def collect(self, name, handle):
        array = nd.NDArray(ctypes.cast(handle, mx.base.NDArrayHandle), writable=False)
        self.min_max_dict[mx.base.py_str(name)] = array.min().asscalar(), array.max().asscalar()


@pytest.mark.parametrize("mode", ["naive", "entropy", "customize"])
def test_calibration_by_a_monitor(mode):
    graph, args, aux, x = build("mobilenet")
    own = Extremes() if mode == "customize" else None
    qsym, _, states, collector = quantization.quantize_graph(
        graph, args, aux, calib_mode=mode, LayerOutputCollector=own
    )
    if not own:
        with pytest.raises(mx.MXNetError, match="has not seen"):
            quantization.calib_graph(qsym, args, states, collector, mode)
    executor = graph.bind(mx.cpu(), args | {"data": x}, aux_states=aux)
    executor.set_monitor_callback(collector.collect, monitor_all=True)
    exact = executor.forward()[0].asnumpy()
    model = quantization.calib_graph(qsym, args, states, collector, mode)
    assert operators(model[0])["_remx_quantize"] == 9
    assert error(run(*model, x), exact) < 0.04


def block():
    mx.random.seed(0)
    net = gluon.nn.HybridSequential()
    net.add(
        gluon.nn.Conv2D(8, 3, prefix="first_"), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"), gluon.nn.Dense(5)
    )
    net.initialize(mx.init.Xavier())
    return net, np.random.RandomState(0).randn(8, 2, 5, 5).astype("f4")


def test_a_block_with_a_loader(tmp_path):
    net, x = block()
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(x, np.arange(8)), 4)
    quantized = quantization.quantize_net(net, calib_data=loader, calib_mode="naive")
    found = quantized(nd.array(x)).asnumpy()
    assert 0 < error(found, net(nd.array(x)).asnumpy()) < 0.03
    graph, parameters = quantized.export(tmp_path / "net")
    np.testing.assert_array_equal(gluon.SymbolBlock.imports(graph, "data", parameters)(nd.array(x)).asnumpy(), found)


def test_a_block_with_only_shapes():
    net, x = block()
    with pytest.raises(ValueError, match="calib_data or data_shapes"):
        quantization.quantize_net_v2(net)
    quantized = quantization.quantize_net_v2(net, exclude_layers_match=["first"], data_shapes=[("data", x.shape)])
    assert [name for name, p in quantized.collect_params().items() if p.dtype == np.int8] == [
        f"{net[3].weight.name}_quantize"
    ]
    assert 0 < error(quantized(nd.array(x)).asnumpy(), net(nd.array(x)).asnumpy()) < 0.03


@mx.util.use_np
def test_a_block_on_numpy_arrays():
    net, x = block()
    quantized = quantization.quantize_net(net, calib_data=[mx.np.array(x)], calib_mode="naive")
    found = quantized(mx.np.array(x))
    assert isinstance(found, mx.np.ndarray)
    assert 0 < error(found.asnumpy(), net(mx.np.array(x)).asnumpy()) < 0.03


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph, args, aux, x = build("resnet")
    mx.model.save_checkpoint("net", 3, mx.sym.SoftmaxOutput(graph, name="softmax"), args, aux)
    (tmp_path / "samples" / "more").mkdir(parents=True)
    np.save("samples/a.npy", x.asnumpy()[:3])
    np.save("samples/more/b.npy", x.asnumpy()[3:])
    (tmp_path / "samples" / "notes.txt").write_text("not a sample")


def test_the_command(checkpoint, capsys):
    assert cli.main(["quantize", "net", "samples", "--layers", "--exclude", "stem", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["samples"] == 4 and report["bytes"]["int8"] < report["bytes"]["float32"] / 2
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert layers.pop("stem")["stays_float32"] == "it is excluded"
    assert len(layers) == 6 and all(0 < layer["error"] < 0.05 for layer in layers.values())
    outputs = []
    for model in ("net", "net-int8"):
        assert cli.main(["predict", model, "samples/a.npy", "samples/more/b.npy", "--json"]) == 0
        outputs.append(np.array(json.loads(capsys.readouterr().out)["softmax_output"]))
    assert report["outputs"]["softmax_output"] == {
        "error": pytest.approx(error(outputs[1], outputs[0]), rel=1e-3),
        "same_class": np.mean(outputs[0].argmax(1) == outputs[1].argmax(1)),
    }
    assert cli.main(["quantize", "net", "samples", "--exclude", "stem", "-o", "other"]) == 0
    assert "float32: it is excluded" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("net samples -o net", "would be lost"),
        ("net samples -o absent/net", "no folder 'absent'"),
        ("net samples --exclude stme", "no layer 'stme'"),
        ("net empty", "holds no samples"),
        ("net narrow.npy", "'data' of shape (1, 2, 12, 12)"),
    ],
)
def test_the_command_names_what_is_wrong(checkpoint, tmp_path, capsys, arguments, message):
    (tmp_path / "empty").mkdir()
    np.save("narrow.npy", np.ones((1, 2, 12, 12)))
    assert cli.main(["quantize", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*int8*"))
