"""Detection, sequences, resizing and control flow are exported once, and are right in ONNX Runtime at other sizes."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn, rnn

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

S = mx.sym
X, Y, Z = map(S.var, "xyz")


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def load(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "model.onnx")


def assert_close(actual, expected):
    for got, wanted in zip(actual, expected if isinstance(expected, list | tuple) else [expected], strict=True):
        wanted = wanted.asnumpy() if isinstance(wanted, mx.nd.NDArray) else wanted
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4, strict=True)


@pytest.fixture
def check(path):
    """Exports a graph at the first of some cases, with the axes dynamic that differ among them, and compares on all."""

    def run(graph, *cases, weights=None):
        cases = [dict(zip("xyz", case if isinstance(case, tuple) else [case], strict=False)) for case in cases]
        shapes = {name: x.shape for name, x in cases[0].items()}
        lengths = {name: zip(*(case[name].shape for case in cases), strict=True) for name in shapes}
        marks = {name: [str(n) if len(set(n)) > 1 else n[0] for n in axes] for name, axes in lengths.items()}
        types = {name: x.dtype for name, x in cases[0].items()}
        session = load(mx.onnx.export_model(graph, weights, shapes, types, path, False, True, marks))
        for case in cases:
            arrays = {name: mx.nd.array(x, dtype=x.dtype) for name, x in (case | (weights or {})).items()}
            assert_close(session.run(None, case), graph.eval(**arrays))
        return session

    return run


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def boxes(batch, count):
    """Rows of a class, a score with ties, and corners, of which some are inverted."""
    random = np.random.default_rng(count)
    corner, size = random.uniform(0, 4, (batch, count, 2)), random.uniform(-0.5, 4, (batch, count, 2))
    labels = random.integers(-1, 3, (batch, count, 1)), random.integers(-1, 9, (batch, count, 1)) / 8
    return np.float32(np.dstack([*labels, corner, corner + size]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"id_index": 0, "topk": 20, "overlap_thresh": 0.2, "valid_thresh": 0.25},
        {"id_index": 0, "background_id": 1, "force_suppress": True, "in_format": "center"},
        {"id_index": 0, "overlap_thresh": -1, "out_format": "center"},
        {"overlap_thresh": 2, "valid_thresh": -1},
        {"id_index": 0, "valid_thresh": 5},
    ],
    ids=str,
)
def test_suppression(options, check):
    check(S.contrib.box_nms(X, **options), boxes(2, 30), boxes(1, 1), boxes(3, 7), boxes(1, 300))


@pytest.mark.parametrize("options", [{}, {"nms_topk": 9, "threshold": 0.4, "background_id": 1}, {"nms_threshold": 0}])
def test_the_head_of_ssd(options, check):
    rows = X.transpose((0, 2, 3, 1)).reshape((0, -1, 7))
    scores = rows.slice_axis(2, 0, 3).softmax().transpose((0, 2, 1))
    anchors = S.contrib.MultiBoxPrior(X, sizes=(0.5,), ratios=(1, 2))
    graph = S.contrib.MultiBoxDetection(scores, rows.slice_axis(2, 3, 7).flatten(), anchors, **options)
    check(graph, noise(2, 14, 4, 4), noise(1, 14, 3, 7), noise(3, 14, 1, 2))


def test_the_head_of_faster_rcnn(check):
    options = {"scales": (1, 2), "ratios": (1,), "feature_stride": 8, "rpn_min_size": 6, "rpn_post_nms_top_n": 12}
    regions = S.contrib.MultiProposal(X, S.tile(X, (1, 2, 1, 1)).flip(1) / 4, Y, rpn_pre_nms_top_n=40, **options)
    pools = [
        S.ROIPooling(X, regions, (2, 3), 1 / 8),
        S.contrib.ROIAlign(X, regions, (2, 3), 1 / 8),
        S.contrib.ROIAlign(X, regions, (2, 2), 1 / 8, 2, position_sensitive=True, aligned=True),
    ]
    sizes = (2, 5, 6), (1, 9, 4), (3, 2, 2)
    cases = [(noise(n, 4, h, w), np.float32([[8 * h - 3, 8 * w, 1]] * n)) for n, h, w in sizes]
    check(S.Group([regions, *pools]), *cases)


def test_regions_outside_the_images_give_zeros(check):
    regions = np.float32([[-1, 0, 0, 3, 3], [1, 4, 4, 1, 2], [0, -9, -9, 20, 2], [0, 30, 30, 40, 40]])
    pools = [S.ROIPooling(X, Y, (2, 2), 1), S.contrib.ROIAlign(X, Y, (2, 2), 1, 2, aligned=True)]
    check(S.Group(pools), (noise(2, 3, 6, 6), regions), (noise(2, 3, 6, 6), regions[:1]))


def test_coordinates(check):
    def case(rows, columns, count):
        random = np.random.default_rng(count)
        return noise(rows, columns, 2), np.stack([random.integers(-n, n, count) for n in (rows, columns)])

    check(S.gather_nd(X, Y), case(4, 5, 3), case(9, 2, 20), case(1, 1, 1))


@pytest.mark.parametrize("axis", [0, 1])
def test_sequences_of_any_length(axis, check):
    def case(steps, batch):
        return noise(steps, batch, 3).swapaxes(0, axis), np.float32(np.arange(batch) % steps + 1)

    graphs = [
        op(X, Y, use_sequence_length=True, axis=axis) for op in (S.SequenceLast, S.SequenceMask, S.SequenceReverse)
    ]
    session = check(S.Group(graphs), case(5, 2), case(11, 7), case(1, 3), case(2, 1))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"x": case(3, 2)[0], "y": np.float32([1, 4])})


@pytest.mark.parametrize(
    "layer, options, node",
    [
        (rnn.LSTM, {"bidirectional": True}, "LSTM"),
        (rnn.GRU, {"bidirectional": True}, "GRU"),
        (rnn.RNN, {}, "RNN"),
        (rnn.RNN, {"activation": "tanh", "bidirectional": True}, "RNN"),
        (rnn.LSTM, {"projection_size": 2, "state_clip_min": -0.1, "state_clip_max": 0.2}, "Loop"),
        (rnn.GRU, {"bidirectional": True, "use_sequence_length": True}, "Loop"),
    ],
)
def test_recurrent_layers_take_any_number_of_steps(layer, options, node, path):
    class Net(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.layer = layer(4, 2, **options)

        def hybrid_forward(self, F, x, states, *lengths):
            y, states = self.layer(x, states, *lengths)
            return y, *states

    def case(steps, batch):
        states = [mx.nd.array(noise(*info["shape"])) for info in net.layer.state_info(batch)]
        lengths = [mx.nd.arange(batch) % (steps + 1)] if options.get("use_sequence_length") else []
        return (mx.nd.array(noise(steps, batch, 3)), states, *lengths)

    net = Net()
    net.initialize(mx.init.Uniform(0.5))
    net.hybridize()
    x, states, *lengths = first = case(5, 2)
    net(*first)
    shapes = [each.shape for each in (x, *states, *lengths)]
    marks = [("steps", "batch", 3), *((len(each), "batch", each.shape[2]) for each in states)]
    marks += [("batch",)] * len(lengths)
    session = load(mx.onnx.export_model(net, None, shapes, "float32", path, False, True, marks))
    for args in first, case(1, 1), case(40, 7):
        arrays = [each.asnumpy() for each in (args[0], *args[1], *args[2:])]
        assert_close(session.run(None, {f"data{at}": x for at, x in enumerate(arrays)}), net(*args))
    assert node in operators(path)


IMAGES = [noise(*shape) for shape in [(2, 2, 8, 8), (1, 2, 5, 11), (3, 2, 3, 2), (1, 2, 37, 6)]]


@pytest.mark.parametrize("mode", ["reflect", "edge"])
def test_padding(mode, check):
    session = check(S.pad(X, mode, (0, 0, 0, 0, 1, 2, 3, 0)), *IMAGES)
    for x in IMAGES[1], noise(1, 2, 1, 1):
        assert_close(session.run(None, {"x": x}), np.pad(x, [(0, 0), (0, 0), (1, 2), (3, 0)], mode))


@pytest.mark.parametrize(
    "graph",
    [
        S.contrib.BilinearResize2D(X, height=8, width=1),
        S.contrib.BilinearResize2D(X, scale_height=2, scale_width=0.7, align_corners=False),
        S.contrib.BilinearResize2D(X, scale_height=3, scale_width=2, mode="odd_scale"),
        S.contrib.BilinearResize2D(X, mode="to_odd_up"),
        S.contrib.BilinearResize2D(S.Pooling(X, kernel=(2, 2), stride=(2, 2)), X, mode="like") + X,
        S.contrib.AdaptiveAvgPooling2D(X, (4, 3)),
        S.UpSampling(X, scale=2, sample_type="nearest"),
        S.Pooling(X, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg", count_include_pad=False),
        S.slice_like(S.arange(440).reshape((1, 1, 40, 11)), X, axes=(2, 3)).flatten(),
    ],
    ids=lambda graph: graph.name,
)
def test_images_of_any_size(graph, check):
    check(graph, *IMAGES)


def test_a_cell_in_a_loop(check, path):
    cell = rnn.LSTMCell(4, input_size=3, prefix="")
    outputs, states = S.contrib.foreach(cell, X, cell.begin_state(func=S.zeros))
    weights = {name: noise(*param.shape) for name, param in cell.collect_params().items()}
    check(S.Group([outputs, *states]), noise(5, 2, 3), noise(1, 1, 3), noise(30, 7, 3), weights=weights)
    assert operators(path).count("Loop") == 1


def test_a_loop_that_ends_early_gives_zeros(check):
    def step(x, count):
        return x + Z, [x * 2, count - 1]

    results, (last, _) = S.contrib.while_loop(lambda _, count: count > 0, step, [X, Y], max_iterations=4)
    cases = [(noise(rows, 3), np.float32([count]), noise(rows, 3) / 2) for rows, count in [(2, 2), (5, 0), (1, 9)]]
    session = check(S.Group([results, last]), *cases)
    x, count, z = cases[0]
    expected = np.stack([x + z, 2 * x + z, 0 * x, 0 * x]), 4 * x
    assert_close(session.run(None, {"x": x, "y": count, "z": z}), expected)


def test_branches_and_loops_nest(check):
    def step(row, total):
        def summed():
            return S.contrib.foreach(lambda x, inner: ([], inner + x), row, S.zeros((1,)))[1] + total

        total = S.contrib.cond(row.sum() > 0, summed, lambda: total * X.mean())
        return total, total

    outputs, total = S.contrib.foreach(step, X, S.ones((1,)))
    check(S.Group([outputs, total * X.mean()]), noise(6, 3), noise(1, 1), noise(9, 20))


def test_branches_of_different_shapes_are_refused(path):
    graph = S.contrib.cond(X.sum() > 0, lambda: X * 2, lambda: X.sum(0))
    with pytest.raises(mx.MXNetError, match=r"_cond.*cannot be exported.*shapes \(3,\) and \(2, 3\)"):
        mx.onnx.export_model(graph, {}, [(2, 3)], np.float32, path)


class Lookup(nn.HybridBlock):
    """Its graph meets the second input first."""

    def __init__(self):
        super().__init__()
        self.table, self.dense = nn.Embedding(9, 4, sparse_grad=True), nn.Dense(4)

    def hybrid_forward(self, F, x, ids):
        return self.table(ids) - F.Dropout(self.dense(x), 0.5)


@pytest.mark.parametrize("imported", [False, True])
def test_a_block_takes_its_inputs_in_the_order_of_its_call(imported, path):
    net, x, ids = Lookup(), noise(5, 3), np.int64([8, 0, 3, 3, 1])
    net.initialize()
    if imported:
        net.hybridize()
        net(mx.nd.array(x), mx.nd.array(ids))
        graph, params = net.export(path)
        net = mx.gluon.SymbolBlock.imports(graph, ["data0", "data1"], params)
    with mx.autograd.record():
        mx.onnx.export_model(net, None, [(2, 3), (2,)], {"data1": "int64"}, path, dynamic=True)
    session = load(path)
    ports = [(port.name, port.type) for port in session.get_inputs()]
    assert ports == [("data0", "tensor(float)"), ("data1", "tensor(int64)")]
    assert_close(session.run(None, {"data0": x, "data1": ids}), net(mx.nd.array(x), mx.nd.array(ids)))


def test_a_recurrent_layer_that_has_never_run_starts_from_zeros(path):
    net, x = rnn.LSTM(4, layout="NTC"), noise(3, 9, 2)
    net.initialize()
    session = load(mx.onnx.export_model(net, None, [(1, 5, 2)], np.float32, path, False, True, [(None, None, 2)]))
    assert_close(session.run(None, {"data": x}), net(mx.nd.array(x)))


def test_subscripts_in_a_forward(path):
    class Pick(nn.HybridBlock):
        def forward(self, x, at):
            return x[at], x[:, at], x[at, :, at]

    x, at, marks = noise(6, 7, 3), np.int64([2, -3, 0, 1, 1]), [(None, None, 3), ("count",)]
    session = load(
        mx.onnx.export_model(Pick(), None, [(4, 4, 3), (2,)], ["float32", "int64"], path, False, True, marks)
    )
    assert_close(session.run(None, {"data0": x, "data1": at}), (x[at], x[:, at], x[at, :, at]))


def test_a_forward_that_reads_a_shape_is_exported_for_that_shape_only(path):
    class Mean(nn.HybridBlock):
        def forward(self, x):
            return x.sum(axis=0) / x.shape[0]

    x = noise(4, 3)
    session = load(mx.onnx.export_model(Mean(), in_shapes=[x.shape], onnx_file_path=path, dynamic=True))
    assert session.get_inputs()[0].shape == [4, 3]
    assert_close(session.run(None, {"data": x}), x.mean(axis=0))
    with pytest.raises(ValueError, match="'data' cannot be dynamic, since the block's forward reads a shape"):
        mx.onnx.export_model(Mean(), None, [x.shape], np.float32, path, False, True, [(None, 3)])


@pytest.mark.parametrize(
    "block, options, words",
    [
        (nn.Sequential(), {}, "a plain Sequential has no graph"),
        (nn.Flatten(), {"params": [(1, 2)]}, "params needs to be None"),
        (nn.Flatten(), {"in_types": {"x": "int32"}}, "in_types names 'x', but the inputs are data"),
    ],
)
def test_bad_arguments_with_a_block(block, options, words, path):
    with pytest.raises(ValueError, match=words):
        mx.onnx.export_model(block, in_shapes=[(1, 2)], onnx_file_path=path, **options)
