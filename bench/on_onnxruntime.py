"""The inference workloads in ONNX Runtime, exported from their PyTorch twins."""

import contextlib
import functools
import os
import tempfile
import types

import on_torch
import onnxruntime
import torch
from onnxruntime import quantization


@contextlib.contextmanager
def exported(net, inputs, dynamic=False, int8=False):
    """The path of the network as an ONNX file, calibrated on three inputs if it is to be int8."""
    free = torch.export.Dim.DYNAMIC
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "net.onnx")
        example = (torch.from_numpy(next(inputs)),)
        shapes = ({2: free, 3: free},) if dynamic else None
        torch.onnx.export(net.eval(), example, path, input_names=["x"], dynamic_shapes=shapes)
        if int8:
            samples = iter([{"x": next(inputs)} for _ in range(3)])
            reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
            convolutional = example[0].ndim == 4
            source, path = path, os.path.join(folder, "int8.onnx")
            quantization.quantize_static(
                source,
                path,
                reader,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                op_types_to_quantize=None if convolutional else ["MatMul", "Gemm"],
            )
        yield path


def inference(net, inputs, **form):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    with exported(net, inputs, **form) as path:
        session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {"x": next(inputs)})[0]


def workloads(run):
    """Every inference workload by name, for an engine that reads ONNX."""

    def row(name, **form):
        return functools.partial(getattr(on_torch, name), functools.partial(run, **form))

    fixed = ("resnet50_infer", "mobilenet_infer", "bert_infer")
    return {
        **{name: row(name) for name in (*fixed, "resnet18_infer_batch16")},
        **{f"{name}_int8": row(name, int8=True) for name in fixed},
        "changing_shapes_infer": row("changing_shapes_infer", dynamic=True),
    }


globals().update(workloads(inference))
