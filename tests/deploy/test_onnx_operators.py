"""Every operator case that can be exported gives in ONNX Runtime what it gives in remx, also at other lengths."""

import contextlib
import re

import mxnet as mx
import numpy as np
import pytest
from operators import runner, ways

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

#: How the exporter says that ONNX has nothing for an operator.
REFUSAL = re.compile(r"'\w+': (it cannot be exported|ONNX (has|cannot))")
#: The share of a family's cases, of those that are tried, that has to be exported and compared.
SHARES = dict.fromkeys(["layers", "ordering", "pointwise", "recurrent", "reductions", "shape", "windows"], 0.8)
SHARES |= {"detection": 0.7, "nested": 0.8}
#: Each dynamic axis is also tried at this many times its length.
LONGER = 3


def is_tried(case):
    """ONNX leaves open where NaN sorts, and what becomes of an integer that overflows."""
    if case.error or case.training or case.mutates or case.distribution or {"compiled", "single"} & set(case.skip):
        return False
    if not case.inputs or not all(isinstance(x, np.ndarray) and x.size for x in case.inputs):
        return False
    sorts_nan = re.search("arg|sort|topk", case.op) and any(np.isnan(x).any() for x in case.inputs)
    return not sorts_nan and not any(x.dtype.kind == "i" and np.abs(x).max() >= 1 << 30 for x in case.inputs)


def in_remx(graph, inputs):
    """The outputs, or `None` if remx refuses the inputs."""
    arrays = [mx.nd.array(inputs[name], dtype=inputs[name].dtype) for name in graph.list_inputs()]
    try:
        return [output.asnumpy() for output in ways.listed(mx.nd.CachedOp(graph)(*arrays))]
    except mx.MXNetError:
        return None


def exported(graph, inputs, path):
    """A session for the graph, unless ONNX or its runtime lacks something that it needs."""
    shapes, types = {name: x.shape for name, x in inputs.items()}, [x.dtype for x in inputs.values()]
    try:
        mx.onnx.export_model(graph, {}, shapes, types, path, dynamic=True)
    except mx.MXNetError as error:
        assert REFUSAL.search(str(error)), error
        return None
    onnx.checker.check_model(path, full_check=True)
    if any(node.op_type.startswith("Random") for node in onnx.load(path).graph.node):
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with contextlib.suppress(onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented):
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def compare(case, path):
    """Says whether the case could be compared. ONNX Runtime has few kernels for double precision."""
    graph, single = ways.symbol(case), [x.astype("float32") if x.dtype == "float64" else x for x in case.inputs]
    inputs = ways.by_name(graph.list_inputs(), single)
    if in_remx(graph, inputs) is None or not (session := exported(graph, inputs, path)):
        return False
    repeats = {port.name: [LONGER if isinstance(n, str) else 1 for n in port.shape] for port in session.get_inputs()}
    for given in inputs, {name: np.tile(x, repeats[name]) for name, x in inputs.items()}:
        if expected := in_remx(graph, given):
            for actual, wanted in zip(session.run(None, given), expected, strict=True):
                assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
                tolerance = max(case.tolerance, 1e-2 if wanted.dtype == "float16" else 1e-3)
                np.testing.assert_allclose(actual.astype(float), wanted.astype(float), tolerance, tolerance / 10)
    return True


@pytest.mark.parametrize("file", runner.files(), ids=lambda file: file.stem)
def test_family(file, tmp_path):
    compared, failures = [], {}
    for name, case in runner.load(file).items():
        try:
            compared += [compare(case, str(tmp_path / "case.onnx"))] if is_tried(case) else []
        except Exception as error:
            failures[name] = " ".join(str(error).split())[:300]
    assert not failures, "\n".join(f"{name}: {error}" for name, error in failures.items())
    assert sum(compared) >= SHARES.get(file.stem.removeprefix("cases_"), 0) * len(compared)
