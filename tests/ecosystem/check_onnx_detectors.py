"""GluonCV: one ONNX file of each detector, with its suppression, finds the same boxes at several image sizes."""

import sys
import tempfile
from pathlib import Path

import gluoncv
import mxnet as mx
import numpy as np
import onnxruntime
from harness import set_weights

CLASSES = ["a", "b", "c"]
#: Each is exported at the first size.
SHAPES = [(1, 3, 128, 128), (2, 3, 96, 160), (1, 3, 203, 141)]
COMPARED_BOXES = 20


def custom(name):
    return lambda: gluoncv.model_zoo.get_model(name, classes=CLASSES, pretrained_base=False)


DETECTORS = {
    "SSD": custom("ssd_300_mobilenet0.25_custom"),
    "YOLO": custom("yolo3_mobilenet0.25_custom"),
    "CenterNet": lambda: gluoncv.model_zoo.get_model("center_net_resnet18_v1b_voc", pretrained_base=False),
}


def detections(outputs):
    """For each image, rows of a class, a score and four corners."""
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in outputs], axis=2)


def contrast(net, images):
    """Random weights weaken a signal at each layer. This is a factor for images that makes the best scores differ."""
    for factor in 2.0 ** np.arange(0, 40, 2):
        if np.ptp(net(mx.nd.array(images * factor))[1].asnumpy()[:, :COMPARED_BOXES]) > 0.005:
            return np.float32(factor)
    raise AssertionError("all the scores are alike")


def compare(name, found, expected):
    """Rounding may swap boxes of nearly equal scores, so each of the best is looked for among all."""
    assert found.shape == expected.shape
    np.testing.assert_allclose(found[:, :COMPARED_BOXES, 1], expected[:, :COMPARED_BOXES, 1], atol=1e-5, err_msg=name)
    for ours, theirs in zip(expected, found, strict=True):
        assert (ours[:COMPARED_BOXES, 1] > 0).all(), f"{name} finds too few boxes"
        for row in ours[:COMPARED_BOXES]:
            assert np.isclose(theirs, row, rtol=1e-3, atol=1e-2).all(axis=1).any(), f"{name} misses {row}"


def check(name, folder):
    random = np.random.RandomState(0)
    batches = [random.normal(size=shape).astype("float32") for shape in SHAPES]
    net = DETECTORS[name]()
    net.initialize()
    net(mx.nd.array(batches[0]))
    set_weights(net)
    factor = contrast(net, batches[0])
    path = str(Path(folder, f"{name}.onnx"))
    mx.onnx.export_model(net, None, SHAPES[:1], np.float32, path, False, True, [(None, 3, None, None)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for images in (batch * factor for batch in batches):
        found = detections(session.run(None, {"data": images}))
        expected = detections([x.asnumpy() for x in net(mx.nd.array(images))])
        compare(name, found, expected)
        print(f"{name} at {images.shape}: the scores differ by {np.abs(found - expected)[..., 1].max():.1e}")


with tempfile.TemporaryDirectory() as folder:
    for name in sys.argv[1:] or DETECTORS:
        check(name, folder)
