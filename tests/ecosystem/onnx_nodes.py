"""Runs the node tests of the `onnx` package whose inputs are all tensors of types that remx has.

Each model is imported, saved as JSON, loaded again and run. A model may be refused, but no result may be wrong.

    python tests/ecosystem/onnx_nodes.py [PATTERN]
"""

import re
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import mxnet as mx
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

TYPES = {*range(1, 8), *range(9, 14), onnx.TensorProto.BFLOAT16}
LEAST_SHARE = 0.85
#: The tests whose expected values remx does not give, and why.
DIFFERENT = {
    r"test_bernoulli|test_training_dropout(?!_zero_ratio)": "they expect the random numbers of NumPy",
    r"test_(logsoftmax_small_log_probability|sce_small_loss)": "their logarithms are closer to 0 than an ulp of 1",
    r"test_(geglu|dft_inverse|attention_4d_causal_fp16_expanded)": "they differ by rounding errors",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what lies beyond the padding, as ONNX Runtime does not"
    ),
}


def is_eligible(case):
    return all(port.type.tensor_type.elem_type in TYPES for port in case.model.graph.input)


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def to_remx(value):
    if value.dtype.name == "bfloat16":
        return mx.nd.array(value.astype("float32")).astype("bfloat16")
    return mx.nd.array(value, dtype=value.dtype)


def assert_same(actual, expected, rtol, atol):
    assert mx.base.dtype_name(actual.dtype) == expected.dtype.name, f"the dtype is {actual.dtype}"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual.asnumpy(), expected)
    else:
        # ONNX's own runner allows bfloat16 this much.
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        np.testing.assert_allclose(actual.astype("float64").asnumpy(), expected.astype("float64"), rtol, atol)


def run(case, path):
    onnx.save(case.model, path)
    graph, arguments, states = mx.contrib.onnx.import_model(path)
    graph = mx.sym.load_json(graph.tojson())
    for inputs, outputs in case.data_sets:
        given = {port.name: to_remx(plain(x)) for port, x in zip(case.model.graph.input, inputs, strict=True)}
        executor = graph.bind(mx.cpu(), arguments | given, aux_states=states, grad_req="null")
        for actual, expected in zip(executor.forward(), outputs, strict=True):
            assert_same(actual, plain(expected), case.rtol, case.atol)


def main(cases):
    refused, different, wrong = defaultdict(list), defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder, mx.util.np_shape():
        for case in cases:
            try:
                run(case, Path(folder, "model.onnx"))
            except (mx.MXNetError, AssertionError) as error:
                refusal = re.search(r"remx (lacks|has no|does not).*|mode is max|reduction is mean", str(error))
                reason = next((why for pattern, why in DIFFERENT.items() if re.match(pattern, case.name)), None)
                if refusal:
                    refused[refusal[0]].append(case.name)
                elif reason:
                    different[reason].append(case.name)
                else:
                    wrong[case.name] = " ".join(str(error).split())
    for reason, names in sorted((refused | different).items()):
        print(f"{len(names):4}  {reason}")
    for name, problem in wrong.items():
        print(f"FAILED {name}: {problem[:300]}")
    passed = len(cases) - len(wrong) - sum(map(len, (refused | different).values()))
    print(f"{passed} of {len(cases)} tests of onnx {onnx.__version__} pass, which is {passed / len(cases):.1%}")
    return not wrong and passed >= LEAST_SHARE * len(cases)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        everything = collect_testcases(None)
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    sys.exit(not main([case for case in everything if is_eligible(case) and re.search(pattern, case.name)]))
