"""Import from ONNX. Results are compared with ONNX Runtime's; `make onnx-nodes` runs ONNX's own tests as well."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from deploy.onnx_models import TRANSFORMER, TRANSFORMER_WEIGHTS, model, transformer
from mxnet.cli import main
from mxnet.contrib.onnx import get_model_metadata, import_model, import_to_gluon
from PIL import Image

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


@pytest.fixture
def save(tmp_path):
    def write(built, name="model.onnx", **options):
        onnx.save(built, tmp_path / name, **options)
        return tmp_path / name

    return write


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype("float32")


def texts(batch, length):
    tokens = np.random.default_rng(length).integers(20, size=(batch, length))
    return tokens, (np.arange(length) <= np.arange(batch)[:, None] + length // 2).astype("int64")


def arrays(inputs):
    return [mx.nd.array(x, dtype=x.dtype) for x in inputs]


def expected(built, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(built if isinstance(built, Path) else built.SerializeToString(), options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_agrees(net, built, *inputs):
    outputs = net(*arrays(inputs))
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    for actual, wanted in zip(outputs, expected(built, *inputs), strict=True):
        np.testing.assert_allclose(actual.asnumpy(), wanted, rtol=1e-4, atol=2e-5, strict=True)


def operators(graph):
    return Counter(node["op"] for node in json.loads(graph.tojson())["nodes"] if node["op"] != "null")


def i64(*numbers):
    return np.array(numbers, "int64")


def f32(*numbers):
    return np.array(numbers, "float32")


IMAGE, STEPS = (2, 4, 7, 6), (5, 3, 4)
STATISTICS = {"g": (4,), "b": (4,), "m": (4,), "v": f32(1, 2, 3, 4)}
LENGTHS = np.array([5, 2, 3], "int32")
QUANTIZED = {"s": np.float32(0.02), "z": np.uint8(120), "w": (normal(6, 4, 3, 3) * 30).astype("int8")}

#: The operator that the last node becomes, the nodes, the operator set, the input's shape, and the initializers.
#: ONNX's own tests have no initializers and only recent operator sets, so they reach few of these.
CASES = [
    ("Convolution", "y = Conv<pads=[1,0,1,0], dilations=[2,1], group=2>(x, w, b)",
     9, IMAGE, {"w": (6, 2, 3, 2), "b": (6,)}),
    ("_onnx_Conv", "y = Conv<pads=[0,2,1,0], strides=[2,1]>(x, w)", 11, IMAGE, {"w": (6, 4, 3, 3)}),
    ("_onnx_Conv", 'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', 11, IMAGE, {"w": (6, 4, 2, 3)}),
    ("Deconvolution", "y = ConvTranspose<strides=[2,3], pads=[1,0,1,0], output_padding=[1,2], group=2>(x, w, b)",
     11, IMAGE, {"w": (4, 3, 3, 2), "b": (6,)}),
    ("_onnx_ConvTranspose", "y = ConvTranspose<strides=[2,2], pads=[1,0,0,2]>(x, w)", 11, IMAGE, {"w": (4, 3, 3, 3)}),
    ("Pooling", "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1]>(x)", 9, IMAGE, {}),
    ("Pooling", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", 9, IMAGE, {}),
    ("_onnx_MaxPool", "y = MaxPool<kernel_shape=[2,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)", 22, IMAGE, {}),
    ("_onnx_AveragePool", "y = AveragePool<kernel_shape=[2,3], strides=[3,2], dilations=[2,1], "
     "ceil_mode=1, count_include_pad=1>(x)",
     19, IMAGE, {}),
    ("Pooling", "y = GlobalAveragePool(x)", 9, STEPS, {}),
    ("FullyConnected", "y = Gemm<transB=1>(x, w, b)", 9, (3, 4), {"w": (5, 4), "b": (5,)}),
    ("FullyConnected", "y = Gemm(x, w)", 11, (3, 4), {"w": (4, 4)}),
    ("_onnx_Gemm", "y = Gemm<alpha=0.5>(x, w, b)", 9, (3, 4), {"w": (4, 5), "b": (1, 5)}),
    ("FullyConnected", "p = MatMul(x, w) y = Add(p, b)", 9, STEPS, {"w": (4, 4), "b": (4,)}),
    ("broadcast_add", "p = MatMul(x, w) q = MatMul(p, w) y = Add(q, b)", 9, STEPS, {"w": (4, 4), "b": (4,)}),
    ("_onnx_MatMul", "y = MatMul(x, w)", 9, STEPS, {"w": (4,)}),
    ("BatchNorm", "y = BatchNormalization<epsilon=0.1>(x, g, b, m, v)", 9, IMAGE, STATISTICS),
    ("_onnx_BatchNormalization", "y = BatchNormalization(x, v, b, m, v)", 15, IMAGE, STATISTICS),
    ("InstanceNorm", "y = InstanceNormalization(x, g, b)", 9, IMAGE, {"g": (4,), "b": (4,)}),
    ("LayerNorm", "y = LayerNormalization(x, g, b)", 17, STEPS, {"g": (4,), "b": (4,)}),
    ("_onnx_LayerNormalization", "y = LayerNormalization<axis=1>(x, g)", 17, STEPS, {"g": (3, 4)}),
    ("_onnx_PRelu", "y = PRelu(x, a)", 9, IMAGE, {"a": (4, 1, 1)}),
    ("clip", "y = Clip<min=-0.5, max=0.25>(x)", 9, STEPS, {}),
    ("_onnx_Clip", "y = Clip<min=-0.5>(x)", 9, STEPS, {}),
    ("_rdiv_scalar", "y = Div(c, x)", 9, STEPS, {"c": np.float32(0.1)}),
    ("Dropout", "y = Dropout<ratio=0.3>(x)", 9, STEPS, {}),
    ("_onnx_Softmax", "y = Softmax(x)", 11, STEPS, {}),
    ("_onnx_Slice", "y = Slice<starts=[1,-3], ends=[9,-1], axes=[0,2]>(x)", 9, STEPS, {}),
    ("_onnx_Slice", "y = Slice(x, a, b, c, d)",
     13, STEPS, {"a": i64(-9, 2), "b": i64(-99, -99), "c": i64(0, 2), "d": i64(-1, -2)}),
    ("_onnx_Pad", "y = Pad<pads=[1,0,-1,0,2,1], value=3.0>(x)", 9, STEPS, {}),
    ("_onnx_Pad", 'y = Pad<mode="reflect">(x, p)', 11, STEPS, {"p": i64(0, 2, 1, 0, 1, 3)}),
    ("_onnx_Squeeze", "u = Unsqueeze<axes=[4,0]>(x) y = Squeeze<axes=[0]>(u)", 9, STEPS, {}),
    ("_onnx_Split", "u, y = Split<axis=2, split=[1,3]>(x)", 9, STEPS, {}),
    ("_onnx_TopK", "y, at = TopK<k=2, axis=0>(x)", 9, STEPS, {}),
    ("_onnx_ReduceSum", "y = ReduceSum<axes=[0,2], keepdims=0>(x)", 9, STEPS, {}),
    ("_onnx_Gather", "y = Gather<axis=1>(x, i)", 9, STEPS, {"i": np.int64(-1)}),
    ("_onnx_Resize", "y = Upsample(x, s)", 9, IMAGE, {"s": f32(1, 1, 2, 3)}),
    ("_onnx_Resize", 'y = Resize<mode="linear">(x, s)', 10, IMAGE, {"s": f32(1, 1, 1.5, 2)}),
    ("_onnx_Resize", "y = Resize(x, s)", 10, IMAGE, {"s": f32(1, 1, 0.6, 0.4)}),
    ("_onnx_Resize", 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , , n)',
     13, IMAGE, {"n": i64(2, 4, 21, 10)}),
    ("_onnx_Resize", 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)',
     13, IMAGE, {"s": f32(1, 1, 1.5, 0.6)}),
    ("_onnx_LSTM", 'y = LSTM<hidden_size=2, direction="bidirectional">(x, w, r, b, n)',
     14, STEPS, {"w": (2, 8, 4), "r": (2, 8, 2), "b": (2, 16), "n": LENGTHS}),
    ("_onnx_LSTM", "a, b, y = LSTM<hidden_size=2, clip=0.4>(x, w, r, , , h, c, p)",
     14, STEPS, {"w": (1, 8, 4), "r": (1, 8, 2), "h": (1, 3, 2), "c": (1, 3, 2), "p": (1, 6)}),
    ("_onnx_GRU", 'a, y = GRU<hidden_size=2, direction="reverse", linear_before_reset=1>(x, w, r, b, n)',
     14, STEPS, {"w": (1, 6, 4), "r": (1, 6, 2), "b": (1, 12), "n": LENGTHS}),
    ("_onnx_RNN", 'y = RNN<hidden_size=2, activations=["LeakyRelu"], activation_alpha=[0.3]>(x, w, r)',
     14, STEPS, {"w": (1, 2, 4), "r": (1, 2, 2)}),
    ("Convolution", "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) f = "
     "DequantizeLinear<axis=0>(w, t) y = Conv(d, f)",
     13, IMAGE, QUANTIZED | {"t": f32(1, 2, 3, 4, 5, 6) / 100}),
    ("_onnx_DequantizeLinear", "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, t, z)",
     13, IMAGE, QUANTIZED | {"t": np.float32(3)}),
    ("_onnx_DequantizeLinear", "q = QuantizeLinear(x, s, z) c = QLinearConv<pads=[1,1,1,1]>(q, s, "
     "z, w, t, n, o, z, b) y = DequantizeLinear(c, o, z)",
     13, IMAGE, QUANTIZED | {"t": f32(1, 2, 3, 4, 5, 6) / 1000, "n": np.zeros(6, "int8"), "o": np.float32(0.01),
     "b": np.arange(6, dtype="int32") * 99}),
    ("Cast", "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, n) y = Cast<to=1>(p)",
     13, STEPS, {"w": np.arange(80, dtype="uint8").reshape(4, 20), "n": np.uint8(7)}),
]  # fmt: skip


@pytest.mark.parametrize(("becomes", "nodes", "opset", "shape", "weights"), CASES, ids=[case[1] for case in CASES])
def test_nodes_give_onnx_runtimes_results(save, becomes, nodes, opset, shape, weights):
    built = model(f"(float{list(shape)} x) => (float[] y) {{ {nodes} }}", opset, **weights)
    graph, *_ = import_model(save(built))
    assert graph.list_outputs() == ["y_output"]
    assert [op for op in (node["op"] for node in json.loads(graph.tojson())["nodes"]) if op != "_copy"][-1] == becomes
    assert_agrees(import_to_gluon(save(built)), built, normal(*shape))


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("right", ["uint8", "int8"])
@pytest.mark.parametrize("zero_shapes", [((), ()), ((5,), (19,))])
def test_products_of_bytes_are_exact(save, left, right, zero_shapes):
    random = np.random.default_rng(0)
    a, a_zero = (random.integers(0, 256, shape).astype(left) for shape in [(5, 301), zero_shapes[0]])
    b, b_zero = (random.integers(0, 256, shape).astype(right) for shape in [(301, 19), zero_shapes[1]])
    text = f"({left}[5, 301] a) => (int32[] y) {{ y = MatMulInteger(a, b, m, n) }}"
    net = import_to_gluon(save(model(text, 13, b=b, m=a_zero, n=b_zero)))
    wanted = (a.astype("int32") - np.reshape(a_zero, (-1, 1))) @ (b.astype("int32") - b_zero)
    np.testing.assert_array_equal(net(*arrays([a])).asnumpy(), wanted, strict=True)


@pytest.mark.parametrize(("data", "weight"), [("uint8", "uint8"), ("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize(
    ("attributes", "shape", "filters", "zero_shape"),
    [
        ("pads=[1, 0, 2, 1], strides=[2, 1]", (2, 5, 7, 6), (4, 5, 3, 3), ()),
        ("group=2, dilations=[2, 1], pads=[2, 1, 2, 1]", (1, 6, 6, 5), (4, 3, 2, 3), (4,)),
        ('group=3, auto_pad="SAME_UPPER"', (2, 3, 9), (3, 1, 4), (3,)),
        ("strides=[1, 2, 1]", (1, 2, 3, 4, 3), (2, 2, 2, 2, 2), (1,)),
    ],
)
def test_convolutions_of_bytes_are_exact(save, data, weight, attributes, shape, filters, zero_shape):
    random = np.random.default_rng(0)
    x, x_zero = (random.integers(0, 256, size).astype(data) for size in [shape, ()])
    w, w_zero = (random.integers(0, 256, size).astype(weight) for size in [filters, zero_shape])
    text = f"({data}{list(shape)} x) => (int32[] y) {{ y = ConvInteger<{attributes}>(x, w, m, n) }}"
    net = import_to_gluon(save(model(text, 13, w=w, m=x_zero, n=w_zero)))
    # These sums are below 2^24, so floats hold them exactly.
    centred = w - w_zero.reshape(-1, *[1] * (w.ndim - 1)).astype("float32")
    floats = model(f"(float{list(shape)} x) => (float[] y) {{ y = Conv<{attributes}>(x, w) }}", 13, w=centred)
    [wanted] = expected(floats, x.astype("float32") - x_zero)
    np.testing.assert_array_equal(net(*arrays([x])).asnumpy(), wanted.astype("int32"), strict=True)


@pytest.mark.parametrize(
    ("node", "centres"),
    [
        ("LayerNormalization<stash_type=11>(x, g, b)", True),
        ("GroupNormalization<stash_type=11, num_groups=1>(x, g, b)", True),
        ("RMSNormalization<stash_type=11>(x, g)", False),
    ],
)
def test_a_stash_type_of_double_holds_squares_that_single_precision_cannot(save, node, centres):
    text = f"(float[2, 4] x) => (float[] y) {{ y = {node} }}"
    net = import_to_gluon(save(model(text, 23, g=np.ones(4, "float32"), b=np.zeros(4, "float32"))))
    x = normal(2, 4) * np.float32(1e30)
    wide = x - x.mean(1, "float64", keepdims=True) * centres
    wanted = (wide / np.sqrt((wide**2).mean(1, keepdims=True))).astype("float32")
    np.testing.assert_allclose(net(*arrays([x])).asnumpy(), wanted, rtol=1e-6, strict=True)


def test_the_statistics_have_the_stash_type(save):
    text = "(float[2, 4] x) => (bfloat16[] mean) {{ y, mean = LayerNormalization<stash_type={}>(x, g) }}"
    net = import_to_gluon(save(model(text.format(16), g=(4,))))
    mean = net(mx.nd.arange(8).reshape(2, 4))
    assert (mean.dtype, mean.tolist()) == (mx.base.bfloat16, [[1.5], [5.5]])
    with pytest.raises(mx.MXNetError, match="stash_type is int32"):
        import_to_gluon(save(model(text.format(6), g=(4,))))(mx.nd.ones((2, 4)))


@pytest.mark.parametrize(
    "node",
    [
        "RandomNormalLike<seed=1.0>(x)",
        "RandomUniformLike<seed=1.0>(x)",
        "Bernoulli<seed=1.0>(x)",
        "Dropout<seed=1>(x, p, on)",
    ],
)
def test_a_seed_of_a_node_is_refused(save, node):
    built = model(f"(float[4] x) => (float[] y) {{ y = {node} }}", 15, p=np.float32(0.5), on=np.bool_(True))
    with pytest.raises(mx.MXNetError, match="its own seed"):
        import_to_gluon(save(built))(mx.nd.ones(4)).asnumpy()


def test_a_transformer_runs_at_any_size_and_is_saved_and_loaded(save, tmp_path):
    net = import_to_gluon(save(transformer()), mx.cpu())
    for batch, length in (1, 1), (2, 5), (3, 32):
        assert_agrees(net, transformer(), *texts(batch, length))
    net.export(str(tmp_path / "saved"))
    names = ["input_ids", "attention_mask"]
    loaded = mx.gluon.SymbolBlock.imports(tmp_path / "saved-symbol.json", names, tmp_path / "saved-0000.params")
    assert_agrees(loaded, transformer(), *texts(4, 7))


def test_a_transformer_is_made_of_layers_and_its_shapes_are_inferred(save):
    graph, arguments, states = import_model(save(transformer()))
    found = operators(graph)
    assert found["FullyConnected"] == found["LayerNorm"] == 1
    assert not {"_onnx_Shape", "_onnx_Concat", "Concat", "_onnx_ReduceMean"} & set(found)
    assert {name: x.shape for name, x in arguments.items()} == TRANSFORMER_WEIGHTS | {"qkv_weight": (24, 8)}
    assert states == {}
    assert graph.infer_shape(input_ids=(3, 9), attention_mask=(3, 9))[1] == [(3, 9, 8)]
    assert graph.infer_type()[1] == [np.float32]
    assert graph.get_internals()["steps_output"].infer_type()[1] == [np.int64]


def test_the_plan_has_attention_and_no_arithmetic_on_shapes(save, monkeypatch, capfd):
    net = import_to_gluon(save(transformer()))
    inputs = arrays(texts(2, 5))
    monkeypatch.setenv("REMX_DUMP_IR", "1")
    net(*inputs)
    earlier, plan = capfd.readouterr().err.split("# after plan_memory")
    assert plan.count(" = attention") == plan.count(" = gemm") == 1
    # The CPU decomposes it again, since the rows are so short.
    assert " = normalize" in earlier
    assert not re.search(r"i64\S* = ", plan)


def test_gradients_are_those_of_onnx_runtimes_results(save):
    inputs, direction = texts(2, 5), normal(2, 5, 8)
    net = import_to_gluon(save(transformer()))
    with mx.autograd.record():
        hidden = net(*arrays(inputs))
    hidden.backward(mx.nd.array(direction))
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in transformer().graph.initializer}
    for name, weight in weights.items():
        step = normal(*weight.shape) * 1e-3
        moved = [model(TRANSFORMER, 13, **weights | {name: weight + by}) for by in (step, -step)]
        after, before = (expected(built, *inputs)[0] for built in moved)
        gradient = net.params[name].grad().asnumpy()
        gradient = gradient.T if name == "qkv_weight" else gradient
        assert (gradient * step).sum() == pytest.approx(((after - before) * direction).sum() / 2, rel=0.01, abs=1e-5)


def test_only_what_was_learnt_is_trained(save):
    nodes = """(float[n, 4, 20] x) => (float[] y) {
        b = Identity(g)
        normal = BatchNormalization(x, g, b, m, v)
        picked = Gather<axis = 2>(normal, order)
        y = Mul(picked, half)
    }"""
    order = np.arange(100) % 20
    path = save(model(nodes, g=(4,), m=np.zeros(4, "float32"), v=f32(1, 1, 1, 1), order=order, half=np.float32(0.5)))
    _, arguments, states = import_model(path)
    assert (set(arguments), set(states)) == ({"g", "b"}, {"m", "v", "order"})

    net, x = import_to_gluon(path), normal(3, 4, 20)
    with mx.autograd.record():
        y = net(mx.nd.array(x))
    y.backward()
    mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01}).step(1)
    np.testing.assert_allclose(net.params["b"].data().asnumpy(), arguments["b"].asnumpy() - 1.5, rtol=1e-5)
    np.testing.assert_allclose(net.params["g"].data().asnumpy(), arguments["g"].asnumpy(), atol=1e-5)
    np.testing.assert_allclose(net.params["m"].data().asnumpy(), x.mean((0, 2)) / 10, rtol=1e-4)
    np.testing.assert_array_equal(net.params["order"].data().asnumpy(), order, strict=True)


def test_the_gradient_passes_through_quantisation_unless_it_saturates(save):
    nodes = "(float[n] x) => (float[n] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    built = model(nodes, s=np.float32(0.5), z=np.int8(100))
    net, values = import_to_gluon(save(built)), f32(-200, -0.25, 0.75, 13.4, 14, np.inf)
    assert_agrees(net, built, values)
    x = mx.nd.array(values)
    x.attach_grad()
    with mx.autograd.record():
        y = net(x)
    y.backward()
    assert x.grad.asnumpy().tolist() == [0, 1, 1, 1, 0, 0]


def test_a_shape_may_depend_on_data(save):
    nodes = """(float[n, m] x, int64[2] shape) => (float[] y, float[] z, float[] total) {
        positive = Relu(x)
        found = NonZero(positive)
        places = Transpose(found)
        kept = GatherND(x, places)
        count = Shape(kept)
        lens = Concat<axis = 0>(count, one)
        y = Reshape(kept, lens)
        reshaped = Reshape(x, shape)
        original = Shape(x)
        flipped = Transpose(reshaped)
        z = Reshape(flipped, original)
        total = ReduceSum<keepdims = 0>(y)
    }"""
    built = model(nodes, one=i64(1))
    net = import_to_gluon(save(built))
    for x, shape in (normal(4, 6), i64(3, 8)), (-normal(4, 6), i64(2, -1)), (-abs(normal(4, 6)), i64(0, 6)):
        assert_agrees(net, built, x, shape)


def test_branches_loops_and_functions(save):
    nodes = """(float[n, 3] x, int64[1] steps) => (float[] y, float[] sums, float[] last) {
        rows = Shape<end = 1>(x)
        is_single = Equal(rows, one)
        chosen = If(is_single)<
            then_branch = single () => (float[] a) { a = local.Scale<by = 3.0>(x) },
            else_branch = several () => (float[] b) { b = local.Scale(x, w) }
        >
        y, sums = Loop(steps, , chosen)<body = body (int64 i, bool c, float[] s) => (bool d, float[] t, float[] r) {
            d = Identity(c)
            t = MatMul(s, m)
            lens = Concat<axis = 0>(one, rows, open)
            r = Reshape(s, lens)
        }>
        last = Scan(w, x)<num_scan_inputs = 1, body = step (float[3] h, float[3] row) => (float[3] next) {
            sum = Add(h, row)
            next = Tanh(sum)
        }>
    }"""
    functions = """<domain: "local", opset_import: ["" : 17]> Scale <by: float = 2.0> (x, low) => (y) {
        factor = Constant<value_float: float = @by>()
        scaled = Mul(x, factor)
        y = Relu(scaled)
    }"""
    built = model(nodes, 17, functions, one=i64(1), open=i64(-1), w=(3,), m=(3, 3))
    net = import_to_gluon(save(built))
    for rows, steps in (1, 2), (4, 3):
        assert_agrees(net, built, normal(rows, 3), i64(steps))


def test_an_empty_batch_gives_empty_results(save):
    built = model(
        "(float[3, n, 2] x) => (float[] y) { y = LSTM<hidden_size = 3>(x, w, r) }", w=(1, 12, 2), r=(1, 12, 3)
    )
    assert import_to_gluon(save(built))(*arrays([normal(3, 0, 2)])).asnumpy().shape == (3, 1, 0, 3)


def test_metadata_needs_no_operators(save):
    path = save(model("(float[n, 3] x, int64[2] w, uint8[5] z) => (float[n, 2] y) { y = Odd(x, w, z) }", w=i64(1, 2)))
    inputs = [("x", (0, 3), onnx.TensorProto.FLOAT), ("z", (5,), onnx.TensorProto.UINT8)]
    assert get_model_metadata(path) == {"input_tensor_data": inputs, "output_tensor_data": [("y", (0, 2))]}


def test_all_missing_operators_are_listed_at_once(save):
    nodes = """(float[2] x, bool c) => (float[2] y) {
        a = Zeta(x)
        b = Zeta(a)
        d = local.Wrapper(b)
        y = If(c)<
            then_branch = t () => (float[2] e) { e = Alpha(d) },
            else_branch = f () => (float[2] g) { g = Relu(d) }
        >
    }"""
    functions = '<domain: "local", opset_import: ["" : 17]> Wrapper (x) => (y) { y = com.example.Relu(x) }'
    with pytest.raises(mx.MXNetError, match=r"model\.onnx.*lacks these operators: Alpha, Zeta, com\.example\.Relu$"):
        import_model(save(model(nodes, 17, functions)))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu<slope = 2.0>(x)", "Relu 'y': remx does not know its attribute slope"),
        ("y = Relu(z)", "'z' is used before"),
        ("y = Add(x)", "its input b is missing"),
        ("y = Relu(x, x)", "it has 2 inputs, but takes at most 1"),
        ("y, z = Relu(x)", "it cannot have 2 outputs"),
        ("y = Cast<to = 17>(x)", r"no dtype for ONNX's type 17 \(float8\)"),
        ("y = local.Again(x)", "functions are nested deeper than"),
        ("s = Constant<value_ints = [3, -1]>() y = Reshape(x, s)", r"shape \(4,\) cannot take the shape \(3, -1\)"),
        ("i = Constant<value_ints = [4]>() y = Gather(x, i)", "index 4 "),
    ],
)
def test_a_wrong_node_is_named(save, nodes, message):
    functions = '<domain: "local", opset_import: ["" : 17]> Again (x) => (y) { y = local.Again(x) }'
    path = save(model(f"(float[4] x) => (float[] y) {{ {nodes} }}", 17, functions))
    with pytest.raises(mx.MXNetError, match=message):
        import_to_gluon(path)(mx.nd.ones(4)).asnumpy()


def test_a_damaged_file_is_an_error(tmp_path):
    whole, path = transformer().SerializeToString(), tmp_path / "model.onnx"
    for damaged in (b"", b"not a model", *(whole[:end] for end in range(1, len(whole) - 20, 97))):
        path.write_bytes(damaged)
        with pytest.raises(mx.MXNetError, match=r"model\.onnx.*damaged, or is not an ONNX model"):
            import_model(path)
    with pytest.raises(mx.MXNetError, match=r"absent\.onnx"):
        import_model(tmp_path / "absent.onnx")

    built = transformer()
    built.graph.initializer[0].dims[0] = 2**40
    onnx.save(built, path)
    with pytest.raises(mx.MXNetError, match="tensor 'words': 640 bytes do not hold shape"):
        import_model(path)


def with_external_data(folder, **entries):
    """Writes a model whose weights lie in `weights`, and then changes what it says of them."""
    folder.mkdir()
    onnx.save(transformer(), folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    built = onnx.load(folder / "model.onnx", load_external_data=False)
    for entry in (entry for tensor in built.graph.initializer for entry in tensor.external_data):
        entry.value = entries.get(entry.key, entry.value)
    (folder / "model.onnx").write_bytes(built.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_from_beneath_the_models_folder(tmp_path, monkeypatch):
    path = with_external_data(tmp_path / "model", location="data/weights")
    (path.parent / "data").mkdir()
    (path.parent / "weights").rename(path.parent / "data/weights")
    monkeypatch.chdir(path.parent)
    assert_agrees(import_to_gluon("model.onnx"), transformer(), *texts(2, 5))

    # A hub's cache links both files to its store.
    stored = with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "weights":
        (tmp_path / "snapshot" / name).symlink_to(stored.with_name(name))
    assert_agrees(import_to_gluon(tmp_path / "snapshot/model.onnx"), transformer(), *texts(2, 5))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../other/weights"}, "does not lie beneath the model's folder"),
        ({"location": "{root}/other/weights"}, "does not lie beneath the model's folder"),
        ({"location": "link/weights"}, "does not lie beneath the model's folder"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "absent"}, "'absent' needs to be beside the model"),
        ({"offset": str(2**64 - 1)}, "which has only"),
        ({"offset": "-1"}, "is no number"),
        ({"length": "3"}, "3 bytes do not hold"),
    ],
)
def test_other_external_data_is_refused(tmp_path, entries, message):
    other = with_external_data(tmp_path / "other").parent
    path = with_external_data(tmp_path / "model", **{key: x.format(root=tmp_path) for key, x in entries.items()})
    path.with_name("link").symlink_to(other)
    os.mkfifo(path.with_name("pipe"))
    with pytest.raises(mx.MXNetError, match=message):
        import_model(path)


def test_the_command_inspects_runs_and_converts_onnx(save, tmp_path, monkeypatch, capsys):
    def remx(*arguments):
        assert main(list(arguments)) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    save(transformer())
    shapes = "--shape", "input_ids=2,5", "--shape", "attention_mask=2,5"
    report = json.loads(remx("inspect", "model.onnx", "--json", *shapes))
    assert (report["producer"], report["outputs"]) == ("tests", [{"name": "hidden_output", "shape": [2, 5, 8]}])
    assert report["parameter_count"] == sum(map(np.prod, TRANSFORMER_WEIGHTS.values()))
    assert re.search(r"Written by +tests", remx("inspect", "model.onnx"))

    tokens, mask = texts(3, 5)
    np.save("tokens.npy", tokens)
    np.save("mask.npy", mask)
    (wanted,) = expected(transformer(), tokens, mask)
    remx("convert", "model.onnx", "checkpoint-0000.params")
    remx("convert", "model.onnx", "model.safetensors")
    for name in "model.onnx", "checkpoint", "model.safetensors":
        remx("predict", name, "tokens.npy", "mask.npy", "-o", "out.npz")
        np.testing.assert_allclose(np.load("out.npz")["hidden_output"], wanted, atol=1e-5)
    remx("convert", "model.onnx", "again.onnx", *shapes)
    np.testing.assert_allclose(expected(tmp_path / "again.onnx", tokens, mask)[0], wanted, atol=1e-5)


def test_the_command_fits_pictures_to_a_model_with_a_dynamic_batch(save, tmp_path, capsys):
    path = save(
        model("(float[n, 3, 4, 4] x) => (float[n, 3] y) { y = ReduceSum<keepdims = 0>(x, axes) }", axes=i64(2, 3))
    )
    for name, size in ("wide.png", (30, 20)), ("tall.png", (9, 12)):
        Image.new("RGB", size, (1, 2, 3)).save(tmp_path / name)
    assert main(["predict", str(path), str(tmp_path / "wide.png"), str(tmp_path / "tall.png"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"y_output": [[16, 32, 48]] * 2}


def test_the_manual_lists_the_operators_that_are_left():
    manual = (Path(__file__).parents[2] / "docs/onnx-import.md").read_text()
    listed = set(re.findall(r"`(\w+)`", manual.partition("## Operators that are left")[2].partition("\n## ")[0]))
    standard = {x.name for x in onnx.defs.get_all_schemas_with_history() if not x.domain and x.since_version <= 29}
    assert listed & standard == standard - set(mx._core.importable_onnx_operators())
