"""What MXNet 1.9.1 exports to ONNX is exported."""

import mxnet as mx
import numpy as np
import pytest

onnxruntime = pytest.importorskip("onnxruntime")


def uniform(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype("float32")


@pytest.fixture
def exported(tmp_path):
    """Exports a graph of one input, and returns a function that runs the file."""

    def export(symbol, weights, shape, dynamic_shape=None):
        path = str(tmp_path / "model.onnx")
        options = {"dynamic": True, "dynamic_input_shapes": [dynamic_shape]} if dynamic_shape else {}
        mx.onnx.export_model(symbol, weights, [shape], np.float32, path, **options)
        session = onnxruntime.InferenceSession(path)
        return lambda x: session.run(None, {"data": np.float32(x)})[0]

    return export


def test_onnx_export_of_box_suppression(exported):
    """A detector that ends in box_nms is exported whole, as by MXNet 1.9.1."""
    boxes = [[[0, 0.6, 0, 0, 1, 1], [0, 0.9, 0, 0, 1, 0.9], [0, 0.7, 2, 2, 3, 3]]]
    run = exported(mx.sym.contrib.box_nms(mx.sym.var("data"), overlap_thresh=0.5, topk=3), {}, (1, 3, 6))
    np.testing.assert_allclose(run(boxes)[0], [boxes[0][1], boxes[0][2], [-1] * 6], atol=1e-6)


def test_onnx_export_of_a_gru_for_any_length(exported):
    """A GRU is exported with a dynamic time axis, as by MXNet 1.9.1."""
    layer = mx.gluon.rnn.GRU(4, input_size=3)
    layer.initialize(mx.init.Uniform(0.5))
    weights = {name: p.data() for name, p in layer.collect_params().items()}
    run = exported(layer(mx.sym.var("data")), weights, (5, 2, 3), (None, 2, 3))
    x = uniform(9, 2, 3)
    np.testing.assert_allclose(run(x), layer(mx.nd.array(x)).asnumpy(), atol=1e-4)


def test_onnx_export_of_reflection_for_any_picture_size(exported):
    """Padding by reflection is exported with dynamic height and width, as by MXNet 1.9.1."""
    padded = mx.sym.pad(mx.sym.var("data"), mode="reflect", pad_width=(0, 0, 0, 0, 1, 1, 2, 2))
    run = exported(padded, {}, (1, 1, 8, 8), (1, 1, None, None))
    x = uniform(1, 1, 5, 11)
    np.testing.assert_array_equal(run(x), np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)], "reflect"))
