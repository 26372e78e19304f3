"""Exported models pass ONNX's checker, and give in ONNX Runtime what they give in remx or gave in MXNet."""

import json
import logging
import os
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn, rnn

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"
#: One of each family, at the smallest size that it takes. All but two are slow, and run with REMX_TEST_ZOO=1.
ZOO = {"squeezenet1.1": 224, "mobilenetv2_0.25": 32}
WHOLE_ZOO = {"alexnet": 64, "vgg11_bn": 32, "resnet18_v1": 32, "resnet50_v2": 32, "densenet121": 224}
WHOLE_ZOO |= {"inceptionv3": 299, "mobilenet0.25": 32}

S = mx.sym


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def load(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def assert_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        wanted = wanted.asnumpy() if isinstance(wanted, mx.nd.NDArray) else wanted
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-5 * np.abs(wanted).max(initial=0))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "model.onnx")


def check_block(net, path, marks, *batches):
    """Exports a block at the shapes of the first batch, and compares it on all."""
    mx.random.seed(0)
    net.initialize(mx.init.Xavier(magnitude=6))
    net.hybridize()
    net(*map(mx.nd.array, batches[0]))
    for name, parameter in net.collect_params().items():
        if name.endswith(("bias", "beta", "gamma", "running_mean", "running_var")):
            parameter.set_data(parameter.data() + mx.nd.random.uniform(-0.1, 0.1, parameter.shape))
    net.export(path)
    shapes = [x.shape for x in batches[0]]
    mx.onnx.export_model(f"{path}-symbol.json", f"{path}-0000.params", shapes, np.float32, path, False, True, marks)
    session = load(path)
    for batch in batches:
        expected = net(*map(mx.nd.array, batch))
        actual = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), batch, strict=True)})
        assert_close(actual, expected if isinstance(expected, list | tuple) else [expected])
    return session


@pytest.mark.parametrize("name, size", (ZOO | WHOLE_ZOO if os.environ.get("REMX_TEST_ZOO") else ZOO).items())
def test_model_zoo(name, size, path):
    net, batches = mx.gluon.model_zoo.vision.get_model(name), ([noise(count, 3, size, size)] for count in (1, 2))
    session = check_block(net, path, [(None, 3, size, size)], *batches)
    assert session.get_outputs()[0].shape == [session.get_inputs()[0].shape[0], 1000]


def test_dynamic_height_and_width(path):
    net = nn.HybridSequential()
    net.add(
        nn.Conv2D(4, 3, 2, 1), nn.BatchNorm(), nn.MaxPool2D(3, 2, ceil_mode=True), nn.Conv2DTranspose(4, 3, 2, 1, 1)
    )
    net.add(nn.AvgPool2D(2), nn.InstanceNorm(), nn.Activation("relu"), nn.GlobalAvgPool2D(), nn.Dense(3))
    check_block(
        net, path, [(None, 3, None, None)], [noise(1, 3, 32, 32)], [noise(3, 3, 21, 70)], [noise(2, 3, 300, 11)]
    )


@pytest.mark.parametrize("layer", [rnn.LSTM, rnn.GRU, rnn.RNN])
@pytest.mark.parametrize("layout", ["TNC", "NTC"])
def test_recurrent(layer, layout, path):
    net = nn.HybridSequential()
    net.add(nn.Embedding(20, 6), layer(5, 2, layout=layout, bidirectional=True), nn.Dense(4, flatten=False))
    tokens = [np.random.default_rng(count).integers(0, 20, (6 + count, count)).astype("float32") for count in (1, 5)]
    batches = ([x if layout == "TNC" else x.T] for x in tokens)
    check_block(net, path, [(None, None)], *batches)


class Transformer(nn.HybridBlock):
    """Two encoder layers on (batch, time) tokens of given lengths: one of plain operators, one of the fused ones."""

    def __init__(self):
        super().__init__()
        self.positions = self.params.get("positions_weight", shape=(1, 40, 16))
        self.embed, self.layers = nn.Embedding(30, 16), nn.HybridSequential()
        for _ in range(2):
            self.layers.add(
                *(nn.Dense(units, flatten=False) for units in (48, 16, 32, 16)), nn.LayerNorm(), nn.LayerNorm()
            )
        self.gelu = nn.GELU()

    @staticmethod
    def causal_attention(F, projected, lengths):
        q, k, v = (x.reshape((0, 0, 4, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0)) for x in projected.split(3, 2))
        scores = F.batch_dot(F.contrib.div_sqrt_dim(q), k, transpose_b=True)
        at = F.contrib.arange_like(scores, axis=1)
        future = F.broadcast_lesser(at.reshape((1, -1, 1)), at.reshape((1, 1, -1)))
        mixed = F.batch_dot(F.broadcast_add(scores, future * -1e9).softmax(), v)
        return mixed.reshape((-4, -1, 4, 0, 0)).transpose((0, 2, 1, 3)).reshape((0, 0, -1))

    @staticmethod
    def fused_attention(F, projected, lengths):
        projected = projected.swapaxes(0, 1)
        scores = F.contrib.interleaved_matmul_selfatt_qk(projected, heads=4)
        lengths = F.broadcast_like(lengths.repeat(4).expand_dims(1), scores, lhs_axes=(1,), rhs_axes=(1,))
        weights = F.softmax(scores, lengths.astype("int32"), use_length=True)
        return F.contrib.interleaved_matmul_selfatt_valatt(projected, weights, heads=4).swapaxes(0, 1)

    def hybrid_forward(self, F, tokens, lengths, positions):
        x = self.embed(tokens)
        x = F.broadcast_add(x, F.slice_like(positions, x, axes=(1,)))
        for at, attend in enumerate([self.causal_attention, self.fused_attention]):
            project, merge, widen, narrow, first_norm, second_norm = (self.layers[6 * at + i] for i in range(6))
            x = first_norm(x + merge(attend(F, project(x), lengths)))
            x = second_norm(x + narrow(self.gelu(widen(x))))
        return x, F.SequenceMask(x, lengths, use_sequence_length=True, axis=1).mean(axis=1)


def test_transformer_with_dynamic_batch_and_time(path):
    def batch(count, steps):
        random = np.random.default_rng(steps)
        return [np.float32(random.integers(0, 30, (count, steps))), np.float32(random.integers(1, steps + 1, count))]

    session = check_block(Transformer(), path, [("batch", None), ("batch",)], batch(1, 12), batch(3, 37), batch(5, 1))
    assert session.get_outputs()[1].shape == ["batch", 16]


@pytest.mark.parametrize("graph", sorted(CHECKPOINTS.glob("1.[09].*/*/model-symbol.json")), ids=lambda x: x.parent.name)
def test_checkpoints_give_their_stored_outputs(graph, path):
    with np.load(graph.parent / "expected.npz") as stored:
        names = json.loads((graph.parent / "case.json").read_text()).get("data", ["data"])
        inputs = {name: stored[f"input/{name}"] for name in names}
        expected = [stored[f"output/{at}"] for at in range(sum(key.startswith("output/") for key in stored))]
    shapes = {name: x.shape for name, x in inputs.items()}
    mx.contrib.onnx.export_model(graph, next(graph.parent.glob("model-*.params")), shapes, onnx_file_path=path)
    assert_close(load(path).run(None, inputs), expected)


def test_random_chains_of_views(path):
    """Each step is the same on a symbol and on NumPy's arrays. The first axis keeps its place or moves as a whole."""
    random = np.random.default_rng(0)
    shapes, graphs, results = [(count, 4, 6, 5) for count in (3, 1, 8)], [], []
    for _ in range(60):
        graph, arrays, batch = S.var("x"), [noise(*shape) for shape in shapes], 0
        for kind in random.integers(5, size=5):
            rank, lens = arrays[0].ndim, arrays[0].shape
            axis = int(random.integers(rank))
            if kind == 0:
                order = random.permutation(rank).tolist()
                graph, arrays, batch = graph.transpose(order), [x.transpose(order) for x in arrays], order.index(batch)
            elif kind == 1:
                start, step = (
                    None if axis == batch else int(random.integers(lens[axis])),
                    int(random.choice([1, 2, -1, -3])),
                )
                key = (slice(None),) * axis + (slice(start, None, step if axis != batch else -1),)
                graph = graph.slice(*zip(*((part.start, part.stop, part.step) for part in key), strict=True))
                arrays = [x[key] for x in arrays]
            elif kind == 2 and axis + 1 < rank:
                graph, batch = graph.reshape((0,) * axis + (-3, -2)), batch - (batch > axis)
                arrays = [x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :]) for x in arrays]
            elif kind == 3 and rank < 5:
                graph, batch = graph.expand_dims(axis).broadcast_axes(axis, 2), batch + (batch >= axis)
                arrays = [np.expand_dims(x, axis).repeat(2, axis) for x in arrays]
            else:
                graph, arrays = graph * 2, [x * 2 for x in arrays]
        graphs.append(graph)
        results.append(arrays)
    marks = [(None, 4, 6, 5)]
    session = load(mx.onnx.export_model(S.Group(graphs), {}, shapes[:1], np.float32, path, False, True, marks))
    for shape, expected in zip(shapes, zip(*results, strict=True), strict=True):
        assert_close(session.run(None, {"x": noise(*shape)}), expected)


def test_dynamic_without_shapes_frees_what_it_can(path, caplog):
    graph = S.SoftmaxOutput(S.FullyConnected(S.var("a") + S.var("b"), num_hidden=2, name="fc"), name="softmax")
    weights = {"arg:fc_weight": mx.nd.array(noise(2, 3)), "fc_bias": noise(2)}
    with caplog.at_level(logging.INFO):
        mx.onnx.export_model(
            graph, [weights, {}], input_shape=[(4, 3)] * 2, onnx_file_path=path, dynamic=True, verbose=True
        )
    assert "1 Gemm" in caplog.text
    assert [port.shape for port in load(path).get_inputs()] == [["a_axis0", 3]] * 2
    assert {tensor.name for tensor in onnx.load(path).graph.initializer} >= {"fc_weight", "fc_bias"}


def test_types(path):
    graph = S.Embedding(S.var("ids"), S.var("table"), input_dim=4, output_dim=2, dtype="float16") * 2
    table, ids = noise(4, 2).astype("float16"), np.int32([[3, 0, 9]])
    mx.onnx.export_model(graph, {"table": table}, [(1, 3)], [np.int32], path)
    assert_close(load(path).run(None, {"ids": ids}), [table[ids.clip(0, 3)] * 2])


X = S.var("x")


@pytest.mark.parametrize(
    "graph, marks, words",
    [
        (S.contrib.boolean_mask(X, X.sum(1), name="odd"), None, "boolean_mask 'odd'.*cannot be exported"),
        (S.linalg.potrf(X, name="odd"), None, "potrf 'odd'.*cannot be exported"),
        (S.gammaln(X, name="odd"), None, "gammaln 'odd': ONNX has no function"),
        (S.FullyConnected(X, num_hidden=2, name="odd"), None, "FullyConnected 'odd'.*'odd_(bias|weight)'"),
        (S.reshape(X, (16,), name="odd"), [(None, 4)], "axis 0 of 'x' cannot be dynamic: Reshape 'odd'"),
        (S.Crop(X.reshape((1, 1, -1, 4)), h_w=(2, 2), center_crop=True), [(None, 4)], "changes with the length of"),
        (S.squeeze(X, name="odd"), [(None, 4)], "squeeze 'odd': its number of axes changes"),
    ],
)
def test_an_export_that_cannot_be_done_names_the_node(graph, marks, words, tmp_path):
    with pytest.raises(mx.MXNetError, match=words):
        mx.onnx.export_model(graph, {}, {"x": (4, 4)}, np.float32, tmp_path / "x.onnx", False, bool(marks), marks)
    assert not list(tmp_path.iterdir())


def export_columns(graph, given, path):
    return load(mx.onnx.export_model(graph, {}, [(2, given)], np.float32, path, False, True, [(None, None)]))


def columns(graph, key):
    return graph.slice((None, key.start), (None, key.stop), (None, key.step))


@pytest.mark.parametrize("given", [10, 700, 5000])
@pytest.mark.parametrize("key", [np.s_[:512], np.s_[-512:], np.s_[:512:3], np.s_[:3], np.s_[-3:]], ids=str)
def test_a_slice_is_clipped_at_every_length(key, given, path):
    part = columns(X, key)
    session = export_columns(S.Group([part * 2, part.mean(axis=1)]), given, path)
    for length in 1, 2, 3, 4, 10, 511, 512, 513, 600, 20000:
        x = noise(3, length)
        assert_close(session.run(None, {"x": x}), [x[:, key] * 2, x[:, key].mean(axis=1)])


@pytest.mark.parametrize("key", [np.s_[:2], np.s_[1:3], np.s_[-3:-1], np.s_[1:513], np.s_[5:20], np.s_[:-1]], ids=str)
def test_a_slice_may_shrink_to_one_element_or_none(key, path):
    session = export_columns(columns(X, key) * 2, 30, path)
    for length in 1, 2, 3, 4, 6, 600:
        x = noise(3, length)
        assert_close(session.run(None, {"x": x}), [x[:, key] * 2])


def test_a_slice_of_a_slice_is_clipped_twice(path):
    session = export_columns(columns(columns(X, np.s_[-600:]), np.s_[:512]) + 1, 4, path)
    for length in 1, 4, 511, 513, 600, 601, 2000:
        x = noise(3, length)
        assert_close(session.run(None, {"x": x}), [x[:, -600:][:, :512] + 1])


def test_subscripts_by_arrays_and_by_masks(path):
    class Pick(nn.HybridBlock):
        def __init__(self, pick):
            super().__init__()
            self.pick = pick

        def forward(self, x, at):
            return self.pick(x, at)

    def export(pick):
        net = Pick(pick)
        net.hybridize()
        net(mx.np.ones((4, 5)), mx.np.zeros(3, "int64"))
        net.export(path)
        return mx.onnx.export_model(f"{path}-symbol.json", {}, [(4, 5), (3,)], ["float32", "int64"], path, dynamic=True)

    x, at = noise(7, 9), np.int64([6, -2, 0, 3, -7])
    with mx.np_shape(), mx.util.np_array():
        for pick in lambda x, at: x[at], lambda x, at: x[:, at], lambda x, at: x[at, at]:
            assert_close(load(export(pick)).run(None, {"data0": x, "data1": at}), [pick(x, at)])
        with pytest.raises(mx.MXNetError, match="cannot be exported"):
            export(lambda x, at: x[x[:, 0] > at.sum()])


def test_a_slice_is_clipped_after_strides_and_merged_axes(path):
    graph = S.Pooling(X.reshape((1, 1, -1)), kernel=(64,), stride=(64,)).slice_axis(2, 0, None).reshape((1, -1))
    session = export_columns(columns(graph, np.s_[:1000]) + 1, 512, path)
    for shape in (1, 64), (3, 640), (100, 6400):
        x = noise(*shape)
        assert_close(session.run(None, {"x": x}), [x.reshape(1, -1, 64).max(axis=2)[:, :1000] + 1])


def test_a_pool_rounds_up_at_every_length(path):
    graph = S.Pooling(X.expand_dims(1), kernel=(50,), stride=(50,), pooling_convention="full")
    session = export_columns(graph, 200, path)
    for length in range(50, 202):
        x = noise(1, length)
        assert_close(session.run(None, {"x": x}), [np.maximum.reduceat(x, range(0, length, 50), axis=1)[:, None]])


@pytest.mark.parametrize("seed", range(60))
def test_random_slices_are_right_at_every_length_or_refused(seed, path):
    random = np.random.default_rng(seed)
    bounds, graph = [None, None, None, 1, 2, 7, 90, 600, -1, -2, -7, -90, -600], X
    keys = [slice(*random.choice(bounds, 2), random.choice([1, 1, 1, 2, 200, -1]).item()) for _ in range(1 + seed % 2)]
    for key in keys:
        graph = columns(graph, key)
    with mx.np_shape():
        try:
            session = export_columns(S.Group([graph + 1, graph.sum(axis=1)]), int(random.choice([10, 100, 3000])), path)
        except mx.MXNetError as error:
            assert "dynamic" in str(error)
            return
    for length in 1, 2, 3, 6, 8, 15, 89, 91, 150, 201, 207, 289, 401, 599, 650, 1300, 130000:
        part = x = noise(2, length)
        for key in keys:
            part = part[:, key]
        np.testing.assert_allclose(session.run(None, {"x": x})[0], part + 1, err_msg=f"{keys} at {length}", strict=True)
        np.testing.assert_allclose(session.run(None, {"x": x})[1], part.sum(1, "float64"), 1e-3, 1e-2)


@pytest.mark.parametrize(
    "options, words",
    [
        ({}, "in_shapes is needed"),
        ({"in_shapes": [(1,), (2,)]}, "has 2 shapes"),
        ({"in_shapes": [(None, 2)]}, "positive integers"),
        ({"in_shapes": [(1,)], "in_types": [np.float32] * 2}, "in_types has 2 entries"),
        ({"in_shapes": [(1,)], "dynamic_input_shapes": [(None,)]}, "needs dynamic=True"),
        ({"in_shapes": [(1, 2)], "dynamic": True, "dynamic_input_shapes": [(None, 3)]}, "does not fit"),
    ],
)
def test_bad_arguments(options, words, path):
    with pytest.raises(ValueError, match=words):
        mx.onnx.export_model(X + 1, {}, onnx_file_path=path, **options)
